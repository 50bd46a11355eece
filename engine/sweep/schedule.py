"""Proposes a schedule of k by batch size, where one could beat every fixed setting."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from msgspec.structs import replace

from specview.engine.drafters.methods import SCHEDULE
from specview.engine.sweep.plan import SweepPlan, as_recorded, families
from specview.sessions.model.events import ScheduleRanges
from specview.sessions.model.session import Session
from specview.sessions.model.settings import LoadLevel, Setting
from specview.sessions.speed.difference import compare
from specview.sessions.speed.measurement import Measurement
from specview.sessions.speed.results import contests
from specview.sessions.speed.schedule import ByLoad, fixed_settings, mean_speed, why_no_win


class ProposedSchedule(NamedTuple):
    settings: Sequence[Setting] = ()  # to time, one for each concurrency
    ranges: ScheduleRanges = ()
    objection: str = ""  # why one that looks promising is not launched


def propose_schedule(plan: SweepPlan, session: Session) -> ProposedSchedule:
    """Proposes a schedule only if it would win at the speeds that its ks had as fixed settings."""
    if not plan.may_schedule:
        return ProposedSchedule()
    loads = [load for load in plan.loads if load.concurrency]
    loads.sort(key=lambda load: load.concurrency or 0)
    fixed = fixed_settings(contests(session))
    candidates: dict[Setting, ByLoad] = {}
    for family in families([setting for setting in plan.settings if setting.load == loads[0]]):
        first = family[0].without_load
        if first.is_baseline or SCHEDULE in first.drafting.options:
            continue
        choices = [as_recorded(setting.without_load) for setting in (first.baseline, *family)]
        picks = _best_at_each_load([fixed.get(choice, {}) for choice in choices], loads)
        if len(_ranges(picks)) > 1 and not why_no_win(picks, fixed):
            candidates[first] = picks
    if not candidates:
        return ProposedSchedule()

    best = max(candidates, key=lambda setting: mean_speed(candidates[setting]))
    ranges = _ranges(candidates[best])
    options = best.drafting.options | {SCHEDULE: [list(entry) for entry in ranges]}
    drafting = replace(best.drafting, k=max(k for _, _, k in ranges), options=options)
    scheduled = replace(best, drafting=drafting).as_schedule
    if objection := plan.backend.against_schedule(plan.options_for(scheduled)):
        return ProposedSchedule(objection=objection)
    return ProposedSchedule([scheduled.at(load) for load in loads], ranges)


def _best_at_each_load(choices: Sequence[ByLoad], loads: Sequence[LoadLevel]) -> ByLoad:
    """Picks a k's measurement for each load, or nothing at all if some load has none.

    From one load to the next, k changes only for a clear gain, since each k costs graphs.
    """
    picks = {}
    chosen: ByLoad = {}
    for load in loads:
        able = [choice for choice in choices if load in choice]
        if not able:
            return {}
        fastest = max(able, key=lambda choice: choice[load].speed)
        if load not in chosen or compare(fastest[load], chosen[load]).ratio.verdict() == "faster":
            chosen = fastest
        picks[load] = chosen[load]
    return picks


def _ranges(picks: Mapping[LoadLevel, Measurement]) -> ScheduleRanges:
    """Turns the picks into vLLM's ranges, each a first batch size, a last one and a k.

    Each concurrency's k holds for the batches up to it. vLLM keeps the last k for all above.
    """
    ranges: list[tuple[int, int, int]] = []
    first = 1
    for k, loads in groupby(picks, key=lambda load: picks[load].drafting.k or 0):
        last = max(load.concurrency or first for load in loads)
        ranges.append((first, last, k))
        first = last + 1
    return tuple(ranges)
