"""Sites that reach nothing but a real HTTP proxy, tinyproxy, which alone can reach and name the hub."""

import contextlib
import ctypes
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass

import pytest

from support.namespaces import namespaces
from support.processes import Command, Processes

PROXY = "10.78.0.1:3128"
URL = f"http://nurse:s3-cr%5Ft@{PROXY}"
_CONFIGURATION = "Listen 10.78.0.1\nPort 3128\nConnectPort 7433\nBasicAuth nurse s3-cr_t\nLogLevel Info\n"


def _steadfed_in(space, variables, *arguments):
    from steadfed._cli import main

    assert ctypes.CDLL(None).setns(os.open(f"/run/netns/{space}", os.O_RDONLY), 0) == 0
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        del os.environ[name]
    os.environ.update(variable.split("=", 1) for variable in variables.split())
    sys.argv[1:] = [*arguments, "--log", "json"]
    main()


@dataclass
class Hospital:
    processes: Processes
    spaces: dict[str, str]
    proxy: Command | None = None

    def start_proxy(self):
        """It lets through only port 7433, and only with the password."""
        (self.processes.folder / "tinyproxy.conf").write_text(_CONFIGURATION)
        program = ["ip", "netns", "exec", self.spaces["proxy"], "stdbuf", "-oL", "tinyproxy"]
        self.proxy = self.processes.start("-d", "-c", "tinyproxy.conf", program=program)
        self.proxy.until(lambda: "Accepting connections" in self.proxy.output)

    def outside(self, *arguments):
        return self.processes.start(self.spaces["hub"], "", *arguments, program=_steadfed_in)

    def inside(self, variables, *arguments):
        return self.processes.start(self.spaces["ward"], variables, *arguments, program=_steadfed_in)


@contextlib.contextmanager
def hospital_network(processes):
    if not shutil.which("tinyproxy"):
        pytest.skip("needs tinyproxy")
    with namespaces(processes.folder, ["proxy", "ward"]) as spaces:
        proxy, ward = spaces["proxy"], spaces["ward"]
        for command in (
            f"-n {ward} link delete eth0",
            f"-n {proxy} link add ward type veth peer name eth0 netns {ward}",
            f"-n {proxy} address add 10.78.0.1/24 dev ward",
            f"-n {ward} address add 10.78.0.2/24 dev eth0",
            f"-n {proxy} link set ward up",
            f"-n {ward} link set eth0 up",
        ):
            subprocess.run(["ip", *command.split()], check=True)
        hospital = Hospital(processes, spaces)
        hospital.start_proxy()
        yield hospital
