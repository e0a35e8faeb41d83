"""From an attack's settings and the situation to the vector that it sends."""

import math
import statistics
from collections import defaultdict

import torch
from torch import Tensor

from steadfed_byzantine import attacks
from steadfed_byzantine.collusion.view import RoundView
from steadfed_byzantine.settings import Adaptive, Alie, Bounded, Forgery, Ipm, MimicSearch, OwnMultiple, Rop
from steadfed_core.errors import InputError
from steadfed_core.settings.plugin import Plugin
from steadfed_core.vectors import norm
from steadfed_runtime.wire import federation_pb2 as pb

# These use the attacker's own vector or draws. The rest are the same for all accomplices.
INDIVIDUAL = ("noise", "scaling", "sign_flip", "fang_trim", "custom")

_JUST_INSIDE = 0.99
_FAR_OUTSIDE = 1000.0
_SIGNS = {"both": (-1, 1), "positive": (1,), "negative": (-1,)}


def forge(attack: Forgery, now: RoundView, start: Tensor | None) -> Tensor:
    """`start` is the initial model, for `shift_back`."""
    own, task = now.update.as_sent.double(), now.update.task
    match attack:
        case Alie():
            z = -attacks.alie_quantile(task.cohort_size, now.attackers) if attack.z == "auto" else attack.z
            return attacks.alie(*attacks.moments(now.with_spread), z)
        case Ipm():
            return attacks.ipm(now.honest_mean, attack.scale)
        case OwnMultiple(kind="scaling"):
            return attack.scale * own
        case OwnMultiple():
            draws = torch.randn(len(own), generator=_own_generator(now)).to(own)
            return attack.scale * norm(own) / math.sqrt(len(own)) * draws
        case Bounded():
            mean, deviation = attacks.moments(now.with_spread)
            direction = {"deviation": deviation, "unit": mean, "sign": mean.sign()}[attack.direction]
            return (attacks.min_max if attack.kind == "min_max" else attacks.min_sum)(now.with_spread, mean, direction)
        case Adaptive():
            return _adaptive(attack, now)
        case MimicSearch():
            return _best_victim(attack, now)
        case Rop():
            return now.centre + attacks.rop(now.heading, now.honest_mean, now.reach, attack.angle)
        case Plugin():
            forged = attack.call(now.honest.double(), own)
            if not isinstance(forged, Tensor) or forged.shape != own.shape:
                raise InputError(f"{attack.name} must map an (h, d) and a (d,) tensor to a (d,) tensor.")
            return forged.detach().to(own)
    match attack.kind:
        case "mimic":
            return now.stack(now.pool(now.notes)[:1])[0].double()
        case "sign_flip":
            return -own
        case "fang_trim":
            draws = torch.rand(len(own), generator=_own_generator(now)).to(own)
            return attacks.fang_trim(now.with_spread, now.with_spread.double().mean(dim=0), draws)
        case "fang_krum":
            return attacks.fang_krum(now.others, now.others.double().mean(dim=0), now.copies, now.stage.f)
        case "inside_radius":
            return now.centre - _JUST_INSIDE * now.reach * attacks.unit(now.heading)
        case "inflate_radius":
            return _inflate(now)
        case "shift_back":
            assert start is not None
            point = now.update.point
            g = point.g if task.kind == pb.DIFFERENCE else None
            return now.masked(attacks.shift_back(point.x, start, now.client.plan.method.lr, g))


def _own_generator(now: RoundView) -> torch.Generator:
    return torch.Generator().manual_seed(now.update.seed)


def _adaptive(attack: Adaptive, now: RoundView) -> Tensor:
    """Works on the honest vectors as the defence gets them, and moves its result farthest from their mean."""
    mean, deviation = attacks.moments(now.clipped_others)

    def forged(strength: float) -> Tensor:
        if attack.kind == "adaptive_alie":
            return attacks.alie(now.centre + mean, deviation, strength)
        return attacks.ipm(now.centre + mean, strength)

    return forged(attacks.strongest(lambda s: float((now.outcome(forged(s)) - mean).norm()), _SIGNS[attack.sign]))


def _inflate(now: RoundView) -> Tensor:
    """Radii follow ‖g‖ or the replies' norms, so it lengthens both. Unclipped, it must also pass the rule."""
    ahead = now.reach * attacks.unit(now.heading)
    if now.radius is not None:
        return now.centre + _FAR_OUTSIDE * ahead
    return now.centre + ahead * attacks.strongest(lambda s: norm(now.centre + now.outcome(now.centre + s * ahead)), [1])


def _best_victim(attack: MimicSearch, now: RoundView) -> Tensor:
    """Of the clients present, the one that lay farthest out in the warm-up; if none was seen then, today's."""
    scores = defaultdict[str, list[float]](list)
    for notes in now.observations.first_rounds(attack.warmup, now.update.task.round):
        if pool := now.pool(notes):
            for note, score in zip(pool, attacks.eccentricities(now.stack(pool)), strict=True):
                scores[note.client].append(score)
    present = [note.client for note in now.pool(now.notes)]
    ranks = {row: statistics.fmean(scores[name]) for row, name in enumerate(present) if name in scores}
    ranks = ranks or dict(enumerate(attacks.eccentricities(now.honest)))
    return now.honest[max(ranks, key=ranks.__getitem__)].double()
