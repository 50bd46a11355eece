"""The speed-up against plain steps that were timed between the rounds."""

import random

import pytest
from msgspec.structs import replace

from specview.sessions import events as ev
from specview.sessions.analysis.verdict import speedups
from specview.sessions.session import Session
from tests.support.made_up import made_up_run

STEP, CHANCE, K = 0.01, 0.7, 4
LENGTH = sum(CHANCE**at for at in range(K + 1))


def timed_run(round_cost, tokens=150, seed=0, ks=(K,)):
    """A round costs that many plain steps. Every timing is off by a fifth or so."""
    rng = random.Random(f"timing {seed}")
    for event in made_up_run(1, tokens, ks, CHANCE, seed=seed):
        if isinstance(event, ev.Round) and event.drafted:
            seconds, step = (STEP * cost * rng.uniform(0.7, 1.3) for cost in (round_cost, 1))
            yield replace(event, draft_seconds=seconds / 4, verify_seconds=seconds * 3 / 4)
            yield ev.PlainStep(event.t, event.segment, step)
        else:
            yield event


@pytest.mark.parametrize(
    ("truth", "verdict", "words"),
    [(1.6, "faster", "is faster than"), (0.6, "slower", "is slower than")],
)
def test_a_drafter_that_wins_or_loses_is_called_so(truth, verdict, words):
    (found,) = speedups(Session(timed_run(LENGTH / truth, tokens=1000)))
    assert (found.verdict, found.value) == (verdict, pytest.approx(truth, rel=0.08))
    assert found.sentence.startswith(f"eagle3 k=4 {words} no drafter: {found.value:.2f}× (95%: ")


def test_a_drafter_that_breaks_even_is_seldom_called_faster_or_slower():
    runs = [speedups(Session(timed_run(LENGTH, seed=seed)))[0] for seed in range(100)]
    assert sum(found.verdict == "within_noise" for found in runs) >= 90


def test_a_few_rounds_give_no_verdict_and_each_setting_has_its_own():
    assert not speedups(Session(timed_run(1, tokens=6)))
    assert [found.label for found in speedups(Session(timed_run(1, ks=(2, 5))))] == [
        "eagle3 k=2",
        "eagle3 k=5",
    ]
