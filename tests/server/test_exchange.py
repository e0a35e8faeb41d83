"""Each check on a reply, one at a time."""

import struct

import numpy as np
import pytest
import torch

from steadfed_core.compressors import TopK
from steadfed_core.compressors.base import Codec
from steadfed_core.compressors.dense import Dense
from steadfed_core.compressors.quantize import Quantized
from steadfed_core.compressors.randk import Sparse
from steadfed_core.metrics import Accuracy, Mse
from steadfed_runtime.wire import federation_pb2 as pb
from steadfed_runtime.wire.framing import Reply, Task
from steadfed_server.rounds.exchange import Scores, Summaries, Updates

CPU = torch.device("cpu")
TOP_2_OF_4 = TopK(ratio=0.5).codec(4, 0, half=False)
NOT_FINITE = [np.nan, np.inf, -np.inf]


class Own(Codec):
    """A user's codec: one float. It leaves the check for finite values to the base class."""

    size = 4

    def encode(self, vector, seed):
        return struct.pack("<f", *vector)

    def decode(self, payload, device):
        return torch.tensor(struct.unpack("<f", payload))


def task(*_):
    return Task(pb.Task())


def updates(codec=None):
    return Updates(3, pb.MOMENTUM, dict.fromkeys("abc", codec or Dense(2)), 1, task)


def packed(*values, kind="<f4"):
    return np.array(values, kind).tobytes()


def verdict(exchange, payload=b"", name="a", **changes):
    head = {"round": exchange.round, "kind": exchange.kind, "size": len(payload)} | changes
    exchange.deliver(name, Reply(pb.Reply(**head), payload))
    return exchange.rejected.get(name) or ("accepted" if name in exchange.accepted else None)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"round": 2}, "late"),
        ({"round": 4}, "unsolicited"),
        ({"kind": pb.FULL}, "unsolicited"),
        ({"name": "z"}, "unsolicited"),
    ],
    ids=str,
)
def test_a_misplaced_reply_is_rejected_and_costs_no_turn(changes, reason):
    exchange = updates()
    assert verdict(exchange, packed(1, 2), **changes) == reason
    assert (exchange.missing, exchange.accepted) == (list("abc"), set())


@pytest.mark.parametrize(
    ("payload", "changes", "reason"),
    [
        (packed(1), {}, "wrong_length"),
        (packed(1, 2, 3), {}, "wrong_length"),
        (packed(1), {"size": 8}, "wrong_length"),
        (packed(1, 2), {"resend": True}, "malformed"),
    ],
)
def test_a_bad_reply_uses_up_the_clients_turn(payload, changes, reason):
    exchange = updates()
    assert verdict(exchange, payload, **changes) == reason
    assert verdict(exchange, packed(1, 2)) == reason
    assert (exchange.missing, exchange.accepted) == (list("bc"), set())


def test_only_each_clients_first_accepted_vector_reaches_the_defence():
    exchange = updates()
    assert verdict(exchange, packed(np.nan, 9), "a") == "not_finite"
    assert verdict(exchange, packed(1, 2), "b") == "accepted"
    assert verdict(exchange, packed(7, 7), "b") == "repeated"
    names, vectors = exchange.take_vectors(3, CPU)
    assert (names, vectors.tolist()) == (["b"], [[1, 2], [0, 0], [0, 0]])


def test_the_model_is_sent_again_once_and_only_to_a_client_whose_turn_it_is():
    exchange, request = updates(), pb.Reply(round=3, kind=pb.MOMENTUM, resend=True)
    assert not exchange.grant_resend("z", request)
    assert not exchange.grant_resend("a", pb.Reply(round=2, kind=pb.MOMENTUM, resend=True))
    assert [exchange.grant_resend("a", request) for _ in range(2)] == [True, False]


@pytest.mark.parametrize(
    ("codec", "payload"),
    [
        (Dense(2), lambda value: packed(1, value)),
        (Dense(2, half=True), lambda value: packed(1)[2:] + packed(value)[2:]),
        (Sparse(9, 2, 1, shared=True), lambda value: packed(1, value)),
        (Sparse(9, 2, 1, shared=False), lambda value: packed(value, 1)),
        (Quantized(2, 4), lambda value: packed(value) + b"\x11"),
        (TOP_2_OF_4, lambda value: packed(1, value) + packed(0, 3, kind="<u2")),
        (Own(), packed),
    ],
    ids=["dense", "half", "shared mask", "own mask", "quantized", "topk", "a user's"],
)
def test_every_codec_passes_the_largest_floats_and_nothing_beyond(codec, payload):
    found = [verdict(updates(codec), payload(value)) for value in (3e38, -3e38, *NOT_FINITE)]
    assert found == ["accepted"] * 2 + ["not_finite"] * 3


@pytest.mark.parametrize("coordinates", [(0, 4), (1, 1), (9, 2)], ids=str)
def test_topk_coordinates_must_exist_and_rise(coordinates):
    assert verdict(updates(TOP_2_OF_4), packed(1, 2) + packed(*coordinates, kind="<u2")) == "malformed"


@pytest.mark.parametrize(
    ("score", "expected"),
    [
        ({"metric": 1, "train_loss": 0, "others": {"mse": 7}, "constant": {"accuracy": 0}}, "accepted"),
        ({"train_loss": 1}, "accepted"),
        (None, "bad_score"),
        ({"metric": 1.01}, "bad_score"),
        ({"metric": -0.01}, "bad_score"),
        ({"train_loss": -1}, "bad_score"),
        ({"train_loss": 1e300}, "bad_score"),
        ({"others": {"mse": 1e300}}, "bad_score"),
        ({"others": {"unasked": 0.5}}, "bad_score"),
        ({"constant": {"accuracy": 2}}, "bad_score"),
        ({"metric": np.nan}, "not_finite"),
        ({"train_loss": np.inf}, "not_finite"),
        ({"constant": {"mse": np.nan}}, "not_finite"),
    ],
    ids=str,
)
def test_only_a_possible_score_is_kept(score, expected):
    exchange = Scores(3, pb.EVALUATE, ["a"], [Accuracy(), Mse()], task)
    assert verdict(exchange, score=score) == expected
    assert ("a" in exchange.claims()["train_loss"]) == (expected == "accepted")


@pytest.mark.parametrize("value", [-5.0, 1e200, -1e200, *NOT_FINITE])
def test_a_summary_must_leave_room_to_be_squared(value):
    found = verdict(Summaries(["a"], 32), packed(0, value, 1, 1, kind="<f8"))
    assert found == ("accepted" if value == -5 else "not_finite")
