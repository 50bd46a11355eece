"""The launches still to come, and their time. The recording tells, so resuming needs no more."""

import time
from collections.abc import Callable, Collection, Sequence
from statistics import fmean
from typing import NamedTuple

from specview.engine.sweep.plan import Setting, SweepPlan, families, with_k
from specview.sessions.analysis.advice.curves import predict_from
from specview.sessions.analysis.advice.model import best_k, ks_to_launch
from specview.sessions.analysis.speedup import Measured, measurements
from specview.sessions.errors import SpecviewError
from specview.sessions.redact import drafting_without_secrets
from specview.sessions.session import Session
from specview.sessions.settings import NO_DRAFTER

Failures = dict[Setting, SpecviewError]


class Job(NamedTuple):
    """One launch."""

    setting: Setting
    repeats: tuple[int, ...]  # the numbers of its timed passes
    check_output: bool

    @property
    def passes(self) -> int:
        """A launch that only checks the output still answers every prompt once."""
        return len(self.repeats) or 1


class Progress(NamedTuple):
    setting: Setting | None = None  # None before the first launch and after the last
    launch: int = 0  # of `launches`, from 1
    launches: int = 0
    activity: str = "starting"
    detail: str = ""
    fraction: float = 0.0
    seconds_left: float | None = None


class SweepState:
    def __init__(self, plan: SweepPlan, session: Session, failed: Collection[Setting] = ()) -> None:
        self._plan, self._failed = plan, failed
        self._started = [segment.started for segment in session.segments.values()]
        self._checked = {check.segment for check in session.output_checks}
        self._measured = [
            one for one in measurements(session) if one.conditions.workload == plan.workload
        ]
        self.picks: dict[Setting, float | None] = {}  # the advisor's, with what it predicts
        self.undecided = 0  # picks that wait for their launches
        self.settings = self._fast_settings() if plan.fast else plan.settings
        # Every setting once before any twice, so that a drift over time favours none.
        self.jobs = [
            job
            for lap in range(plan.launches)
            for setting in self.settings
            if setting not in self._failed and (job := self._job(setting, lap))
        ]

    def measured(self, setting: Setting) -> Measured | None:
        segments = self.segments(setting)
        return next((one for one in self._measured if one.segments[0] in segments), None)

    def segments(self, setting: Setting) -> set[int]:
        recorded = (drafting_without_secrets(setting.drafting), setting.concurrency)
        return {one.segment for one in self._started if (one.drafting, one.concurrency) == recorded}

    def _job(self, setting: Setting, lap: int) -> Job | None:
        plan, measured = self._plan, self.measured(setting)
        done = {timing.trial.repeat for timing in measured.timings} if measured else set()
        numbers = range(lap * plan.repeats, (lap + 1) * plan.repeats)
        repeats = tuple(number for number in numbers if number not in done)
        check = plan.check_output and lap == 0 and not setting.is_baseline
        if check and (setting.baseline in self._failed or self._checked & self.segments(setting)):
            check = False
        return Job(setting, repeats, check) if repeats or check else None

    def _fast_settings(self) -> list[Setting]:
        settings = []
        for concurrency in self._plan.concurrencies:
            settings.append(Setting(NO_DRAFTER, concurrency))
            for family in families(self._plan.draftings):
                settings += self._fast_family([Setting(one, concurrency) for one in family])
        return settings

    def _fast_family(self, family: list[Setting]) -> list[Setting]:
        """The ends of the range that work, then the advisor's pick between them."""
        failed = [setting for setting in family if setting in self._failed]
        ks = [setting.drafting.k or 0 for setting in family if setting not in failed]
        drafting, concurrency = family[0]
        ends = [Setting(with_k(drafting, k), concurrency) for k in ks_to_launch(ks)] if ks else []
        settings = [*ends, *failed]
        if len(ends) > 1 and family[0].baseline not in self._failed:
            if any(self._is_pending(setting) for setting in (family[0].baseline, *ends)):
                self.undecided += max(ks) - min(ks) > 1
            elif (pick := self._pick(ends)) and pick not in settings:
                settings.append(pick)
        return settings

    def _is_pending(self, setting: Setting) -> bool:
        return any(self._job(setting, lap) for lap in range(self._plan.launches))

    def _pick(self, ends: list[Setting]) -> Setting | None:
        baseline = self.measured(ends[0].baseline)
        timed = [one for one in map(self.measured, ends) if one]
        if baseline is None or len(timed) < len(ends):
            return None
        predictions = predict_from(timed, baseline)
        k = best_k(predictions, among=range(ends[0].drafting.k or 0, len(predictions) + 1))
        if not k:
            return None
        pick = Setting(with_k(ends[0].drafting, k), ends[0].concurrency)
        if pick not in ends:
            self.picks[pick] = next(one.speedup for one in predictions if one.k == k)
        return pick


class Pace:
    """Expects the starts and passes to come to take as long as those so far."""

    def __init__(self) -> None:
        self._starts: list[float] = []
        self._passes: dict[int, list[float]] = {}
        self._since = time.monotonic()

    def restart_clock(self) -> None:
        self._since = time.monotonic()

    def start_done(self) -> None:
        self._starts.append(time.monotonic() - self._since)
        self.restart_clock()

    def pass_done(self, concurrency: int) -> None:
        self._passes.setdefault(concurrency, []).append(time.monotonic() - self._since)
        self.restart_clock()

    def seconds_left(self, jobs: Sequence[Job], passes_done: float | None) -> float | None:
        """`passes_done` is of the first job, and None while it starts."""
        elapsed, part = time.monotonic() - self._since, (passes_done or 0) % 1
        known = {concurrency: fmean(times) for concurrency, times in self._passes.items()}
        if not known and part:
            known[jobs[0].setting.concurrency] = elapsed / part
        if not (known and self._starts):
            return None
        start = fmean(self._starts[1:] or self._starts)  # the first may download and compile
        passes = [known.get(job.setting.concurrency, min(known.values())) for job in jobs]
        total = sum(start + job.passes * each for job, each in zip(jobs, passes, strict=True))
        spent = min(elapsed, start) if passes_done is None else start + passes_done * passes[0]
        return max(total - spent, 0.0)


def vet(plan: SweepPlan, warn: Callable[[str], None], *, force: bool = False) -> Failures:
    """Pre-flight for every setting, so that nobody waits an hour to hear of a typing error.

    Gives the settings to leave out, and raises if that leaves nothing to compare.
    """
    doubts: dict[str, str] = {}
    refused: Failures = {}
    for setting in plan.settings:
        try:
            problems = plan.backend.vet(plan.options_for(setting), force)
        except SpecviewError as error:
            refused[setting] = error
        else:
            doubts |= {problem.message: problem.next_step for problem in problems}
    for message, next_step in doubts.items():
        warn(f"{message} {next_step}")
    drafted = len(plan.draftings) * len(plan.concurrencies)
    for setting, refusal in refused.items():
        if setting.is_baseline or len(refused) >= drafted:
            raise refusal
        warn(f"{plan.name(setting)} is left out: {refusal.message} {refusal.next_step}")
    return refused
