"""A hub's folder, which the hub and the commands that administer it both use. Nothing here imports torch."""

import contextlib
import shutil
import socket
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from steadfed_core.errors import InputError
from steadfed_runtime import storage
from steadfed_runtime.authority import Authority, host_names
from steadfed_runtime.wire.options import Address

_FACTS, _STATUS = "hub.json", "status.json"
_PARTS = ("invitations", "submitted", "decisions", "studies", "questions")


class HubFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.invitations, self.submitted, self.decisions, self.studies, self.questions = (path / p for p in _PARTS)

    @classmethod
    def open(cls, path: Path, patience: float = 0.0) -> Self:
        """`patience` is for a hub that is only just being started."""
        end = time.monotonic() + patience
        try:
            while not (path / _FACTS).exists():
                if time.monotonic() >= end:
                    raise InputError(f"{path} is not a hub's folder. Start one with `steadfed hub serve {path}`.")
                time.sleep(0.1)
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}. Run this as the hub's user.") from None
        return cls(path)

    @property
    def authority(self) -> Authority:
        return Authority(self.path / "authority")

    @property
    def address(self) -> Address:
        """The one that sites dial."""
        return Address.parse(storage.read_json(self.path / _FACTS)["address"], str(self.path / _FACTS))

    @property
    def study_names(self) -> list[str]:
        return sorted(path.stem for path in self.submitted.glob("*.json"))

    @property
    def is_served(self) -> bool:
        with storage.writing(self.path), contextlib.suppress(Timeout), FileLock(self.path / "lock", timeout=0):
            return False
        return True

    def publish(self, snapshot: Mapping[str, Any]) -> None:
        """Not synced to disk, since a running hub writes it anew."""
        storage.write_json(self.path / _STATUS, snapshot, durable=False)

    def published(self) -> dict[str, Any]:
        """What the hub last said of its sites and studies."""
        try:
            stored = storage.read_json(self.path / _STATUS)
            return stored | {"connected": stored["connected"], "studies": stored["studies"]}
        except InputError:
            return {"connected": [], "studies": {}}

    @contextlib.contextmanager
    def serving(self, hosts: Sequence[str], listen: Address, days: float) -> Iterator[Address]:
        """Holds the folder for one hub, and sets it up on first use. Gives the address to listen on."""
        host_names(names := [_split(host)[0] for host in hosts])
        if wildcards := [name for name in names if name in ("0.0.0.0", "::")]:
            raise InputError(
                f"--host is the name or IP address that the sites dial, and they cannot dial {wildcards[0]}. "
                "Give this machine's; --listen says where the hub listens."
            )
        with self._held():
            self.publish(self.published() | {"connected": []})
            yield self._settle_addresses(hosts, listen, days)

    @contextlib.contextmanager
    def _held(self) -> Iterator[None]:
        lock = FileLock(self.path / "lock", thread_local=False)
        try:
            self.path.mkdir(0o700, parents=True, exist_ok=True)
            names = {entry.name for entry in self.path.iterdir()}
            if not names & {_FACTS, "lock"} and names - {"lost+found"}:
                raise InputError(f"{self.path} holds other files, and is not a hub's folder. Choose a new folder.")
            lock.acquire(timeout=2)
        except Timeout:
            raise InputError(f"another hub is running in {self.path}. Stop it first.") from None
        except OSError as error:
            raise InputError(f"cannot use {self.path} as the hub's folder: {error.strerror}.") from None
        try:
            yield
        finally:
            lock.release()

    def _settle_addresses(self, hosts: Sequence[str], listen: Address, days: float) -> Address:
        """Port 0 picks a port once. From then on the sites know it, so it is kept."""
        before = storage.read_json(self.path / _FACTS) if (self.path / _FACTS).exists() else {}
        if not (hosts := hosts or before.get("hosts", [])):
            raise InputError("a new hub needs --host: the name or IP address by which the sites reach it.")
        listen = Address(listen.host, listen.port or before.get("port") or _free_port())
        listen.check_free("--listen")
        names = [_split(host)[0] for host in hosts]
        with storage.writing(self.path):
            for part in _PARTS:
                (self.path / part).mkdir(exist_ok=True)
            if not (self.path / "authority").exists():  # made aside, so that a crash leaves all of it or none
                shutil.rmtree(fresh := self.path / ".authority", ignore_errors=True)
                Authority.create(fresh, names, days)
                fresh.rename(self.path / "authority")
        self.authority.renew_coordinator(names, days)
        address = Address(names[0], _split(hosts[0])[1] or listen.port)
        storage.write_json(self.path / _FACTS, {"address": str(address), "hosts": list(hosts), "port": listen.port})
        return listen


def _split(host: str) -> tuple[str, int | None]:
    """A --host has a port if the sites dial another than the one that is listened on."""
    if host.count(":") == 1 or "]:" in host:
        address = Address.parse(host, "--host")
        return address.host, address.port
    return host.strip("[]"), None


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("", 0))
        return int(probe.getsockname()[1])
