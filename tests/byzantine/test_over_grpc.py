"""Adversaries that dial a coordinator over real sockets."""

from itertools import pairwise

import numpy as np
import pytest

from steadfed._launch.processes import reserved_port
from support.experiments import rounds, server_file
from support.wire import RawClient, pull_to_one

# The reasons for which each may be rejected. Those with none send nothing in time.
REASONS = {
    "not_finite": {"not_finite"},
    "wrong_length": {"wrong_length"},
    "oversized": {"wrong_length", "malformed"},
    "endless": {"malformed"},
    "replay": {"repeated", "late"},
    "unsolicited": {"unsolicited", "late", "malformed"},
    "garbage": {"malformed"},
    "absurd_metrics": {"bad_score", "not_finite"},
} | {kind: set() for kind in ("silent", "trickle", "never_read", "reconnect_flood")}


@pytest.mark.parametrize("kind", REASONS)
def test_an_attack_on_the_protocol_is_recorded_and_stops_nothing(tmp_path, roles, kind):
    settings = {"rounds": 3, "evaluate_every": 1, "cohort.deadline": 5 if REASONS[kind] else 0.7}
    server = roles.server(server_file(tmp_path / "s.yaml", [*"abc", "adversary"], settings))
    roles.start("adversary", "--server", server.address, "--attack", kind)
    for name in "abc":
        RawClient(server.address, name).join().serve(pull_to_one)
    server.until(lambda: len(server.events("round")) == 3)
    log = server.events("round")
    assert not any(record["failed"] for record in log)
    if REASONS[kind]:
        assert set() < {reason for record in log for reason in record["rejected"].values()} <= REASONS[kind]
    else:
        assert log[0]["missing"] == ["adversary"]


def test_adversaries_started_apart_find_out_that_they_are_a_majority(tmp_path, roles):
    file = server_file(tmp_path / "s.yaml", "axy", {"rounds": 12, "defence": {"aggregator": "mean"}})
    server, seen = roles.server(file), []
    attack = "{kind: majority_only, strike: {kind: scaling, scale: 0}}"  # so the model moves unless both strike
    with reserved_port() as first, reserved_port() as second:
        for name, own, other in (("x", first, second), ("y", second, first)):
            arguments = ("--name", name, "--attack", attack, "--against", file, "--listen", own, "--accomplice", other)
            roles.start("adversary", "--server", server.address, *arguments)
        RawClient(server.address, "a").join().serve(lambda _, x: seen.append(x.copy()) or 0 * x)
        server.wait()
    assert not any(record["missing"] or record["rejected"] for record in rounds(tmp_path / "run"))
    assert any(np.array_equal(*pair) for pair in pairwise(seen))
