"""A hospital whose only way out is an HTTP proxy."""

import numpy as np
import pytest
import yaml

from steadfed_runtime.authority import Authority
from support.commands import command
from support.consortium import STUDY
from support.experiments import server_file, summary
from support.hospitals import hospital as table
from support.hospitals import write_csv
from support.web_proxy import PROXY, URL, hospital_network
from support.wire import site_tables

HUB = "hub.example.org"


@pytest.fixture
def hospital(processes):
    with hospital_network(processes) as network:
        yield network


def test_a_worker_trains_through_it_and_hears_what_is_wrong(tmp_path, hospital):
    Authority.create(tmp_path / "authority", [HUB]).enrol("a", tmp_path / "certs")
    Authority.create(tmp_path / "other", [HUB]).enrol("a", tmp_path / "other-certs")
    file = server_file(tmp_path / "s.yaml", ["a"], {"schema": site_tables(tmp_path, "a"), "defence.f": 0, "rounds": 50})
    server = hospital.outside(
        "server", file, "--listen", "0.0.0.0:7433", "--certs", "authority/coordinator", "--out", "run"
    )
    server.event("listening")

    def worker(variables, *certs, port=7433):
        return hospital.inside(
            variables, "worker", "--server", f"{HUB}:{port}", "--data", "a.csv", "--state", "a", *certs
        )

    def why_it_waits(variables, port=7433):
        waiting = worker(variables, "--certs", "certs", port=port)
        message = waiting.event("waiting")["message"]
        waiting.kill()
        return message

    assert "proxy" not in why_it_waits("")
    assert f"allow CONNECT to {HUB}:7000" in why_it_waits(f"https_proxy={URL}", port=7000)
    assert "wants a user name" in worker(f"https_proxy={PROXY}", "--certs", "certs").wait(2)
    refusal = worker(f"https_proxy=http://nurse:hunter2@{PROXY}", "--certs", "certs").wait(2)
    assert "refused its user name and password" in refusal
    assert "hunter2" not in refusal
    assert "requires TLS" in worker(f"https_proxy={URL}", "--insecure").wait(2)
    assert "inspects TLS" in worker(f"https_proxy={URL}", "--certs", "other-certs").wait(2)

    worker(f"HTTPS_PROXY={URL} NO_PROXY=localhost,ample.org", "--certs", "certs").wait()
    server.wait()
    assert summary(tmp_path / "run")["metric"]["median"] < 0.05


def test_a_site_joins_through_it_and_outlasts_its_restart(tmp_path, hospital):
    (tmp_path / "study.yaml").write_text(yaml.safe_dump(STUDY, sort_keys=False))
    (tmp_path / "auto.yaml").write_text("approve: auto\n")
    hub = hospital.outside("hub", "serve", "hub", "--host", HUB)
    hub.event("listening")

    def join(name, variables, *options):
        write_csv(tmp_path / f"{name}.csv", table(np.random.default_rng(0), 120))
        token = command(tmp_path, "hub", "invite", "hub", name).strip()
        paths = ("--data", f"{name}.csv", "--state", name, "--policy", "auto.yaml")
        return hospital.inside(variables, "join", token, *paths, *options)

    refusal = join("a", f"https_proxy=http://nurse:hunter2@{PROXY}").wait(2)
    assert "refused its user name and password" in refusal
    assert "hunter2" not in refusal
    blocked = join("a", f"https_proxy={URL}", "--hub", f"{HUB}:7000")
    assert f"allow CONNECT to {HUB}:7000" in blocked.event("waiting")["message"]
    blocked.kill()

    sites = [join(name, f"HTTPS_PROXY={URL}") for name in "ab"]
    for site in sites:
        site.event("enrolled")
    hospital.proxy.kill()
    for site in sites:
        assert f"by way of the proxy {PROXY} from HTTPS_PROXY" in site.event("waiting")["message"]
    hospital.start_proxy()
    command(tmp_path, "hub", "submit", "hub", "study.yaml", "--name", "s", "--set", "defence.f=0")
    command(tmp_path, "hub", "wait", "hub", "s", "--timeout", 240)
    assert f"CONNECT {HUB}:7433" in hospital.proxy.output
    for name, site in zip("ab", sites, strict=True):
        site.event("finished")
        assert (tmp_path / name / "studies/s/model.safetensors").exists()
        assert "s3-cr" not in site.output
