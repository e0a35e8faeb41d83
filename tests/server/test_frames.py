"""Frames fed straight to the coordinator's side of a stream: at awkward moments, mutated, and random."""

import asyncio

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from steadfed._launch.roles import read_federation
from steadfed_core.compressors import TopK
from steadfed_core.compressors.dense import Dense
from steadfed_core.compressors.quantize import Quantized
from steadfed_core.compressors.randk import Sparse
from steadfed_runtime.wire import federation_pb2 as pb
from steadfed_runtime.wire.framing import Task
from steadfed_server.rounds.exchange import Updates
from steadfed_server.transport.connections import Connections, Link
from steadfed_server.transport.meter import Meter
from steadfed_server.transport.session import Sessions
from support.experiments import server_file

VALID = pb.Up(reply=pb.Reply(round=3, kind=pb.MOMENTUM, size=16), data=bytes(16)).SerializeToString()


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    return read_federation(server_file(tmp_path_factory.mktemp("frames") / "s.yaml", "abc"), {}).plan("")


def updates(codec):
    return Updates(3, pb.MOMENTUM, dict.fromkeys("ab", codec), 1, lambda *_: Task(pb.Task()))


def feed(plan, frames, exchange, replaced=False):
    """Client `a` sends Ready and `frames` during `exchange`, or between two. Returns the next exchange's rejections."""
    incoming = iter([pb.Up(ready=pb.Ready()).SerializeToString(), *frames])

    class Context:
        async def read(self):
            return next(incoming, None)

    async def main():
        connections = Connections(["a", "b"], 0, pauses=False)
        connections.exchange = exchange
        connections.attach(link := Link("a", Meter(None), None))
        if replaced:
            connections.attach(Link("a", Meter(None), None))
        await Sessions(connections, None, None, plan, 4)._receive(link, Context())
        await connections.run(following := updates(Dense(4)))
        return following.rejected

    return asyncio.run(main())


@pytest.mark.parametrize(("frame", "reason"), [(VALID, "late"), (b"\xff", "malformed")], ids=["reply", "garbage"])
def test_what_comes_between_rounds_is_recorded_in_the_next(plan, frame, reason):
    assert feed(plan, [frame], None) == {"a": reason}


@pytest.mark.parametrize("replaced", [False, True])
def test_a_stream_that_was_replaced_is_no_longer_heard(plan, replaced):
    feed(plan, [VALID], exchange := updates(Dense(4)), replaced)
    assert exchange.accepted == (set() if replaced else {"a"})


def reply_frames(size):
    heads = st.builds(
        pb.Reply,
        round=st.sampled_from([3, 3, 3, 2, 2**64 - 1]),
        kind=st.sampled_from([pb.MOMENTUM, pb.MOMENTUM, pb.FINAL, 99]),
        size=st.sampled_from([size, size, 0, size + 1, 2**64 - 1]),
        resend=st.sampled_from([False, False, True]),
    )
    data = st.binary(min_size=size, max_size=size) | st.binary(max_size=2 * size)
    whole = st.builds(pb.Up, reply=heads, data=data).map(lambda frame: frame.SerializeToString())
    mutated = st.tuples(whole, st.integers(0, 40), st.binary(max_size=3)).map(
        lambda case: case[0][: case[1]] + case[2] + case[0][case[1] + 1 :]
    )
    return st.lists(whole | mutated | st.binary(max_size=40), max_size=4)


@pytest.mark.parametrize(
    "codec",
    [
        Dense(4),
        Dense(4, half=True),
        Sparse(4, 2, 1, shared=False),
        Quantized(4, 5),
        TopK(ratio=0.5).codec(4, 0, half=False),
    ],
    ids=str,
)
@settings(max_examples=300)
@given(data=st.data())
def test_no_bytes_crash_the_decoder_or_get_a_bad_vector_through(plan, codec, data):
    exchange = updates(codec)
    feed(plan, data.draw(reply_frames(codec.size)), exchange)
    assert "b" in exchange.pending
    if exchange.accepted:
        names, vectors = exchange.take_vectors(1, torch.device("cpu"))
        assert (names, vectors.shape) == (["a"], (1, 4))
        assert vectors.isfinite().all()
