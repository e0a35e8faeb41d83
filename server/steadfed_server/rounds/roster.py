"""A roster that changes between rounds: the settings that fit it, and the state that follows it."""

from collections.abc import Collection
from dataclasses import replace

from steadfed_core.methods.over_roster import LAST_REPLIES
from steadfed_core.methods.values import State
from steadfed_core.settings import soundness
from steadfed_core.settings.base import SettingError
from steadfed_core.settings.federation import Federation


def with_members(study: Federation, names: Collection[str]) -> Federation:
    """The study among `names`. Newcomers join its first group, and cohorts shrink to fit; `f` never does.

    Raises SettingError if the defence would not hold.
    """
    if not (wanted := set(names)):
        raise SettingError("roster", "no site is on the roster.")
    groups = {group: [name for name in members if name in wanted] for group, members in study.roster.items()}
    next(iter(groups.values())).extend(sorted(wanted - set(study.names)))
    roster, cohort = {group: members for group, members in groups.items() if members}, study.cohort
    counts = cohort.groups and {group: min(cohort.groups[group], len(members)) for group, members in roster.items()}
    fitted = {
        "groups": counts,
        "size": cohort.size and min(cohort.size, sum(counts.values()) if counts else len(wanted)),
        "full_size": cohort.full_size and min(cohort.full_size, len(wanted)),
    }
    federation = study.model_copy(update={"roster": roster, "cohort": cohort.model_copy(update=fitted)})
    soundness.check(federation)
    return federation


def reseat(state: State, before: list[str], after: list[str]) -> State:
    """Rows kept for each client follow their names. A newcomer's is zero until it is heard."""
    if LAST_REPLIES not in state.tensors:
        return state
    old, places = state.tensors[LAST_REPLIES], {name: place for place, name in enumerate(before)}
    new = old.new_zeros(len(after), old.shape[1])
    for row, name in enumerate(after):
        if name in places:
            new[row] = old[places[name]]
    return replace(state, tensors={**state.tensors, LAST_REPLIES: new})


def attendance(federation: Federation) -> int:
    """How much of the roster a typical cohort needs for its quorum; but never more than a majority.

    So a minority that stays away cannot pause a run whose cohorts could do without it.
    """
    stage, roster = federation.usual_stage(), len(federation.names)
    return min(roster // 2 + 1, -(-stage.quorum * roster // stage.size))
