"""A coordinator over real sockets, with real workers or with clients written from the specification."""

import threading

import grpc
import numpy as np
import pytest

from steadfed._launch.processes import reserved_port
from steadfed_runtime.wire import federation_pb2 as pb
from support.experiments import rounds, server_file, summary, weights
from support.wire import Proxy, RawClient, pull_to_one, site_tables, worker


def test_separate_roles_train_and_a_counting_proxy_agrees(tmp_path, roles):
    settings = {"schema": site_tables(tmp_path, "ab"), "rounds": 40, "model.backbone": {"kind": "linear", "width": 8}}
    server = roles.server(server_file(tmp_path / "s.yaml", ["a", "b", "adversary"], settings))
    proxies = {name: Proxy(server.address) for name in ("a", "b", "adversary")}
    sites = [worker(roles, proxies[name].address, name) for name in "ab"]
    sites.append(roles.start("adversary", "--server", proxies["adversary"].address))
    for role in (server, *sites):
        role.wait()
    found, log = summary(tmp_path / "run"), rounds(tmp_path / "run")
    assert found["metric"]["median"] < 0.05
    assert set(weights(tmp_path / "a")) == {"backbone.1.weight", "head.weight", "site_head.weight", "site_head.bias"}
    for index, direction in enumerate(("up", "down")):
        assert found["bytes"][direction] == sum(record[f"bytes_{direction}"] for record in log)
        for name, proxy in proxies.items():
            counted = sum(record["bytes_by_client"].get(name, (0, 0))[index] for record in log)
            assert counted == found["bytes"]["per_client"][name][index]
            if found["bytes"]["counted"] == "tcp":
                assert counted == pytest.approx(proxy.total(direction), rel=0.005)
            else:
                assert 0 < counted < proxy.total(direction)


def test_a_model_of_many_frames_needs_no_setting(tmp_path, roles):
    server = roles.server(server_file(tmp_path / "s.yaml", "abc", {"schema.shape": [1_200_000], "method.lr": 1}))
    proxy, target = Proxy(server.address), np.arange(1_200_000, dtype=np.float32) % 1000
    for name in "abc":
        RawClient(proxy.address, name).join().serve(lambda _, x: x - target)
    server.wait()
    np.testing.assert_allclose(weights(tmp_path / "run")["head.weight"][0], target, atol=1e-4)
    for direction in ("up", "down"):
        assert summary(tmp_path / "run")["bytes"][direction] == pytest.approx(proxy.total(direction), rel=0.005)


def test_bad_replies_are_rejected_by_name_and_the_run_goes_on(tmp_path, roles):
    liars = ["nan", "inf", "short", "twice", "late", "huge"]
    settings = {"cohort": {"deadline": 1, "quorum": 3}, "rounds": 5, "evaluate_every": 5}
    server = roles.server(server_file(tmp_path / "s.yaml", [*"abc", *liars], settings))
    clients = {name: RawClient(server.address, name) for name in [*"abc", *liars]}
    second_round = threading.Event()

    def patient(task, x):
        if task.round == 2:
            second_round.set()
            threading.Event().wait(0.3)
        return x - 1

    answers = dict.fromkeys("abc", patient) | {
        "nan": lambda _, x: x * np.nan,
        "inf": lambda _, x: np.full(4, np.inf),
        "short": lambda _, x: x[:3],
        "twice": lambda task, x: clients["twice"].reply(task, x - 1) or np.full(4, 5.0),
        "late": lambda _, x: second_round.wait(30) and x - 1,
        "huge": lambda _, x: np.full(4, 1e38),
    }
    for name, client in clients.items():
        client.join().serve(answers[name])
    server.wait()
    first, second, *_ = log = rounds(tmp_path / "run")
    assert first["missing"] == ["late"]
    assert first["rejected"] == {"nan": "not_finite", "inf": "not_finite", "short": "wrong_length", "twice": "repeated"}
    assert (second["rejected"]["late"], second["missing"]) == ("late", [])
    assert not any(record["failed"] for record in log)
    assert np.abs(weights(tmp_path / "run")["head.weight"] - 1).max() <= 1.5 * 0.9**5


def test_the_handshake_refuses_other_versions_and_strangers(tmp_path, roles):
    server = roles.server(server_file(tmp_path / "s.yaml", "abc", {"schema": site_tables(tmp_path, "z")}))
    code, details = RawClient(server.address, "a", version=99).refusal()
    assert code == grpc.StatusCode.FAILED_PRECONDITION
    assert "version 1 and this client version 99" in details
    assert "'z' is not on the roster" in worker(roles, server.address, "z").wait(2)
    old = RawClient(server.address, "a").join()
    new = RawClient(server.address, "a").join()
    assert old.refusal()[0] == grpc.StatusCode.ABORTED
    server.until(lambda: any("1 of 3 clients are here; absent: b, c" in e["message"] for e in server.events("waiting")))
    new.close()
    assert "cannot listen" in roles.start("server", "s.yaml", "--listen", server.address).wait(2)


def test_a_worker_may_start_first_and_an_absent_client_cannot_veto_the_start(tmp_path, roles):
    with reserved_port() as address:
        file = server_file(tmp_path / "s.yaml", "abc", {"schema": site_tables(tmp_path, "a")})
        early = worker(roles, address, "a")
        early.event("waiting")
        server = roles.server(file, "--wait", 0.2, listen=address)
        RawClient(server.address, "b").join().serve(pull_to_one)
        server.wait()
        early.wait()
    assert [record["missing"] for record in rounds(tmp_path / "run")] == [["c"]] * 4


def test_a_worker_lost_in_mid_upload_is_missing_and_rejoins(tmp_path, roles):
    settings = {"schema.shape": [600_000], "cohort.deadline": 1, "rounds": 10_000}
    server = roles.server(server_file(tmp_path / "s.yaml", "abc", settings))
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
