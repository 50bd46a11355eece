"""The timed evidence for each setting, pooled over its launches and files.

Only Trial events are read, so the cost does not depend on the number of rounds.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple, TypeVar

from specview.sessions.acceptance.artificial import artifice_in
from specview.sessions.acceptance.configuration import build_of
from specview.sessions.model.bench_stats import WorkloadNames, is_cold, kept_up, time_per_token
from specview.sessions.model.events import Trial, TrialLatency
from specview.sessions.model.segment import Segment
from specview.sessions.model.session import Session
from specview.sessions.model.settings import Drafting, Sampling, Setting
from specview.sessions.model.tally import Tally
from specview.sessions.speed.latency import Latency, Limit, SloMiss

Basis = Literal["decode speed", "throughput", "time per token"]
Unfit = Literal[
    "died",
    "suspended",  # or otherwise disturbed, in every pass
    "cold",
    "paced",  # its throughput shows only the rate of arrivals
    "refused",
    "impossible",  # faster than its counts allow
    "random_prompts",
    "synthetic",  # vLLM made its acceptance up
    "accepted_nothing",
    "missed_slo",
    "behind",
]
# With these the speed is known, and rules the setting out. With the others it is not known.
RULED_OUT: frozenset[Unfit] = frozenset({"accepted_nothing", "missed_slo", "behind"})

_SHORTEST_TRIAL = 1e-9
_FAIR_SHARE = 0.95  # of the requests that its rivals answered: refusing is no way to win

_Item = TypeVar("_Item")
_Key = TypeVar("_Key", bound=Hashable)


class Conditions(NamedTuple):
    """What two measurements must share to be compared, besides their model and load."""

    workload: str = ""
    sampling: Sampling | None = None
    engine: str = ""
    devices: tuple[str, ...] = ()
    build: tuple[tuple[str, str], ...] = ()  # versions, flags and variables


class Timing(NamedTuple):
    trial: Trial
    launch: Hashable  # None where separate starts cannot be told apart, as in benchmark results
    repeat: Hashable  # equal for the trials of one pass over all the prompts
    file: int = 0  # its place among the sessions that were pooled


@dataclass(frozen=True, eq=False)
class Measurement:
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
        if basis == "time per token":
            if self.basis == basis:
                return self.speed
            seconds = []
            for trial in self.trials:
                per_token = time_per_token(trial) or 0
                if per_token <= _SHORTEST_TRIAL:
                    return None
                seconds.append(trial.tokens * per_token)
            return self.tokens / sum(seconds)
        if self.basis == "time per token" and not self.trials[0].served:
            return None  # a sweep at a request rate times each answer alone
        return replace(self, basis=basis).speed

    def speed_of(self, timings: Sequence[Timing]) -> float:
        trials = [timing.trial for timing in timings]
        return sum(trial.tokens for trial in trials) / sum(map(self._seconds, trials))

    def _seconds(self, trial: Trial) -> float:
        if self.basis == "time per token" and trial.served and trial.served.tpot:
            return trial.tokens * trial.served.tpot
        return trial.seconds

    @cached_property
    def tally(self) -> Tally:
        return Tally.total(map(Tally.of_counts, self.trials))

    @property
    def all_rounds(self) -> int:
        """The rounds with a draft and without. Each ends in one token of the target's."""
        return max(self.tally.rounds, self.tokens - self.tally.accepted)

    @property
    def repeats(self) -> int:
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

    def marked(self, reason: Unfit) -> "Measurement":
        return self if reason in self.unfit else replace(self, unfit=(*self.unfit, reason))

    def by_category(self) -> dict[str | None, "Measurement"]:
        groups = grouped(self.timings, lambda timing: timing.trial.category)
        return {name: replace(self, timings=tuple(group)) for name, group in groups.items()}


def measurements(*sessions: Session) -> list[Measurement]:
    """Every timed setting, with baselines unless they drafted. Rivals stand together."""
    return [measured for rivals in rival_groups(*sessions) for measured in rivals]


def schedule_measurements(session: Session) -> list[Measurement]:
    """The timings of a schedule of k that is on trial. They are among no load's rivals."""
    return [measured for measured in _pooled([session]) if measured.setting.is_schedule]


def rival_groups(*sessions: Session) -> list[list[Measurement]]:
    """The measurements that one decision chooses among: of one model, load and workload."""
    pooled = [measured for measured in _pooled(sessions) if not measured.setting.is_schedule]
    files_with_variants = {
        measured.timings[0].file for measured in pooled if measured.setting.variant
    }

    def contest(measured: Measurement) -> Hashable:
        setting, conditions = measured.setting.as_planned, measured.conditions
        conditions = conditions._replace(workload=common_workload(conditions.workload))
        if measured.timings[0].file in files_with_variants and not setting.against:
            conditions = _without_flags(conditions)  # those of variants differ on purpose
        return setting.model, setting.load, setting.against, conditions

    return [reviewed(_with_artifice(rivals)) for rivals in grouped(pooled, contest).values()]


def common_workload(workload: str) -> str:
    """The part of a workload's name that is equal for all the variants of a sweep."""
    return workload.partition("+")[0]


def reviewed(rivals: Sequence[Measurement]) -> list[Measurement]:
    """Puts measurements that are to be compared on one basis, and marks the unfair ones."""
    rivals = _on_one_basis(_without_cold_passes(rivals))
    shares = [rival.latency.answered_share if rival.latency else 1.0 for rival in rivals]
    results = []
    for rival, share in zip(rivals, shares, strict=True):
        if share < _FAIR_SHARE * max(shares):
            rival = rival.marked("refused")
        results.append(rival)
    return results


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
    """Whether it was meant to have no drafter, yet the engine names one, or counted drafts."""
    if segment.drafting.method == "none":
        return segment.seen.drafted > 0 or segment.tally.drafted > 0
    launch = session.launch_of(segment)
    planned = launch.started if launch else None
    return bool(planned and planned.kind == "measure" and planned.drafting.method == "none")


def drafted_baselines(session: Session) -> list[Segment]:
    suspects = {segment.id: segment for segment in session.timed_segments}
    for traffic in session.traffic:
        if traffic.setting.drafting.method == "none" and traffic.whole.seen.drafted:
            suspects |= traffic.segments
    return [segment for segment in suspects.values() if is_drafted_baseline(session, segment)]


def grouped(items: Iterable[_Item], key: Callable[[_Item], _Key]) -> dict[_Key, list[_Item]]:
    groups: dict[_Key, list[_Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def _pooled(sessions: Sequence[Session]) -> Iterator[Measurement]:
    workloads = WorkloadNames()
    groups: dict[tuple[Setting, Conditions], tuple[Setting, list[Timing]]] = {}
    for file, session in enumerate(sessions):
        for segment in session.timed_segments:
            if not segment.trials or is_drafted_baseline(session, segment):
                continue
            setting, conditions = session.setting_of(segment), conditions_of(session, segment)
            if setting.against:  # running servers differ on purpose, and compare in one sweep
                scope = (("sweep of running servers", f"file {file + 1}"),)
                conditions = conditions._replace(devices=(), build=scope)
            elif len(sessions) == 1:  # a sweep's workload covers the flags that the user gave
                conditions = _without_flags(conditions)
            for timing in _timings(segment, file, conditions.engine):
                served, workload = timing.trial.served, timing.trial.workload
                if served and len(sessions) > 1:  # each file has named its workloads alone
                    workload = workloads.name(served)
                key = setting.as_planned, conditions._replace(workload=workload)
                _, timings = groups.setdefault(key, (setting, []))
                timings.append(timing)
    for (_, conditions), (setting, timings) in groups.items():
        if measured := _measurement(sessions[timings[-1].file], setting, conditions, timings):
            yield measured


def _without_flags(conditions: Conditions) -> Conditions:
    versions = [(name, value) for name, value in conditions.build if name.endswith(" version")]
    return conditions._replace(build=tuple(versions))


def _timings(segment: Segment, file: int, engine: str) -> Iterator[Timing]:
    launch = None if engine in ("bench", "") else (file, segment.started.launch)
    seen: Counter[Hashable] = Counter()
    for trial in segment.trials:
        part = trial.workload, trial.repeat, trial.category
        seen[part] += 1
        yield Timing(trial, launch, (file, segment.id, trial.repeat, seen[part]), file)


def _measurement(
    session: Session, setting: Setting, conditions: Conditions, timings: list[Timing]
) -> Measurement | None:
    """`session` is the last file that timed the setting."""
    # A cut or damaged recording can hold a pass that lacks some categories, and so is unfair.
    sizes = Counter(timing.repeat for timing in timings)
    whole = max(sizes.values())
    passes = [timing for timing in timings if sizes[timing.repeat] == whole]
    disturbed = {timing.repeat for timing in passes if timing.trial.disturbed}
    undisturbed = [timing for timing in passes if timing.repeat not in disturbed]
    passes = undisturbed or passes
    timed = [timing for timing in passes if _has_speed(timing.trial)]
    if not timed:
        return None
    basis: Basis = "decode speed"
    if timed[0].trial.served:
        basis = "throughput"
    elif setting.load.request_rate:
        basis = "time per token"
    # A trial with no speed may still have a latency, or refusals.
    waits: list[TrialLatency] = [timing.trial.waits for timing in passes if timing.trial.waits]
    latency = None
    if any(trial.answers for trial in waits):
        latency = Latency(waits, open_loop=setting.load.request_rate is not None)
    measured = Measurement(setting, conditions, tuple(timed), basis, (), latency, slo_of(session))
    tally = measured.tally
    reasons: dict[Unfit, object] = {
        "died": _has_failed(session, setting, timings[-1].trial),
        "suspended": not undisturbed,
        "accepted_nothing": tally.drafted and not tally.accepted and not setting.is_baseline,
        "missed_slo": measured.misses,
        "behind": latency and latency.fell_behind,
    }
    return replace(measured, unfit=tuple(reason for reason, holds in reasons.items() if holds))


def _has_speed(trial: Trial) -> bool:
    return bool(trial.tokens) and trial.seconds >= _SHORTEST_TRIAL


def _has_failed(session: Session, setting: Setting, last: Trial) -> bool:
    if failure := session.failures.get(setting.as_planned):
        return failure.t >= last.t
    if session.failures:  # the sweep has said which of a launch's settings was at fault
        return False
    launch = session.launch_of(session.segments[last.segment])
    return bool(launch and launch.ended and launch.ended.reason in ("failed", "died"))


def _with_artifice(rivals: list[Measurement]) -> list[Measurement]:
    """Marks acceptance that means nothing. Rivals share their prompts, so one may name them."""
    trials = [trial for rival in rivals for trial in rival.trials]
    results = []
    for rival in rivals:
        if artifice := artifice_in(rival.drafting, trials):
            rival = rival.marked(artifice)
        results.append(rival)
    return results


def _without_cold_passes(rivals: Sequence[Measurement]) -> list[Measurement]:
    served = [trial.served for rival in rivals for trial in rival.trials if trial.served]
    usual_p99 = min((result.p99_ttft for result in served if result.p99_ttft), default=None)
    results = []
    for rival in rivals:
        concurrency = rival.setting.load.concurrency
        cold = tuple(
            timing for timing in rival.timings if is_cold(timing.trial, concurrency, usual_p99)
        )
        if cold:
            warm = tuple(timing for timing in rival.timings if timing not in cold)
            rival = replace(rival, timings=warm or cold, cold=cold)
        results.append(rival)
    return results


def _on_one_basis(rivals: list[Measurement]) -> list[Measurement]:
    """A cold start and a set rate of arrivals spoil throughput, but not the time per token."""
    trials = [trial for rival in rivals for trial in rival.trials]
    if not all(trial.served for trial in trials):
        return rivals
    paced = all(map(kept_up, trials))
    cold = [rival for rival in rivals if rival.timings == rival.cold]
    if not (paced or cold):
        return [replace(rival, basis="throughput") for rival in rivals]
    if all((time_per_token(trial) or 0) > _SHORTEST_TRIAL for trial in trials):
        return [replace(rival, basis="time per token") for rival in rivals]
    if paced:
        return [rival.marked("paced") for rival in rivals]
    return [rival.marked("cold") if rival in cold else rival for rival in rivals]
