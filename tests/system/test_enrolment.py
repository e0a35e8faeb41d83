"""Joining a hub, and what a caller without a valid certificate gets."""

import signal
from dataclasses import replace

import grpc
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes

from steadfed_runtime import identity
from steadfed_runtime.authority import Authority, guest_bundle, guest_root
from steadfed_runtime.invitation import Invitation
from steadfed_runtime.wire import hub_pb2
from steadfed_runtime.wire.streams import HUB, SESSION, STUDY
from steadfed_server.hub.calls import GUESSES
from support.consortium import ENDLESS, Consortium


def joining(processes, token, state):
    return processes.start("join", token, "--data", "study.yaml", "--state", state, "--log", "json")


def channel_of(address, bundle):
    keys = identity.pem(bundle.authority), bundle.key_pem, identity.pem(bundle.certificate)
    return grpc.secure_channel(address, grpc.ssl_channel_credentials(*keys), [("grpc.enable_http_proxy", 0)])


def test_tokens_that_are_refused(processes, tmp_path):
    hub = Consortium(processes)
    token = hub.invite("a")
    (owner_s := tmp_path / "first/certs/other").mkdir(parents=True)
    first = joining(processes, token, "first")
    first.event("connected")
    assert owner_s.exists()
    assert "already used" in joining(processes, token, "second").wait(2)
    assert "expired on" in joining(processes, hub.invite("b", "--hours", 0), "late").wait(2)
    assert "another `steadfed join` is running" in joining(processes, token, "first").wait(2)

    good = Invitation.parse(hub.invite("c"))
    pinned_elsewhere = replace(good, authority=Authority.create(tmp_path / "other", []).certificate)
    assert "not the hub that made the token" in joining(processes, pinned_elsewhere.token(), "misled").wait(2)
    assert "not one that this hub knows" in joining(processes, replace(good, secret=b"?").token(), "wrong").wait(2)

    with channel_of(hub.address, guest_bundle(good.authority, tmp_path)) as channel:
        codes = []
        for secret in [b"guess"] * (2 * GUESSES) + [good.secret]:
            with pytest.raises(grpc.RpcError) as refusal:
                channel.unary_unary(f"/{HUB}/Enrol")(hub_pb2.Application(secret=secret).SerializeToString())
            codes.append(refusal.value.code())
    assert codes[-3:] == [grpc.StatusCode.RESOURCE_EXHAUSTED] * 3  # even the right one, or guessing would go on

    first.process.send_signal(signal.SIGTERM)
    first.wait()
    (key,) = (tmp_path / "first/certs").glob("*/key.pem")
    line = key.read_bytes().splitlines()[2]
    assert not any(line in path.read_bytes() for path in (tmp_path / "hub").rglob("*") if path.is_file())
    assert key.stat().st_mode & 0o077 == 0


def test_a_site_that_died_before_it_kept_its_certificate_joins_with_the_same_token(processes, tmp_path):
    hub = Consortium(processes)
    token = hub.invite("a")
    site = joining(processes, token, "state")
    site.event("enrolled")
    site.kill()
    for lost in (tmp_path / "state/membership.json", *(tmp_path / "state").glob("certs/*/cert.pem")):
        lost.unlink()
    hub.running["hub"].kill()
    (tmp_path / "token").write_text(f"{token}\n")
    site = processes.start("join", "--token-file", "token", "--data", "token", "--state", "state", "--log", "json")
    site.event("waiting")
    hub.start("hub")
    site.event("connected")

    joining(processes, hub.invite("a"), "new machine").event("connected")
    site.until(lambda: site.ended)
    assert "its certificate was revoked" in site.output or "another process" in site.output


def test_a_guest_who_signs_itself_a_site_s_name_gets_nothing(processes, tmp_path):
    hub = Consortium(processes).join("a", "b")
    hub.submit("s", *ENDLESS)
    hub.until("s", lambda study: study["round"])
    authority = Invitation.parse(hub.invite("c")).authority
    guest, (root, root_key) = guest_bundle(authority, tmp_path), guest_root(authority)
    own = guest.certificate
    forged = (
        x509.CertificateBuilder(
            root.subject, own.subject, own.public_key(), 1, own.not_valid_before_utc, own.not_valid_after_utc
        )
        .add_extension(x509.SubjectAlternativeName([identity.site_uri("a")]), critical=False)
        .sign(root_key, hashes.SHA256())
    )
    withdrawal = hub_pb2.Decision(study="s", revision=1, stance="withdrawn").SerializeToString()
    with channel_of(hub.address, replace(guest, certificate=forged)) as channel:
        for attempt in (
            lambda: channel.unary_unary(f"/{HUB}/Tell")(withdrawal),
            lambda: channel.unary_unary(f"/{HUB}/Fetch")(hub_pb2.Item(study="s", revision=1).SerializeToString()),
            lambda: channel.unary_unary(f"/{HUB}/Answer")(b""),
            lambda: next(channel.unary_stream(f"/{HUB}/Attend")(b"")),
            lambda: next(channel.stream_stream(SESSION)(iter([b""]), metadata=[(STUDY, "s")])),
        ):
            with pytest.raises(grpc.RpcError, match="was not issued by this hub"):
                attempt()


def test_a_site_s_certificate_gives_only_its_own_say(processes, tmp_path):
    hub = Consortium(processes).join("a", "b", "c", by_hand=True)
    hub.submit("others", "--site", "b", "--site", "c")
    hub.submit("s")
    hub.decide("b", "approve", "s")
    hub.decide("c", "approve", "s")
    hub.until("s", lambda study: study["pending"] == ["a"])
    hub.running["a"].kill()
    (certs,) = hub.state("a").glob("certs/*")
    with channel_of(hub.address, identity.Bundle.read(certs)) as channel:

        def call(method, message):
            return channel.unary_unary(f"/{HUB}/{method}")(message.SerializeToString())

        agenda = hub_pb2.Agenda.FromString(next(channel.unary_stream(f"/{HUB}/Attend")(b"")))
        assert [item.study for item in agenda.studies] == ["s"]
        for attempt, refusal in (
            (lambda: call("Fetch", hub_pb2.Item(study="others", revision=1)), "no such study"),
            (lambda: call("Tell", hub_pb2.Decision(study="others", revision=1, stance="approved")), "no such study"),
            (lambda: call("Tell", hub_pb2.Decision(study="s", revision=1, stance="stopped")), "no such stance"),
            (lambda: call("Answer", hub_pb2.Description(id="../submitted", content=b"{}")), "no such question"),
            (lambda: next(channel.stream_stream(SESSION)(iter([b""]), metadata=[(STUDY, "s")])), "not being trained"),
        ):
            with pytest.raises(grpc.RpcError, match=refusal):
                attempt()
        call("Tell", hub_pb2.Decision(study="s", revision=1, stance="refused", reason="\x1b[2J\n  b: refused"))
    assert "not a (refused)" in hub.wait("s")
    assert "    a: refused (' [2J   b: refused')\n" in hub.command("hub", "status", "hub")
    assert (tmp_path / "hub").stat().st_mode & 0o077 == 0


def test_certificates_renew_while_a_study_runs(processes, tmp_path):
    seconds = 20
    hub = Consortium(processes, "--days", seconds / 86400)
    paths = [tmp_path / "hub/authority/coordinator/cert.pem"]
    hub.join("a", "b").submit("s", *ENDLESS, "--set", "cohort.quorum=2")
    paths += hub.state("a").glob("certs/*/cert.pem")
    first = list(map(identity.read_certificate, paths))
    hub.running["a"].until(lambda: all(map(identity.invalid_now, first)))
    reached = hub.study("s")["round"]
    hub.until("s", lambda study: study["round"] > reached)
    assert not hub.running["hub"].events("expelled")
    hub.crash("a").event("joined")  # a new handshake, for which both ends need their new certificates
