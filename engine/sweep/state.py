"""The launches still to come, and their time. The recording tells, so resuming needs no more."""

import time
from collections.abc import Callable, Collection, Sequence
from statistics import fmean
from typing import NamedTuple

from specview.engine.sweep.hopeless import is_hopeless
from specview.engine.sweep.plan import SweepPlan, as_recorded, families
from specview.engine.sweep.relaunch import relaunch_budget, relaunches_in, with_next_round
from specview.sessions.advice.curves import predict_from
from specview.sessions.advice.model import best_k, ks_to_launch
from specview.sessions.errors import SpecviewError
from specview.sessions.model.events import PlannedSetting
from specview.sessions.model.session import Session
from specview.sessions.model.settings import LoadLevel, Setting
from specview.sessions.speed.measurement import Measurement, measurements

Failures = dict[Setting, SpecviewError]


class Pass(NamedTuple):
    """Every prompt, once."""

    setting: Setting
    repeat: int | None  # None: untimed, only for its output
    check_output: bool = False


Job = list[Pass]  # of one launch, or of running servers that take turns


class Progress(NamedTuple):
    setting: Setting | None = None  # None before the first launch and after the last
    launch: int = 0  # of `launches`, from 1
    launches: int = 0
    activity: str = "starting"
    detail: str = ""
    fraction: float = 0.0
    seconds_left: float | None = None
    most_launches: int | None = None  # the budget, while a close decision adds to `launches`


class SweepState:
    def __init__(self, plan: SweepPlan, session: Session, failed: Collection[Setting] = ()) -> None:
        self._plan, self._session, self._failed = plan, session, failed
        self._segments: dict[Setting, set[int]] = {}
        for segment in session.segments.values():
            workload = plan.workloads.get(segment.started.variant)
            if all(trial.workload == workload for trial in segment.trials):
                setting = session.setting_of(segment).as_planned
                self._segments.setdefault(setting, set()).add(segment.id)
        self._checked = {check.segment for check in session.output_checks}
        self._measured = {
            found.setting.as_planned: found
            for found in measurements(session)
            if found.conditions.workload == plan.workloads.get(found.setting.variant)
        }
        recorded = session.plan.settings if session.plan else ()
        self._recorded = {entry.setting: entry for entry in recorded}
        self.picks: dict[Setting, float | None] = {}  # the advisor's, with what it predicts
        self.skipped: list[Setting] = []  # hopeless, by a what-if; each at its largest k
        self.undecided = 0  # picks that wait for their launches
        self.settings = self._fast_settings() if plan.fast else plan.settings
        self.launches = {setting: self._launches_of(setting) for setting in self.settings}
        self.jobs = self._all_jobs()
        if plan.relaunches and not self.jobs:
            self.launches = with_next_round(plan, session, self.launches, failed)
            self.jobs = self._all_jobs()

    @property
    def relaunches(self) -> int:
        """The launches that close decisions have asked for so far, whether done or not."""
        return relaunches_in(self._plan, self.launches)

    @property
    def relaunches_left(self) -> int:
        return max(relaunch_budget(self._plan, self.settings) - self.relaunches, 0)

    def measured(self, setting: Setting) -> Measurement | None:
        return self._measured.get(as_recorded(setting))

    def segments(self, setting: Setting) -> set[int]:
        """Also those with no trial, as of a launch that only checked the output."""
        return self._segments.get(as_recorded(setting), set())

    def has_timed(self, one: Pass) -> bool:
        timings = measured.timings if (measured := self.measured(one.setting)) else ()
        return any(one.repeat in (None, timing.trial.repeat) for timing in timings)

    def _as_last_planned(self, setting: Setting) -> PlannedSetting | None:
        entry = self._recorded.get(as_recorded(setting))
        return entry if entry and entry.workload == self._plan.workloads[setting.variant] else None

    def _launches_of(self, setting: Setting) -> int:
        """A round of relaunches that has begun is finished, whatever its first launches show."""
        if self._plan.relaunches and (entry := self._as_last_planned(setting)):
            return max(self._plan.launches, entry.launches)
        return self._plan.launches

    def _all_jobs(self) -> list[Job]:
        """Every setting goes once before any goes twice, so that a drift over time favours none."""
        laps = max(self.launches.values(), default=0)
        return [job for lap in range(laps) for job in self._jobs(lap)]

    def _jobs(self, lap: int) -> list[Job]:
        jobs: dict[Setting, Job] = {}
        for setting in self.settings:
            if lap < self.launches[setting] and (passes := self._passes(setting, lap)):
                jobs.setdefault(self._plan.launch_of(setting), []).extend(passes)
        return [self._in_turns(job) if self._plan.servers else job for job in jobs.values()]

    def _in_turns(self, job: Job) -> Job:
        """A B, B A, A B: neither is always the one that follows."""
        loads, servers = self._plan.loads, list(self._plan.servers)

        def turn(one: Pass) -> tuple[int, int, int]:
            repeat, place = one.repeat or 0, servers.index(one.setting.variant)
            return loads.index(one.setting.load), repeat, -place if repeat % 2 else place

        return sorted(job, key=turn)

    def _passes(self, setting: Setting, lap: int) -> list[Pass]:
        if setting in self._failed:
            return []
        plan, measured = self._plan, self.measured(setting)
        trials = [timing.trial for timing in measured.timings] if measured else []
        done = {one.repeat for one in trials if one.waits or not plan.slo}  # old ones lack latency
        numbers = range(lap * plan.repeats, (lap + 1) * plan.repeats)
        passes = [Pass(setting, number) for number in numbers if number not in done]
        check = plan.check_output and lap == 0 and not setting.is_baseline
        checked = self._checked & self.segments(setting)
        if check and not (checked or setting.baseline in self._failed):
            passes[:1] = [Pass(setting, passes[0].repeat if passes else None, True)]
        return passes

    def _fast_settings(self) -> list[Setting]:
        settings = []
        for load in self._plan.loads:
            here = families([one for one in self._plan.settings if one.load == load])
            rivals = [family for family in here if not family[0].is_baseline]
            hopeless = [family for family in rivals if self._is_hopeless(family)]
            for family in here:
                if family not in hopeless:
                    settings += family if family[0].is_baseline else self._fast_family(family)
                    continue
                # A verdict needs one measured rival.
                kept = family[: hopeless == rivals and family is hopeless[0]]
                settings += kept
                self.skipped += family[len(kept) :][-1:]
        return settings

    def _is_hopeless(self, family: list[Setting]) -> bool:
        largest, baseline = family[-1], family[0].baseline
        if self._passes(baseline, 0) or self.measured(largest) or largest in self._failed:
            return False
        return is_hopeless(self._session, largest, self.segments(baseline))

    def _fast_family(self, family: list[Setting]) -> list[Setting]:
        """The ends of the range that work, then the advisor's pick between them."""
        failed = [setting for setting in family if setting in self._failed]
        ks = [setting.drafting.k or 0 for setting in family if setting not in failed]
        ends = [family[0].with_k(k) for k in ks_to_launch(ks)] if ks else []
        settings = [*ends, *failed]
        if len(ends) > 1 and family[0].baseline not in self._failed:
            if any(self._is_pending(setting) for setting in (family[0].baseline, *ends)):
                self.undecided += max(ks) - min(ks) > 1
            elif (pick := self._pick(ends)) and pick not in settings:
                settings.append(pick)
        return settings

    def _is_pending(self, setting: Setting) -> bool:
        return any(self._passes(setting, lap) for lap in range(self._plan.launches))

    def _pick(self, ends: list[Setting]) -> Setting | None:
        for k in range((ends[0].k or 0) + 1, ends[-1].k or 0):
            # A pick stands once it is made, though relaunches move the figures that it came from.
            entry = self._as_last_planned(ends[0].with_k(k))
            if entry and entry.predicted is not None:
                self.picks[ends[0].with_k(k)] = entry.predicted
                return ends[0].with_k(k)
        baseline = self.measured(ends[0].baseline)
        timed = [one for one in map(self.measured, ends) if one]
        if baseline is None or len(timed) < len(ends):
            return None
        predictions = predict_from(timed, baseline)
        k = best_k(predictions, among=range(ends[0].drafting.k or 0, len(predictions) + 1))
        if not k:
            return None
        pick = ends[0].with_k(k)
        if pick not in ends:
            self.picks[pick] = next(one.speedup for one in predictions if one.k == k)
        return pick


class Pace:
    """Expects the starts and passes to come to take as long as those so far."""

    def __init__(self) -> None:
        self._starts: list[float] = []
        self._passes: dict[LoadLevel, list[float]] = {}
        self._since = time.monotonic()

    def restart_clock(self) -> None:
        self._since = time.monotonic()

    def start_done(self) -> None:
        self._starts.append(time.monotonic() - self._since)
        self.restart_clock()

    def pass_done(self, load: LoadLevel) -> None:
        self._passes.setdefault(load, []).append(time.monotonic() - self._since)
        self.restart_clock()

    def seconds_left(self, jobs: Sequence[Job], part: float | None) -> float | None:
        """`jobs` holds the passes to come. `part` is done of the first, or None during a start."""
        elapsed = time.monotonic() - self._since
        known = {load: fmean(times) for load, times in self._passes.items()}
        if not known and part and jobs[0]:
            known[jobs[0][0].setting.load] = elapsed / part
        if not (known and self._starts):
            return None
        start = fmean(self._starts[1:] or self._starts)  # the first may download and compile
        usual = fmean(known.values())
        passes = [known.get(one.setting.load, usual) for job in jobs for one in job]
        spent = min(elapsed, start) if part is None else start + part * sum(passes[:1])
        return max(start * len(jobs) + sum(passes) - spent, 0.0)


def vet(plan: SweepPlan, warn: Callable[[str], None], *, force: bool = False) -> Failures:
    """Pre-flight for every setting, so that nobody waits an hour to hear of a typing error.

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
    if refused and all(
        one.is_baseline or refused.keys() & {one, one.baseline} for one in plan.settings
    ):
        raise next(iter(refused.values()))
    for launch, settings in plan.launched.items():
        if refusal := refused.get(settings[0]):
            name = plan.name(settings[0]) if len(settings) == 1 else plan.rival_name(launch)
            warn(f"{name} is left out: {refusal.message} {refusal.next_step}")
    return refused
