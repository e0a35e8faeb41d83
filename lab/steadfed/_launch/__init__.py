"""Starts a federation's roles on this machine, over one of the transports."""

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from steadfed_core.errors import InputError, listing
from steadfed_runtime import cards, events
from steadfed_runtime.memory import explaining_memory

if TYPE_CHECKING:
    from steadfed._experiment.setup import Setup

_TRANSPORTS = ("grpc", "inprocess", "docker")


def check_launch(transport: str, device: str, processes: int | None) -> None:
    if transport not in _TRANSPORTS:
        raise InputError(f"the transport is {transport!r}, but should be one of {listing(_TRANSPORTS)}.")
    if processes is not None and processes < 1:
        raise InputError(f"processes is {processes}, but should be 1 or more.")
    if transport == "docker":
        from steadfed._launch.containers import connect

        connect().close()
    if cards.check_name(device) != "auto" and transport != "docker":
        cards.find(device)


def check_can_carry(transport: str, setup: "Setup") -> None:
    """For callers of `launch` to ask before they make a folder."""
    if transport == "docker" and isinstance(setup.backbone, str):
        raise InputError("the docker transport's containers hold no pretrained model. Use --transport grpc.")


def check_needs_no_network(setup: "Setup") -> None:
    if rogue := [each.attack.kind for each in setup.strategies.values() if each.attack.needs_network]:
        raise InputError(f"the attack {rogue[0]} is on the protocol, so it needs a network. Use --transport grpc.")
    if setup.links:
        events.warn("note", "the inprocess transport has no links, so the network block has no effect")


def launch(transport: str, setup: "Setup", folder: Path, device: str, count: int | None) -> None:
    """`folder` has been created as a RunFolder."""
    check_can_carry(transport, setup)
    if transport != "inprocess" and setup.experiment.batch_clients > 1:
        events.warn("note", f"batch_clients has no effect with --transport {transport}; it is for inprocess")
    with tempfile.TemporaryDirectory(prefix="steadfed-") as scratch:
        if transport == "inprocess":
            from steadfed._launch import inprocess
            from steadfed_runtime.devices import kept_flags

            with kept_flags(), explaining_memory():
                inprocess.launch(setup, folder, Path(scratch), device)
        elif transport == "docker":
            from steadfed._launch import containers

            containers.launch(setup, folder, Path(scratch), device, count)
        else:
            from steadfed._launch import processes

            processes.launch(setup, folder, Path(scratch), device, count)
