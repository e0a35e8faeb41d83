"""Who is asked in a round."""

import numpy as np

from steadfed_core.methods.values import RoundKind
from steadfed_core.settings.federation import Federation


def sample(federation: Federation, kind: RoundKind, rng: np.random.Generator) -> list[str]:
    """Uniform without replacement, within each group if there are groups. In the roster's order."""
    groups = federation.cohort.groups
    if kind.is_full:
        return _draw(federation.names, federation.full_stage().size, rng)
    if groups is None:
        return _draw(federation.names, federation.usual_stage().size, rng)
    return [name for group, members in federation.roster.items() for name in _draw(members, groups[group], rng)]


def _draw(names: list[str], count: int, rng: np.random.Generator) -> list[str]:
    return [names[index] for index in sorted(rng.choice(len(names), count, replace=False))]
