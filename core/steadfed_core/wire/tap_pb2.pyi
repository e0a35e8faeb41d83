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
    __slots__ = ("round", "client", "attacker", "size")
    ROUND_FIELD_NUMBER: _ClassVar[int]
    CLIENT_FIELD_NUMBER: _ClassVar[int]
    ATTACKER_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    round: int
    client: str
    attacker: bool
    size: int
    def __init__(self, round: _Optional[int] = ..., client: _Optional[str] = ..., attacker: _Optional[bool] = ..., size: _Optional[int] = ...) -> None: ...

class TapClosed(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...
