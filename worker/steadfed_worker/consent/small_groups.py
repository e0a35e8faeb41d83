"""`min_rows` in training. A plan chooses the levels and the split, and could so aim at a few rows."""

import numpy as np
from numpy.typing import NDArray

from steadfed_core.settings.federation import Plan
from steadfed_worker.consent.desk import Desk
from steadfed_worker.consent.guard import ConsentError
from steadfed_worker.data.rows import Rows
from steadfed_worker.site import Consent


def without_small_groups(rows: tuple[Rows, Rows], plan: Plan, consent: Consent | None) -> tuple[Rows, Rows]:
    """Training and test rows of which no reply describes fewer than the policy's `min_rows`."""
    if consent is None or (policy := Desk(consent.desk).policy).min_rows == 1:
        return rows
    train, test = rows
    # A gradient may have only half of the rows, when the rest fit the head.
    if len(train) < 2 * policy.min_rows:
        raise ConsentError(f"the study {consent.study} leaves this site too few training rows for its `min_rows`.")
    if 0 < len(test) < policy.min_rows:  # their score would be little more than their targets
        train, test = (
            Rows(np.concatenate([train.x, test.x]), np.concatenate([train.y, test.y])),
            test.take(np.arange(0)),
        )
    if plan.data.columns is None:
        return train, test
    train, test = Rows(train.x.astype(np.float64), train.y), Rows(test.x.astype(np.float64), test.y)
    for each, trained, tested in zip(plan.data.inputs, train.x.T, test.x.T, strict=True):
        if not each.is_id and (usual := _stand_in(trained, policy.min_rows)) is not None:
            trained[:] = tested[:] = usual
    return train, test


def _stand_in(values: NDArray[np.float64], min_rows: int) -> float | None:
    """The constant to put in place of an input that too few rows have, or in which too few stand out."""
    present = values[~np.isnan(values)]
    if len(present) < min_rows:
        return np.nan
    usual = float(np.median(present))
    return usual if np.count_nonzero(present != usual) < min_rows else None
