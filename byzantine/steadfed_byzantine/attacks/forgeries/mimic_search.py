"""Mimicry of the most unusual client."""

import statistics
from collections import defaultdict
from typing import TYPE_CHECKING, Literal, final

import numpy as np
from pydantic import Field

from steadfed_byzantine.attacks.base import Forgery
from steadfed_core.deferred import Tensor

if TYPE_CHECKING:
    from steadfed_byzantine.collusion.view import RoundView


@final
class MimicSearch(Forgery):
    """Copies, of the clients present, the one that lay farthest out in the warm-up; if none was seen then, today's."""

    kind: Literal["mimic_search"] = "mimic_search"
    warmup: int = Field(default=1, ge=1, le=100)

    def forge(self, now: "RoundView") -> Tensor:
        scores = defaultdict[str, list[float]](list)
        for notes in now.observations.first_rounds(self.warmup, now.update.task.round):
            if pool := now.pool(notes):
                for note, score in zip(pool, eccentricities(now.stack(pool)), strict=True):
                    scores[note.client].append(score)
        present = [note.client for note in now.pool(now.notes)]
        ranks = {row: statistics.fmean(scores[name]) for row, name in enumerate(present) if name in scores}
        ranks = ranks or dict(enumerate(eccentricities(now.honest)))
        return now.honest[max(ranks, key=ranks.__getitem__)].double()

    @property
    def rounds_kept(self) -> int:
        return self.warmup


def eccentricities(honest: Tensor) -> list[float]:
    """Where each vector lies along their top principal direction, with the farthest at +1.

    Source: Karimireddy, He and Jaggi, ICLR 2022, who find the direction by power iteration.
    """
    centred = honest.double() - honest.double().mean(dim=0)
    scores = np.linalg.eigh((centred @ centred.T).cpu().numpy()).eigenvectors[:, -1]
    return [float(score) for score in scores / scores[np.abs(scores).argmax()]]
