"""Separate machines, as network namespaces with no route out."""

import contextlib
import os
import secrets
import shutil
import subprocess
from pathlib import Path

import pytest


@contextlib.contextmanager
def namespaces(folder, sites):
    """For `hub` and each site, by name, on one bridge where the hub is hub.example.org. Each also gets a folder."""
    if os.geteuid() != 0 or not shutil.which("ip"):
        pytest.skip("needs root and iproute2")
    spaces = {name: f"steadfed-{secrets.token_hex(3)}" for name in ("hub", *sites)}
    hub = spaces["hub"]

    def ip(command):
        subprocess.run(["ip", *command.split()], check=True)

    if subprocess.run(["ip", "netns", "add", hub], capture_output=True).returncode:
        pytest.skip("cannot make network namespaces here")
    try:
        for command in ("link add lan type bridge", "address add 10.77.0.1/24 dev lan", "link set lan up"):
            ip(f"-n {hub} {command}")
        for number, (name, space) in enumerate(spaces.items(), start=1):
            (folder / name).mkdir(exist_ok=True)
            Path("/etc/netns", space).mkdir(parents=True)
            Path("/etc/netns", space, "hosts").write_text("127.0.0.1 localhost\n10.77.0.1 hub.example.org\n")
            Path("/etc/netns", space, "resolv.conf").write_text("nameserver 127.0.0.1\n")
            if space != hub:
                ip(f"netns add {space}")
                ip(f"-n {hub} link add {name} type veth peer name eth0 netns {space}")
                ip(f"-n {hub} link set {name} master lan up")
                ip(f"-n {space} address add 10.77.0.{number}/24 dev eth0")
                ip(f"-n {space} link set eth0 up")
            ip(f"-n {space} link set lo up")
        yield spaces
    finally:
        for space in spaces.values():
            subprocess.run(["ip", "netns", "delete", space], capture_output=True)
            shutil.rmtree(Path("/etc/netns", space), ignore_errors=True)
