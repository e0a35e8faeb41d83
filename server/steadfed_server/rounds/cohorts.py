"""Who is asked in a round."""

import numpy as np

from steadfed_core.settings.federation import Federation
from steadfed_runtime.wire import federation_pb2 as pb
from steadfed_runtime.wire.kinds import is_full


def sample(federation: Federation, kind: pb.Kind, rng: np.random.Generator) -> list[str]:
    """Uniform without replacement, within each group if there are groups. In the roster's order."""
    groups = federation.cohort.groups
    if is_full(kind):
        return _draw(federation.names, federation.full_stage().size, rng)
    if groups is None:
        return _draw(federation.names, federation.usual_stage().size, rng)
    return [name for group, members in federation.roster.items() for name in _draw(members, groups[group], rng)]


def _draw(names: list[str], count: int, rng: np.random.Generator) -> list[str]:
    return [names[index] for index in sorted(rng.choice(len(names), count, replace=False))]
