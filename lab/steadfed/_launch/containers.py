"""The `docker` transport: each role in a container of its own, on a private network, over mutual TLS."""

import contextlib
import os
import secrets
import shutil
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import docker
import docker.errors
import docker.types

from steadfed._experiment.setup import Setup
from steadfed._launch import jobs
from steadfed._launch.image import ensure_image
from steadfed._launch.roles import ServerJob, WorkerJob
from steadfed._launch.supervisor import Supervisor, child_environment
from steadfed_core.errors import InputError, RunError
from steadfed_runtime.authority import Authority
from steadfed_runtime.wire.options import DEFAULT_PORT, Address
from steadfed_worker.site import Site

LABEL = "steadfed.run"
_UNPRIVILEGED = (1000, 1000)
_TAP_PORT = 7435


def connect(seconds: int = 300) -> docker.DockerClient:
    """To the engine that the `docker` command would use."""
    if sys.platform == "win32":
        raise InputError(
            "--transport docker shows containers this machine's folders under the same paths and user, "
            "which Windows cannot. Run steadfed in WSL, or use --transport grpc."
        )
    try:
        return docker.from_env(timeout=seconds, max_pool_size=64)
    except docker.errors.DockerException:
        raise InputError(
            "--transport docker cannot reach a Docker engine. Start one and check `docker info`, "
            "or use --transport grpc."
        ) from None


@dataclass(frozen=True)
class _Role:
    """`private` is the only input that its container sees, and `writable` the only output."""

    role: str
    host: str
    private: Path
    writable: list[Path]
    job: ServerJob | WorkerJob


class _Container:
    """The engine closes its input when our connection ends, and removes it once it exits."""

    def __init__(self, api: docker.APIClient, identifier: str) -> None:
        self._api, self._id = api, identifier
        self._input: Any = api.attach_socket(identifier, params={"stdin": 1, "stream": 1})
        self._output: Any = api.attach(identifier, stream=True)
        waiter = ThreadPoolExecutor(1)
        self._removed: Future[Any] = waiter.submit(api.wait, identifier, None, "removed")
        waiter.shutdown(wait=False)

    def lines(self) -> Iterator[bytes]:
        rest = b""
        for piece in self._output:
            *whole, rest = (rest + piece).split(b"\n")
            yield from whole

    def status(self) -> int:
        try:
            return int(self._removed.result()["StatusCode"])
        except (docker.errors.APIError, OSError):
            return 1

    def end(self) -> None:
        with contextlib.suppress(docker.errors.APIError, OSError):
            self._api.remove_container(self._id, force=True)
        self.status()
        self._input.close()


@contextlib.contextmanager
def _engine() -> Iterator[docker.DockerClient]:
    try:
        with contextlib.closing(connect()) as engine:
            yield engine
    except docker.errors.APIError as error:
        raise RunError(f"the Docker engine refused: {error.explanation}") from None


def offers_gpu(engine: docker.DockerClient) -> bool:
    """The `nvidia` runtime proves nothing: Docker Desktop lists it with no card, and passes one on only under WSL."""
    facts = engine.info()
    in_plain_vm = "Docker Desktop" in facts.get("OperatingSystem", "") and "WSL" not in facts.get("KernelVersion", "")
    if in_plain_vm or "nvidia" not in facts.get("Runtimes", {}):
        return False
    try:
        return subprocess.run(["nvidia-smi", "-L"], capture_output=True, timeout=60).stdout.startswith(b"GPU ")
    except (OSError, subprocess.TimeoutExpired):
        return False


def _uses_cuda(engine: docker.DockerClient, device: str) -> bool:
    return offers_gpu(engine) if device == "auto" else device != "cpu"


def build_image(device: str) -> None:
    """Before launches that start together, which would otherwise each build it."""
    with _engine() as engine:
        ensure_image(engine, cuda=_uses_cuda(engine, device))


def launch(setup: Setup, out: Path, scratch: Path, device: str, processes: int | None) -> None:
    with _engine() as engine, contextlib.ExitStack() as stack:
        cuda = _uses_cuda(engine, device)
        image, roles = ensure_image(engine, cuda=cuda), _roles(setup, out, scratch, device, processes)
        user = stack.enter_context(_lent_to_containers(out, scratch))
        name = f"steadfed-{secrets.token_hex(6)}"
        # Networks of launchers that were killed outright; those in use are spared.
        engine.networks.prune({"label": LABEL, "until": "10m"})
        stack.callback(engine.networks.create(name, internal=True, labels={LABEL: name}).remove)
        supervisor = stack.enter_context(Supervisor())
        for role in roles:
            identifier = _create(engine.api, role, image, name, user, setup.federation.threads, cuda=cuda)
            supervisor.watch(role.role, _Container(engine.api, identifier))
            engine.api.start(identifier)
        supervisor.wait()


def _roles(setup: Setup, out: Path, scratch: Path, device: str, processes: int | None) -> list[_Role]:
    authority = Authority.create(scratch / "authority", ["coordinator"])
    honest, attackers = jobs.spread(setup, setup.write_sites(scratch, out), processes)
    server = Address("coordinator", DEFAULT_PORT)
    taps = [Address(f"adversary-{index}", _TAP_PORT) for index in range(len(attackers)) if setup.needs_tap]

    def equip(sites: list[Site], host: str) -> list[Site]:
        equipped = []
        for index, site in enumerate(sites):
            assert site.data is not None
            certs, data = scratch / host / f"certs-{index}", scratch / host / site.data.name
            authority.enrol(site.name, certs)
            shutil.copyfile(site.data, data)
            site.state.mkdir(parents=True, exist_ok=True)
            equipped.append(replace(site, data=data, certs=certs))
        return equipped

    serving = ServerJob(
        device=device,
        federation=setup.federation,
        out=out,
        listen=Address("0.0.0.0", server.port),
        wait=jobs.START_SECONDS,
        durable=False,
        certs=authority.coordinator,
    )
    roles = [_Role("server", server.host, authority.coordinator, [out], serving)]
    for role, groups in (("adversary", attackers), ("worker", honest)):
        for index, group in enumerate(groups):
            sites = equip(group, host := f"{role}-{index}")
            if role == "worker":
                job = jobs.worker_job(setup, sites, server, taps, device)
            else:
                job = jobs.adversary_job(setup, sites, server, taps, index, device)
                job = job.model_copy(update={"tap_listen": Address("0.0.0.0", _TAP_PORT) if taps else None})
            roles.append(_Role(role, host, scratch / host, [site.state for site in sites], job))
    for each in roles:
        plugins = each.private / "plugins"
        plugins.mkdir()
        for source in jobs.plugin_sources(setup):
            (shutil.copytree if source.is_dir() else shutil.copyfile)(source, plugins / source.name)
        described = each.job.model_copy(update={"import_paths": [plugins]})
        (each.private / "job.json").write_text(described.model_dump_json(), encoding="utf-8")
    return roles


@contextlib.contextmanager
def _lent_to_containers(*folders: Path) -> Iterator[str]:
    """The user that containers run as: ours, unless we are root. Then they borrow the folders."""

    def give(owner: tuple[int, int]) -> None:
        for path in (path for folder in folders for path in (folder, *folder.rglob("*"))):
            os.lchown(path, *owner)

    ours = (os.getuid(), os.getgid())
    if ours[0] != 0:
        yield "{}:{}".format(*ours)
        return
    give(_UNPRIVILEGED)
    try:
        yield "{}:{}".format(*_UNPRIVILEGED)
    finally:
        give(ours)


def _create(
    api: docker.APIClient, role: _Role, image: str, network: str, user: str, threads: int, *, cuda: bool
) -> str:
    mounts = [docker.types.Mount(str(role.private), str(role.private), "bind", read_only=True)]
    mounts += [docker.types.Mount(str(folder), str(folder), "bind") for folder in role.writable]
    endpoint = api.create_endpoint_config(aliases=[role.host])
    created = api.create_container(
        image,
        ["python", "-P", "-m", "steadfed._launch.child", role.role, str(role.private / "job.json")],
        name=f"{network}-{role.host}",
        user=user,
        stdin_open=True,
        environment=child_environment(threads) | {"no_grpc_proxy": "*"},  # Docker adds its own proxy variables
        labels={LABEL: network},
        host_config=api.create_host_config(
            mounts=mounts,
            auto_remove=True,
            init=True,
            cap_drop=["ALL"],
            security_opt=["no-new-privileges:true"],
            network_mode=network,
            device_requests=[docker.types.DeviceRequest(count=-1, capabilities=[["gpu"]])] if cuda else None,
        ),
        networking_config=docker.types.NetworkingConfig({network: endpoint}),  # type: ignore[arg-type]
    )
    return str(created["Id"])
