import asyncio

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from steadfed_runtime.wire import federation_pb2 as pb
from steadfed_runtime.wire.framing import Frame, frames, message_bytes, read_whole
from steadfed_runtime.wire.options import CHUNK_BYTES


@given(sizes=st.lists(st.sampled_from([0, 1, 127, 128, CHUNK_BYTES - 1, CHUNK_BYTES, CHUNK_BYTES + 1]), max_size=4))
def test_any_payload_survives_framing(sizes):
    pieces = [np.random.default_rng(size).bytes(size) for size in sizes]
    sent = (Frame.parse(pb.Down, raw) for raw in frames(pb.Down(task=pb.Task(round=7)), pieces))

    async def read():
        return next(sent)

    first = next(sent)
    assert b"".join(asyncio.run(read_whole(first, sum(sizes), read))) == b"".join(pieces)
    assert (first.message.task.round, list(sent)) == (7, [])
    head = pb.Down(task=pb.Task(round=7))
    assert message_bytes(head, sum(sizes)) == sum(5 + len(raw) for raw in frames(head, pieces))


def test_what_only_looks_like_a_whole_chunk_is_parsed_as_protobuf_would():
    (chunk,) = frames(pb.Down(), [bytes(CHUNK_BYTES)])
    assert Frame.parse(pb.Down, pb.Down(data=b"ab" + chunk).SerializeToString()).data == b"ab" + chunk
