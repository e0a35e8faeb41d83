"""A stream's rules, each broken by a client written from the specification."""

import grpc
import numpy as np
import pytest

from steadfed_runtime.wire import federation_pb2 as pb
from steadfed_server.transport import gate, session
from support.experiments import rounds, server_file, weights
from support.wire import MIB, RawClient

INVALID = grpc.StatusCode.INVALID_ARGUMENT
D = MIB // 4 + 1  # so a reply takes two frames
READY = pb.Up(ready=pb.Ready())


@pytest.fixture
def start(tmp_path, roles):
    def start(names, settings=None):
        chosen = {"rounds": 1, "defence": {"aggregator": "mean"}, "cohort.quorum": 1} | (settings or {})
        return roles.server(server_file(tmp_path / "s.yaml", names, chosen))

    return start


def reply(task, size, data=b"", **changes):
    return pb.Up(reply=pb.Reply(**{"round": task.round, "kind": task.kind, "size": size} | changes), data=data)


@pytest.mark.parametrize("first", [READY, b"\xff\xff", None], ids=["ready", "garbage", "nothing"])
def test_a_stream_must_begin_with_hello_and_soon(start, monkeypatch, first):
    monkeypatch.setattr(session, "HELLO_SECONDS", 0.3)
    client = RawClient(start("a").address, None)
    if first is not None:
        client.send(first)
    assert client.refusal() == (INVALID, "a stream must begin with Hello")


def test_ready_must_follow_hello_and_a_client_expelled_during_its_welcome_hears_why(start):
    server = start(names := [f"site-{number}" for number in range(40)])
    for name in names:
        (client := RawClient(server.address, name)).send(pb.Up(reply=pb.Reply()))
        assert client.refusal() == (INVALID, "Ready must follow Hello")


def test_an_identity_may_open_only_so_many_streams(start, monkeypatch):
    monkeypatch.setattr(gate, "SECONDS_PER_STREAM", 1000)
    server = start("ab")
    for _ in range(gate.STREAM_BURST):
        (client := RawClient(server.address, "a")).read()
        client.close()
    assert RawClient(server.address, "a").refusal()[0] == grpc.StatusCode.RESOURCE_EXHAUSTED
    assert RawClient(server.address, "b").join().plan


BREACHES = {
    "only replies may follow Ready": lambda task: [READY],
    "could not be decoded": lambda task: [b"\xff\xff"],
    "not the one that was announced": lambda task: [reply(task, 4 * D, bytes(8))],
    "began in the middle of a payload": lambda task: [reply(task, 4 * D, bytes(MIB)), reply(task, 4, bytes(4))],
    "one far too long": lambda task: [reply(task, 2**40, round=9)],
    "too many unwanted replies": lambda task: [reply(task, 0, round=9)] * (session.MAX_STRIKES + 1),
}


@pytest.mark.parametrize("message", BREACHES)
def test_a_breach_ends_the_stream_and_the_round_does_not_wait_for_it(tmp_path, start, message):
    server = start("ax", {"schema.shape": [D], "cohort.deadline": 600})
    honest, rogue = (RawClient(server.address, name).join() for name in "ax")
    for frame in BREACHES[message](rogue.read()[0]):
        rogue.send(frame)
    code, details = rogue.refusal()
    assert (code, message in details) == (INVALID, True)
    honest.serve(lambda _, x: x)
    server.wait()
    (record,) = rounds(tmp_path / "run")
    assert (record["rejected"], record["missing"], record["failed"]) == ({"x": "malformed"}, [], False)


def test_a_few_unwanted_replies_in_each_round_are_forgiven(tmp_path, start):
    server = start("a", {"rounds": 3, "evaluate_every": 3})
    client = RawClient(server.address, "a").join()

    def answer(task, x):
        for _ in range(session.MAX_STRIKES):
            client.send(reply(task, 4, bytes(4), round=9))
        return x

    client.serve(answer)
    server.wait()
    assert [(each["rejected"], each["failed"]) for each in rounds(tmp_path / "run")] == [
        ({"a": "unsolicited"}, False)
    ] * 3


def test_the_model_is_sent_again_only_once(tmp_path, start):
    server = start("ax")
    honest, client = (RawClient(server.address, name).join() for name in "ax")
    task, model = client.read()
    client.send(reply(task, 0, resend=True))
    assert client.read()[1] == model
    client.send(reply(task, 0, resend=True))
    for each in (client, honest):
        each.serve(lambda _, x: x)
    server.wait()
    assert rounds(tmp_path / "run")[0]["rejected"] == {"x": "malformed"}


def test_a_payload_that_ends_after_its_round_touches_no_other(tmp_path, start):
    server = start("ax", {"schema.shape": [D], "cohort.deadline": 1, "rounds": 2, "evaluate_every": 2, "method.lr": 1})
    honest, slow = (RawClient(server.address, name).join() for name in "ax")
    slow.send(reply(slow.read()[0], 4 * D, bytes(MIB)))
    honest.reply(honest.read()[0], np.zeros(D))
    second, model = honest.read()
    slow.send(pb.Up(data=np.float32(5).tobytes()))
    slow.reply(slow.read()[0], np.ones(D))
    honest.reply(second, np.ones(D))
    for each in (slow, honest):
        each.serve(lambda _, x: x)
    server.wait()
    assert [(each["missing"], each["rejected"]) for each in rounds(tmp_path / "run")] == [
        (["x"], {}),
        ([], {"x": "late"}),
    ]
    np.testing.assert_allclose(weights(tmp_path / "run")["head.weight"][0], np.frombuffer(model, "<f4") - 1, atol=1e-6)
