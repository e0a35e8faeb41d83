"""What the kinds of task have in common."""

from steadfed_runtime.wire import federation_pb2 as pb


def is_full(kind: pb.Kind) -> bool:
    """Opening and full rounds go to the large cohort, and are neither compressed nor clipped."""
    return kind in (pb.OPENING, pb.FULL)
