"""Crashes, signals and partitions."""

import random
import signal
import time

import pytest

from support.cluster import Cluster
from support.experiments import MARINA, STATEFUL, rounds, run_small, server_file, small, write_yaml
from support.waiting import eventually
from support.wire import Proxy, RawClient, pull_to_one, site_tables, worker


def test_kill_9_of_any_role_at_any_moment_leaves_the_same_weights(tmp_path, processes):
    settings, rng = STATEFUL | {"rounds": 200}, random.Random(0)
    with Cluster(processes, small(settings)) as cluster:
        for index, victim in enumerate(["server", "worker-0", "adversary", "server", "worker-1", "server"]):
            cluster.reach(1 + 30 * index)
            time.sleep(rng.uniform(0, 0.05))
            cluster.crash(victim)
        found = cluster.finish()
    expected = run_small(tmp_path / "calm", settings).summary
    assert (found["weights_sha256"], found["metric"]) == (expected["weights_sha256"], expected["metric"])
    assert [record["round"] for record in rounds(cluster.out)] == list(range(1, 201))


def test_chaos(tmp_path, processes):
    """Over TLS, 20 honest and 5 Byzantine clients, random kills and a partition."""
    settings = {
        "rounds": 200,
        "data.partition": {"kind": "dirichlet", "clients": 20, "min_rows": 20},
        "model": {"backbone": {"kind": "mlp", "widths": [64, 32]}, "head": {"kind": "ridge", "penalty": 0.01}},
        "method.lr": 0.5,
        "cohort.deadline": 2,
        "defence": {"f": 5, "pre": ["nnm"]},
        "byzantine": [{"clients": 5, "knowledge": "all", "attack": {"kind": "ipm", "scale": 100}}],
    }
    rng, announced = random.Random(1), []
    with Cluster(processes, small(settings), workers=3, keepalive=3) as cluster:
        faults = ["partition", "server", "server", "adversary", "worker-1", "worker-2"]
        rng.shuffle(faults)
        for index, fault in enumerate(faults):
            cluster.reach(25 * index + rng.randint(1, 15))
            server = cluster.running["server"]
            if fault == "partition":
                cluster.proxy.swallow = True
                cluster.reach(server.events("round")[-1]["round"] + 10)
                cluster.proxy.swallow = False
            else:
                cluster.crash(fault)
                announced += server.events("round") if fault == "server" else []
        found = cluster.finish()
    log = rounds(cluster.out)
    assert [record["round"] for record in log] == list(range(1, 201))
    assert all(log[entry["round"] - 1]["seconds"] == entry["seconds"] for entry in announced)
    assert any(record["missing"] for record in log)
    assert not found["metric"]["unreported"]
    calm = run_small(tmp_path / "calm", settings).summary
    print(f"chaos {found['metric']['mean']:.4f}, calm {calm['metric']['mean']:.4f}, failed {found['failed_rounds']}")
    assert found["metric"]["mean"] == pytest.approx(calm["metric"]["mean"], abs=0.02)


def test_ctrl_c_and_then_resume_over_grpc(tmp_path, processes):
    settings = MARINA | {"rounds": 150, "evaluate_every": 20}
    how = ("--out", "run", "--device", "cpu", "--processes", 1)
    first = processes.start("run", write_yaml(tmp_path / "e.yaml", small(settings)), *how)
    first.until(lambda: "round 20/" in first.output)
    first.process.send_signal(signal.SIGINT)
    first.wait(1)
    processes.start("run", "--resume", *how).wait()
    found = run_small(tmp_path / "run", settings, resume=True).summary
    assert found["weights_sha256"] == run_small(tmp_path / "calm", settings).summary["weights_sha256"]


def test_pings_hold_an_idle_flow_open_and_notice_a_dead_one(tmp_path, processes):
    file = server_file(tmp_path / "s.yaml", "abc", {"schema": site_tables(tmp_path, "a")})
    server = processes.server(file, "--keepalive", 0.5)
    nat = Proxy(server.address, idle_limit=2)
    site = worker(processes, nat.address, "a", "--keepalive", 0.5)
    site.event("joined")
    time.sleep(5)  # ten keepalive periods with nothing else to send
    assert [flow["dead"] for flow in nat.flows] == [False]
    assert not server.events("left")
    nat.swallow = True
    eventually(lambda: server.events("left") and site.events("waiting"), 20)
    nat.swallow = False
    site.until(lambda: len(site.events("joined")) == 2)


def test_pings_go_on_during_long_local_work(tmp_path, processes):
    settings = {"schema": site_tables(tmp_path, "a"), "defence.f": 0, "rounds": 1, "method.local_steps": 20_000}
    server = processes.server(server_file(tmp_path / "s.yaml", "a", settings), "--keepalive", 0.3)
    nat = Proxy(server.address, idle_limit=1.5)
    worker(processes, nat.address, "a", "--keepalive", 0.3).wait()
    server.wait()
    if server.event("round")["seconds"] < 1.5:
        pytest.skip("this machine finished the work before the flow could have gone idle")
    assert [flow["dead"] for flow in nat.flows] == [False]


def test_signals_stop_roles_cleanly_and_a_second_coordinator_cannot_share_a_folder(tmp_path, processes):
    server = processes.server(server_file(tmp_path / "s.yaml", "abc", {"schema": site_tables(tmp_path, "a")}))
    site = worker(processes, server.address, "a")
    site.event("joined")
    site.process.send_signal(signal.SIGINT)
    assert "stopped by SIGINT" in site.wait(1)
    assert "another coordinator is running" in processes.server("s.yaml", "--resume").wait(2)
    server.process.send_signal(signal.SIGTERM)
    assert "stopped by SIGTERM" in server.wait(1)


def test_a_frozen_worker_costs_one_deadline_and_can_return(tmp_path, processes):
    settings = {"schema": site_tables(tmp_path, "c"), "cohort.deadline": 1, "rounds": 100_000}
    server = processes.server(server_file(tmp_path / "s.yaml", "abc", settings))
    frozen = worker(processes, server.address, "c")
    frozen.event("joined")
    frozen.process.send_signal(signal.SIGSTOP)
    for name in "ab":
        RawClient(server.address, name).join().serve(pull_to_one)
    server.until(lambda: len(server.events("round")) > 20)
    assert len(server.events("overdue")) == 1
    first = server.events("round")[0]
    assert first["missing"] == ["c"]
    assert 1 <= first["seconds"] < 2
    frozen.process.send_signal(signal.SIGCONT)
    server.until(lambda: not server.events("round")[-1]["missing"])
