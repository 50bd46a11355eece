"""Measured speed-up: each setting's timed trials against those of its no-drafter baseline.

Only Trial events are read, so the cost does not depend on the number of rounds.
"""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from operator import attrgetter
from statistics import variance
from typing import Any, Literal, NamedTuple

from msgspec.structs import asdict

from specview.sessions.events import SegmentStarted, Trial
from specview.sessions.intervals import student_t
from specview.sessions.segment import Segment
from specview.sessions.session import Session
from specview.sessions.settings import Drafting, Point, RequestRate, Sampling
from specview.sessions.tally import Tally

Verdict = Literal["faster", "slower", "within_noise", "noise_unknown"]
VERDICT_MARKS = {"faster": "▲", "slower": "▼", "within_noise": "≈", "noise_unknown": "?"}
_SHORTEST_TRIAL = 1e-9
_WIDEST_LOG_RATIO = 50.0


class Conditions(NamedTuple):
    """What two measurements must share to be compared."""

    model: str
    workload: str
    concurrency: int | None
    sampling: Sampling | None
    request_rate: RequestRate | None = None
    context: int | None = None
    variant: str | None = None
    against: str | None = None

    @classmethod
    def of(cls, started: SegmentStarted, model: str, workload: str) -> "Conditions":
        return cls(model, workload, sampling=started.sampling, **asdict(started.point))

    @property
    def point(self) -> Point:
        return Point(self.concurrency, self.request_rate, self.context, self.variant, self.against)

    @property
    def of_baseline(self) -> "Conditions":
        return self._replace(variant=self.against) if self.against else self


class Timing(NamedTuple):
    trial: Trial
    launch: int | None  # None where separate starts cannot be told apart, as in benchmark results
    repeat: Hashable  # equal for the trials of one pass over all the prompts


@dataclass(frozen=True)
class Measured:
    """All the trials of one setting, over however many launches."""

    drafting: Drafting
    conditions: Conditions
    timings: tuple[Timing, ...]

    @property
    def segments(self) -> list[int]:
        return list(dict.fromkeys(timing.trial.segment for timing in self.timings))

    @property
    def tokens(self) -> int:
        return sum(timing.trial.tokens for timing in self.timings)

    @property
    def tokens_per_second(self) -> float:
        return _rate(self.timings)

    @property
    def tally(self) -> Tally:
        return Tally.total(Tally.of_counts(timing.trial) for timing in self.timings)

    @property
    def all_rounds(self) -> int:
        """With a draft or, as n-gram has them, without. Each ends in one token of the target's."""
        tally = self.tally
        return max(tally.rounds, self.tokens - tally.accepted)

    @property
    def repeats(self) -> int:
        return len({timing.repeat for timing in self.timings})

    @property
    def launches(self) -> int:
        return len({timing.launch for timing in self.timings})

    def by_category(self) -> dict[str | None, "Measured"]:
        groups = _grouped(self.timings, attrgetter("trial.category"))
        return {name: replace(self, timings=tuple(group)) for name, group in groups.items()}


@dataclass(frozen=True)
class Comparison:
    measured: Measured
    baseline: Measured
    speedup: float
    interval: tuple[float, float] | None  # 95%; None unless both sides were timed twice
    # What the interval is drawn from. Repeats inside one launch do not show how two starts differ.
    noise_from: Literal["launches", "repeats"] | None

    @property
    def drafting(self) -> Drafting:
        return self.measured.drafting

    @property
    def concurrency(self) -> int | None:
        return self.measured.conditions.concurrency

    @property
    def verdict(self) -> Verdict:
        if self.interval is None:
            return "noise_unknown"
        low, high = self.interval
        return "faster" if low > 1 else "slower" if high < 1 else "within_noise"

    @property
    def round_cost(self) -> float | None:
        """In plain steps, averaged over all rounds, with a draft or without."""
        tally = self.measured.tally
        if not tally.rounds or self.baseline.tally.drafted:
            return None
        return (1 + tally.accepted / self.measured.all_rounds) / self.speedup

    @property
    def break_even(self) -> float | None:
        """The mean accepted length at which the speed-up would be 1, at this round cost."""
        cost, tally = self.round_cost, self.measured.tally
        if cost is None:
            return None
        return max(1 + (cost - 1) * self.measured.all_rounds / tally.rounds, 1.0)

    def by_category(self) -> dict[str, "Comparison"]:
        ours, theirs = self.measured.by_category(), self.baseline.by_category()
        return {name: compare(ours[name], theirs[name]) for name in ours if name and name in theirs}


def is_drafted_baseline(session: Session, segment: Segment) -> bool:
    """It was meant to have no drafter, yet the engine names one, or counted drafts."""
    if segment.drafting.method == "none":
        return segment.seen.drafted > 0 or segment.tally.drafted > 0
    launch = session.launch_of(segment)
    planned = launch.started if launch else None
    return bool(planned and planned.kind == "measure" and planned.drafting.method == "none")


def drafted_baselines(session: Session) -> list[Segment]:
    return [one for one in session.segments.values() if is_drafted_baseline(session, one)]


def measurements(session: Session) -> list[Measured]:
    """In the order of their first trial. Baselines too, unless they drafted."""
    found: dict[Conditions, list[tuple[Drafting, list[Timing]]]] = {}
    for segment in session.segments.values():
        if is_drafted_baseline(session, segment):
            continue
        started, launch = segment.started, session.launch_of(segment)
        model = launch.started.model if launch else ""
        start = started.launch if launch and launch.started.engine != "bench" else None
        seen: Counter[Hashable] = Counter()
        for trial in segment.trials:
            conditions = Conditions.of(started, model, trial.workload)
            settings = found.setdefault(conditions, [])
            timings = next((t for drafting, t in settings if drafting == started.drafting), None)
            if timings is None:
                settings.append((started.drafting, timings := []))
            seen[part := (trial.workload, trial.repeat, trial.category)] += 1
            timings.append(Timing(trial, start, (segment.id, trial.repeat, seen[part])))
    measured = [
        Measured(drafting, conditions, usable)
        for conditions, settings in found.items()
        for drafting, timings in settings
        if (usable := _usable(timings))
    ]
    return sorted(measured, key=lambda one: one.timings[0].trial.segment)


def comparisons(session: Session) -> list[Comparison]:
    """One for each measured setting that has a baseline under the same conditions."""
    measured = measurements(session)
    baselines = {one.conditions: one for one in measured if one.drafting.method == "none"}
    return [
        compare(one, baselines[wanted])
        for one in measured
        if one.drafting.method != "none" and (wanted := one.conditions.of_baseline) in baselines
    ]


def compare(measured: Measured, baseline: Measured, checks: int = 1) -> Comparison:
    """Welch's interval on the logarithm of speed. The baseline may be any other setting."""
    speedup = measured.tokens_per_second / baseline.tokens_per_second
    if min(measured.repeats, baseline.repeats) < 2:
        return Comparison(measured, baseline, speedup, None, None)
    relaunched = min(measured.launches, baseline.launches) > 1
    unit = attrgetter("launch" if relaunched else "repeat")
    sides = (_grouped(side.timings, unit).values() for side in (measured, baseline))
    samples = [[math.log(_rate(group)) for group in groups] for groups in sides]
    if measured.conditions.against and (differences := _paired(measured, baseline)):
        samples, relaunched = [differences], False
    errors = [(variance(sample) / len(sample), len(sample) - 1) for sample in samples]
    total = sum(error for error, _ in errors)
    half = 0.0
    if total > 0:
        degrees = 1 / sum((error / total) ** 2 / freedom for error, freedom in errors)
        half = min(student_t(degrees, checks) * math.sqrt(total), _WIDEST_LOG_RATIO)
    interval = (speedup * math.exp(-half), speedup * math.exp(half))
    return Comparison(
        measured, baseline, speedup, interval, "launches" if relaunched else "repeats"
    )


def winner_of(rivals: Iterable[Comparison]) -> Comparison | None:
    """The fastest that beats its baseline, beyond noise where that is known.

    None means: do not speculate.
    """
    gains = [one for one in rivals if one.speedup > 1 and one.verdict != "within_noise"]
    return max(gains, key=attrgetter("speedup"), default=None)


def _paired(measured: Measured, baseline: Measured) -> list[float] | None:
    """Running servers take turns, so a drift that both passes of a pair share cancels."""
    ours, theirs = (
        _grouped(one.timings, attrgetter("trial.repeat")) for one in (measured, baseline)
    )
    pairs = [(ours[repeat], theirs[repeat]) for repeat in ours if repeat in theirs]
    in_turns = len(pairs) > 1 and measured.conditions.variant != baseline.conditions.variant
    return [math.log(_rate(one) / _rate(other)) for one, other in pairs] if in_turns else None


def _usable(timings: list[Timing]) -> tuple[Timing, ...]:
    """A cut or damaged recording can hold a pass that lacks some categories, and so is unfair."""
    sizes = Counter(timing.repeat for timing in timings)
    whole = max(sizes.values())
    timed = (one for one in timings if one.trial.tokens and one.trial.seconds >= _SHORTEST_TRIAL)
    return tuple(timing for timing in timed if sizes[timing.repeat] == whole)


def _grouped(timings: Iterable[Timing], key: Callable[[Timing], Any]) -> dict[Any, list[Timing]]:
    groups: dict[Any, list[Timing]] = {}
    for timing in timings:
        groups.setdefault(key(timing), []).append(timing)
    return groups


def _rate(timings: Iterable[Timing]) -> float:
    trials = [timing.trial for timing in timings]
    return sum(trial.tokens for trial in trials) / sum(trial.seconds for trial in trials)
