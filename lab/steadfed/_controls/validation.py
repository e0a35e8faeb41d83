"""The rows on which controls are tuned."""

from dataclasses import replace

from steadfed._experiment.setup import Setup
from steadfed_core.randomness import generator
from steadfed_worker.data.rows import Rows, hold_out

_FRACTION = 0.25


def for_validation(setup: Setup) -> Setup:
    """Without the test rows, and with some training rows in their place."""
    resplit: dict[int, Rows] = {}
    for rows in setup.rows.values():
        if id(rows) not in resplit:
            assert rows.is_train is not None
            train, rng = rows.take(rows.is_train), generator(setup.coordinator_secret, "validation", len(resplit))
            resplit[id(rows)] = replace(train, is_train=hold_out(len(train), _FRACTION, rng))
    return replace(setup, rows={name: resplit[id(rows)] for name, rows in setup.rows.items()})
