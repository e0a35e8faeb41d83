"""The chart as Helm renders it. test_kubernetes.py runs it."""

import base64
import json
import shutil
import subprocess
from pathlib import Path

import kubernetes_validate
import pytest
import typer
import yaml

from steadfed._cli import app

CHART = Path(__file__).parents[2] / "deploy/helm"
RESTRICTED_VOLUMES = {"configMap", "emptyDir", "persistentVolumeClaim", "projected", "secret"}
OUTSIDE = {"host": "hub.example.org", "service": {"type": "LoadBalancer", "port": 443}}

pytestmark = pytest.mark.skipif(not shutil.which("helm"), reason="needs helm")


def helm_template(values):
    command = ["helm", "template", "one", CHART, "--namespace", "ward", "--kube-version", "1.34.0", "--values", "-"]
    return subprocess.run(command, input=json.dumps({"image": "steadfed"} | values), capture_output=True, text=True)


def render(values):
    done = helm_template(values)
    assert done.returncode == 0, done.stderr
    return {resource["kind"]: resource for resource in yaml.safe_load_all(done.stdout) if resource}


def pod_of(resources):
    return resources["StatefulSet"]["spec"]["template"]["spec"]


def options_of(resources):
    """As our command line reads them."""
    line = pod_of(resources)["containers"][0]["command"]
    command, arguments = typer.main.get_command(app), line[line.index("steadfed") + 1 :]
    while hasattr(command, "commands"):
        command = command.commands[arguments.pop(0)]
    return command.make_context("steadfed", arguments).params


@pytest.mark.parametrize(
    "values",
    [
        {"role": "hub"},
        {"role": "hub", "hub": OUTSIDE, "extraArgs": ["--days", 30], "storage": {"className": ""}},
        {"role": "site", "site": {"token": "t", "policy": "approve: auto"}, "podSecurityContext": None},
        {"role": "site", "site": {"tokenSecret": "s", "dataClaim": "rows", "data": "/data/a.csv"}},
    ],
)
def test_it_fits_the_schema_the_restricted_profile_and_our_command_line(values):
    resources = render(values)
    for resource in resources.values():
        kubernetes_validate.validate(resource, kubernetes_validate.utils.latest_version(), strict=True)
    pod = pod_of(resources)
    assert not [key for key in pod if key.startswith("host")]
    assert {key for volume in pod["volumes"] for key in volume} <= {"name", *RESTRICTED_VOLUMES}
    assert pod["securityContext"]["runAsNonRoot"]
    assert pod["securityContext"]["seccompProfile"] == {"type": "RuntimeDefault"}
    for container in pod["containers"]:
        assert container["securityContext"] == {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        }
        assert {mount["name"] for mount in container["volumeMounts"]} == {"srv", *(v["name"] for v in pod["volumes"])}
    assert options_of(resources)["status"] == "127.0.0.1:7434"


@pytest.mark.parametrize(
    ("hub", "address"),
    [
        ({}, "one.ward.svc:7433"),
        (OUTSIDE, "hub.example.org:443"),
        ({"host": "hub.example.org:9000"}, "hub.example.org:9000"),
        ({"host": "2001:db8::1", "service": {"type": "NodePort", "nodePort": 30433}}, "[2001:db8::1]:30433"),
    ],
)
def test_tokens_carry_the_address_that_sites_can_dial(hub, address):
    assert options_of(render({"role": "hub", "hub": hub}))["hosts"][0] == address


def test_a_users_text_arrives_as_it_is():
    data, policy = 'my "rows"; $HOME: #1.csv', "columns: [no, 'é {{ x }}']\r\n"
    resources = render({"role": "site", "site": {"data": data, "policy": policy, "token": "t0ken"}})
    assert str(options_of(resources)["data"]) == data
    assert base64.b64decode(resources["ConfigMap"]["binaryData"]["policy.yaml"]).decode() == policy
    assert "t0ken" not in json.dumps(resources["StatefulSet"])


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({}, "role"),
        ({"role": "hub", "image": ""}, "image"),
        ({"role": "site", "site": {"tokn": "t"}}, "tokn"),
        ({"role": "site", "site": {"token": "t", "tokenSecret": "s"}}, "not both"),
        ({"role": "site", "site": {"dataClaim": "rows"}}, "under /data"),
        ({"role": "hub", "hub": {"service": {"type": "LoadBalancer"}}}, "Set hub.host"),
        ({"role": "hub", "hub": {"host": "h", "service": {"type": "NodePort"}}}, "Set hub.service.nodePort"),
    ],
)
def test_wrong_values_are_refused(values, complaint):
    done = helm_template(values)
    assert done.returncode != 0
    assert complaint in done.stderr
