"""Crashes, partitions, full disks and damaged files."""

import random
import resource
import signal
import time

import numpy as np
import pytest

import steadfed
from steadfed_runtime.wire import federation_pb2 as pb
from steadfed_server.store import progress
from support.cluster import Cluster
from support.experiments import rounds, run_small, server_file, small, write_yaml
from support.processes import eventually
from support.wire import Proxy, RawClient, pull_to_one, site_tables, worker

STATEFUL = {
    "model.head": "sgd",
    "method.clip": 1,
    "cohort.size": 4,
    "compression": {"kind": "randk", "ratio": 0.2, "shared_mask": True},
    "byzantine": [{"clients": 1, "attack": "sign_flip"}],
}
MARINA = STATEFUL | {"method": {"kind": "marina", "lr": 0.1, "p": 0.3, "clip": 0.5}}


def test_kill_9_of_any_role_at_any_moment_leaves_the_same_weights(tmp_path, processes):
    settings, rng = STATEFUL | {"rounds": 400}, random.Random(0)
    with Cluster(processes, small(settings)) as cluster:
        for index, victim in enumerate(["server", "worker-0", "adversary", "server", "worker-1", "server"]):
            cluster.reach(1 + 50 * index)
            time.sleep(rng.uniform(0, 0.05))
            cluster.crash(victim)
        found = cluster.finish()
    expected = run_small(tmp_path / "calm", settings).summary
    assert (found["weights_sha256"], found["metric"]) == (expected["weights_sha256"], expected["metric"])
    assert [record["round"] for record in rounds(cluster.out)] == list(range(1, 401))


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


def interrupted(folder, settings, monkeypatch, at=9):
    """Stops after the sites and the log have round `at`, but before the coordinator's checkpoint has."""
    save = progress.save

    def failing(state_folder, done, **options):
        if done.round == at:
            raise KeyboardInterrupt
        save(state_folder, done, **options)

    with monkeypatch.context() as patch:
        patch.setattr(progress, "save", failing)
        with pytest.raises(KeyboardInterrupt):
            run_small(folder, settings)


def flip_a_byte(path):
    content = bytearray(path.read_bytes())
    content[-5] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    "settings",
    [STATEFUL, MARINA, {"defence.aggregator": "centered_clip"}, {"defence.over": "roster", "cohort.size": 2}],
)
@pytest.mark.parametrize("damaged", [False, True])
def test_resuming_gives_the_same_weights_even_from_the_checkpoint_before(tmp_path, monkeypatch, settings, damaged):
    settings = settings | {"rounds": 14}
    interrupted(tmp_path / "run", settings, monkeypatch)
    if damaged:
        flip_a_byte(tmp_path / "run/coordinator/checkpoint-8.safetensors")
    found, expected = run_small(tmp_path / "run", settings, resume=True), run_small(tmp_path / "calm", settings)
    assert found.summary["weights_sha256"] == expected.summary["weights_sha256"]
    assert [record["round"] for record in rounds(found.folder)] == list(range(1, 15))
    assert run_small(tmp_path / "run", settings, resume=True).summary == found.summary


@pytest.mark.parametrize("owner", ["coordinator", "sites/client-00"])
def test_damage_with_nothing_to_fall_back_on_is_explained_and_nothing_is_deleted(tmp_path, monkeypatch, owner):
    interrupted(tmp_path, {"rounds": 14}, monkeypatch)
    files = sorted((tmp_path / owner).glob("checkpoint-*"))
    for path in files:
        path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(steadfed.InputError, match=r"checkpoint-8\.safetensors is damaged.*Restore"):
        run_small(tmp_path, {"rounds": 14}, resume=True)
    assert sorted((tmp_path / owner).glob("checkpoint-*")) == files


@pytest.mark.parametrize(("limit", "file"), [(3000, "client-00/checkpoint-9"), (7000, "coordinator/checkpoint-9")])
def test_a_full_disk_loses_no_checkpoint(tmp_path, monkeypatch, limit, file):
    """A limit on the size of files makes writes fail part-way, as a full disk does."""
    settings, before = {"rounds": 14, "evaluate_every": 14}, resource.getrlimit(resource.RLIMIT_FSIZE)
    save = progress.save

    def then_fill_the_disk(folder, done, **options):
        save(folder, done, **options)
        if done.round == 8:
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, before[1]))

    with monkeypatch.context() as patch:
        patch.setattr(progress, "save", then_fill_the_disk)
        try:
            with pytest.raises(steadfed.RunError, match=f"cannot write .*{file}.*free some space"):
                run_small(tmp_path / "run", settings)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)
    found, expected = run_small(tmp_path / "run", settings, resume=True), run_small(tmp_path / "calm", settings)
    assert found.summary["weights_sha256"] == expected.summary["weights_sha256"]


def test_changed_settings_are_refused_by_name(tmp_path, monkeypatch, processes):
    interrupted(tmp_path / "run", {"rounds": 14}, monkeypatch)
    with pytest.raises(steadfed.InputError, match=r"changed settings: method\.lr, defence\.f\."):
        run_small(tmp_path / "run", {"rounds": 14, "method.lr": 0.3, "defence.f": 2}, resume=True)
    refused = processes.server("run/server.yaml", "--resume", "--set", "method.beta=0.5")
    assert "changed settings: method.beta." in refused.wait(2)


def test_ctrl_c_and_then_resume_over_grpc(tmp_path, processes):
    settings = MARINA | {"rounds": 300, "evaluate_every": 20}
    first = processes.start("run", write_yaml(tmp_path / "e.yaml", small(settings)), "--out", "run", "--device", "cpu")
    first.until(lambda: "round 20/" in first.output)
    first.process.send_signal(signal.SIGINT)
    first.wait(1)
    processes.start("run", "--resume", "--out", "run", "--device", "cpu").wait()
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
    settings = {"schema": site_tables(tmp_path, "a"), "defence.f": 0, "rounds": 1, "method.local_steps": 30_000}
    server = processes.server(server_file(tmp_path / "s.yaml", "a", settings), "--keepalive", 0.3)
    nat = Proxy(server.address, idle_limit=1.5)
    worker(processes, nat.address, "a", "--keepalive", 0.3).wait()
    server.wait()
    assert [flow["dead"] for flow in nat.flows] == [False]


def test_a_worker_lost_in_mid_upload_is_missing_and_rejoins(tmp_path, processes):
    settings = {"schema.shape": [600_000], "cohort.deadline": 1, "rounds": 10_000}
    server = processes.server(server_file(tmp_path / "s.yaml", "abc", settings))
    for name in "ab":
        RawClient(server.address, name).join().serve(pull_to_one)
    lost = RawClient(server.address, "c").join()
    task, _ = lost.read()
    half = np.full(2**18, np.nan, "<f4").tobytes()
    lost.send(pb.Up(reply=pb.Reply(round=task.round, kind=task.kind, size=2_400_000), data=half))
    first = server.event("round")
    lost.close()
    assert (first["missing"], first["failed"]) == (["c"], False)
    RawClient(server.address, "c").join().serve(pull_to_one)
    server.until(lambda: not server.events("round")[-1]["missing"])


def test_signals_stop_roles_cleanly_and_a_second_coordinator_cannot_share_a_folder(tmp_path, processes):
    server = processes.server(server_file(tmp_path / "s.yaml", "abc", {"schema": site_tables(tmp_path, "a")}))
    site = worker(processes, server.address, "a")
    site.event("joined")
    site.process.send_signal(signal.SIGINT)
    assert "stopped by SIGINT" in site.wait(1)
    assert "another coordinator is running" in processes.server("s.yaml", "--resume").wait(2)
    server.process.terminate()
    assert "stopped by SIGTERM" in server.wait(1)
