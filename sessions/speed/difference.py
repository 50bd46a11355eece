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
from specview.sessions.speed.grouping import grouped
from specview.sessions.speed.measurement import Measurement

Verdict = Literal["faster", "slower", "within_noise", "noise_unknown"]
VERDICT_MARKS = {"faster": "▲", "slower": "▼", "within_noise": "≈", "noise_unknown": "?"}
COMPARISON_KEYS = ("speedup", "interval", "verdict", "noise_from", "round_cost", "break_even")

START_SPREAD = 0.05  # the standard deviation of the logarithm of speed, from start to start
_ALLOWANCE_WEIGHT = 2  # the allowance counts for as much as this many further launches
_PASS_SPREAD = 0.02  # stands in for the noise of a pass, where no launch made two
# A round does all that a decode step does, so a cheaper one than this shows an unfair baseline.
CHEAPEST_ROUND = 0.9  # in decode steps: 1, less some noise
_LEAST_GAIN = 1.02  # tokens a round: with fewer, a drafter cannot make up for its cost
_CLEARLY_LESS = 0.97  # a throughput below this share of another's is a loss
_MANY_DEGREES = 1e6  # the degrees of freedom of a variance that is assumed, and not estimated
_WIDEST_LOG_RATIO = 50.0  # keeps the exponential of a bound from overflowing


class Ratio(NamedTuple):
    """One speed over another, with the standard error of its logarithm."""

    value: float
    error: float
    degrees: float  # of freedom
    looks: int = 1  # how often a sweep has tested it, to see whether to launch again
    has_noisy_passes: bool = False  # most of the error is from passes, and not from starts

    def bounds(self, checks: int = 1) -> tuple[float, float]:
        """The 95% interval. For several checks, it holds for them all together.

        A sweep stops at the first look that decides, so each look is one more check.
        """
        margin = student_t(self.degrees, checks * self.looks) * self.error
        margin = min(margin, _WIDEST_LOG_RATIO)
        return self.value * math.exp(-margin), self.value * math.exp(margin)

    def interval(self, rivals: int, checks: int = 1) -> tuple[float, float]:
        """The interval to show. Chance favours the best of several rivals, so the lower bound
        allows for their number.
        """
        low, _ = self.bounds(max(checks, rivals))
        _, high = self.bounds(checks)
        return low, high

    def verdict(self, rivals: int = 1) -> Verdict:
        """Whether the interval lies above 1, below 1 or around it.

        Each rival is one more chance of a lucky gain, so a gain must clear a higher bar.
        """
        low, high = self.interval(rivals)
        if low > 1:
            return "faster"
        if high < 1:
            return "slower"
        return "within_noise"


@dataclass(frozen=True, eq=False)
class Comparison:
    """A measurement's speed against a baseline's, and what the counts make of it."""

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
    def is_sound(self) -> bool:
        """Whether the speeds of both sides can be believed."""
        return self.measured.is_sound and self.baseline.is_sound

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
        """The largest speed-up that the counts allow: a round costs at least a decode step.

        There is none at a request rate, where answers that end sooner leave a smaller batch.
        """
        if self.setting.load.request_rate or self.baseline.drafting.method != "none":
            return None
        tally = self.measured.tally
        if not tally.rounds:  # nothing was counted, so every draft token may have been accepted
            return 1 + self.drafting.k if self.drafting.k else None
        rounds = self.measured.all_rounds if self.drafting.copies_from_text else tally.rounds
        return 1 + tally.accepted / rounds

    @property
    def accepts_too_little(self) -> bool:
        return self.ceiling is not None and self.ceiling < _LEAST_GAIN

    @property
    def is_impossible(self) -> bool:
        """Whether the speed-up is clearly above its ceiling, so that a timing must be wrong."""
        low, _ = self.ratio.bounds(self.rivals)
        return self.ceiling is not None and low > self.ceiling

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
        """A comparison for each category of prompts that both sides have."""
        baselines = self.baseline.by_category()
        comparisons = {}
        for category, measured in self.measured.by_category().items():
            if category and category in baselines:
                comparison = compare(measured, baselines[category], looks=self.ratio.looks)
                comparisons[category] = replace(comparison, rivals=self.rivals)
        return comparisons

    def as_json(self) -> dict[str, Any]:
        figures = {key: getattr(self, key) for key in COMPARISON_KEYS}
        if self.interval:
            figures["interval"] = list(self.interval)
        return figures


class _Variance(NamedTuple):
    value: float
    degrees: float  # of freedom

    def scaled(self, factor: float) -> "_Variance":
        return _Variance(self.value * factor, self.degrees)


def compare(
    measured: Measurement, baseline: Measurement, checks: int = 1, looks: int = 1
) -> Comparison:
    """Compares two speeds. The baseline may be any other measurement on the same basis.

    All the variances here are of the logarithm of the speed-up.
    """
    sides = [_log_speeds(measured), _log_speeds(baseline)]

    # 1. What is assumed: the allowance for how starts differ, and the noise of the passes.
    start_weight = sum(1 / len(launches) for launches in sides)  # more launches average it out
    allowance = _Variance(START_SPREAD**2 * start_weight, _MANY_DEGREES)
    if paired := _paired_noise(measured, baseline):
        pass_noise = [paired]
    else:
        pass_noise = [_pass_noise(launches) for launches in sides]

    # 2. With each further launch, the assumption counts for less.
    relaunches = sum(len(launches) - 1 for launches in sides)
    observed_share = relaunches / (relaunches + _ALLOWANCE_WEIGHT)
    assumed = [part.scaled(1 - observed_share) for part in (allowance, *pass_noise)]
    assumed_variance = sum(part.value for part in assumed)

    # 3. In its place comes how the launches really varied, pooled over both sides.
    total = assumed_variance
    if relaunches:
        squares = sum(_squares_between_launches(launches) for launches in sides)
        total += observed_share * start_weight * squares / relaunches

    # 4. Satterthwaite's degrees of freedom. The launches count by at least their share, whatever
    # they showed, or two that happen to agree would pass for certainty.
    inverse_degrees = sum((part.value / total) ** 2 / part.degrees for part in assumed)
    if relaunches:
        shown_share = 1 - assumed_variance / total
        inverse_degrees += max(observed_share, shown_share) ** 2 / relaunches

    pass_variance = sum(part.value for part in pass_noise)
    ratio = Ratio(
        value=measured.speed / baseline.speed,
        error=math.sqrt(total),
        degrees=1 / inverse_degrees,
        looks=looks,
        has_noisy_passes=pass_variance > max(allowance.value, total / 2),
    )
    return Comparison(measured, baseline, ratio, checks)


def overall_loss(measured: Measurement, other: Measurement) -> float | None:
    """The ratio of two throughputs with prefill included, or None unless it is clearly below 1.

    Decode speed leaves prefill out, so a drafter can gain there and still deliver fewer tokens.
    A request rate fixes throughput, so there is never such a loss at one.
    """
    if not (measured.latency and other.latency and measured.setting.load.concurrency):
        return None
    throughput = measured.latency.throughput
    other_throughput = other.latency.throughput
    if throughput and other_throughput and throughput < _CLEARLY_LESS * other_throughput:
        return throughput / other_throughput
    return None


def _log_speeds(measured: Measurement) -> list[list[float]]:
    """Returns a list for each launch, with the logarithm of the speed of each of its passes."""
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
    """The noise of the passes of two running servers, or None for any other comparison.

    Running servers take turns, so a drift that both passes of a pair share cancels.
    """
    if not measured.setting.against or measured.setting.variant == baseline.setting.variant:
        return None
    passes = grouped(measured.timings, lambda timing: timing.trial.repeat)
    baseline_passes = grouped(baseline.timings, lambda timing: timing.trial.repeat)
    differences = []
    for repeat, timings in passes.items():
        if repeat in baseline_passes:
            speedup = measured.speed_of(timings) / baseline.speed_of(baseline_passes[repeat])
            differences.append(math.log(speedup))
    if len(differences) < 2:
        return None
    return _Variance(variance(differences) / len(differences), len(differences) - 1)


def _squares_between_launches(launches: list[list[float]]) -> float:
    return _squares([fmean(passes) for passes in launches])


def _squares(sample: Sequence[float]) -> float:
    """The sum of the squared distances from the mean."""
    mean = fmean(sample)
    return sum((value - mean) ** 2 for value in sample)
