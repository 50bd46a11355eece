"""The few likeliest tokens give bounds that hold for the whole distribution."""

import itertools
import random

import pytest

from specview.sessions.audit import evidence
from specview.sessions.audit.scores import SampledPosition, SamplingRules, TokenScore
from tests.support.toy_target import VOCABULARY, chances_of, logprobs_in, score_of

RULES = [
    SamplingRules(0.7, 0.9),
    SamplingRules(1.0),
    SamplingRules(1.5, 0.95),
    SamplingRules(0.3, 0.5),
    SamplingRules(1.0, 0.8, top_k=5),
    SamplingRules(2.0, top_k=50),
    SamplingRules(0.8, 0.9, min_p=0.1),
]


@pytest.mark.parametrize("rules", RULES)
def test_no_bound_depends_on_the_tokens_that_the_server_left_out(rules):
    for state in range(12):
        logprobs = logprobs_in(state)
        chances = chances_of(logprobs, *rules)
        for token, chance in chances.items():
            score = score_of(logprobs, token, 8)
            position = SampledPosition(score, rules, 0.0)
            assert position.excess() <= 1e-9
            as_unlikely = sum(other for other in chances.values() if other <= chance)
            assert position.rarity() >= as_unlikely - 1e-9
            assert set(score.top_ids[: position.core_size]) <= set(chances)


@pytest.mark.parametrize("rules", RULES)
def test_rounding_within_a_near_tie_keeps_the_core_allowed_and_makes_no_token_impossible(rules):
    rng = random.Random(0)
    for state in range(25):
        logprobs = logprobs_in(state)
        served = chances_of([logprob + rng.uniform(-0.15, 0.15) for logprob in logprobs], *rules)
        for token in list(served)[-3:]:
            score = score_of(logprobs, token, 20)
            position = SampledPosition(score, rules, 0.3)
            assert position.excess() <= 0.3
            assert set(score.top_ids[: position.core_size]) <= set(served)


@pytest.mark.parametrize(
    "rules", [SamplingRules(0.7, 0.9), SamplingRules(1, top_k=5), SamplingRules(1, min_p=0.1)]
)
def test_a_token_outside_top_p_top_k_or_min_p_has_an_excess(rules):
    logprobs = logprobs_in(0)
    worst = min(range(VOCABULARY), key=logprobs.__getitem__)
    assert SampledPosition(score_of(logprobs, worst, 20), rules, 0.3).excess() > 0.3


def test_a_tie_for_the_favourite_does_not_go_to_the_token_that_was_listed_first():
    assert TokenScore.of(9, -0.7, {9: -0.7, 4: -0.7}, {}).top_ids == (4, 9)


@pytest.mark.parametrize("chance", [1e-5, 0.02, 0.5, 0.97])
def test_no_bet_on_a_frequency_gains_from_a_sound_server(chance):
    won = evidence.frequency_payoffs(True, chance, chance)
    lost = evidence.frequency_payoffs(False, chance, chance)
    for if_won, if_lost in zip(won, lost, strict=True):
        assert min(if_won, if_lost) > 0
        assert chance * if_won + (1 - chance) * if_lost <= 1 + 1e-12


def test_no_bet_on_a_rare_token_gains_from_a_sound_server():
    edges = [0.99**step for step in range(12_000)]
    means = [0.0] * evidence.RARE_BETS
    for high, low in itertools.pairwise(edges):
        for bet, payoff in enumerate(evidence.rare_payoffs((high + low) / 2)):
            means[bet] += (high - low) * payoff
    assert all(0.99 < mean <= 1 for mean in means)


@pytest.mark.parametrize(("tokens", "chance"), [(150, 0.5), (300, 0.7), (2000, 0.6)])
@pytest.mark.parametrize("direction", [1, -1])
def test_the_smallest_fault_that_a_sound_verdict_names_is_found(tokens, chance, direction):
    excess = evidence.smallest_excess_proved(tokens * chance * (1 - chance), 400)
    served = chance + direction * excess / tokens
    payoffs = [evidence.frequency_payoffs(happened, chance, chance) for happened in (False, True)]
    rng = random.Random(0)
    found = 0
    for _ in range(40):
        wealth = evidence.BettingWealth(evidence.FREQUENCY_BETS)
        while wealth.tokens < tokens and wealth.wealth < 400:
            wealth.add(payoffs[rng.random() < served], 0.0)
        found += wealth.wealth >= 400
    assert found >= 37
