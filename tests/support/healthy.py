"""Seeded runs with nothing wrong in them, to count false findings on."""

import random
from functools import cache

from specview.sessions.acceptance.catalogue import amd_sweeps
from specview.sessions.findings import find
from specview.sessions.model import events as ev
from specview.sessions.model.session import Session
from specview.sessions.model.settings import Drafting, Prompt
from specview.sessions.model.tally import Tally

# How much harder than usual an answer and a passage in it are, as powers of each rate.
ANSWER_SPREAD, PASSAGE_SPREAD, ROUNDS_A_PASSAGE = 0.3, 0.3, 10


@cache
def healthy_curves():
    """AMD's settings whose last position is accepted at least 5% of the time, and weaker pairs."""
    weaker = [(0.35,), (0.4, 0.16), (0.4, 0.16, 0.07), (0.5, 0.25, 0.125, 0.06)] * 10
    return [row.per_position for row in amd_sweeps() if row.per_position[-1] >= 0.05] + weaker


def rounds_of(rng, curve, count):
    """Answers differ in how hard they are, and so do their passages."""
    request, left = 0, 0
    for number in range(count):
        if not left:
            request, left = request + 1, 3 + int(rng.lognormvariate(3.5, 0.7))
            answer = rng.lognormvariate(0, ANSWER_SPREAD)
        if not number or rng.random() < 1 / ROUNDS_A_PASSAGE:
            passage = rng.lognormvariate(0, PASSAGE_SPREAD)
        left, draw = left - 1, rng.random() ** (1 / (answer * passage))
        yield ev.Round(number / 25, request, 1, len(curve), sum(draw < rate for rate in curve))


def healthy_run(rng, rounds, counts):
    """As a recording, or with `counts` as a log whose windows differ in size."""
    curve = rng.choice(healthy_curves())
    session = Session([ev.SegmentStarted(0, 1, 1, Drafting("eagle3", "d", len(curve)))])
    window, size = Tally(), rng.choice((10, 50, 300))
    for number, round_ in enumerate(rounds_of(rng, curve, rounds), 1):
        if counts:
            window.add_round(round_)
            if number == rounds or rng.random() < 1 / size:
                totals = (window.rounds, window.drafted, window.accepted, tuple(window.accepted_at))
                session.apply(ev.Counts(round_.t, 1, *totals))
                window = Tally()
            continue
        if round_.request not in session.requests:
            session.apply(ev.RequestEnded(round_.t, round_.request - 1))
            length = int(rng.lognormvariate(6, 1.5))
            session.apply(ev.RequestStarted(round_.t, round_.request, Prompt.of("?"), length))
        session.apply(round_)
    return session


def false_finding_rate(rounds, runs, counts):
    rng = random.Random(rounds)
    found = (find(healthy_run(rng, rounds, counts)) for _ in range(runs))
    return sum(any(one.code != "too_few_rounds" for one in each) for each in found) / runs
