"""Whether a defence's `f` and `full_f` are meant for as many attackers as a stress test brings."""

from steadfed._experiment.settings import Experiment
from steadfed._experiment.setup import Setup


def shortfall(setup: Setup) -> str | None:
    """What they leave uncovered, and what would cover it. A sampled cohort counts by its usual number of attackers."""
    federation, attackers = setup.federation, setup.strategies
    usual, full, groups = federation.usual_stage(), federation.full_stage(), federation.cohort.groups
    share = len(attackers) / len(federation.names)
    sampled = share * usual.size
    if groups:
        roster = federation.roster.items()
        sampled = sum(groups[group] * sum(name in attackers for name in names) / len(names) for group, names in roster)
    stages = {}
    if federation.method.defends_usual_rounds and federation.defence.over == "cohort":
        stages["f"] = usual, round(sampled), "a cohort"
    if federation.has_full_rounds:
        stages["full_f"] = full, round(share * full.size), "a full round"
    short = {key: found for key, found in stages.items() if found[1] > found[0].f}
    if not short:
        return None
    facts = ", and ".join(
        f"{count} of the {stage.size} in {where} attack on average, but defence.{key} is {stage.f}"
        for key, (stage, count, where) in short.items()
    )
    if any(2 * count >= stage.size for stage, count, _ in short.values()):
        return f"{facts}. No setting covers half or more."
    fix = ", ".join(f"{key}: {count}" for key, (_, count, _) in short.items())
    return f"{facts}. To test a defence that is sized for them, add --defences '{{{fix}}}'."


def within_reach(experiment: Experiment, clients: int) -> Experiment:
    """`f` and `full_f` below half of their rounds. They may be sized for a cell with more clients than this one."""
    cohort, defence = experiment.cohort, experiment.defence
    usual = sum(cohort.groups.values()) if cohort.groups else cohort.size or clients
    most = {"f": (usual - 1) // 2, "full_f": ((cohort.full_size or clients) - 1) // 2}
    lowered = {key: count for key, count in most.items() if (getattr(defence, key) or 0) > count}
    return experiment.model_copy(update={"defence": defence.model_copy(update=lowered)})
