"""Puts a sweep's plan into its recording, so that the file alone gives the decision."""

from collections.abc import Iterator, Sequence
from itertools import chain

from specview.engine.sweep.hopeless import HOPELESS
from specview.engine.sweep.plan import (
    MAX_CATEGORIES,
    SweepPlan,
    as_recorded,
    batches,
    by_category,
    families,
)
from specview.engine.sweep.state import SweepState
from specview.sessions.model.events import PlannedSetting, SweepPlanned
from specview.sessions.model.settings import Setting
from specview.sessions.text.figures import joined, plural

_SETTINGS_NAMED = 3


def planned_event(plan: SweepPlan, state: SweepState, t: float) -> SweepPlanned:
    """Returns the plan as an event. It lists the settings by load, then by drafter, then by k."""
    by_drafter = chain.from_iterable(families(state.settings))
    settings = []
    for setting in sorted(by_drafter, key=lambda setting: plan.loads.index(setting.load)):
        launches = state.launches[setting]
        settings.append(
            PlannedSetting(
                as_recorded(setting),
                workload=plan.workloads[setting.variant],
                command=plan.deploy_command(setting) or "",
                predicted=state.fast.picks.get(setting),
                launches=launches if launches > plan.launches else 0,  # 0: as many as the plan's
                looks=state.looks(setting),
            )
        )
    schedule = [
        PlannedSetting(
            as_recorded(setting),
            workload=plan.workloads[setting.given_variant],
            command=plan.deploy_command(setting) or "",
        )
        for setting in state.schedule.settings
    ]
    limits = list(plan_limits(plan, state.fast.skipped))
    if objection := state.schedule.objection:
        limits.append(f"The best k differs by concurrency, but no schedule is tried: {objection}.")
    return SweepPlanned(
        t,
        settings=tuple(settings),
        repeats=plan.repeats,
        launches=plan.launches,
        slo=tuple(plan.slo),
        pending=state.undecided,
        limits=tuple(limits),
        schedule=tuple(schedule),
        schedule_ranges=state.schedule.ranges,
        current=as_recorded(plan.current) if plan.current else None,
    )


def plan_limits(plan: SweepPlan, skipped: Sequence[Setting]) -> Iterator[str]:
    """Gives a sentence for each way in which the plan falls short of real serving."""
    if skipped:
        names = joined([plan.name(setting) for setting in skipped], _SETTINGS_NAMED)
        yield (
            f"--fast skipped {names}, with the lower ks not shown. A what-if over the baseline's "
            f"answers gives under {HOPELESS} tokens a round."
        )
    yield from plan.notes
    yield from batch_cautions(plan)
    if not plan.backend.serves:
        yield f"Measured on the {plan.backend.title}: sweep on vLLM before you deploy there."


def batch_cautions(plan: SweepPlan) -> Iterator[str]:
    """Gives a sentence for each way in which the prompts are too few for the concurrency."""
    count = len(plan.prompts)
    most = max(plan.concurrencies, default=1)
    if count < most:
        yield (
            f"{plural(count, 'prompt')} cannot fill concurrency {most}, so copies run side by "
            "side, which can be faster than real traffic."
        )
    mixed = [size for size in plan.concurrencies if len(batches(plan.prompts, size)) == 1]
    if mixed and len(by_category(plan.prompts)) > 1:
        yield (
            f"From concurrency {min(mixed)} up, results are not split by category: that needs "
            f"at most {MAX_CATEGORIES} categories, each with enough prompts to fill the batch."
        )
