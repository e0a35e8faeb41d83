"""A study as it is put to a site: what the site approves, and what it then holds the coordinator to."""

import hashlib
import json
import re
from typing import Any, Self

from pydantic import Field

from steadfed_core.errors import InputError
from steadfed_core.settings.base import Count, Section
from steadfed_core.settings.federation import Federation, Name, Plan

_NOT_CONTENT = ("deadline", "threads")  # they change nothing that leaves a site


def check_study_name(name: str) -> str:
    """It becomes the name of a folder, at the hub and at every site."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}", name):
        raise InputError(
            f"{name[:80]!a} cannot be a study's name. Use up to 64 letters, digits, dots, dashes and underscores, "
            "and begin with a letter or a digit."
        )
    return name


def content_of(plan: Plan) -> dict[str, Any]:
    return {key: value for key, value in plan.plain().items() if key not in _NOT_CONTENT}


class Offer(Section):
    plan: Plan
    rounds: Count | None = None  # None from a coordinator that does not say
    members: list[Name] = Field(default_factory=list)  # the sites that are asked, if they are told of each other

    @classmethod
    def of(cls, federation: Federation, plan: Plan) -> Self:
        return cls(plan=plan, rounds=federation.rounds, members=federation.names)

    @property
    def content(self) -> dict[str, Any]:
        return content_of(self.plan) | {"rounds": self.rounds, "members": sorted(self.members)}

    @property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps(self.content).encode()).hexdigest()[:32]

    def has_plan(self, plan: Plan) -> bool:
        """Compared as text, since the order of columns and classes matters."""
        return json.dumps(content_of(plan)) == json.dumps(content_of(self.plan))

    def covers(self, later: "Offer") -> bool:
        """Whether `later` asks for nothing more: the same plan, no more rounds, and no new member."""
        within = self.rounds is None or (later.rounds is not None and later.rounds <= self.rounds)
        return within and set(later.members) <= set(self.members) and self.has_plan(later.plan)
