"""`patience`: which evaluated model is the best so far, going by claims of which some may be lies."""

import statistics
from collections.abc import Mapping
from dataclasses import dataclass, replace

from torch import Tensor

from steadfed_runtime import events


@dataclass(frozen=True)
class Best:
    """The model after that round, and each site's claimed loss on its validation rows."""

    round: int
    x: Tensor
    losses: Mapping[str, float]
    stale: int = 0  # evaluations since
    is_handed_out: bool = False  # as the final model, with no round trained since


def after_evaluation(best: Best | None, latest: Best, liars: int) -> Best:
    """Each site is compared with itself, and the most hopeful and most gloomy `liars` are left out.

    So liars alone can neither end a run nor keep a worse model. If the claims are too few to tell, the latest model
    wins, as it would without patience.
    """
    if best is None:
        return latest
    gains = sorted(_gain(best.losses[name], loss) for name, loss in latest.losses.items() if name in best.losses)
    cut = max(liars, len(gains) // 5)
    if len(gains) > 2 * cut:
        is_stale = statistics.fmean(gains[cut : len(gains) - cut]) <= 0
    elif not (is_stale := sum(gain <= 0 for gain in gains) > liars):
        events.warn(
            "patience",
            f"round {latest.round}: only {len(gains)} sites' validation losses compare with round {best.round}'s, too "
            f"few to outvote {liars} lying, so the newer model counts as the best",
        )
    return replace(best, stale=best.stale + 1) if is_stale else latest


def _gain(before: float, now: float) -> float:
    """From −1 to 1, so that no site's units weigh more than another's."""
    return (before - now) / (before + now) if before + now else 0.0
