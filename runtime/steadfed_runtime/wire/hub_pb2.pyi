from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Invitation(_message.Message):
    __slots__ = ("hub", "site", "authority", "secret")
    HUB_FIELD_NUMBER: _ClassVar[int]
    SITE_FIELD_NUMBER: _ClassVar[int]
    AUTHORITY_FIELD_NUMBER: _ClassVar[int]
    SECRET_FIELD_NUMBER: _ClassVar[int]
    hub: str
    site: str
    authority: bytes
    secret: bytes
    def __init__(self, hub: _Optional[str] = ..., site: _Optional[str] = ..., authority: _Optional[bytes] = ..., secret: _Optional[bytes] = ...) -> None: ...

class Application(_message.Message):
    __slots__ = ("secret", "request")
    SECRET_FIELD_NUMBER: _ClassVar[int]
    REQUEST_FIELD_NUMBER: _ClassVar[int]
    secret: bytes
    request: bytes
    def __init__(self, secret: _Optional[bytes] = ..., request: _Optional[bytes] = ...) -> None: ...

class Membership(_message.Message):
    __slots__ = ("certificate",)
    CERTIFICATE_FIELD_NUMBER: _ClassVar[int]
    certificate: bytes
    def __init__(self, certificate: _Optional[bytes] = ...) -> None: ...

class Nothing(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Agenda(_message.Message):
    __slots__ = ("certificate", "studies", "questions")
    CERTIFICATE_FIELD_NUMBER: _ClassVar[int]
    STUDIES_FIELD_NUMBER: _ClassVar[int]
    QUESTIONS_FIELD_NUMBER: _ClassVar[int]
    certificate: bytes
    studies: _containers.RepeatedCompositeFieldContainer[Item]
    questions: _containers.RepeatedCompositeFieldContainer[Question]
    def __init__(self, certificate: _Optional[bytes] = ..., studies: _Optional[_Iterable[_Union[Item, _Mapping]]] = ..., questions: _Optional[_Iterable[_Union[Question, _Mapping]]] = ...) -> None: ...

class Item(_message.Message):
    __slots__ = ("study", "revision", "stance", "called", "over")
    STUDY_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    STANCE_FIELD_NUMBER: _ClassVar[int]
    CALLED_FIELD_NUMBER: _ClassVar[int]
    OVER_FIELD_NUMBER: _ClassVar[int]
    study: str
    revision: int
    stance: str
    called: bool
    over: bool
    def __init__(self, study: _Optional[str] = ..., revision: _Optional[int] = ..., stance: _Optional[str] = ..., called: _Optional[bool] = ..., over: _Optional[bool] = ...) -> None: ...

class Offer(_message.Message):
    __slots__ = ("revision", "content")
    REVISION_FIELD_NUMBER: _ClassVar[int]
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    revision: int
    content: bytes
    def __init__(self, revision: _Optional[int] = ..., content: _Optional[bytes] = ...) -> None: ...

class Decision(_message.Message):
    __slots__ = ("study", "revision", "stance", "reason")
    STUDY_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    STANCE_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    study: str
    revision: int
    stance: str
    reason: str
    def __init__(self, study: _Optional[str] = ..., revision: _Optional[int] = ..., stance: _Optional[str] = ..., reason: _Optional[str] = ...) -> None: ...

class Question(_message.Message):
    __slots__ = ("id", "content")
    ID_FIELD_NUMBER: _ClassVar[int]
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    id: str
    content: bytes
    def __init__(self, id: _Optional[str] = ..., content: _Optional[bytes] = ...) -> None: ...

class Description(_message.Message):
    __slots__ = ("id", "content")
    ID_FIELD_NUMBER: _ClassVar[int]
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    id: str
    content: bytes
    def __init__(self, id: _Optional[str] = ..., content: _Optional[bytes] = ...) -> None: ...
