"""The protocol's kinds of task, and the kinds of training round that methods know."""

from steadfed_core.methods.values import RoundKind
from steadfed_runtime.wire import federation_pb2 as pb

ROUND_KINDS: dict[int, RoundKind] = {kind.value: kind for kind in RoundKind}  # other tasks train nothing


def task_kind(kind: RoundKind) -> pb.Kind:
    found: pb.Kind = getattr(pb, kind.name)
    return found
