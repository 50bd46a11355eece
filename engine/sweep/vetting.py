"""Pre-flight for every setting, so that nobody waits an hour to hear of a typing error."""

from collections.abc import Callable

from specview.engine.sweep.plan import SweepPlan
from specview.engine.sweep.state import Failure
from specview.sessions.errors import SpecviewError


def vet(plan: SweepPlan, warn: Callable[[str], None], *, force: bool = False) -> list[Failure]:
    """The settings to leave out. Raises if that leaves nothing to compare."""
    doubts: dict[str, str] = {}
    refused = []
    for setting in plan.settings:
        try:
            problems = plan.backend.vet(plan.options_for(setting), force)
        except SpecviewError as error:
            refused.append(Failure(setting, error.message, error.next_step))
        else:
            doubts |= {problem.message: problem.next_step for problem in problems}
    for message, next_step in doubts.items():
        warn(f"{message} {next_step}")
    drafted = len(plan.draftings) * len(plan.concurrencies)
    if refused and (refused[0].setting.is_baseline or len(refused) >= drafted):
        raise SpecviewError(refused[0].message, refused[0].next_step)
    for failure in refused:
        warn(f"{plan.name(failure.setting)} is left out: {failure.message} {failure.next_step}")
    return refused
