"""95% intervals for acceptance. Rounds of one answer are alike, so answers are the sample."""

import math
from collections.abc import Iterable, Iterator
from itertools import chain, repeat, zip_longest
from operator import itemgetter, mul
from statistics import NormalDist
from typing import NamedTuple

from specview.sessions.model.caching import weak_lru_cache
from specview.sessions.model.segment import Segment
from specview.sessions.model.tally import Tally

Z = 1.959964
FEWEST_ROUNDS = 100  # with fewer, a rate near 50% is uncertain by ten points or more
_USUAL_K = 4  # stands in where an old log names neither k nor rounds
_SMALL_T = {1: 12.706, 2: 4.303, 3: 3.182, 4: 2.776, 5: 2.571}
_FEWEST_DEGREES = 2  # with one, Student's t would make most intervals span 0 to 100%
_FEWEST_ANSWERS = 5  # from here on, the intervals cover the truth as often as they claim
_WINDOWS_SAMPLED = 400


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def student_t(degrees: float, checks: int = 1) -> float:
    """The two-sided 95% quantile. For several checks, it holds for them all together."""
    if checks > 1:  # Bonferroni's rule, through Wallace's approximation of t by the normal
        degrees = max(degrees, 1.0)
        shrink = (8 * degrees + 3) / (8 * degrees + 1)
        single, every = (
            math.expm1((z * shrink) ** 2 / degrees)
            for z in (Z, NormalDist().inv_cdf(0.025 / checks))
        )
        return student_t(degrees) * math.sqrt(every / single)
    if degrees < 5:  # its logarithm is nearly linear in 1 / degrees
        degrees = max(degrees, 1.0)
        whole = int(degrees)
        along = (1 / whole - 1 / degrees) * whole * (whole + 1)
        return _SMALL_T[whole] * math.pow(_SMALL_T[whole + 1] / _SMALL_T[whole], along)
    return Z + 2.3723 / degrees + 2.8225 / degrees**2 + 2.9 / degrees**3


def wilson(rate: float, trials: float) -> Estimate:
    rate = min(rate, 1.0)
    weight = Z * Z / trials
    centre = (rate + weight / 2) / (1 + weight)
    half = Z * math.sqrt(rate * (1 - rate) / trials + weight / (4 * trials)) / (1 + weight)
    return Estimate(rate, max(min(centre - half, rate), 0.0), min(max(centre + half, rate), 1.0))


def proportion(
    hits: float, trials: float, groups: Iterable[tuple[int, int]] = (), per_round: float = 1.0
) -> Estimate | None:
    """Wilson's interval, widened by how much the (hits, trials) of the groups disagree.

    Where a round holds several trials, as its draft tokens, they count as one at most.
    """
    if not trials:
        return None
    rate = min(hits / trials, 1.0)
    return wilson(rate, trials / max(_design_effect(rate * (1 - rate), groups), per_round))


def per_position(segment: Segment) -> list[Estimate | None]:
    tally, groups, times = segment.tally, _groups(segment), times_repeated(segment)
    accepted, rounds = _by_position(g.accepted_at for g in groups), [g.rounds for g in groups]
    return [
        proportion(hits / times, tally.rounds / times, zip(column, rounds, strict=False))
        for hits, column in zip(tally.accepted_at, accepted, strict=False)
        if tally.positions_known
    ]


def conditional(segment: Segment) -> list[Estimate | None]:
    tally, groups, times = segment.tally, _groups(segment), times_repeated(segment)
    accepted = _by_position(group.accepted_at for group in groups)
    reached = _by_position(group.reached_at for group in groups)
    return [
        proportion(hits / times, trials / times, zip(next(accepted), next(reached), strict=False))
        for hits, trials in zip(tally.accepted_at, tally.reached_at, strict=True)
        if tally.reached_known
    ]


def accepted_length(segment: Segment) -> Estimate | None:
    tally = segment.tally
    length = tally.mean_accepted_length
    if length is None or not tally.positions_known or tally.rounds < 2:
        return None
    variance = round_variance(tally)
    effect = _design_effect(variance, [(g.accepted, g.rounds) for g in _groups(segment)])
    half = Z * math.sqrt(variance * effect * times_repeated(segment) / (tally.rounds - 1))
    ceiling = max(1.0 + len(tally.accepted_at), length)
    return Estimate(length, max(length - half, 1.0), min(length + half, ceiling))


def round_variance(tally: Tally) -> float:
    """A round's accepted count, squared, is the sum of 2i + 1 over its accepted positions."""
    mean_square = sum((2 * i + 1) * n for i, n in enumerate(tally.accepted_at)) / tally.rounds
    return max(mean_square - (tally.accepted / tally.rounds) ** 2, 1 / tally.rounds)


def times_repeated(segment: Segment) -> int:
    """How many times each answer was counted.

    A sweep repeats its prompts, and a repeated greedy answer tells nothing new.
    """
    sampling = segment.started.sampling
    if sampling and sampling.temperature:
        return 1
    return segment.passes


def rounds_of(tally: Tally, k: int | None) -> float:
    """The tally's rounds: counted, or else estimated from the drafted tokens."""
    return tally.rounds if tally.rounds_known else tally.drafted / (k or _USUAL_K)


def has_enough_rounds(segment: Segment) -> bool:
    return rounds_of(segment.tally, segment.drafting.k) >= FEWEST_ROUNDS * times_repeated(segment)


def _groups(segment: Segment) -> list[Tally]:
    """Answers or conversations where they are known, else the windows of a log or of counters."""
    return _groups_at(segment, segment.revision)


@weak_lru_cache(maxsize=1)  # each of a segment's figures asks in turn
def _groups_at(segment: Segment, _revision: int) -> list[Tally]:
    answers = segment.independent_samples()
    return answers or [window.tally for window in segment.windows(_WINDOWS_SAMPLED)]


def _design_effect(variance: float, groups: Iterable[tuple[int, int]]) -> float:
    """How many rounds it takes to learn as much as from one independent round."""
    groups = list(filter(itemgetter(1), groups))
    if len(groups) < 2 or variance <= 0:
        return 1.0
    totals, sizes = zip(*groups, strict=True)
    trials: int = sum(sizes)
    mean: float = sum(totals) / trials
    # A long answer pulls the mean towards itself and hides its own error, and a few long answers
    # tell less than as many of equal length.
    spread = sum([(total - mean * size) ** 2 / (1 - size / trials) for total, size in groups])
    equal_answers = trials**2 / sum(map(mul, sizes, sizes))
    caution = (student_t(max(equal_answers - 1, _FEWEST_DEGREES)) / Z) ** 2
    return max(spread / (trials * variance) * caution, 1.0)


def _by_position(counts: Iterable[list[int]]) -> Iterator[tuple[int, ...]]:
    """Each position's count in every group, and past the longest draft, in none."""
    return chain(zip_longest(*counts, fillvalue=0), repeat(()))


def caveat(segment: Segment) -> str:
    """Why the segment's intervals may be too narrow, if they may."""
    count = max(sum(group.rounds > 0 for group in _groups(segment)) // times_repeated(segment), 1)
    if count >= _FEWEST_ANSWERS:
        return ""
    if not segment.all_rounds:
        return "Totals do not show how answers differ, so the intervals may be too narrow."
    unit = "answer"
    if len(_groups(segment)) < len(segment.answers(len(_groups(segment)) + 1)):
        unit = "conversation"
    answers = f"one {unit}" if count == 1 else f"{count} different {unit}s"
    return f"From only {answers}: other prompts may well fall outside these intervals."
