"""How much faster one measurement is than another, with the one interval that says how surely.

Two starts of the same engine differ in speed, and no number of passes inside one start shows by
how much. So every interval allows for START_SPREAD, and repeated launches gradually replace that
allowance with what they show.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean, variance
from typing import Any, Literal, NamedTuple

from specview.sessions.acceptance.intervals import student_t
from specview.sessions.model.settings import Drafting, Setting
from specview.sessions.speed.measurement import Measurement, grouped

Verdict = Literal["faster", "slower", "within_noise", "noise_unknown"]
VERDICT_MARKS = {"faster": "▲", "slower": "▼", "within_noise": "≈", "noise_unknown": "?"}
COMPARISON_KEYS = ("speedup", "interval", "verdict", "noise_from", "round_cost", "break_even")

START_SPREAD = 0.05  # the standard deviation of the logarithm of speed, from start to start
_ALLOWANCE_WEIGHT = 2  # the allowance counts for as much as this many further launches
_PASS_SPREAD = 0.02  # stands in for the noise of a pass, where no launch made two
_LEAST_GAIN = 1.02  # tokens a round: with fewer, a drafter has nothing to pay its cost from
_CLEARLY_LESS = 0.97  # of the other's overall throughput
_MANY_DEGREES = 1e6
_WIDEST_LOG_RATIO = 50.0


class Ratio(NamedTuple):
    """One speed over another, with the standard error of its logarithm."""

    value: float
    error: float
    degrees: float
    looks: int = 1  # how often a sweep has weighed it, to see whether to launch again
    has_noisy_passes: bool = False  # most of the error is from passes, and not from starts

    def bounds(self, checks: int = 1) -> tuple[float, float]:
        """The 95% interval. For several checks, it holds for them all together.

        A sweep stops at the first look that decides, so each look is one more check.
        """
        half = min(student_t(self.degrees, checks * self.looks) * self.error, _WIDEST_LOG_RATIO)
        return self.value * math.exp(-half), self.value * math.exp(half)

    def interval(self, rivals: int, checks: int = 1) -> tuple[float, float]:
        """Chance flatters the best of several rivals, so the lower bound allows for them."""
        low, _ = self.bounds(max(checks, rivals))
        _, high = self.bounds(checks)
        return low, high

    def verdict(self, rivals: int = 1) -> Verdict:
        """Each rival is one more chance of a lucky gain, so a gain must clear a higher bar."""
        if self.bounds(rivals)[0] > 1:
            return "faster"
        return "slower" if self.bounds()[1] < 1 else "within_noise"


@dataclass(frozen=True, eq=False)
class Comparison:
    measured: Measurement
    baseline: Measurement
    ratio: Ratio
    checks: int = 1  # the interval holds for this many comparisons together
    rivals: int = 1  # the settings that compete with the same baseline, this one too

    @property
    def setting(self) -> Setting:
        return self.measured.setting

    @property
    def drafting(self) -> Drafting:
        return self.measured.drafting

    @property
    def speedup(self) -> float:
        return self.ratio.value

    @property
    def noise_from(self) -> Literal["launches", "repeats"] | None:
        """What was repeated on both sides. With repeats alone, how starts differ is assumed."""
        if min(self.measured.repeats, self.baseline.repeats) < 2:
            return None
        relaunched = min(self.measured.launches, self.baseline.launches) > 1
        return "launches" if relaunched else "repeats"

    @property
    def interval(self) -> tuple[float, float] | None:
        """The 95% interval. None for a side that was timed once: all of its noise is assumed."""
        if self.noise_from is None:
            return None
        return self.ratio.interval(self.rivals, self.checks)

    @property
    def verdict(self) -> Verdict:
        if self.noise_from is None:
            return "noise_unknown"
        return self.ratio.verdict(max(self.checks, self.rivals))

    @property
    def ceiling(self) -> float | None:
        """The most that the counts allow, since a round does all that a decode step does.

        There is none at a request rate, where answers that end sooner leave a smaller batch.
        """
        measured, tally = self.measured, self.measured.tally
        if measured.setting.load.request_rate or self.baseline.drafting.method != "none":
            return None
        if not tally.rounds:
            return 1 + measured.drafting.k if measured.drafting.k else None
        rounds = measured.all_rounds if measured.drafting.copies else tally.rounds
        return 1 + tally.accepted / rounds

    @property
    def accepts_too_little(self) -> bool:
        return self.ceiling is not None and self.ceiling < _LEAST_GAIN

    @property
    def is_impossible(self) -> bool:
        return self.ceiling is not None and self.ratio.bounds(self.rivals)[0] > self.ceiling

    @property
    def round_cost(self) -> float | None:
        """The cost of a round in decode steps, averaged over all rounds, drafted or not."""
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
        own, baselines = self.measured.by_category(), self.baseline.by_category()
        return {
            name: replace(
                compare(own[name], baselines[name], looks=self.ratio.looks), rivals=self.rivals
            )
            for name in own
            if name and name in baselines
        }

    def as_json(self) -> dict[str, Any]:
        figures = {key: getattr(self, key) for key in COMPARISON_KEYS}
        return figures | {"interval": self.interval and list(self.interval)}


class _Variance(NamedTuple):
    value: float
    degrees: float


def compare(
    measured: Measurement, baseline: Measurement, checks: int = 1, looks: int = 1
) -> Comparison:
    """The baseline may be any other measurement on the same basis."""
    sides = [_log_speeds(measured), _log_speeds(baseline)]
    pass_noise = [_pass_noise(launches) for launches in sides]
    if paired := _paired_noise(measured, baseline):
        pass_noise = [paired]

    # How the means of launches vary is pooled over both sides, and blended with the allowance.
    relaunches = sum(len(launches) - 1 for launches in sides)
    observed_share = relaunches / (relaunches + _ALLOWANCE_WEIGHT)
    per_start = sum(1 / len(launches) for launches in sides)
    assumed = [_Variance(START_SPREAD**2 * per_start, _MANY_DEGREES), *pass_noise]
    parts = [part._replace(value=part.value * (1 - observed_share)) for part in assumed]
    total = sum(part.value for part in parts)
    if relaunches:
        squares = sum(_squares([fmean(passes) for passes in launches]) for launches in sides)
        total += observed_share * per_start * squares / relaunches

    # Satterthwaite's degrees of freedom. The launches count by their share and not by what they
    # showed, or two that happen to agree would pass for certainty.
    doubt = sum((part.value / total) ** 2 / part.degrees for part in parts)
    if relaunches:
        shown_share = 1 - sum(part.value for part in parts) / total
        doubt += max(observed_share, shown_share) ** 2 / relaunches
    pass_variance = sum(part.value for part in pass_noise)
    has_noisy_passes = pass_variance > max(START_SPREAD**2 * per_start, total / 2)
    speedup = measured.speed / baseline.speed
    ratio = Ratio(speedup, math.sqrt(total), 1 / doubt, looks, has_noisy_passes)
    return Comparison(measured, baseline, ratio, checks)


def overall_loss(measured: Measurement, other: Measurement) -> float | None:
    """Its throughput with prefill over the other's, where that is clearly below 1.

    Decode speed leaves prefill out, so a drafter can gain there and still deliver fewer tokens.
    A request rate fixes throughput, so there is never such a loss at one.
    """
    if not (measured.latency and other.latency and measured.setting.load.concurrency):
        return None
    own, others = measured.latency.throughput, other.latency.throughput
    if own and others and own < _CLEARLY_LESS * others:
        return own / others
    return None


def _log_speeds(measured: Measurement) -> list[list[float]]:
    """For each launch, the logarithm of the speed of each of its passes."""
    launches = []
    for timings in grouped(measured.timings, lambda timing: timing.launch).values():
        passes = grouped(timings, lambda timing: timing.repeat).values()
        launches.append([math.log(measured.speed_of(trials)) for trials in passes])
    return launches


def _pass_noise(launches: list[list[float]]) -> _Variance:
    """What the differences between passes of one launch add to the variance of a side's mean."""
    passes = sum(map(len, launches))
    degrees = passes - len(launches)
    if not degrees:
        return _Variance(_PASS_SPREAD**2 / passes, _MANY_DEGREES)
    return _Variance(sum(map(_squares, launches)) / degrees / passes, degrees)


def _paired_noise(measured: Measurement, baseline: Measurement) -> _Variance | None:
    """Running servers take turns, so a drift that both passes of a pair share cancels."""
    if not measured.setting.against or measured.setting.variant == baseline.setting.variant:
        return None
    own = grouped(measured.timings, lambda timing: timing.trial.repeat)
    baselines = grouped(baseline.timings, lambda timing: timing.trial.repeat)
    differences = [
        math.log(measured.speed_of(own[repeat]) / baseline.speed_of(baselines[repeat]))
        for repeat in own
        if repeat in baselines
    ]
    if len(differences) < 2:
        return None
    return _Variance(variance(differences) / len(differences), len(differences) - 1)


def _squares(sample: Sequence[float]) -> float:
    mean = fmean(sample)
    return sum((value - mean) ** 2 for value in sample)
