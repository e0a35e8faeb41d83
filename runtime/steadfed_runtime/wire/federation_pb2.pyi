from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Kind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    KIND_UNSPECIFIED: _ClassVar[Kind]
    SUMMARY: _ClassVar[Kind]
    OPENING: _ClassVar[Kind]
    MOMENTUM: _ClassVar[Kind]
    FULL: _ClassVar[Kind]
    DIFFERENCE: _ClassVar[Kind]
    EVALUATE: _ClassVar[Kind]
    FINAL: _ClassVar[Kind]
KIND_UNSPECIFIED: Kind
SUMMARY: Kind
OPENING: Kind
MOMENTUM: Kind
FULL: Kind
DIFFERENCE: Kind
EVALUATE: Kind
FINAL: Kind

class Up(_message.Message):
    __slots__ = ("hello", "ready", "reply", "data")
    HELLO_FIELD_NUMBER: _ClassVar[int]
    READY_FIELD_NUMBER: _ClassVar[int]
    REPLY_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    hello: Hello
    ready: Ready
    reply: Reply
    data: bytes
    def __init__(self, hello: _Optional[_Union[Hello, _Mapping]] = ..., ready: _Optional[_Union[Ready, _Mapping]] = ..., reply: _Optional[_Union[Reply, _Mapping]] = ..., data: _Optional[bytes] = ...) -> None: ...

class Down(_message.Message):
    __slots__ = ("welcome", "task", "goodbye", "data")
    WELCOME_FIELD_NUMBER: _ClassVar[int]
    TASK_FIELD_NUMBER: _ClassVar[int]
    GOODBYE_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    welcome: Welcome
    task: Task
    goodbye: Goodbye
    data: bytes
    def __init__(self, welcome: _Optional[_Union[Welcome, _Mapping]] = ..., task: _Optional[_Union[Task, _Mapping]] = ..., goodbye: _Optional[_Union[Goodbye, _Mapping]] = ..., data: _Optional[bytes] = ...) -> None: ...

class Hello(_message.Message):
    __slots__ = ("version", "name")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    version: int
    name: str
    def __init__(self, version: _Optional[int] = ..., name: _Optional[str] = ...) -> None: ...

class Welcome(_message.Message):
    __slots__ = ("version", "size", "rounds", "frozen_hash")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    ROUNDS_FIELD_NUMBER: _ClassVar[int]
    FROZEN_HASH_FIELD_NUMBER: _ClassVar[int]
    version: int
    size: int
    rounds: int
    frozen_hash: str
    def __init__(self, version: _Optional[int] = ..., size: _Optional[int] = ..., rounds: _Optional[int] = ..., frozen_hash: _Optional[str] = ...) -> None: ...

class Ready(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Task(_message.Message):
    __slots__ = ("round", "kind", "last_accepted", "cohort_size", "mask_seed", "model", "size", "scaling")
    ROUND_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    LAST_ACCEPTED_FIELD_NUMBER: _ClassVar[int]
    COHORT_SIZE_FIELD_NUMBER: _ClassVar[int]
    MASK_SEED_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    SCALING_FIELD_NUMBER: _ClassVar[int]
    round: int
    kind: Kind
    last_accepted: int
    cohort_size: int
    mask_seed: int
    model: Model
    size: int
    scaling: bool
    def __init__(self, round: _Optional[int] = ..., kind: _Optional[_Union[Kind, str]] = ..., last_accepted: _Optional[int] = ..., cohort_size: _Optional[int] = ..., mask_seed: _Optional[int] = ..., model: _Optional[_Union[Model, _Mapping]] = ..., size: _Optional[int] = ..., scaling: _Optional[bool] = ...) -> None: ...

class Model(_message.Message):
    __slots__ = ("version", "vectors", "changes", "checksum", "half")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    VECTORS_FIELD_NUMBER: _ClassVar[int]
    CHANGES_FIELD_NUMBER: _ClassVar[int]
    CHECKSUM_FIELD_NUMBER: _ClassVar[int]
    HALF_FIELD_NUMBER: _ClassVar[int]
    version: int
    vectors: int
    changes: _containers.RepeatedScalarFieldContainer[int]
    checksum: int
    half: bool
    def __init__(self, version: _Optional[int] = ..., vectors: _Optional[int] = ..., changes: _Optional[_Iterable[int]] = ..., checksum: _Optional[int] = ..., half: _Optional[bool] = ...) -> None: ...

class Reply(_message.Message):
    __slots__ = ("round", "kind", "size", "score", "resend", "spent")
    ROUND_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    SCORE_FIELD_NUMBER: _ClassVar[int]
    RESEND_FIELD_NUMBER: _ClassVar[int]
    SPENT_FIELD_NUMBER: _ClassVar[int]
    round: int
    kind: Kind
    size: int
    score: Score
    resend: bool
    spent: bool
    def __init__(self, round: _Optional[int] = ..., kind: _Optional[_Union[Kind, str]] = ..., size: _Optional[int] = ..., score: _Optional[_Union[Score, _Mapping]] = ..., resend: _Optional[bool] = ..., spent: _Optional[bool] = ...) -> None: ...

class Score(_message.Message):
    __slots__ = ("metric", "train_loss", "others", "constant", "validation_loss", "spent")
    class OthersEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    class ConstantEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    METRIC_FIELD_NUMBER: _ClassVar[int]
    TRAIN_LOSS_FIELD_NUMBER: _ClassVar[int]
    OTHERS_FIELD_NUMBER: _ClassVar[int]
    CONSTANT_FIELD_NUMBER: _ClassVar[int]
    VALIDATION_LOSS_FIELD_NUMBER: _ClassVar[int]
    SPENT_FIELD_NUMBER: _ClassVar[int]
    metric: float
    train_loss: float
    others: _containers.ScalarMap[str, float]
    constant: _containers.ScalarMap[str, float]
    validation_loss: float
    spent: Spent
    def __init__(self, metric: _Optional[float] = ..., train_loss: _Optional[float] = ..., others: _Optional[_Mapping[str, float]] = ..., constant: _Optional[_Mapping[str, float]] = ..., validation_loss: _Optional[float] = ..., spent: _Optional[_Union[Spent, _Mapping]] = ...) -> None: ...

class Spent(_message.Message):
    __slots__ = ("epsilon", "noise_multiplier", "sample_rate", "steps")
    EPSILON_FIELD_NUMBER: _ClassVar[int]
    NOISE_MULTIPLIER_FIELD_NUMBER: _ClassVar[int]
    SAMPLE_RATE_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    epsilon: float
    noise_multiplier: float
    sample_rate: float
    steps: int
    def __init__(self, epsilon: _Optional[float] = ..., noise_multiplier: _Optional[float] = ..., sample_rate: _Optional[float] = ..., steps: _Optional[int] = ...) -> None: ...

class Goodbye(_message.Message):
    __slots__ = ("error",)
    ERROR_FIELD_NUMBER: _ClassVar[int]
    error: str
    def __init__(self, error: _Optional[str] = ...) -> None: ...
