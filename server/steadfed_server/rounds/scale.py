"""Agreeing on the scaling, and noticing when too few sites vouch for a column to outvote the liars."""

import numpy as np

from steadfed_core import scaling
from steadfed_core.errors import RunError, listing
from steadfed_core.scaling import Summary
from steadfed_core.settings.federation import Federation
from steadfed_core.settings.schema import Schema
from steadfed_runtime import events
from steadfed_server.rounds.exchange import Summaries

# By how many times the agreed deviation exceeds a site's own. That site's inputs shrink by as much.
_DOUBTFUL_THROUGHOUT = 3.0  # in most columns
_DOUBTFUL = 30.0
_RUINOUS = 1000.0  # honest sites whose units differ stay below it
_CONSTANT = 1e-6  # a deviation, as a share of its mean


class DisputeError(Exception):
    """More summaries may settle it."""


def promised_liars(federation: Federation) -> int:
    """How many of the whole roster the settings say may lie."""
    stage, roster = federation.full_stage(), len(federation.names)
    return min(stage.f * roster // stage.size, (roster - 1) // 2)


def agree(federation: Federation, exchange: Summaries) -> Summary:
    """With 2f + 1 claims about a column, f liars are outvoted. With fewer, its scale must suit every claimant.

    Raises DisputeError if it does not and some have yet to answer; RunError if nobody is left to ask.
    """
    names = [name for name in exchange.cohort if name in exchange.accepted]
    if len(names) + len(exchange.pending) <= len(exchange.cohort) // 2:
        raise RunError("most clients sent an invalid summary of their data, so it cannot be standardised.")
    if len(names) <= len(exchange.cohort) // 2:
        raise DisputeError(f"only {len(names)} clients have summarised their data")
    claims = np.stack([scaling.unpack(exchange.payloads[name]) for name in names])
    liars = max(0, promised_liars(federation) - len(exchange.refused))
    # Even an undefended run should not lose its scale to a fifth of the sites.
    agreed = scaling.combine(claims, cut := max(federation.full_stage().f, -(-len(names) // 5)))
    if liars > cut:  # full_f is for a part of the roster
        guarded = scaling.combine(claims, liars)
        agreed = np.where(agreed[1] > _DOUBTFUL * guarded[1], guarded, agreed)
    excess, too_few = _excess(claims, agreed, liars), len(names) <= 2 * liars
    worst = int(excess.argmax())
    if excess[worst] > _DOUBTFUL or (too_few and np.median(excess) > _DOUBTFUL_THROUGHOUT):
        dispute = _describe(federation.data, worst, names, claims, liars)
        if exchange.pending:
            raise DisputeError(dispute)
        if excess[worst] > _RUINOUS:
            raise RunError(
                f"cannot standardise the data: {dispute}.\nAsk those sites which is right. Then take the other off the "
                "roster and resume; or start a run without that column, or with schema.scaling given."
            )
        events.warn("scale", f"{dispute}. Check their units: the model will learn little from it at some of them")
    elif too_few:
        events.warn(
            "scale",
            f"the scale comes from {len(names)} sites without {listing(exchange.missing)}: too few to outvote "
            f"{liars} lying, but it suits the claims of each",
        )
    return agreed


def _excess(claims: Summary, agreed: Summary, liars: int) -> Summary:
    """For each column with too few claims, the agreed deviation over the least claimed. Otherwise 1."""
    means, deviations = claims[:, 0], claims[:, 1]
    least = np.where(deviations > _CONSTANT * np.abs(means), deviations, np.inf).min(axis=0)
    unsure = ((deviations >= 0).sum(axis=0) <= 2 * liars) & np.isfinite(least)
    with np.errstate(over="ignore"):
        return np.where(unsure, agreed[1] / least, 1.0)


def _describe(schema: Schema, column: int, names: list[str], claims: Summary, liars: int) -> str:
    inputs = [each.name for each in schema.inputs] or [f"input {index}" for index in range(schema.input_shape[0])]
    said = [
        f"{name} says {mean:.3g} ± {deviation:.3g}"
        for name, (mean, deviation) in zip(names, claims[:, :, column], strict=True)
        if deviation >= 0
    ]
    return (
        f"only {len(said)} sites have described {[*inputs, 'the target'][column]}, too few to outvote {liars} lying, "
        f"and they disagree: {listing(said)}"
    )
