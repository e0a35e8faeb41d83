"""`steadfed plan`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from steadfed._cli.options import Assignments
from steadfed_core.errors import InputError


def plan(
    file: Annotated[
        Path | None, typer.Argument(help="An experiment's, a hub's or a coordinator's file, to fill in the rest.")
    ] = None,
    clients: Annotated[int | None, typer.Option(min=1, max=10**7, help="On the roster, attackers included.")] = None,
    byzantine: Annotated[int | None, typer.Option(min=0, help="How many of them may attack.")] = None,
    cohort: Annotated[int | None, typer.Option(min=1, help="Sampled in a round.")] = None,
    rounds: Annotated[int | None, typer.Option(min=1, max=10**12)] = None,
    f: Annotated[int | None, typer.Option("--f", min=0, help="Tolerated in a cohort. By default the most.")] = None,
    risk: Annotated[float, typer.Option(help="The chance of any such cohort that counts as safe.")] = 0.01,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    assignments: Assignments = None,
    rows: Annotated[
        list[int] | None, typer.Option(min=1, max=10**10, help="A site's size, to see its noise. Repeatable.")
    ] = None,
) -> None:
    """Work out the chance that a cohort holds more than f attackers; and for a FILE with privacy, each site's noise."""
    from steadfed._experiment import odds as _odds
    from steadfed._experiment.odds import format_chance as chance

    noise = {}
    if file is not None:
        from steadfed._cli import plan_noise
        from steadfed_runtime.documents import parse_overrides

        federation, attackers, counts = plan_noise.read(file, parse_overrides(assignments or []), rows or [], clients)
        stage, noise = federation.usual_stage(), plan_noise.noise(federation, counts, show=not as_json)
        f = stage.f if f is None and cohort is None else f
        clients, cohort, rounds = clients or len(federation.names), cohort or stage.size, rounds or federation.rounds
        byzantine = attackers or stage.f * clients // stage.size if byzantine is None else byzantine
    elif assignments or rows:
        raise InputError("--set and --rows need a FILE. Pass the experiment's.")
    if clients is None or byzantine is None or cohort is None or rounds is None:
        raise InputError("plan needs a FILE, or all of --clients, --byzantine, --cohort and --rounds.")
    f = (cohort - 1) // 2 if f is None else f
    found = _odds.plan(clients, byzantine, cohort, f, rounds, risk)
    if as_json:
        print(json.dumps({"format": 1, **found, **noise}, indent=2))
        return
    print(f"A cohort of {cohort}, from {clients} clients of which {byzantine} attack:")
    print(f"  {'':<24}{'in a round':>12}{f'in {rounds} rounds':>20}")
    for label, prefix in ((f"more than {f} attackers", ""), ("an attacking majority", "majority_")):
        print(f"  {label:<24}{chance(found[f'{prefix}per_round']):>12}{chance(found[f'{prefix}over_run']):>20}")
    if 2 * f >= cohort:
        print(f"No rule tolerates f = {f} in a cohort of {cohort}: it needs more than 2f replies.")
    print(f"This is {'safe' if found['safe'] else 'not safe without clipping'}, at a risk of {chance(risk)} a run.")
    if found["smallest_safe_cohort"] is None:
        print("No setting is safe: the defences need honest clients to be a majority of the roster.")
        return
    print(f"The smallest safe cohort is {found['smallest_safe_cohort']}, with f = {found['smallest_safe_f']}.")
    for settings in found["settings"]:
        print("Or keep the cohort, and bound what a bad one can do:" if "method.clip" in settings else "Use:")
        print(" ", *(f"--set {key}={value}" for key, value in settings.items()))
