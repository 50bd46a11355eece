"""A sweep's passes: which ones its recording has, and which are still missing."""

from collections.abc import Collection
from typing import NamedTuple

from specview.engine.sweep.plan import SweepPlan, as_recorded
from specview.sessions.model.events import PlannedSetting
from specview.sessions.model.session import Session
from specview.sessions.model.settings import Setting
from specview.sessions.speed.measurement import Measurement, Timing
from specview.sessions.speed.pooling import measurements, schedule_measurements


class Pass(NamedTuple):
    """One run through all the prompts at one setting."""

    setting: Setting
    repeat: int | None  # None: untimed, only for its output
    check_output: bool = False


Job = list[Pass]  # of one launch, or of running servers that take turns


class RecordedPasses:
    """What a recording holds of a plan's settings. Trials of another workload do not count."""

    def __init__(self, plan: SweepPlan, session: Session, failed: Collection[Setting]) -> None:
        self.plan = plan
        self.session = session
        self.failed = failed

        self._segments: dict[Setting, set[int]] = {}
        for segment in session.segments.values():
            setting = session.setting_of(segment).as_planned
            if all(trial.workload == plan.workload_of(setting) for trial in segment.trials):
                self._segments.setdefault(setting, set()).add(segment.id)
        self._checked_segments = {check.segment for check in session.output_checks}
        self._checked_segments.update(session.audits)

        self._measured: dict[Setting, Measurement] = {}
        for measured in (*measurements(session), *schedule_measurements(session)):
            if measured.conditions.workload == plan.workload_of(measured.setting):
                self._measured[measured.setting.as_planned] = measured

        entries = session.plan.settings if session.plan else ()
        self._last_planned = {entry.setting: entry for entry in entries}

    def measured(self, setting: Setting) -> Measurement | None:
        return self._measured.get(as_recorded(setting))

    def timings(self, setting: Setting) -> tuple[Timing, ...]:
        measured = self.measured(setting)
        return measured.timings if measured else ()

    def segments(self, setting: Setting) -> set[int]:
        """Returns the setting's segment ids, even of a launch that only checked the output."""
        return self._segments.get(as_recorded(setting), set())

    def has_timed(self, pass_: Pass) -> bool:
        """Whether the pass is recorded. An untimed one needs only some timing of its setting."""
        repeats = {timing.trial.repeat for timing in self.timings(pass_.setting)}
        if pass_.repeat is None:
            return bool(repeats)
        return pass_.repeat in repeats

    def as_last_planned(self, setting: Setting) -> PlannedSetting | None:
        """Returns the setting's entry in the recorded plan, unless its workload has changed."""
        entry = self._last_planned.get(as_recorded(setting))
        if entry and entry.workload == self.plan.workloads[setting.variant]:
            return entry
        return None

    def is_pending(self, setting: Setting) -> bool:
        """Whether any of the launches that the plan asks of every setting is still to come."""
        return any(self.missing(setting, lap) for lap in range(self.plan.launches))

    def missing(self, setting: Setting, lap: int) -> list[Pass]:
        """Returns the passes that are missing from a setting's launch number `lap`, from 0."""
        if setting in self.failed:
            return []
        done = set()
        for timing in self.timings(setting):
            if timing.trial.waits or not self.plan.slo:  # an old recording's trials lack latency
                done.add(timing.trial.repeat)
        numbers = range(lap * self.plan.repeats, (lap + 1) * self.plan.repeats)
        passes = [Pass(setting, number) for number in numbers if number not in done]
        if lap == 0 and self._needs_output_check(setting):
            if not passes:
                return [Pass(setting, None, check_output=True)]
            passes[0] = passes[0]._replace(check_output=True)
        return passes

    def _needs_output_check(self, setting: Setting) -> bool:
        if not self.plan.check_output or setting.is_baseline or setting.is_schedule:
            return False
        if setting.baseline in self.failed:
            return False
        return self._checked_segments.isdisjoint(self.segments(setting))
