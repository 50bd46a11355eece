"""Whether a schedule of k by batch size has beaten every fixed setting.

A schedule can cost vLLM its full graphs, so the speeds of its ks say little about its own. It is
therefore launched, and stays out of each load's decision, whose rivals are the fixed settings.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import geometric_mean
from typing import Any

from specview.sessions.model.events import ScheduleRanges
from specview.sessions.model.session import Session
from specview.sessions.model.settings import LoadLevel, Setting
from specview.sessions.speed.difference import compare
from specview.sessions.speed.fairness import reviewed
from specview.sessions.speed.measurement import Measurement
from specview.sessions.speed.names import SettingNames
from specview.sessions.speed.pooling import schedule_measurements
from specview.sessions.speed.results import Contest, rows_of
from specview.sessions.speed.unfit import UNFIT_WORDS

ByLoad = Mapping[LoadLevel, Measurement]


@dataclass(frozen=True)
class ScheduleResult:
    """How a schedule of k fared in its trial."""

    setting: Setting
    ranges: ScheduleRanges
    command: str
    objection: str  # why it has not won; empty if it has
    best_fixed: Setting | None = None  # the fixed setting that is fastest over all the loads
    speedups: tuple[tuple[LoadLevel, float], ...] = ()  # over that one

    def as_json(self) -> dict[str, Any] | None:
        """The schedule as JSON, or None unless it has won."""
        if self.objection:
            return None
        drafting = self.setting.drafting
        return {
            "method": drafting.method,
            "drafter": drafting.drafter,
            "k": drafting.k,
            "ranges": [list(entry) for entry in self.ranges],
            "command": self.command,
            "against": self.best_fixed.as_json() if self.best_fixed else None,
            "speedups": [
                {"concurrency": load.concurrency, "speedup": speedup}
                for load, speedup in self.speedups
            ],
        }


def fixed_settings(contests: Sequence[Contest]) -> dict[Setting, dict[LoadLevel, Measurement]]:
    """Each fixed setting's measurements, at the concurrencies at which it could be deployed."""
    fixed: dict[Setting, dict[LoadLevel, Measurement]] = {}
    for row in rows_of(contests):
        if row.measured and not row.unfit and row.setting.load.concurrency:
            fixed.setdefault(row.setting.without_load, {})[row.setting.load] = row.measured
    return fixed


def why_no_win(schedule: ByLoad, fixed: Mapping[Setting, ByLoad]) -> str:
    """Why these speeds do not beat every fixed setting, or "" if they do.

    The loads share a start, so they are never pooled into a narrower interval. Each is one more
    chance of a lucky gain, and the bar for a gain rises with their number.
    """
    names = SettingNames(fixed)
    for setting, rival in fixed.items():
        name = names.rival_name(setting)
        ratios = {
            load: compare(measured, rival[load]).ratio
            for load, measured in schedule.items()
            if load in rival
        }
        for load, ratio in ratios.items():
            if ratio.verdict() == "slower":
                return f"it ran at {ratio.value:.2f}× the speed of {name} at {load.label}"
        if len(ratios) < len(schedule):  # this setting cannot serve all the loads
            continue
        if not any(ratio.verdict(len(ratios)) == "faster" for ratio in ratios.values()):
            return f"it is nowhere faster than {name} beyond noise"
        if geometric_mean(ratio.value for ratio in ratios.values()) <= 1:
            return f"over all the concurrencies it is no faster than {name}"
    return ""


def mean_speed(by_load: ByLoad) -> float:
    return geometric_mean(measured.speed for measured in by_load.values())


def schedule_result(session: Session, contests: Sequence[Contest]) -> ScheduleResult | None:
    """Judges the sweep's schedule. Returns None unless it has put one on trial."""
    plan = session.plan
    if plan is None or not plan.schedule or not plan.schedule_ranges:
        return None
    first = plan.schedule[0]

    def no_win(objection: str) -> ScheduleResult:
        return ScheduleResult(first.setting, plan.schedule_ranges, "", objection)

    timed = {
        (measured.setting, measured.conditions.workload): measured
        for measured in schedule_measurements(session)
    }
    by_load = {}
    for entry in plan.schedule:
        load = entry.setting.load
        measured = timed.get((entry.setting, entry.workload))
        failure = session.failures.get(entry.setting)
        if failure and (measured is None or "died" in measured.unfit):
            return no_win(f"it failed at {load.label}: {failure.message.rstrip('.')}")
        if measured is None or measured.repeats < plan.repeats * plan.launches:
            return no_win("it has yet to be timed at every concurrency")
        if measured.unfit:
            return no_win(f"at {load.label} it {UNFIT_WORDS[measured.unfit[0]]}")
        by_load[load] = measured

    fixed = fixed_settings(contests)
    if _refuses_more(by_load, fixed):
        return no_win(f"it {UNFIT_WORDS['refused']}")
    if objection := why_no_win(by_load, fixed):
        return no_win(objection)
    everywhere = [setting for setting, rival in fixed.items() if rival.keys() == by_load.keys()]
    best = max(everywhere, key=lambda setting: mean_speed(fixed[setting]), default=None)
    speedups = []
    if best:
        speedups = [(load, own.speed / fixed[best][load].speed) for load, own in by_load.items()]
    return ScheduleResult(
        first.setting, plan.schedule_ranges, first.command, "", best, tuple(speedups)
    )


def _refuses_more(schedule: ByLoad, fixed: Mapping[Setting, ByLoad]) -> bool:
    for load, measured in schedule.items():
        rivals = [rival[load] for rival in fixed.values() if load in rival]
        reviewed_schedule, *_ = reviewed([measured, *rivals])
        if "refused" in reviewed_schedule.unfit:
            return True
    return False
