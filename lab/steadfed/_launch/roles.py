"""Runs one role in this process. The command line and the launchers both describe it as a job."""

import contextlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict

from steadfed_byzantine.strategy import Strategy
from steadfed_core.settings import soundness
from steadfed_core.settings.base import SettingError
from steadfed_core.settings.federation import Federation
from steadfed_core.settings.plugin import Plugin
from steadfed_core.settings.pretrained import Pretrained
from steadfed_core.settings.variant import blaming
from steadfed_runtime import events
from steadfed_runtime.documents import Document, locate
from steadfed_runtime.plugins import search_in, warn_if_hidden
from steadfed_runtime.pretrained.files import pinned, with_folder_located
from steadfed_runtime.process import run_loop
from steadfed_runtime.wire.options import KEEPALIVE_SECONDS, Address
from steadfed_server.store.run_folder import RunFolder
from steadfed_server.transport.trust import Trust
from steadfed_worker.site import Disclosure, OwnCode, Site


def read_federation(path: Path, overrides: Mapping[str, Any]) -> Federation:
    document = Document.read(path)
    for key, value in overrides.items():
        document.override(key, value)
    return federation_in(document, path.parent)


def federation_in(document: Document, folder: Path) -> Federation:
    """A coordinator's file. Its plug-ins and relative paths are looked for in `folder`, where it lies."""
    with document.locating():
        if "byzantine" in document.values:
            raise SettingError(
                "byzantine",
                "a coordinator never learns who attacks, so its file cannot have a byzantine block.\n"
                "Remove it and list every client under roster, or use `steadfed run` for an experiment.",
            )
        if "data" in document.values:
            raise SettingError(
                "data",
                "a coordinator holds no data: its file has a roster and a schema instead.\n"
                "Use `steadfed run` for an experiment; it leaves such a file as server.yaml in the run's folder.",
            )
        federation = document.validate(Federation)
        if federation.plugins:
            search_in(folder, Path())
            federation = document.validate(Federation, load_plugins=True)
        soundness.check(federation)
    if federation.start_from is not None:
        federation = federation.model_copy(update={"start_from": locate(folder, federation.start_from)})
    federation = federation.model_copy(update={"model": with_folder_located(federation.model, folder)})
    return fitted_to_plugins(federation, federation.plugins)


def fitted_to_plugins(federation: Federation, plugins: Iterable[Plugin]) -> Federation:
    """Checks that they import, and that a custom backbone fits the data. Ids that it looks up are not standardised."""
    for plugin in plugins:
        plugin.load()
        warn_if_hidden(plugin)
    if isinstance(federation.model.backbone, Pretrained):
        return _fitted_to_pretrained(federation, federation.model.backbone)
    if isinstance(federation.model.backbone, Plugin):
        from steadfed_core.models.shared import SharedModel
        from steadfed_runtime.devices import choose_device

        schema, name = federation.data, federation.model.backbone.name
        custom = SharedModel(federation.model, schema, federation.seed, choose_device("cpu")).custom
        if custom is None or custom.ids is None or schema.raw_inputs is not None or not schema.standardize:
            return federation
        if custom.ids == "input":
            events.warn("note", f"{name} reads its inputs as integer ids, so they are not standardised")
            return federation.model_copy(update={"data": schema.model_copy(update={"raw_inputs": True})})
        events.warn("note", f"{name} rounds standardised inputs to integers. If they are ids, set standardize: false")
    return federation


def _fitted_to_pretrained(federation: Federation, backbone: Pretrained) -> Federation:
    """With its revision fixed. It normalises images itself."""
    from steadfed_runtime.devices import choose_device
    from steadfed_runtime.models import shared_model

    model, schema = federation.model.model_copy(update={"backbone": pinned(backbone)}), federation.data
    if schema.columns is None:
        schema = schema.model_copy(update={"raw_inputs": True})
    if schema.classes is not None and (schema.columns is None or len(schema.texts) == len(schema.columns)):
        schema = schema.model_copy(update={"standardize": False})  # nothing is left to summarise
    shared_model(model, schema, federation.seed, choose_device("cpu"))  # refuses what does not fit
    return federation.model_copy(update={"model": model, "data": schema})


class _Job(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", ser_json_bytes="hex", val_json_bytes="hex")

    device: str = "auto"
    keepalive: float = KEEPALIVE_SECONDS
    status: Address | None = None
    import_paths: list[Path] = []  # where a launcher found plug-ins


class ServerJob(_Job):
    """`out` has been created as a RunFolder."""

    federation: Federation
    out: Path
    listen: Address
    wait: float
    durable: bool = True
    pauses: bool = True
    certs: Path | None = None

    def create_folder(self, *, resume: bool) -> None:
        """Checks first what would otherwise leave an empty run behind."""
        if self.device.startswith("cuda"):
            from steadfed_runtime.devices import choose_device

            choose_device(self.device)
        self._trust()
        self.listen.check_free("--listen")
        if self.status is not None:
            self.status.check_free("--status")
        if not (resume and RunFolder.exists(self.out)):
            RunFolder.create(self.out, self.federation)

    def _trust(self) -> Trust | None:
        return None if self.certs is None else Trust(self.certs)

    def run(self) -> dict[str, Any]:
        with RunFolder(self.out, self.federation) as folder, blaming(self.federation.plugins):
            from steadfed_runtime.devices import choose_device
            from steadfed_server.rounds.coordinator import Coordinator
            from steadfed_server.transport.serve import ServerOptions, serve

            coordinator = Coordinator(self.federation, folder, choose_device(self.device), durable=self.durable)
            options = ServerOptions(self.listen, self.wait, self.keepalive, self._trust(), self.status, self.pauses)
            return run_loop(serve(coordinator, options))


class WorkerJob(_Job):
    """With `strategies`, its clients are attackers."""

    server: Address
    sites: list[Site]
    code: OwnCode = OwnCode()
    strategies: dict[str, Strategy] | None = None
    taps: list[Address] = []
    told: Disclosure = Disclosure()
    target: Federation | None = None  # the coordinator's settings, if attackers know them
    tap_listen: Address | None = None
    hears_everyone: bool = True  # whether honest workers post there too

    def run(self) -> None:
        from steadfed_runtime.devices import choose_device
        from steadfed_worker.transport.dialer import Dialling
        from steadfed_worker.transport.host import Host

        if self.strategies is None:
            host = Host(choose_device(self.device), self.code, self.taps, self.told)
        else:
            from steadfed_byzantine.collusion.coalition import Coalition
            from steadfed_byzantine.host import AdversaryHost

            coalition = Coalition(self.strategies, self.target)
            host = AdversaryHost(
                choose_device(self.device),
                self.code,
                coalition,
                self.taps,
                self.tap_listen,
                hears_everyone=self.hears_everyone,
            )

        async def main() -> None:
            async with contextlib.AsyncExitStack() as stack:
                if self.status is not None:
                    from steadfed_runtime import web

                    await stack.enter_async_context(web.serving(self.status, {}))
                await host.run(self.sites, Dialling(self.server, self.keepalive))

        with blaming(Plugin(name=name) for name in self.code.plugins):
            run_loop(main())
