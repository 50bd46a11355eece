"""Sampled output follows the target's distribution, whatever the drafter's is."""

from collections import Counter
from itertools import product

import pytest
import torch
from transformers import TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

from specview.engine.builtin.decoding import round as round_module
from specview.engine.builtin.decoding.sampler import Sampler
from specview.sessions.model.settings import Drafting, Sampling
from tests.engine.builtin.tiny import PROMPT, loaded, reference, rounds_of, save_model, tokens_of

ANSWERS = 600
SETTING = {"temperature": 1.5, "top_p": 0.9, "top_k": 3}


def warped(logits, temperature, top_p, top_k):
    """By transformers' own code, so that our sampler is not its own judge."""
    scores = logits[None]
    warpers = TemperatureLogitsWarper(temperature), TopKLogitsWarper(top_k), TopPLogitsWarper(top_p)
    for warper in warpers:
        scores = warper(None, scores)
    return scores[0].softmax(-1)


@pytest.fixture(scope="module")
def exact(target):
    """The chance of every three-token answer. The first is the prefill's, so two are drafted."""
    module, tokenizer = reference(target)
    chances = {(): 1.0}
    for _ in range(3):
        longer = {}
        for start, chance in chances.items():
            with torch.no_grad():
                logits = module(torch.tensor([[*tokenizer.encode(PROMPT), *start]])).logits[0, -1]
            p = warped(logits, **SETTING)
            longer |= {(*start, t): chance * float(p[t]) for t in p.nonzero()[:, 0].tolist()}
        chances = longer
    return chances


@pytest.fixture(scope="module", params=["draft_model", "ngram"])
def sample(request, target, tmp_path_factory):
    if request.param == "ngram":
        drafting = Drafting("ngram", None, 2, {"prompt_lookup_min": 1})
    else:
        drafting = Drafting(
            "draft_model", save_model(tmp_path_factory.mktemp("far"), noise=0.05), 2
        )
    engine = loaded(target, drafting, probabilities=False)

    def answers():
        samplings = (Sampling(seed=seed, **SETTING) for seed in range(ANSWERS))
        return [rounds_of(engine, [drafting], 3, sampling=sampling) for sampling in samplings]

    return answers


def counted(answers):
    return Counter(tuple(tokens_of(rounds)) for rounds in answers)


def p_value(counts, exact):
    """Pearson's chi-squared test."""
    assert set(counts) <= set(exact), "an answer that the target would never give"
    n = counts.total()
    statistic = sum((counts[a] - n * p) ** 2 / (n * p) for a, p in exact.items())
    return float(torch.special.gammaincc(*torch.tensor([len(exact) - 1, statistic]) / 2))


def test_sampled_answers_follow_the_targets_distribution(sample, exact):
    answers = sample()
    rounds = [round_ for answer in answers for round_ in answer]
    assert sum(r.accepted > 0 for r in rounds) > 30 and sum(r.has_rejection for r in rounds) > 100
    assert p_value(counted(answers), exact) > 0.01


def test_the_same_test_fails_when_corrections_skip_the_residual(sample, exact, monkeypatch):
    monkeypatch.setattr(round_module, "residual", lambda p, q: p)
    assert p_value(counted(sample()), exact) < 0.001


@pytest.mark.parametrize(
    ("temperature", "top_p", "top_k"), list(product((0.3, 4.0), (0.05, 0.9, 1.0), (7, 2000)))
)
def test_the_distribution_is_the_one_transformers_samples(temperature, top_p, top_k):
    logits = 3 * torch.randn(2000, generator=torch.Generator().manual_seed(0))
    ours = Sampler(Sampling(temperature, top_p, top_k=top_k)).distribution(logits, [])
    assert torch.allclose(ours, warped(logits, temperature, top_p, top_k), atol=1e-6)


def test_a_seed_decides_the_answer(target, drafter):
    engine, drafting = loaded(target), Drafting("draft_model", drafter, 3)
    first, again, other = (
        tokens_of(rounds_of(engine, [drafting], 20, sampling=Sampling(2.0, seed=seed)))
        for seed in (1, 1, 2)
    )
    assert first == again != other


def test_a_vanishing_temperature_is_greedy():
    distribution = Sampler(Sampling(1e-300)).distribution(torch.tensor([1.0, 30.0, -5.0]), [])
    assert distribution.tolist() == [0, 1, 0]
