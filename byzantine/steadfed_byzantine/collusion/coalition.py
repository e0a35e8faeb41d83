"""What the attackers of one process share."""

from collections.abc import Mapping

from steadfed_byzantine.collusion.memory import Memory
from steadfed_byzantine.collusion.observations import Observations
from steadfed_byzantine.postponing import Backlog
from steadfed_byzantine.strategy import Strategy
from steadfed_core.settings.federation import Federation


class Coalition:
    """Their strategies, observations and memory. `target` is the coordinator's settings, if they know them."""

    def __init__(self, strategies: Mapping[str, Strategy], target: Federation | None) -> None:
        self.strategies, self.target, self.memory = strategies, target, Memory()
        self.observations = Observations(max((each.rounds_kept for each in strategies.values()), default=0))
        self.knows_all = all(each.knowledge == "all" for each in strategies.values())
        self.backlog = Backlog()
