"""Pre-flight for all of a sweep's settings, before its first launch."""

from collections.abc import Callable

from specview.engine.sweep.plan import SweepPlan
from specview.sessions.errors import SpecviewError
from specview.sessions.model.settings import Setting

Failures = dict[Setting, SpecviewError]


def vet(plan: SweepPlan, warn: Callable[[str], None], *, force: bool = False) -> Failures:
    """Checks every setting, so that nobody waits an hour to hear of a typing error.

    Gives the settings to leave out, and raises if that leaves nothing to compare.
    """
    doubts: dict[str, str] = {}
    refused: Failures = {}
    for launch, settings in plan.launched.items():
        try:
            problems = plan.backend.vet(plan.options_for(launch), force)
        except SpecviewError as error:
            refused |= dict.fromkeys(settings, error)
        else:
            doubts |= {problem.message: problem.next_step for problem in problems}
    for message, next_step in doubts.items():
        warn(f"{message} {next_step}")
    comparable = any(
        not setting.is_baseline and setting not in refused and setting.baseline not in refused
        for setting in plan.settings
    )
    if refused and not comparable:
        raise next(iter(refused.values()))
    for launch, settings in plan.launched.items():
        if refusal := refused.get(settings[0]):
            name = plan.name(settings[0]) if len(settings) == 1 else plan.rival_name(launch)
            warn(f"{name} is left out: {refusal.message} {refusal.next_step}")
    return refused
