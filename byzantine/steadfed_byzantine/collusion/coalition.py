"""What the attackers of one process share."""

from collections.abc import Mapping

from torch import Tensor

from steadfed_byzantine.attacks.base import Forgery
from steadfed_byzantine.collusion.observations import Observations
from steadfed_byzantine.collusion.view import RoundView
from steadfed_byzantine.strategy import Strategy
from steadfed_core.settings.federation import Federation


class Coalition:
    """Their strategies and observations. `target` is the coordinator's settings, if they know them."""

    def __init__(self, strategies: Mapping[str, Strategy], target: Federation | None) -> None:
        self.strategies, self.target = strategies, target
        self.observations = Observations(max((each.rounds_kept for each in strategies.values()), default=0))
        self._last: tuple[object, Tensor] | None = None

    def forge(self, attack: Forgery, now: RoundView) -> Tensor:
        """Accomplices that know the same would come to the same vector, so only the first works it out."""
        if attack.is_individual:
            return attack.forge(now)
        task, known = now.update.task, [note.client for note in now.notes]
        question = (task.round, task.kind, task.model.version, attack, now.knowledge, known)
        if self._last is None or self._last[0] != question:
            self._last = question, attack.forge(now)
        return self._last[1]
