"""What administering a hub does to its folder, with no hub running."""

import contextlib
import json
import time

import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from steadfed_core.errors import InputError
from steadfed_runtime import identity, storage
from steadfed_runtime.authority import REQUEST, Authority, make_request
from steadfed_runtime.invitation import Invitation
from steadfed_runtime.wire.options import Address
from steadfed_server.hub import invitations
from steadfed_server.hub.allowance import Allowance
from steadfed_server.hub.folder import HubFolder
from steadfed_server.hub.members import enrolled
from steadfed_server.hub.submissions import Submission
from steadfed_server.transport.gate import RefusedError
from support.commands import command
from support.consortium import STUDY
from support.hospitals import SCRIPT, hospital, write_csv

ANY_PORT = Address("127.0.0.1", 0)


def set_up(path, hosts=("hub.example.org",)):
    folder = HubFolder(path)
    with folder.serving(hosts, ANY_PORT, 30):
        return folder


@pytest.fixture
def hub(tmp_path):
    return set_up(tmp_path / "hub")


def request(folder, name="a"):
    make_request(name, folder)
    return (folder / REQUEST).read_bytes()


def enrol(hub, *names):
    for name in names:
        invitations.redeem(hub, invitations.invite(hub, name, 1).secret, request(hub.path.parent / f"key-{name}"), 1)


@pytest.fixture(scope="module")
def invitation(tmp_path_factory):
    return invitations.invite(set_up(tmp_path_factory.mktemp("hub")), "Hôpital / Nord", 1)


def test_a_token_survives_mail(invitation):
    token = invitation.token()
    wrapped = "\r\n".join(token[start : start + 72] for start in range(0, len(token), 72))
    assert Invitation.parse(f' "{wrapped}"\n') == invitation
    assert invitation.hub.host == "hub.example.org"


@given(st.integers(0, 600), st.sampled_from(["", "A", "z", "é", "AA"]))
def test_a_changed_token_is_refused_before_any_connection(invitation, place, letters):
    token = invitation.token()
    for changed in {token[:place] + letters + token[place + 1 :], token[:place]} - {token}:
        with pytest.raises(InputError, match="token"):
            Invitation.parse(changed)


def test_a_token_belongs_to_the_first_key_and_names_the_site(hub, tmp_path):
    secret, first = invitations.invite(hub, "a", 1).secret, request(tmp_path / "1", "somebody else")
    with pytest.raises(RefusedError, match="request"):
        invitations.redeem(hub, secret, first[:-80], 1)
    certificate = invitations.redeem(hub, secret, first, 1)
    assert identity.site_of(certificate) == "a"
    assert invitations.redeem(hub, secret, first, 1) == certificate
    with pytest.raises(RefusedError, match="already used"):
        invitations.redeem(hub, secret, request(tmp_path / "2"), 1)
    assert not any(secret.hex() in path.read_text() + path.name for path in hub.invitations.iterdir())


def test_a_hub_that_dies_while_it_signs_leaves_the_token_good(hub, tmp_path, monkeypatch):
    secret, asked = invitations.invite(hub, "a", 1).secret, request(tmp_path / "1")
    with monkeypatch.context() as dying, contextlib.suppress(SystemExit):
        dying.setattr(storage, "write_json", lambda *_: exit())
        invitations.redeem(hub, secret, asked, 1)
    assert len(hub.authority.issued()) == 1
    certificate = invitations.redeem(hub, secret, asked, 1)
    assert certificate.serial_number not in {entry.serial_number for entry in hub.authority.revoked()}


def test_revoking_withdraws_tokens_and_a_used_one_undoes_nothing(hub, tmp_path):
    used, asked = invitations.invite(hub, "a", 1).secret, request(tmp_path / "1")
    invitations.redeem(hub, used, asked, 1)
    spare = invitations.invite(hub, "a", 1).secret
    command(tmp_path, "hub", "revoke", "hub", "a")
    with pytest.raises(RefusedError, match="withdrawn"):
        invitations.redeem(hub, spare, asked, 1)
    invitations.redeem(hub, used, asked, 1)
    assert enrolled(hub.authority) == []
    assert "Its sites are: a" in command(tmp_path, "hub", "revoke", "hub", "b", status=2)
    enrol(hub, "a")
    assert enrolled(hub.authority) == ["a"]


def test_an_allowance_is_each_caller_s_own_and_comes_back(monkeypatch):
    now = [1000.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    allowance = Allowance(3, 10)
    for _ in range(3):
        assert not allowance.is_spent("a")
        allowance.spend("a")
    assert (allowance.is_spent("a"), allowance.is_spent("b")) == (True, False)
    now[0] += 10
    assert not allowance.is_spent("a")


def test_a_hub_keeps_its_port_and_authority_and_can_gain_a_name(hub):
    address, authority = hub.address, hub.authority.certificate
    assert set_up(hub.path, ()).address == address
    assert set_up(hub.path, ["10.0.0.1:443"]).address == Address("10.0.0.1", 443)
    served = identity.read_certificate(hub.authority.coordinator / identity.CERTIFICATE)
    assert {"hub.example.org", "10.0.0.1"} <= set(identity.hosts_of(served))
    assert hub.authority.certificate == authority


def test_a_first_start_that_died_halfway_starts_again(tmp_path, monkeypatch):
    with monkeypatch.context() as dying, contextlib.suppress(SystemExit):
        dying.setattr(Authority, "issue_coordinator", lambda *_: exit())
        set_up(tmp_path / "hub")
    assert set_up(tmp_path / "hub").authority.revoked() == []


def test_folders_that_are_not_a_hub_s(tmp_path):
    (tmp_path / "notes.txt").touch()
    assert "holds other files" in command(tmp_path, "hub", "serve", ".", "--host", "h", status=2)
    assert "needs --host" in command(tmp_path, "hub", "serve", "new", status=2)
    assert "cannot dial 0.0.0.0" in command(tmp_path, "hub", "serve", "new", "--host", "0.0.0.0:7433", status=2)
    assert "not a hub's folder" in command(tmp_path, "hub", "status", "absent", status=2)


def test_folders_that_are_not_a_site_s(hub, tmp_path):
    (tmp_path / "state").mkdir()
    (tmp_path / "state/membership.json").write_text('{"format": 1}')
    for state, cause in (("hub", "is the folder of a hub"), ("state", "Delete it, and join again")):
        assert cause in command(tmp_path, "join", "--data", "hub/hub.json", "--state", state, status=2)


def test_init_s_file_gives_the_study_that_init_would_coordinate(hub, tmp_path):
    (tmp_path / "tables").mkdir()
    for number, name in enumerate(("a", "b", SCRIPT)):
        write_csv(tmp_path / f"tables/{name}.csv", hospital(np.random.default_rng(number), 100))
    command(tmp_path, "init", "tables", "--target", "outcome", "--out", "e.yaml", "--coordinator", "s.yaml")
    expected = yaml.safe_load((tmp_path / "s.yaml").read_text())
    enrol(hub, *expected["roster"]["default"])
    for file in ("e.yaml", "s.yaml"):
        assert "The hub is not running" in command(tmp_path, "hub", "submit", "hub", file, "--name", file)
        assert Submission.read(hub.submitted / f"{file}.json").settings == expected
    status = json.loads(command(tmp_path, "hub", "status", "hub", "--json"))
    assert (status["running"], status["studies"]["e.yaml"]["state"]) == (False, "submitted")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--name", "../up"], "cannot be a study's name"),
        (["--name", "s", "--site", "a", "--site", "z"], "asks for z, but the hub's sites are a, b"),
        (["--name", "s", "--site", "z", "--set", "defence.f=1"], "asks for z"),
        (["--name", "s", "--set", "defence.f=1"], "needs at least 3 replies"),
        (["--name", "s", "--set", "data.columns=null"], "data.columns is missing"),
        (["--name", "s", "--set", "data.columns.seen=date"], "a date without a range"),
        (["--name", "s", "--set", "data.kind=images"], "give a schema"),
        (["--name", "s", "--set", "data.tagret=x"], "Did you mean target?"),
    ],
)
def test_a_study_that_cannot_run_is_not_offered(hub, tmp_path, options, cause):
    enrol(hub, "a", "b")
    (tmp_path / "study.yaml").write_text(yaml.safe_dump(STUDY))
    assert cause in command(tmp_path, "hub", "submit", "hub", "study.yaml", *options, status=2)
    assert hub.study_names == []
    assert "has no study s" in command(tmp_path, "hub", "wait", "hub", "s", status=2)


def test_a_file_that_lacks_a_key_is_named_as_damaged(hub):
    (hub.path / "status.json").write_text('{"format": 1}')
    command(hub.path, "hub", "status", hub.path)
    (hub.path / "hub.json").write_text('{"format": 1}')
    assert "hub.json is damaged: it has no address" in command(hub.path, "hub", "invite", hub.path, "a", status=2)
