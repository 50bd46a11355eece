"""A measurement: one setting's timed trials, and the conditions under which they ran."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

from specview.sessions.acceptance.configuration import build_of
from specview.sessions.model.bench_stats import time_per_token
from specview.sessions.model.events import BenchStats, Trial
from specview.sessions.model.segment import Segment
from specview.sessions.model.session import Session
from specview.sessions.model.settings import Drafting, Sampling, Setting
from specview.sessions.model.tally import Tally
from specview.sessions.speed.grouping import grouped
from specview.sessions.speed.latency import Latency, Limit, SloMiss
from specview.sessions.speed.unfit import RULED_OUT, Unfit

Basis = Literal["decode speed", "throughput", "time per token"]

SHORTEST_TRIAL = 1e-9  # in seconds: anything shorter counts as no time at all


class Conditions(NamedTuple):
    """What two measurements must share to be compared, besides their model and load."""

    workload: str = ""
    sampling: Sampling | None = None
    engine: str = ""
    devices: tuple[str, ...] = ()
    build: tuple[tuple[str, str], ...] = ()  # versions, flags and variables


class Timing(NamedTuple):
    """A trial, with the launch, pass and file that it belongs to."""

    trial: Trial
    launch: Hashable  # None where separate starts cannot be told apart, as in benchmark results
    repeat: Hashable  # equal for the trials of one pass over all the prompts
    file: int = 0  # its place among the sessions that were pooled


@dataclass(frozen=True, eq=False)
class Measurement:
    """The timed trials of one setting under the same conditions, from any number of launches."""

    setting: Setting
    conditions: Conditions
    timings: tuple[Timing, ...]
    basis: Basis = "decode speed"
    unfit: tuple[Unfit, ...] = ()  # why it cannot be recommended
    latency: Latency | None = None
    slo: tuple[Limit, ...] = ()
    cold: tuple[Timing, ...] = ()  # from a cold server; left out where there are warm ones

    @property
    def drafting(self) -> Drafting:
        return self.setting.drafting

    @property
    def trials(self) -> list[Trial]:
        return [timing.trial for timing in self.timings]

    @property
    def served(self) -> list[BenchStats]:
        """What `vllm bench serve` reported of its trials. A sweep's trials have none."""
        return [trial.served for trial in self.trials if trial.served]

    @property
    def segments(self) -> list[int]:
        return list(dict.fromkeys(trial.segment for trial in self.trials))

    @property
    def tokens(self) -> int:
        return sum(trial.tokens for trial in self.trials)

    @cached_property
    def speed(self) -> float:
        """Tokens a second. By time per token, these are the tokens of one answer."""
        return self.speed_of(self.timings)

    def speed_by(self, basis: Basis) -> float | None:
        """Its speed on another basis, if its trials allow. Decode speed counts as throughput."""
        if basis == self.basis:
            return self.speed
        if basis == "time per token":
            return self._speed_of_one_answer()
        if self.basis == "time per token" and not self.trials[0].served:
            return None  # a sweep at a request rate times each answer alone
        return replace(self, basis=basis).speed

    def _speed_of_one_answer(self) -> float | None:
        seconds = []
        for trial in self.trials:
            per_token = time_per_token(trial) or 0
            if per_token <= SHORTEST_TRIAL:
                return None
            seconds.append(trial.tokens * per_token)
        return self.tokens / sum(seconds)

    def speed_of(self, timings: Sequence[Timing]) -> float:
        """The speed of some of its timings, on its own basis."""
        tokens = sum(timing.trial.tokens for timing in timings)
        seconds = sum(self._seconds(timing.trial) for timing in timings)
        return tokens / seconds

    def _seconds(self, trial: Trial) -> float:
        if self.basis == "time per token" and trial.served and trial.served.tpot:
            return trial.tokens * trial.served.tpot
        return trial.seconds

    @cached_property
    def tally(self) -> Tally:
        return Tally.total(map(Tally.of_counts, self.trials))

    @property
    def all_rounds(self) -> int:
        """The number of rounds, with a draft or without. Each gives one token of the target's."""
        return max(self.tally.rounds, self.tokens - self.tally.accepted)

    @property
    def repeats(self) -> int:
        """The number of passes over the prompts, in all its launches."""
        return len({timing.repeat for timing in self.timings})

    @property
    def launches(self) -> int:
        return len({timing.launch for timing in self.timings})

    @cached_property
    def misses(self) -> list[SloMiss]:
        return self.latency.misses(self.slo) if self.latency else []

    @property
    def is_sound(self) -> bool:
        """Whether its speed can be believed, even if something else rules it out."""
        return RULED_OUT.issuperset(self.unfit)

    @property
    def is_all_cold(self) -> bool:
        """Whether every one of its passes ran on a cold server."""
        return self.timings == self.cold

    def marked(self, reason: Unfit) -> "Measurement":
        """A copy that is unfit for this reason too."""
        if reason in self.unfit:
            return self
        return replace(self, unfit=(*self.unfit, reason))

    def by_category(self) -> dict[str | None, "Measurement"]:
        groups = grouped(self.timings, lambda timing: timing.trial.category)
        return {name: replace(self, timings=tuple(group)) for name, group in groups.items()}


def common_workload(workload: str) -> str:
    """The part of a workload's name that is equal for all the variants of a sweep."""
    return workload.partition("+")[0]


def trials_of(measurements: Iterable[Measurement]) -> list[Trial]:
    trials = []
    for measured in measurements:
        trials += measured.trials
    return trials


def conditions_of(session: Session, segment: Segment, workload: str = "") -> Conditions:
    launch, sampling = session.launch_of(segment), segment.started.sampling
    if launch is None:
        return Conditions(workload, sampling)
    devices = launch.ready.devices if launch.ready else ()
    build = tuple(sorted(build_of(launch).items()))
    return Conditions(workload, sampling, launch.started.engine, devices, build)


def slo_of(session: Session) -> tuple[Limit, ...]:
    """The sweep's objective. A recording without a plan has it in its conclusion."""
    recorded = session.plan or session.conclusion
    return tuple(Limit(*limit) for limit in recorded.slo) if recorded else ()


def is_drafted_baseline(session: Session, segment: Segment) -> bool:
    """Whether a segment was meant to have no drafter, yet the engine names one or counts drafts."""
    if segment.drafting.method == "none":
        return segment.seen.drafted > 0 or segment.tally.drafted > 0
    launch = session.launch_of(segment)
    if launch is None:
        return False
    return launch.started.kind == "measure" and launch.started.drafting.method == "none"


def drafted_baselines(session: Session) -> list[Segment]:
    """The segments that cannot serve as baselines, because they drafted."""
    suspects = {segment.id: segment for segment in session.timed_segments}
    for traffic in session.traffic:
        if traffic.setting.drafting.method == "none" and traffic.whole.seen.drafted:
            suspects |= traffic.segments
    return [segment for segment in suspects.values() if is_drafted_baseline(session, segment)]
