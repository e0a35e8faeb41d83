"""What a study asks of a site, in plain words. Every name in it is the coordinator's, and is printed as text."""

import json
import textwrap
from collections.abc import Iterable, Iterator
from typing import Any

from steadfed_core.columns import Written
from steadfed_core.columns.category import Category
from steadfed_core.columns.text import Text
from steadfed_core.settings.federation import Plan
from steadfed_core.settings.offer import Offer
from steadfed_core.settings.plugin import Plugin
from steadfed_core.settings.pretrained import Pretrained
from steadfed_core.settings.schema import Schema
from steadfed_runtime.documents import changed_keys
from steadfed_runtime.terminal import literal
from steadfed_worker.consent.desk import Received
from steadfed_worker.consent.guard import most_replies
from steadfed_worker.consent.policy import Policy

_WIDTH, _INDENT = 100, 10
_MOST_LABELS = 30

Topic = tuple[str, list[str]]


def request(received: Received, policy: Policy, approved: Offer | None = None) -> str:
    """With the offer that was once `approved`, it also says what has changed."""
    offer, plan = received.offer, received.offer.plan
    topics: list[Topic] = [
        ("Changed", [] if approved is None or approved.covers(offer) else [_changes(approved, offer)]),
        ("Target", [_target(plan.data)]),
        ("Columns", list(_columns(plan.data))),
        ("Model", list(_model(plan))),
        ("Rounds", ["the coordinator does not say how many" if offer.rounds is None else f"up to {offer.rounds}"]),
        ("Sent", list(_sent(offer))),
        ("To", list(_recipients(received))),
        ("Privacy", [_privacy(plan, policy)]),
        ("Kept", ["the rows, and this site's own head, predictions and report"]),
    ]
    return "\n".join(line for title, items in topics for line in _laid_out(title, items))


def _laid_out(title: str, items: Iterable[str]) -> Iterator[str]:
    for item in items:
        first, rest, title = title.ljust(_INDENT), " " * (_INDENT + 2), ""
        yield from textwrap.wrap(item, _WIDTH, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False)


def _some(names: Iterable[str]) -> str:
    names = list(names)
    more = f" and {len(names) - _MOST_LABELS} more (see --json)" if len(names) > _MOST_LABELS else ""
    return ", ".join(map(literal, names[:_MOST_LABELS])) + more


def _changes(approved: Offer, offer: Offer) -> str:
    keys = changed_keys(approved.content, offer.content)
    return f"since you approved it: {_some(keys) or 'the order of the columns or classes'}"


def _target(data: Schema) -> str:
    name = "each example's label" if data.target is None else literal(data.target)
    if data.classes is None:
        return f"{name}, predicted as a number"
    if isinstance(data.classes, list):
        return f"{name}, predicted as one of {_some(data.classes)}"
    merged = [f"{literal(group)} ({_some(labels)})" for group, labels in data.classes.items()]
    return f"{name}, predicted as one of {', '.join(merged)}"


def _columns(data: Schema) -> Iterator[str]:
    """Every one, however many there are."""
    if data.columns is None:
        yield f"all of each example, an array of shape {_inline(data.shape)}"
        return
    by_reading: dict[str, list[str]] = {}
    for name, written in data.columns.items():
        by_reading.setdefault(_reading(written), []).append(literal(name))
    for reading, names in by_reading.items():
        yield f"{', '.join(names)}: {reading}"
    if data.notation is not None and data.notation.header is not None:
        yield f"if the table has no such header, its columns are taken to be {_some(data.notation.header)}"


def _reading(written: Written) -> str:
    if isinstance(written, list):
        return f"which of {_some(written)}"
    if isinstance(written, Category):
        rest = f"a hash of any {'other ' * bool(written.levels)}value" * bool(written.hashed)
        listed = f"which of {_some(written.levels)}" if written.levels else ""
        return ", or ".join(filter(None, [listed, rest]))
    if isinstance(written, Text):
        return f"as text, its first {written.tokens} tokens. Without privacy, updates can reveal its words"
    return f"as a {getattr(written, 'kind', written)}"


def _inline(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{literal(key)}: {_inline(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_inline, value))}]"
    return literal(value) if isinstance(value, str) else json.dumps(value)


def _model(plan: Plan) -> Iterator[str]:
    backbone, method = plan.model.backbone, plan.method
    if isinstance(backbone, Plugin):
        yield "custom: the code that this site names as --backbone"
    else:
        if isinstance(backbone, Pretrained):
            source = f"fetches {literal(backbone.repository)} from the Hugging Face Hub, or " * backbone.can_be_fetched
            yield f"pretrained: this site {source}reads the folder that it gives as --backbone; weights only, no code"
        options = {key: value for key, value in backbone.plain().items() if key != "kind"}
        yield f"{backbone.kind} {_inline(options) if options else '(a linear model)'}"
    yield f"trained by {literal(method.kind)}, on batches of {method.batch_size} rows"
    if plan.plugins:
        yield f"with the code {_some(each.name for each in plan.plugins)}, if this site names it as --plugin"


def _sent(offer: Offer) -> Iterator[str]:
    plan, data = offer.plan, offer.plan.data
    if plan.privacy is not None:
        yield "once: how many rows train. Like all that follows, it has noise"
    if data.awaits_scaling:
        what = "each input" + " and of the target" * (data.classes is None)
        yield f"once: the mean and spread of {what}; for a level, that is its share of the rows"
    most = "" if offer.rounds is None else f" (never more than {most_replies(offer.rounds)}, with repeats after faults)"
    yield f"each round: an update, one number for each shared weight, computed from the rows{most}"
    if plan.privacy is not None:
        yield f"at evaluations: the common model's {literal(plan.headline.name)}, if noise can hide it well enough"
        return
    held = f"the {100 * data.test_fraction:g}% of the rows that are held out"
    yield (
        f"at evaluations: the model's loss; and on {held}, its {_some(metric.name for metric in plan.measured)} "
        f"and those of a constant answer, which show {'the spread' if data.classes is None else 'the class shares'}"
    )
    if plan.validates:
        yield "at evaluations: the model's error on some training rows that are kept out of the updates"
    if plan.test_rows_join_after is not None:
        yield f"after round {plan.test_rows_join_after}, updates are computed from the held-out rows too"


def _recipients(received: Received) -> Iterator[str]:
    yield f"the coordinator at {literal(received.hub)}, which sees each reply on its own"
    members = received.offer.members
    named = f". It says that they are {_some(members)}" if members else ""
    yield f"the study's sites receive the model that the updates train{named}"


def _privacy(plan: Plan, policy: Policy) -> str:
    if plan.privacy is None:
        return (
            "none that can be proved: no noise is added, and updates can reveal things about single rows. "
            f"A level that fewer than {policy.min_rows} rows share is hidden here (min_rows)"
        )
    return (
        f"this site adds noise, so that all it sends in this study is differentially private for any one row, with "
        f"epsilon {plan.privacy.epsilon:g} and delta {plan.privacy.delta:g}. A smaller epsilon hides more"
    )
