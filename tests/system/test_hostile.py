"""Attacks on the protocol, each by a real adversary process, and a fuzzed decoder."""

import asyncio
import contextlib
from typing import get_args

import numpy as np
import psutil
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from steadfed._launch.roles import read_federation
from steadfed_byzantine.settings import ProtocolAttack
from steadfed_core.compression import Dense, Quantized, Sparse
from steadfed_runtime.wire import federation_pb2 as pb
from steadfed_runtime.wire.framing import Task, frames, message_bytes, parse, read_whole
from steadfed_runtime.wire.options import CHUNK_BYTES
from steadfed_server.rounds.exchange import Updates
from steadfed_server.transport.connections import Connections, Link
from steadfed_server.transport.meter import Meter
from steadfed_server.transport.session import Sessions
from support.experiments import rounds, run_small, server_file, weights
from support.wire import RawClient, pull_to_one

KINDS = get_args(ProtocolAttack.model_fields["kind"].annotation)
REJECTED = ("not_finite", "wrong_length", "oversized", "endless", "replay", "unsolicited", "garbage", "absurd_metrics")


@pytest.mark.parametrize("kind", KINDS)
def test_honest_training_finishes_in_bounded_memory(tmp_path, processes, kind):
    count = 2000 if kind == "never_read" else 150
    overrides = {"schema.shape": [100_000], "rounds": count, "evaluate_every": 15, "cohort.deadline": 0.4}
    server = processes.server(server_file(tmp_path / "s.yaml", [*"abc", "adversary"], overrides))
    processes.start("adversary", "--server", server.address, "--attack", kind)
    for name in "abc":
        RawClient(server.address, name).join().serve(pull_to_one)
    server.event("round")
    process, sizes = psutil.Process(server.process.pid), []
    with contextlib.suppress(psutil.Error):
        server.until(lambda: sizes.append(process.memory_info().rss) or server.process.poll() is not None, 240)
    server.wait()
    log = rounds(tmp_path / "run")
    np.testing.assert_allclose(weights(tmp_path / "run")["head.weight"], 1, atol=1e-3)
    assert max(sizes) - sizes[0] < 100e6
    assert len(server.events("overdue")) < 20
    if kind in REJECTED:
        assert any(record["rejected"].get("adversary") for record in log)
    elif kind != "absurd_names":
        assert "adversary" in log[0]["missing"]


def test_silent_attackers_neither_veto_nor_tip(tmp_path):
    attackers = [{"clients": 2, "attack": "silent"}, {"clients": 2, "attack": {"kind": "ipm", "scale": 1e6}}]
    overrides = {"byzantine": attackers, "defence.f": 2, "cohort.deadline": 2, "rounds": 30}
    result = run_small(tmp_path, overrides, "grpc").summary
    calm = run_small(tmp_path / "calm", {"rounds": 30}).summary
    assert result["failed_rounds"] == 0
    assert result["metric"]["mean"] > calm["metric"]["mean"] - 0.05
    assert all(record["missing"] == ["client-05", "client-06"] for record in rounds(tmp_path)[1:])


@given(sizes=st.lists(st.sampled_from([0, 1, 127, 128, CHUNK_BYTES - 1, CHUNK_BYTES, CHUNK_BYTES + 1]), max_size=4))
def test_any_payload_survives_framing(sizes):
    pieces = [np.random.default_rng(size).bytes(size) for size in sizes]
    sent = (parse(pb.Down, raw) for raw in frames(pb.Down(task=pb.Task(round=7)), pieces))

    async def read():
        return next(sent)

    first = next(sent)
    assert b"".join(asyncio.run(read_whole(first, sum(sizes), read))) == b"".join(pieces)
    assert (first.task.round, list(sent)) == (7, [])
    head = pb.Down(task=pb.Task(round=7))
    assert message_bytes(head, sum(sizes)) == sum(5 + len(raw) for raw in frames(head, pieces))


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
