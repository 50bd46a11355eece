"""Runs whose true acceptance is known, to check intervals against."""

import random
from itertools import accumulate
from operator import mul

from specview.sessions.acceptance import intervals
from specview.sessions.model import events as ev
from specview.sessions.model.segment import Segment

K = 4


def coverage(answers, shape, runs):
    """Each answer has its own length, and its own chance from a beta distribution of this shape.

    Returns the share of runs covered for the first position, the last, a conditional rate and the
    accepted length; and the share for the first position if rounds are taken as independent.
    """
    rng, (a, b) = random.Random(answers), shape
    true_rates = list(accumulate(((a + i) / (a + b + i) for i in range(K)), mul))
    truths = [true_rates[0], true_rates[-1], true_rates[2] / true_rates[1], 1 + sum(true_rates)]
    covered, rounds = [0] * 5, [ev.Round(0, 0, 1, K, accepted) for accepted in range(K + 1)]
    for _ in range(runs):
        segment = Segment(ev.SegmentStarted(0, 1, 1))
        for _ in range(answers):
            chance = rng.betavariate(a, b)
            weights = [chance**n * (1 - chance) for n in range(K)] + [chance**K]
            for round_ in rng.choices(rounds, weights, k=3 + int(rng.lognormvariate(3.5, 0.7))):
                segment.add_round(round_)
            segment.end_answer(0)
        plain, tally = intervals.per_position(segment), segment.tally
        found = [plain[0], plain[-1], intervals.conditional(segment)[2]]
        found += [
            intervals.accepted_length(segment),
            intervals.wilson(plain[0].value, tally.rounds),
        ]
        for at, (estimate, truth) in enumerate(zip(found, [*truths, truths[0]], strict=True)):
            covered[at] += bool(estimate) and estimate.low <= truth <= estimate.high
    return [count / runs for count in covered[:4]], covered[4] / runs
