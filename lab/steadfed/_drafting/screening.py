"""Reads the sites' answers, any of which may be a lie. What passes is well formed, and no site's part is outsized."""

from collections import Counter
from collections.abc import Mapping
from typing import TypeVar

from pydantic import ValidationError

from steadfed._drafting.description import (
    MAX_ANSWER_BYTES,
    Answer,
    ColumnDescription,
    Description,
    NoisyDescription,
    is_plain,
)
from steadfed_core.columns.category import LabelSummary
from steadfed_core.errors import InputError, listing
from steadfed_runtime import events
from steadfed_worker.data import cells

_Kind = TypeVar("_Kind", Description, NoisyDescription)

_MOST_LACKING = 1 / 3  # of the columns that most sites have
_LARGEST_COUNT = 2**31


def screened(answers: Mapping[str, bytes | None], kind: type[_Kind]) -> dict[str, _Kind]:
    """By site, with each column under its folded name's commonest spelling. A note says who is left out, and why."""
    found = {site: _read(answer, kind) for site, answer in sorted(answers.items())}
    sites = {site: each for site, each in found.items() if not isinstance(each, str)}
    silent: dict[str, list[str]] = {}
    for site, reason in found.items():
        if isinstance(reason, str):
            silent.setdefault(reason, []).append(site)
    reasons = [f"{listing(names)}: {reason}" for reason, names in silent.items()]
    if not sites:
        advice = "; ".join(reasons) or "none has joined. Invite them with `steadfed hub invite`"
        raise InputError(f"no site described its table: {advice}.")
    for reason in reasons:
        events.warn("note", f"no description from {reason}")
    return _without_outsiders(_named_alike(sites))


def _read(answer: bytes | None, kind: type[_Kind]) -> _Kind | str:
    if answer is None:
        return "it is not connected, or did not answer in time"
    try:
        said: Answer = Answer.model_validate_json(answer) if len(answer) <= MAX_ANSWER_BYTES else Answer()
    except ValidationError:
        said = Answer()
    if not isinstance(description := said.description or said.noisy, kind):
        return "its answer is not valid" if said.refusal is None else said.refusal.value
    return description if _has_sound_columns(said.description) else "its answer is not valid"


def _has_sound_columns(exact: Description | None) -> bool:
    return exact is None or all(map(_is_sound, [exact.target, *exact.columns.values()]))


def _is_sound(column: ColumnDescription) -> bool:
    """Each label is in its normal form, and its spelling stands for it: or it could hide another site's."""
    summary, labels = column.summary, column.summary.labels or LabelSummary(counts={"-": 1}, others=0)
    counts = [summary.missing, labels.rows, *(each.rows for each in summary.dates.values())]
    return (
        max(counts) < _LARGEST_COUNT
        and all(
            is_plain(label) and label == cells.fold(label) and not cells.is_missing(label) for label in labels.counts
        )
        and all(is_plain(text) and _spells(text, label) for label, text in column.spellings.items())
    )


def _spells(text: str, label: str) -> bool:
    return cells.fold(text) == label or (text.isdigit() and cells.label(text) == label)


def _named_alike(sites: dict[str, _Kind]) -> dict[str, _Kind]:
    written: dict[str, str] = {}
    for name, _ in Counter(name for site in sites.values() for name in site.columns).most_common():
        written.setdefault(cells.fold(name), name)
    return {
        name: site.model_copy(update={"columns": {written[cells.fold(k)]: v for k, v in site.columns.items()}})
        for name, site in sites.items()
    }


def common_columns(sites: Mapping[str, Description | NoisyDescription]) -> set[str]:
    """Those that most sites have."""
    held = Counter(name for site in sites.values() for name in site.columns)
    return {name for name, count in held.items() if 2 * count > len(sites)}


def _without_outsiders(sites: dict[str, _Kind]) -> dict[str, _Kind]:
    """A column that one site lacks is left out for all, so one that lacks many would leave nothing to learn from."""
    common, kept = common_columns(sites), {}
    for name, site in sites.items():
        if len(lacking := sorted(common - set(site.columns))) <= max(len(common) > 1, _MOST_LACKING * len(common)):
            kept[name] = site
        else:
            events.warn(
                "note",
                f"{name} lacks or withholds {len(lacking)} of the {len(common)} columns that most sites have "
                f"({listing(lacking, 30)}), so the draft ignores it. For it to take part, delete those from the file",
            )
    return kept or sites
