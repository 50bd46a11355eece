import math
import random

import pytest

from specview.sessions.findings import find
from specview.sessions.model import events as ev
from specview.sessions.model.session import Session
from specview.sessions.model.settings import NO_DRAFTER, Drafting
from specview.sessions.speed.pooling import measurements
from specview.sessions.speed.results import comparisons

EAGLE = Drafting("eagle3", "d", 3)


def add_launch(session, drafting, rates, concurrency=1, model="m", tokens=1000, **trial):
    number = len(session.launches) + 1
    session.apply(ev.LaunchStarted(0, number, "vllm", model, "measure", drafting))
    session.apply(ev.SegmentStarted(0, number, number, drafting, None, concurrency))
    for repeat, rate in enumerate(rates):
        session.apply(ev.Trial(0, number, tokens, tokens / rate, repeat, **trial))


def against_100(rates, **trial):
    session = Session()
    add_launch(session, NO_DRAFTER, [99, 100, 101][: len(rates)])
    add_launch(session, EAGLE, rates, **trial)
    [comparison] = comparisons(session)
    return comparison


@pytest.mark.parametrize(
    ("rates", "verdict"),
    [
        ([149, 150, 151], "faster"),
        ([70, 71, 72], "slower"),
        ([92, 104, 116], "within_noise"),
        ([150], "noise_unknown"),
    ],
)
def test_the_verdict_follows_the_interval(rates, verdict):
    comparison = against_100(rates)
    assert comparison.verdict == verdict
    assert comparison.speedup == pytest.approx(rates[len(rates) // 2] / 100, rel=0.02)


@pytest.mark.parametrize("labelled", [NO_DRAFTER, EAGLE])
def test_no_speed_up_is_given_against_a_baseline_that_drafted(labelled):
    """An older recording calls it no drafter, and a newer one what vLLM said."""
    counts = {"rounds": 400, "drafted": 1200, "accepted": 600}
    session = Session([ev.LaunchStarted(0, 1, "vllm", "m", "measure", NO_DRAFTER)])
    session.apply(ev.SegmentStarted(0, 1, 1, labelled, None, 1))
    session.apply(ev.Trial(0, 1, 1000, 5, **counts))
    add_launch(session, EAGLE, [100], **counts)
    assert comparisons(session) == [] and [one.segments for one in measurements(session)] == [[2]]
    codes = [finding.code for finding in find(session)]
    assert "baseline_drafts" in codes and "slower_than_baseline" not in codes


def test_a_drafter_in_every_round_breaks_even_at_its_round_cost():
    comparison = against_100([125] * 3, rounds=400, drafted=1200, accepted=600)
    assert comparison.round_cost == pytest.approx(2.5 / 1.25, rel=1e-3)
    assert comparison.break_even == pytest.approx(comparison.round_cost)


def test_rounds_without_a_draft_count_in_the_round_cost():
    # 800 rounds gave 1000 tokens, and only 100 of them had a draft.
    comparison = against_100([100] * 3, rounds=100, drafted=300, accepted=200)
    assert comparison.round_cost == pytest.approx(1.25, rel=1e-3)
    assert comparison.break_even == pytest.approx(3.0, rel=1e-3)  # as measured, at a speed-up of 1


def test_without_counts_the_round_cost_is_unknown():
    comparison = against_100([125] * 3)
    assert comparison.round_cost is comparison.break_even is None


@pytest.mark.parametrize("other", [{"concurrency": 8}, {"model": "n"}, {"workload": "other"}])
def test_a_baseline_under_other_conditions_is_no_baseline(other):
    session = Session()
    add_launch(session, NO_DRAFTER, [100], **other)
    add_launch(session, EAGLE, [150])
    assert comparisons(session) == [] and len(measurements(session)) == 2


def test_categories_are_compared_apart_and_add_up_to_one_pass():
    session = Session()
    for number, (drafting, rates) in enumerate([(NO_DRAFTER, (100, 100)), (EAGLE, (200, 50))], 1):
        add_launch(session, drafting, [])
        for repeat in range(2):
            for category, rate in zip(("code", "prose"), rates, strict=True):
                session.apply(ev.Trial(0, number, 100, 100 / rate, repeat, category))
    [comparison] = comparisons(session)
    split = {name: one.speedup for name, one in comparison.by_category().items()}
    assert split == pytest.approx({"code": 2.0, "prose": 0.5})
    assert (comparison.speedup, comparison.measured.repeats) == (pytest.approx(0.8), 2)


def test_a_trial_that_timed_nothing_is_left_out():
    session = Session()
    add_launch(session, NO_DRAFTER, [100], tokens=0)
    assert measurements(session) == []


def coverage(launches, repeats, between_starts, noises):
    rng, hits, runs = random.Random(1), 0, 1000
    for _ in range(runs):
        session = Session()
        for drafting, truth, noise in zip((NO_DRAFTER, EAGLE), (100, 140), noises, strict=True):
            for _ in range(launches):
                start = rng.gauss(0, between_starts)
                rates = [truth * math.exp(rng.gauss(start, noise)) for _ in range(repeats)]
                add_launch(session, drafting, rates)
        low, high = comparisons(session)[0].interval
        hits += low <= 1.4 <= high
    return hits / runs


@pytest.mark.parametrize(
    ("launches", "repeats", "between_starts", "noises"),
    [
        (1, 3, 0.05, (0.03, 0.03)),
        (1, 3, 0.05, (0.01, 0.05)),
        (1, 8, 0.05, (0.05, 0.1)),
        (3, 3, 0.05, (0.02, 0.02)),
    ],
)
def test_the_interval_covers_the_truth_about_95_times_in_100(
    launches, repeats, between_starts, noises
):
    assert 0.93 <= coverage(launches, repeats, between_starts, noises) <= 0.99


def test_launches_show_starts_that_differ_by_more_than_is_allowed_for():
    assert coverage(1, 3, 0.1, (0.02, 0.02)) < 0.9 < coverage(3, 3, 0.1, (0.02, 0.02))
    assert against_100([149, 150, 151]).noise_from == "repeats"
