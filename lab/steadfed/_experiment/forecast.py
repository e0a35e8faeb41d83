"""What noise each site will add under `privacy`, from its number of rows, and which are too small to be heard."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from steadfed._experiment.setup import Setup
from steadfed_core.errors import listing
from steadfed_core.settings.federation import Federation
from steadfed_runtime import events

_DROWNED = 0.25  # rows pull in different directions, so their mean gradient is seldom longer, in units of the clip


@dataclass(frozen=True)
class Forecast:
    """`residual` is the length of the noise left in the mean of all its gradients, in units of `privacy.clip`."""

    rows: int
    sample_rate: float
    noise_multiplier: float
    steps: int
    residual: float
    too_small: bool


def training_rows(setup: Setup) -> dict[str, int]:
    return {name: int(np.count_nonzero(np.asarray(setup.rows[name].is_train))) for name in setup.honest}


def trained(federation: Federation, rows: int) -> int:
    """About how many of a site's rows train."""
    return round(rows * (1 - federation.data.test_fraction))


def forecast(federation: Federation, rows: Mapping[str, int]) -> dict[str, Forecast]:
    """`rows` are training rows, by site. A site itself goes by a noisy count, so its figures will differ a little."""
    from steadfed_runtime.devices import choose_device
    from steadfed_runtime.models import shared_model
    from steadfed_worker.privacy.accounting import terms_for
    from steadfed_worker.privacy.terms import Release

    plan, d = federation.plan(""), shared_model(federation.model, federation.data, 0, choose_device("cpu")).d

    def of(count: int) -> Forecast:
        terms = terms_for(plan, count)
        share = terms.shares[Release.GRADIENT]
        residual = share.multiplier * math.sqrt(d / share.answers) / (terms.sample_rate * max(1, count))
        too_small = residual > _DROWNED or count < terms.rows
        return Forecast(count, terms.sample_rate, share.multiplier, share.answers, residual, too_small)

    return {name: of(count) for name, count in rows.items()}


def too_small(found: Mapping[str, Forecast]) -> str | None:
    """A warning, if one is due."""
    if not (names := [name for name, each in found.items() if each.too_small]):
        return None
    return (
        f"{len(names)} of {len(found)} sites are too small to contribute at this epsilon, and will send mostly noise: "
        f"{listing(names)}. They still get the model. Raise privacy.epsilon, or use a model with fewer weights"
    )


def warn_if_too_small(federation: Federation, rows: Mapping[str, int]) -> None:
    if federation.privacy is not None and (message := too_small(forecast(federation, rows))):
        events.warn("too_small", message)
