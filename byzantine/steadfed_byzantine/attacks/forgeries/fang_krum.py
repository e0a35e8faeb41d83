"""An attack on Krum. Source: Fang, Cao, Jia and Gong, USENIX Security 2020."""

import math
from typing import TYPE_CHECKING, Literal, final

import numpy as np

from steadfed_byzantine.attacks.base import Forgery
from steadfed_core.defences.points import PointSet
from steadfed_core.defences.rules.krum import krum_scores
from steadfed_core.deferred import Tensor
from steadfed_core.vectors import row_norms

if TYPE_CHECKING:
    from steadfed_byzantine.collusion.view import RoundView


@final
class FangKrum(Forgery):
    """−λ·sign(μ). λ is halved from the largest honest entry until Krum would pick it, or 17 times."""

    kind: Literal["fang_krum"] = "fang_krum"

    def forge(self, now: "RoundView") -> Tensor:
        honest, copies, f = now.others, now.copies, now.stage.f
        mean = honest.double().mean(dim=0)
        h, signs = len(honest), -mean.sign()
        distances = np.zeros((h + copies, h + copies))
        distances[:h, :h] = PointSet.of(honest).squared_distances()
        for halvings in range(18):
            forged = signs * math.ldexp(float(honest.abs().max()), -halvings)
            distances[:h, h:] = row_norms(honest, forged.to(honest.dtype)).square().cpu().numpy()[:, None]
            distances[h:, :h] = distances[:h, h:].T
            if krum_scores(distances, min(f, (len(distances) - 1) // 2)).argmin() >= h:
                break
        return forged
