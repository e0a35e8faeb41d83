"""Mutated and random frames, fed to the coordinator's decoder."""

import asyncio

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from steadfed._launch.roles import read_federation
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
    "codec", [Dense(4), Dense(4, half=True), Sparse(4, 2, 1, shared=False), Quantized(4, 5)], ids=str
)
@settings(max_examples=400)
@given(data=st.data())
def test_no_bytes_crash_the_decoder_or_get_a_bad_vector_through(tmp_path_factory, codec, data):
    incoming = iter([pb.Up(ready=pb.Ready()).SerializeToString(), *data.draw(reply_frames(codec.size))])
    plan = read_federation(server_file(tmp_path_factory.getbasetemp() / "fuzz.yaml", "abc"), {}).plan("")

    class Context:
        async def read(self):
            return next(incoming, None)

    async def feed():
        connections = Connections(["a", "b"], 1)
        connections.exchange = Updates(3, pb.MOMENTUM, dict.fromkeys("ab", codec), 1, lambda *_: Task(pb.Task()))
        await Sessions(connections, None, None, plan, 4)._receive(Link("a", Meter(None), None), Context())
        return connections.exchange

    exchange = asyncio.run(feed())
    assert "b" in exchange.pending
    if exchange.accepted:
        names, vectors = exchange.take_vectors(1, torch.device("cpu"))
        assert (names, vectors.shape) == (["a"], (1, 4))
        assert vectors.isfinite().all()
