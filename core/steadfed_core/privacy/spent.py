"""What a site has given out in one study, and how to say so to a data owner."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import Field

from steadfed_core.settings.base import Section
from steadfed_core.settings.privacy import Privacy

REHEARSAL = "This run was a rehearsal: its noise follows from `seed`, so it is not private."


class Spent(Section):
    """`epsilon` is for all that it sent. The rest describes its gradients."""

    epsilon: float = Field(ge=0)
    noise_multiplier: float = Field(ge=0)
    sample_rate: float = Field(ge=0, le=1)
    steps: int = Field(ge=0)


def sentence(whose: str, epsilon: float, delta: float) -> str:
    """`whose` is a site, or all of them."""
    shown = math.ceil(round(epsilon * 100, 6)) / 100
    odds = math.exp(shown)
    factor = f"{math.ceil(odds * 10) / 10:g}" if odds < 10 else f"{math.ceil(odds):,}" if odds < 1e6 else f"{odds:.1e}"
    return (
        f"{whose} spent at most ε = {shown:g} (δ = {delta:g}). Whatever the coordinator and the other sites did, "
        f"adding or removing any one row makes nothing that they saw more than {factor} times as likely, "
        f"except with a chance of 1 in {1 / delta:,.0f}."
    )


def overall(budget: Privacy, spent: Mapping[str, Mapping[str, Any]], sites: Sequence[str]) -> dict[str, Any]:
    """A run's `privacy` in summary.json. A site that did not say what it `spent` may have spent it all."""
    epsilon = max(spent[name]["epsilon"] if name in spent else budget.epsilon for name in sites)
    per_client = {name: spent[name] for name in sites if name in spent}
    return {"epsilon": epsilon, "delta": budget.delta, "per_client": per_client}
