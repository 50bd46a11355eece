"""Works out from the recording which launches are still to come, and how long they will take."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from statistics import fmean
from typing import NamedTuple

from specview.engine.sweep.hopeless import is_hopeless
from specview.engine.sweep.plan import SweepPlan, as_recorded, families
from specview.engine.sweep.relaunch import next_round, relaunch_budget
from specview.engine.sweep.schedule import ProposedSchedule, propose_schedule
from specview.sessions.advice.model import best_k, ks_to_launch
from specview.sessions.advice.timed import predict_from
from specview.sessions.errors import SpecviewError
from specview.sessions.model.events import PlannedSetting
from specview.sessions.model.session import Session
from specview.sessions.model.settings import LoadLevel, Setting
from specview.sessions.speed.measurement import Measurement
from specview.sessions.speed.pooling import measurements, schedule_measurements

Failures = dict[Setting, SpecviewError]


class Pass(NamedTuple):
    """One run through all the prompts at one setting."""

    setting: Setting
    repeat: int | None  # None: untimed, only for its output
    check_output: bool = False


Job = list[Pass]  # of one launch, or of running servers that take turns


class Progress(NamedTuple):
    """Where a sweep stands, for a screen to show."""

    setting: Setting | None = None  # None before the first launch and after the last
    launch: int = 0  # of `launches`, from 1
    launches: int = 0
    activity: str = "starting"
    detail: str = ""
    fraction: float = 0.0
    seconds_left: float | None = None
    most_launches: int | None = None  # the budget, while a close decision adds to `launches`


class SweepState:
    """The plan set against the recording so far. `jobs` holds what is left, in order."""

    def __init__(self, plan: SweepPlan, session: Session, failed: Collection[Setting] = ()) -> None:
        self._plan = plan
        self._session = session
        self._failed = failed
        self._segments: dict[Setting, set[int]] = {}
        for segment in session.segments.values():
            setting = session.setting_of(segment).as_planned
            if all(trial.workload == plan.workload_of(setting) for trial in segment.trials):
                self._segments.setdefault(setting, set()).add(segment.id)
        self._checked = {check.segment for check in session.output_checks}
        self._checked.update(session.audits)
        self._measured: dict[Setting, Measurement] = {}
        for measurement in (*measurements(session), *schedule_measurements(session)):
            if measurement.conditions.workload == plan.workload_of(measurement.setting):
                self._measured[measurement.setting.as_planned] = measurement
        recorded = session.plan.settings if session.plan else ()
        self._recorded = {entry.setting: entry for entry in recorded}
        self.picks: dict[Setting, float | None] = {}  # the advisor's, with what it predicts
        self.skipped: list[Setting] = []  # hopeless, by a what-if; each at its largest k
        self.undecided = 0  # picks that wait for their launches
        self._pickable: set[Setting] = set()  # the launches that those picks may ask for
        self.settings = self._fast_settings() if plan.fast else plan.settings
        self.launches = {setting: self._launches_of(setting) for setting in self.settings}
        self.jobs = self._all_jobs()
        if plan.relaunches and not self.jobs:
            self.launches |= next_round(plan, session, self.launches, failed, self.relaunches_left)
            self.jobs = self._all_jobs()
        self.schedule = ProposedSchedule()
        if not self.jobs:
            self.schedule = propose_schedule(plan, session)
            self.launches |= dict.fromkeys(self.schedule.settings, plan.launches)
            self.jobs = self._all_jobs()

    @property
    def relaunches(self) -> int:
        """The launches that close decisions have asked for so far, whether done or not."""
        if not self._plan.relaunches:
            return 0
        first_repeat = self._plan.launches * self._plan.repeats
        done = set()
        for measured in filter(None, map(self.measured, self.settings)):
            done |= {
                timing.launch for timing in measured.timings if timing.trial.repeat >= first_repeat
            }
        to_come = [job for job in self.jobs if (job[0].repeat or 0) >= first_repeat]
        return len(done) + len(to_come)

    @property
    def undecided_launches(self) -> int:
        """The most launches that the picks to come can need, since loads share one."""
        return min(self.undecided, len(self._pickable))

    @property
    def relaunches_left(self) -> int:
        return max(relaunch_budget(self._plan, self.settings) - self.relaunches, 0)

    def measured(self, setting: Setting) -> Measurement | None:
        return self._measured.get(as_recorded(setting))

    def segments(self, setting: Setting) -> set[int]:
        """Returns the setting's segment ids, even of a launch that only checked the output."""
        return self._segments.get(as_recorded(setting), set())

    def has_timed(self, pass_: Pass) -> bool:
        measured = self.measured(pass_.setting)
        if measured is None:
            return False
        return any(pass_.repeat in (None, timing.trial.repeat) for timing in measured.timings)

    def _as_last_planned(self, setting: Setting) -> PlannedSetting | None:
        entry = self._recorded.get(as_recorded(setting))
        return entry if entry and entry.workload == self._plan.workloads[setting.variant] else None

    def _launches_of(self, setting: Setting) -> int:
        """A round of relaunches that has begun is finished, whatever its first launches show."""
        entry = self._as_last_planned(setting)
        if self._plan.relaunches and entry:
            return max(self._plan.launches, entry.launches)
        return self._plan.launches

    def _all_jobs(self) -> list[Job]:
        """Every setting goes once before any goes twice, so that a drift over time favours none."""
        jobs: dict[tuple[Setting, int], Job] = {}
        turns = Counter[Setting]()  # how many of the jobs so far hold each setting
        for lap in range(max(self.launches.values(), default=0)):
            for setting, launches in self.launches.items():
                passes = self._passes(setting, lap) if lap < launches else []
                if passes:
                    # Loads share a launch even if one has had more than another. No load is in a
                    # launch twice, since its laps stand for separate starts.
                    launch = self._plan.launch_of(setting), turns[setting]
                    jobs.setdefault(launch, []).extend(passes)
                    turns[setting] += 1
        if self._plan.servers:
            return [self._in_turns(job) for job in jobs.values()]
        return list(jobs.values())

    def _in_turns(self, job: Job) -> Job:
        """Orders the servers' passes A B, B A, A B, so that neither always goes second."""
        servers = list(self._plan.servers)

        def turn(pass_: Pass) -> tuple[int, int, int]:
            repeat = pass_.repeat or 0
            place = servers.index(pass_.setting.variant)
            if repeat % 2:
                place = -place
            return self._plan.loads.index(pass_.setting.load), repeat, place

        return sorted(job, key=turn)

    def _passes(self, setting: Setting, lap: int) -> list[Pass]:
        """Returns the passes that are missing from a setting's launch number `lap`, from 0."""
        if setting in self._failed:
            return []
        plan = self._plan
        done = set()
        if measured := self.measured(setting):
            for timing in measured.timings:
                if timing.trial.waits or not plan.slo:  # an old recording's trials lack latency
                    done.add(timing.trial.repeat)
        numbers = range(lap * plan.repeats, (lap + 1) * plan.repeats)
        passes = [Pass(setting, number) for number in numbers if number not in done]
        if lap == 0 and not setting.is_schedule and self._needs_output_check(setting):
            if not passes:
                return [Pass(setting, None, check_output=True)]
            passes[0] = passes[0]._replace(check_output=True)
        return passes

    def _needs_output_check(self, setting: Setting) -> bool:
        if not self._plan.check_output or setting.is_baseline or setting.baseline in self._failed:
            return False
        return self._checked.isdisjoint(self.segments(setting))

    def _fast_settings(self) -> list[Setting]:
        """Chooses the few settings that --fast measures."""
        settings = []
        for load in self._plan.loads:
            here = families([setting for setting in self._plan.settings if setting.load == load])
            rivals = [family for family in here if not family[0].is_baseline]
            hopeless = [family for family in rivals if self._is_hopeless(family)]
            for family in here:
                if family[0].is_baseline:
                    settings += family
                elif family not in hopeless:
                    settings += self._fast_family(family)
                elif hopeless == rivals and family is hopeless[0]:
                    settings.append(family[0])  # a verdict needs one measured rival
                    if len(family) > 1:
                        self.skipped.append(family[-1])
                else:
                    self.skipped.append(family[-1])
            current = self._plan.current
            if current and current.at(load) not in settings:
                settings.append(current.at(load))
        self.skipped = [setting for setting in self.skipped if setting not in settings]
        return settings

    def _is_hopeless(self, family: list[Setting]) -> bool:
        largest = family[-1]
        baseline = family[0].baseline
        if self._passes(baseline, 0) or self.measured(largest) or largest in self._failed:
            return False
        return is_hopeless(self._session, largest, self.segments(baseline))

    def _fast_family(self, family: list[Setting]) -> list[Setting]:
        """Chooses the lowest and highest k that work, then the advisor's pick between them."""
        failed = [setting for setting in family if setting in self._failed]
        ks = [setting.drafting.k or 0 for setting in family if setting not in failed]
        ends = [family[0].with_k(k) for k in ks_to_launch(ks)] if ks else []
        settings = [*ends, *failed]
        if len(ends) > 1 and family[0].baseline not in self._failed:
            if any(self._is_pending(setting) for setting in (family[0].baseline, *ends)):
                if max(ks) - min(ks) > 1:
                    self.undecided += 1
                    between = range(min(ks) + 1, max(ks))
                    self._pickable |= {family[0].rival.with_k(k) for k in between}
            else:
                pick = self._pick(ends)
                if pick and pick not in settings:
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
        timed = [measured for measured in map(self.measured, ends) if measured]
        if baseline is None or len(timed) < len(ends):
            return None
        predictions = predict_from(timed, baseline)
        k = best_k(predictions, among=range(ends[0].drafting.k or 0, len(predictions) + 1))
        if not k:
            return None
        pick = ends[0].with_k(k)
        if pick not in ends:
            self.picks[pick] = next(
                predicted.speedup for predicted in predictions if predicted.k == k
            )
        return pick


class Pace:
    """Estimates the time left from how long the starts and passes so far have taken."""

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
        passes = []
        for job in jobs:
            passes += [known.get(pass_.setting.load, usual) for pass_ in job]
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
