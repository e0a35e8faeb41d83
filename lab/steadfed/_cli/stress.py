"""`steadfed stress`."""

import math
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from steadfed._cli.options import Assignments, Device, Processes, Transport
from steadfed_core.errors import InputError, RunError

if TYPE_CHECKING:
    from steadfed._stress.findings import Finding
    from steadfed_core.metrics import Metric


def _many(name: str, metavar: str, text: str) -> Any:
    return typer.Option(f"--{name}", f"--{name.removesuffix('s')}", metavar=f"{metavar},...", help=text)


def stress(
    file: Annotated[Path, typer.Argument(help="An experiment file. Its own attackers are replaced.")],
    attacks: Annotated[
        list[str] | None, _many("attacks", "ATTACK", "Names or mappings. By default all on the learning.")
    ] = None,
    defences: Annotated[
        list[str] | None,
        _many("defences", "DEFENCE", "`file` (the default), steps such as nnm+krum, or a mapping of defence keys."),
    ] = None,
    shares: Annotated[
        list[str] | None, _many("shares", "SHARE", "Attackers' share of all clients. By default 0.1,0.2,0.3.")
    ] = None,
    seeds: Annotated[str, typer.Option(help="How many, from the file's seed on; or a list such as 0,1,2.")] = "1",
    knowledge: Annotated[str, typer.Option(metavar="LEVEL,...", help="Any of own, colluders and all.")] = "all",
    assignments: Assignments = None,
    out: Annotated[Path | None, typer.Option(help="The results' folder. By default a new one under runs/.")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Keep the finished cells in --out.")] = False,
    jobs: Annotated[int | None, typer.Option(min=1, help="Cells at once. By default one for each core.")] = None,
    ray: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Spread the cells over this Ray cluster.")] = None,
    transport: Annotated[
        Transport | None, typer.Option(help="By default inprocess, or grpc if a cell needs a network.")
    ] = None,
    device: Device = "auto",
    processes: Processes = None,
    tolerance: Annotated[float, typer.Option(help="The relative loss that counts as broken.")] = 0.05,
    fail_below: Annotated[
        float | None, typer.Option(help="Exit with 1 if a worst case is lower, as for accuracy.")
    ] = None,
    fail_above: Annotated[float | None, typer.Option(help="Exit with 1 if a worst case is higher, as for MSE.")] = None,
    audit: Annotated[
        bool, typer.Option("--audit", help="Attack `privacy` instead, with canary rows, for a lower bound on ε.")
    ] = False,
    trials: Annotated[
        int | None, typer.Option(min=20, max=10**6, help="For --audit. By default enough to refute ε, up to 2,000.")
    ] = None,
) -> None:
    """Try hard to break a set-up, and report each defence's worst case."""
    from steadfed._cli import stress_display as display
    from steadfed._cli.display import notes
    from steadfed._launch import check_can_carry, check_launch
    from steadfed._run import default_folder, load_setup
    from steadfed._stress import files, findings, grid, open_folder
    from steadfed._trials import Trial, Trials
    from steadfed_runtime.documents import parse_overrides
    from steadfed_runtime.plugins import search_in

    if resume and out is None:
        raise InputError("resuming needs the results' folder. Pass it as --out.")
    if not 0 < tolerance < math.inf:
        raise InputError(f"--tolerance is {tolerance}, but should be above 0, such as 0.05.")
    if trials is not None and not audit:
        raise InputError("--trials is for --audit. Add that, or use --seeds.")
    if audit and (attacks or defences or shares or resume or ray or fail_below is not None or fail_above is not None):
        raise InputError("--audit attacks one site's privacy, and runs no grid of attacks. Run the two separately.")
    setup, folder = load_setup(file, parse_overrides(assignments or [])), out or default_folder(f"stress-{file.stem}")
    if audit:
        from steadfed._cli.stress_audit import run_audit

        return run_audit(setup, trials, folder, device)
    metric, places = setup.federation.headline, [file.parent.absolute(), Path.cwd()]
    least_merit = _gate(metric, fail_below, fail_above)
    search_in(*places)
    choices = grid.Choices(
        attacks=_entries(attacks, "--attacks"),
        knowledge=_entries([knowledge], "--knowledge"),
        defences=_entries(defences or [grid.AS_IN_FILE], "--defences"),
        shares=_shares(_entries(shares or ["0.1,0.2,0.3"], "--shares")),
        seeds=_seeds(seeds, setup.experiment.seed),
    )
    cells = grid.build(setup, choices)
    networked = any(cell.needs_network for cell in cells)
    if networked and transport is Transport.inprocess:
        raise InputError("link profiles and attacks on the protocol need a network. Use --transport grpc.")
    how: dict[str, Any] = {"device": device, "processes": processes, "import_paths": places}
    way = transport.value if transport else "grpc" if networked else "inprocess"
    check_can_carry(way, setup)
    if ray is None:
        check_launch(way, device, processes)
    wanted = [Trial(label=cell.label, experiment=cell.experiment, transport=way, **how) for cell in cells]
    calm = {cell.seed: cell.experiment for cell in reversed(cells) if not cell.attackers and setup.experiment.controls}
    wanted += [Trial(label=f"local only, seed {s}", experiment=calm[s], control="local_only", **how) for s in calm]

    with Trials(folder / "cells", jobs, ray, device) as running:
        open_folder(folder, setup, resume=resume)
        display.warn_of_shortfalls(cells)
        if way == "docker" and ray is None:
            from steadfed._launch.containers import build_image

            with notes():
                build_image(device)
        elif ray is None and device == "auto":
            from steadfed_runtime.devices import choose_device

            with notes():
                choose_device(device)  # to say what it is
        with display.watching(wanted, running, metric, folder) as on_done:
            outcomes = running.run(wanted, on_done)
    outcomes, alone = outcomes[: len(cells)], outcomes[len(cells) :]
    found = findings.find(cells, outcomes, metric, tolerance)
    local_only = findings.Score(metric, grid.NO_ATTACK, 0.0, alone) if alone else None
    files.write_cells(folder, cells, outcomes, metric)
    files.write_findings(folder, file.name, found, local_only)
    display.print_findings(found, local_only, folder)
    sys.stdout.flush()
    _enforce(found, least_merit)


def _entries(texts: list[str] | None, flag: str) -> list[Any]:
    """The flag may be repeated, and each may hold a list."""
    from steadfed_runtime.documents import parse_yaml

    lists = [parse_yaml(text if text.lstrip().startswith("[") else f"[{text}]", flag) for text in texts or []]
    if not all(isinstance(each, list) and each for each in lists):
        raise InputError(f"{flag} needs one or more entries, with commas between them.")
    return [entry for each in lists for entry in each]


def _shares(entries: list[Any]) -> list[float]:
    shares = set()
    for entry in entries:
        try:
            shares.add(share := float(entry.removesuffix("%")) / (100 if entry.endswith("%") else 1))
        except (ValueError, AttributeError):
            share = math.nan
        if not 0 <= share <= 0.9:
            raise InputError(f"--shares has {entry}, but a share is from 0 to 0.9. Write it like 0.2 or 20%.")
    if shares == {0.0}:
        raise InputError("--shares has only 0, so nothing would attack. Add a share such as 0.2.")
    return sorted(shares - {0.0})


def _seeds(text: str, first: int) -> list[int]:
    parts = [part.strip() for part in text.strip("[] ").split(",") if part.strip()]
    if not parts or not all(part.isdecimal() and len(part) < 19 for part in parts):
        raise InputError(f"--seeds is {text}, but should be a count such as 3, or a list such as 0,1,2.")
    if "," in text or int(parts[0]) == 0:
        return list(dict.fromkeys(map(int, parts)))
    if int(parts[0]) > 1000:
        raise InputError(f"--seeds {text} asks for that many seeds. For that one seed, write --seeds {text},")
    return list(range(first, first + int(parts[0])))


def _gate(metric: "Metric", below: float | None, above: float | None) -> float | None:
    """The least merit that passes."""
    (low, high), name = metric.bounds, metric.name
    limit, unfit = (below, above) if metric.higher_is_better else (above, below)
    if unfit is not None or (limit is not None and not low <= limit <= high):
        span = " (from 0 to 1)" if (low, high) == (0, 1) else ""
        better, flag = ("higher", "--fail-below") if metric.higher_is_better else ("lower", "--fail-above")
        raise InputError(
            f"the metric is {name}{span}, where {better} is better. Gate it with {flag} and the worst that you accept."
        )
    return None if limit is None else metric.merit(limit)


def _enforce(found: "list[Finding]", least_merit: float | None) -> None:
    if least_merit is None:
        return
    worst = {each.defence: min(each.worst, each.calm, key=lambda score: score.merit) for each in found}
    if failed := [f"{name} ({s.text}, {s.cause})" for name, s in worst.items() if s.merit < least_merit]:
        raise RunError(
            f"the worst case does not reach {found[0].calm.metric.merit(least_merit):g} for: {'; '.join(failed)}."
        )
