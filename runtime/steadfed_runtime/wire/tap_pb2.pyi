from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class TapFrame(_message.Message):
    __slots__ = ("note", "data")
    NOTE_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    note: Note
    data: bytes
    def __init__(self, note: _Optional[_Union[Note, _Mapping]] = ..., data: _Optional[bytes] = ...) -> None: ...

class Note(_message.Message):
    __slots__ = ("round", "client", "attacker", "size", "context")
    ROUND_FIELD_NUMBER: _ClassVar[int]
    CLIENT_FIELD_NUMBER: _ClassVar[int]
    ATTACKER_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    CONTEXT_FIELD_NUMBER: _ClassVar[int]
    round: int
    client: str
    attacker: bool
    size: int
    context: Context
    def __init__(self, round: _Optional[int] = ..., client: _Optional[str] = ..., attacker: _Optional[bool] = ..., size: _Optional[int] = ..., context: _Optional[_Union[Context, _Mapping]] = ...) -> None: ...

class Context(_message.Message):
    __slots__ = ("full", "version", "norm", "g_norm", "model_size")
    FULL_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    NORM_FIELD_NUMBER: _ClassVar[int]
    G_NORM_FIELD_NUMBER: _ClassVar[int]
    MODEL_SIZE_FIELD_NUMBER: _ClassVar[int]
    full: bool
    version: int
    norm: float
    g_norm: float
    model_size: int
    def __init__(self, full: _Optional[bool] = ..., version: _Optional[int] = ..., norm: _Optional[float] = ..., g_norm: _Optional[float] = ..., model_size: _Optional[int] = ...) -> None: ...

class TapClosed(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...
