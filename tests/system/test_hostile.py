"""Attacks on the protocol, each by a real adversary process."""

import contextlib

import numpy as np
import psutil
import pytest

from steadfed_byzantine.strategy import ATTACKS
from support.experiments import rounds, run_small, server_file, weights
from support.wire import RawClient, pull_to_one

KINDS = [kind for kind, attack in ATTACKS.members.items() if attack.needs_network]
REJECTED = ("not_finite", "wrong_length", "oversized", "endless", "replay", "unsolicited", "garbage", "absurd_metrics")


@pytest.mark.parametrize("kind", KINDS)
def test_honest_training_finishes_in_bounded_memory(tmp_path, processes, kind):
    count = 400 if kind == "never_read" else 80  # 400 unread tasks would be 160 MB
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
    result = run_small(tmp_path, overrides, "grpc", processes=1).summary
    calm = run_small(tmp_path / "calm", {"rounds": 30}).summary
    assert result["failed_rounds"] == 0
    assert result["metric"]["mean"] > calm["metric"]["mean"] - 0.05
    assert all(record["missing"] == ["client-05", "client-06"] for record in rounds(tmp_path)[1:])
