import shutil
import stat

import grpc
import pytest
from safetensors.numpy import load_file

from steadfed import InputError
from steadfed_runtime.authority import Authority, make_request
from steadfed_runtime.identity import Bundle
from steadfed_runtime.wire.options import Address
from steadfed_worker.transport.diagnosis import diagnose
from support.commands import command
from support.experiments import rounds, server_file, summary
from support.wire import Proxy, RawClient, pull_to_one, site_tables

LONG = "Universitätsspital " + "x" * 61
DENIED = grpc.StatusCode.PERMISSION_DENIED


def credentials(folder, trusting=None):
    authority = ((trusting or folder) / "ca.pem").read_bytes()
    return grpc.ssl_channel_credentials(authority, *((folder / name).read_bytes() for name in ("key.pem", "cert.pem")))


@pytest.fixture
def authority(tmp_path):
    made = Authority.create(tmp_path / "authority", ["coordinator.example"])
    for name in "abcz":
        made.enrol(name, tmp_path / name)
    return made


def worker(roles, address, *arguments):
    return roles.start("worker", "--server", address, "--data", "a.csv", "--state", "state", *arguments)


def test_a_site_enrols_by_request_and_its_tls_bytes_are_counted(tmp_path, roles):
    for arguments in (
        ["init", "authority"],
        ["request", LONG, "--out", "site"],
        ["sign", "authority", LONG, "site/request.csr", "--out", "site"],
    ):
        command(tmp_path, "certs", *arguments)
    assert command(tmp_path, "certs", "list", "authority").startswith(f"{LONG}\tvalid until")
    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*key.pem")} == {0o600}
    settings = {"schema": site_tables(tmp_path, "a"), "defence.f": 0, "rounds": 50}
    server = roles.server(server_file(tmp_path / "s.yaml", [LONG], settings), "--certs", "authority/coordinator")
    proxy = Proxy(server.address)
    worker(roles, proxy.address, "--certs", "site").wait()
    server.wait()
    assert not any(record["missing"] for record in rounds(tmp_path / "run"))
    for direction in ("up", "down"):
        assert summary(tmp_path / "run")["bytes"][direction] == pytest.approx(proxy.total(direction), rel=0.005)


def test_only_a_valid_certificate_on_the_roster_gets_in_and_only_as_itself(tmp_path, roles, authority):
    authority.enrol("b", tmp_path / "expired", days=-0.5)
    authority.revoke("c")
    Authority.create(tmp_path / "other", []).enrol("b", tmp_path / "forged")
    server = roles.server(server_file(tmp_path / "s.yaml", "abc"), "--certs", "authority")

    def refusal(name, folder):
        return RawClient(server.address, name, credentials=credentials(tmp_path / folder, tmp_path / "a")).refusal()

    assert refusal("b", "a") == (DENIED, "its certificate is that of 'a'")
    assert "'z' is not on the roster" in refusal("z", "z")[1]
    with pytest.raises(grpc.RpcError, match="was revoked"):  # at once, and not after it has been sent the plan
        RawClient(server.address, "c", credentials=credentials(tmp_path / "c")).read()
    for folder in ("expired", "forged", "authority/coordinator"):
        assert refusal("b", folder)[0] == grpc.StatusCode.UNAVAILABLE
    assert RawClient(server.address, "b").refusal()[0] == grpc.StatusCode.UNAVAILABLE


def test_a_second_connection_gives_no_second_vote(tmp_path, roles, authority):
    settings = {"defence": {"aggregator": "mean"}, "roster": ["a", "b"], "rounds": 1}
    server = roles.server(server_file(tmp_path / "s.yaml", "", settings), "--certs", "authority")
    authority.enrol("a", tmp_path / "a-again")
    first, patient = (RawClient(server.address, name, credentials=credentials(tmp_path / name)).join() for name in "ab")
    task, _ = first.read()
    for _ in range(2):
        first.reply(task, [1, 1, 1, 1])
    second = RawClient(server.address, "a", credentials=credentials(tmp_path / "a-again")).join()
    assert first.refusal()[0] == grpc.StatusCode.ABORTED
    second.reply(task, [1, 1, 1, 1])
    second.serve(pull_to_one)
    patient.serve(lambda _task, _x: [0, 0, 0, 0])
    server.wait()
    assert load_file(tmp_path / "run/coordinator/checkpoint-1.safetensors")["g"].tolist() == [0.5] * 4


def test_revocation_and_expiry_reach_a_running_coordinator(tmp_path, roles, authority):
    settings = {"schema": site_tables(tmp_path, "a"), "rounds": 10**6, "cohort.quorum": 1}
    server = roles.server(server_file(tmp_path / "s.yaml", "abc", settings), "--certs", "authority")
    site = worker(roles, server.address, "--certs", "a")
    authority.enrol("b", tmp_path / "brief", days=3 / 86400)
    for name, folder in (("b", "brief"), ("c", "c")):
        RawClient(server.address, name, credentials=credentials(tmp_path / folder)).join().serve(pull_to_one)
    server.event("round")
    command(tmp_path, "certs", "revoke", "authority", "a")
    assert "its certificate was revoked" in site.wait(2)
    server.until(lambda: server.events("round")[-1]["missing"] == ["a", "b"])
    assert any("b: its certificate expired" in event["message"] for event in server.events("expelled"))
    assert not server.events("overdue")


def test_mismatches_get_a_plain_message_on_the_worker(tmp_path, roles, authority):
    Authority.create(tmp_path / "other", []).enrol("a", tmp_path / "foreign")
    file = server_file(tmp_path / "s.yaml", "abc", {"schema": site_tables(tmp_path, "a")})
    secure = roles.server(file, "--certs", "authority", listen="127.0.0.2:0")
    plain = roles.server(file, "--out", "plain")
    cases = {
        "not valid for the name 127.0.0.2, only for coordinator.example, localhost": (secure, "--certs", "a"),
        "from another authority": (secure, "--certs", "foreign"),
        "requires TLS": (secure,),
        "does not use TLS": (plain, "--certs", "a"),
    }
    for message, (server, *arguments) in cases.items():
        assert message in worker(roles, server.address, *arguments).wait(2, seconds=60)
    command(tmp_path, "certs", "coordinator", "authority", "--host", "127.0.0.2")
    secure.until(lambda: diagnose(Address.parse(secure.address, ""), Bundle.read(tmp_path / "a")) is None)
    assert worker(roles, secure.address, "--certs", "a", "--log", "json").event("joined")


def test_plaintext_beyond_loopback_needs_insecure(tmp_path, roles):
    site_tables(tmp_path, "a")
    assert "--insecure" in roles.server(server_file(tmp_path / "s.yaml", "abc"), listen="0.0.0.0:0").wait(2)
    assert "--insecure" in worker(roles, "coordinator.invalid:7433").wait(2)
    assert not (tmp_path / "run").exists()


def test_broken_bundles_and_requests_are_explained(tmp_path, authority):
    authority.enrol("a", tmp_path / "expired", days=-0.5)
    shutil.copy(tmp_path / "c/key.pem", tmp_path / "b/key.pem")
    make_request("mallory", tmp_path / "request")
    for action, message in (
        (lambda: Bundle.read(tmp_path / "expired"), "expired on"),
        (lambda: Bundle.read(tmp_path / "b"), "not made for the key"),
        (lambda: Bundle.read(tmp_path / "request"), "lacks ca.pem and cert.pem"),
        (lambda: authority.sign("a", tmp_path / "request/request.csr", tmp_path / "out", 1), "asks to be 'mallory'"),
        (lambda: authority.sign("a", tmp_path / "a/cert.pem", tmp_path / "out", 1), "not a valid request"),
        (lambda: authority.enrol("a", tmp_path / "a"), "never overwritten"),
        (lambda: authority.revoke("nobody"), "never enrolled"),
        (lambda: Authority.create(authority.folder, []), "never overwritten"),
        (lambda: Authority.create(tmp_path / "new", ["host:7433"]), "without a port"),
    ):
        with pytest.raises(InputError, match=message):
            action()
