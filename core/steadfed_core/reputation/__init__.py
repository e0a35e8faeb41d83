"""`defence.reputation`: what the coordinator remembers of each member, and whose replies it sets aside."""

from steadfed_core.reputation.standing import Reputation

__all__ = ["Reputation"]
