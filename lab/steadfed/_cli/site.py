"""`steadfed site`: a data owner reads what studies ask, and decides."""

import json
import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from steadfed_core.errors import InputError

if TYPE_CHECKING:
    from steadfed_worker.consent.desk import Desk, Received

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Read what studies ask of your site, and decide.")

State = Annotated[Path, typer.Argument(metavar="STATE", help="The site's --state.")]
Study = Annotated[str, typer.Argument(metavar="STUDY", help="As `steadfed site list` names it.")]
Json = Annotated[bool, typer.Option("--json", help="For programs.")]

_OVER = "The study is over, so this site trains in it only if the hub continues it."


@app.command("list")
def list_studies(state: State, as_json: Json = False) -> None:
    """List the studies that this site has been offered."""
    from steadfed_runtime.terminal import literal
    from steadfed_worker.consent.ledger import DISCLOSURES, entries

    desk = _desk(state)
    if as_json:
        studies = {study: _facts(desk, study) for study in desk.studies()}
        print(json.dumps({"studies": studies, "privacy": desk.account.total()._asdict()}, indent=2))
        return
    for study in desk.studies():
        standing, over = desk.standing(study), "; it is over" * desk.received(study).over
        target = literal(standing.offer.plan.data.target or "labels")
        print(f"{study:<20} {standing.state:<10} predicts {target} ({standing.reason}{over})")
    if not desk.studies():
        print("No study has been offered yet.")
    if described := sum(entry["what"] == "description" for entry in entries(state)):
        print(f"The table has been described {described} time{'s' * (described > 1)}; see {state / DISCLOSURES}.")
    if (total := desk.account.total()).epsilon:
        limit = "" if (most := desk.policy.max_epsilon) is None else f", of the {most:g} that max_epsilon allows"
        print(f"Private studies and descriptions have taken ε = {total.epsilon:.4g} (δ = {total.delta:.3g}){limit}.")


@app.command()
def show(state: State, study: Study, as_json: Json = False) -> None:
    """Say in plain words what a study asks, and what has been sent for it."""
    desk = _desk(state)
    received = desk.show(study)
    if as_json:
        facts = _facts(desk, study) | {"digest": received.offer.digest, "offer": received.offer.plain()}
        print(json.dumps(facts, indent=2))
        return
    decision, standing = desk.decision(study), desk.standing(study)
    print(_request(desk, study, received, since_approval=decision is not None and decision.state == "approved"))
    print(f"{_sent(desk, study)}\nIt is {standing.state}: {standing.reason}.")
    if received.over:
        print(_OVER)
    elif standing.state == "pending":
        print(f"Decide with `steadfed site approve {state} {study}`, or `refuse`.")


@app.command()
def approve(
    state: State,
    study: Study,
    digest: Annotated[str | None, typer.Option(help="Only if it has this digest; by default, that last shown.")] = None,
) -> None:
    """Let this site take part in a study, as it stands now."""
    desk = _desk(state)
    print(_request(desk, study, received := desk.approve(study, digest)))
    print(f"Approved {study}. If it changes it needs approval again, and `steadfed site withdraw` ends it at any time.")
    if received.over:
        print(_OVER)


@app.command()
def refuse(state: State, study: Study) -> None:
    """Keep this site out of a study, however it changes."""
    desk = _desk(state)
    desk.decline(study, "refused")
    print(f"Refused {study}. {_sent(desk, study)}")


@app.command()
def withdraw(state: State, study: Study) -> None:
    """Stop taking part in a study, at once."""
    desk = _desk(state)
    desk.decline(study, "withdrawn")
    print(f"Withdrew from {study}, and nothing more leaves for it. {_sent(desk, study)}")


def _desk(state: Path) -> "Desk":
    from steadfed_worker.consent.desk import Desk

    if not (desk := Desk(state)).exists:
        raise InputError(f"{state} is not the --state of `steadfed join`, or of `steadfed worker --policy`. Check it.")
    if (edited := desk.edited_policy()) is not None:
        print(f"note: the changes to {edited} are not in force until the site is started again.", file=sys.stderr)
    return desk


def _request(desk: "Desk", study: str, received: "Received", *, since_approval: bool = False) -> str:
    from steadfed_worker.consent.request import request

    decision = desk.decision(study) if since_approval else None
    asked = request(received, desk.policy, decision.offer if decision else None)
    return f"The study {study} (digest {received.offer.digest}) asks to train a model on this site's rows.\n\n{asked}\n"


def _facts(desk: "Desk", study: str) -> dict[str, Any]:
    standing = desk.standing(study)
    facts = {"state": standing.state, "reason": standing.reason, "digest": standing.digest}
    return facts | {"target": standing.offer.plan.data.target, "over": desk.received(study).over}


def _sent(desk: "Desk", study: str) -> str:
    from steadfed_worker.consent.ledger import DISCLOSURES, entries
    from steadfed_worker.privacy.record import Record

    folder = own if (own := desk.state / "studies" / study).is_dir() else desk.state  # a lone worker has one study
    counts = Counter(entry["what"] for entry in entries(folder))
    if not (sent := [f"{what}: {counts[what]}" for what in ("summary", "update", "scores") if counts[what]]):
        return "Nothing has been sent for it."
    spent = "" if (record := Record.read(folder)) is None else f"\n{record.statement}"
    return f"What has been sent ({', '.join(sent)}) cannot be called back; see {folder / DISCLOSURES}.{spent}"
