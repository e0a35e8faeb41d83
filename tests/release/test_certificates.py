"""A release's authority goes on working. Its bundles are used wherever a server and workers start."""

from cryptography import x509

from release import stored
from release.stored import SITES


def states(command, authority):
    return dict(line.split("\t")[:2] for line in command("certs", "list", authority).splitlines())


def test_the_authority_remembers_whom_it_enrolled_and_revoked(root, command):
    assert states(command, "authority") == dict.fromkeys(SITES, "valid until 2200-01-01") | {"revoked": "revoked"}


def test_the_authority_signs_an_old_request_renews_and_revokes(root, command, tmp_path):
    authority = stored.copy(root / "authority", "used")
    command("certs", "sign", authority, "applicant", "bundles/applicant/request.csr", "--out", tmp_path)
    command("certs", "coordinator", authority)
    command("certs", "revoke", authority, SITES[0])
    trusted = x509.load_pem_x509_certificate((root / "bundles" / SITES[1] / "ca.pem").read_bytes())
    for folder in (tmp_path, authority / "coordinator"):
        x509.load_pem_x509_certificate((folder / "cert.pem").read_bytes()).verify_directly_issued_by(trusted)
    found = states(command, authority)
    assert {name for name, state in found.items() if state == "revoked"} == {"revoked", SITES[0]}
    assert found["applicant"].startswith("valid")
