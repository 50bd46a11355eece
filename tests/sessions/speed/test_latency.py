from collections import Counter
from statistics import quantiles

import pytest
from hypothesis import given
from hypothesis import strategies as st

from specview.sessions.model.events import AnswerTiming, TrialLatency
from specview.sessions.speed.latency import Distribution, Latency, Limit


def at_a_rate(first_tokens, decoding=0.1):
    """One arrival a second."""
    answers = (AnswerTiming(t, wait, wait + decoding, 11) for t, wait in enumerate(first_tokens))
    return Latency([TrialLatency(tuple(answers))], open_loop=True)


@given(st.lists(st.integers(0, 30), min_size=2), st.sampled_from([50, 90, 99]))
def test_a_percentile_lies_between_the_two_nearest_samples(values, percent):
    expected = quantiles(values, n=100, method="inclusive")[percent - 1]
    assert Distribution(Counter(values)).percentile(percent) == pytest.approx(expected)


@pytest.mark.parametrize(("percent", "needed"), [(50, 2), (90, 10), (99, 100), (99.9, 1000)])
def test_a_percentile_needs_one_whole_sample_beyond_it(percent, needed):
    assert Distribution(Counter({1.0: needed - 1})).too_few_for(percent)
    assert not Distribution(Counter({1.0: needed})).too_few_for(percent)


def test_a_server_fell_behind_only_if_its_queue_grew():
    assert at_a_rate([0.1 + 0.3 * t for t in range(30)]).fell_behind
    assert not at_a_rate([3.0] * 30).fell_behind and not at_a_rate([0.1, 0.1, 5]).fell_behind
    assert not at_a_rate([0.1] * 15 + [9.0] + [0.1] * 14).fell_behind


def test_a_run_shorter_than_its_answers_is_not_steady():
    assert at_a_rate([0.1] * 10, decoding=20).too_short and not at_a_rate([0.1] * 10).too_short


def test_goodput_counts_the_requests_within_every_limit():
    latency = at_a_rate([0.1, 0.9] * 5)
    assert latency.seconds == pytest.approx(10) and latency.throughput == pytest.approx(11)
    assert latency.goodput([Limit("ttft", 99, 0.5), Limit("tpot", 50, 0.02)]) == pytest.approx(0.5)
    assert latency.goodput([Limit("tpot", 50, 0.005)]) == 0 and latency.goodput([]) is None
