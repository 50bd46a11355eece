"""The bundled drafters with their real target, in float32."""

from collections import Counter
from functools import cache

import pytest
import torch
from msgspec.structs import replace

from specview.engine.builtin.decoding import round as round_module
from specview.engine.builtin.decoding.drafters import Drafter
from specview.engine.builtin.decoding.sampler import Sampler
from specview.engine.drafters import bundled
from specview.sessions.model.settings import Drafting, Sampling
from tests.engine.builtin.test_sampling import SETTING, p_value, warped
from tests.engine.builtin.tiny import generated, loaded, rounds_of, tokens_of

pytestmark = pytest.mark.engine

TEXT, TOKENS = "The telegraph changed newspapers in several ways. First,", 40
SAMPLES = 300


@pytest.fixture(scope="module")
def events():
    return []


@pytest.fixture(scope="module")
def engine(events):
    return loaded(bundled.TARGET, bundled.DRAFTINGS["eagle3"], events.append)


@pytest.fixture(scope="module")
def expected():
    return generated(bundled.TARGET, TOKENS, TEXT)


@pytest.mark.parametrize("method", bundled.DRAFTINGS)
def test_greedy_output_is_the_targets_own_and_drafts_are_accepted(engine, expected, method):
    _, *rounds = answer = rounds_of(engine, [bundled.DRAFTINGS[method]], TOKENS, TEXT)
    assert tokens_of(answer) == expected
    assert len(rounds) / 5 < sum(round_.accepted > 0 for round_ in rounds) < len(rounds)
    assert all(len(round_.drafter_probs) == round_.drafted > 0 for round_ in rounds)


def test_the_method_changes_every_round_with_nothing_to_load(engine, expected, events):
    draftings = [*bundled.DRAFTINGS.values(), Drafting("ngram", None, 2)]
    draftings += [replace(drafting, k=k) for k, drafting in enumerate(draftings, 4)]
    events.clear()
    assert tokens_of(rounds_of(engine, draftings, TOKENS, TEXT)) == expected
    assert events == []


class Remembering:
    """The target, but each text is read only once however often it is sampled."""

    def __init__(self, model):
        reader = model.reader()
        self.start = 0

        @cache
        def logits(tokens, rows):
            reader.roll_back(self.start)
            return reader.logits(list(tokens), rows)

        self.logits = lambda tokens, rows: logits(tuple(tokens), rows)

    def roll_back(self, length):
        pass


@pytest.fixture(scope="module")
def sampling(engine):
    """The exact chance of each pair of next tokens, and a way to sample pairs with a drafter."""
    from transformers import AutoTokenizer

    context = AutoTokenizer.from_pretrained(bundled.TARGET).encode(f"{TEXT} it")
    model, target = engine._target, Remembering(engine._target)
    target.start = len(context) - 1

    def chances(*more):
        p = warped(target.logits([*context, *more], 1)[0], **SETTING)
        return {token: float(p[token]) for token in p.nonzero()[:, 0].tolist()}

    def sample(method):
        drafting, pairs, accepted = bundled.DRAFTINGS[method], Counter(), 0
        drafter = engine._drafters.for_answer(0, drafting, model, model.reader())
        for seed in range(SAMPLES):
            sampler = Sampler(Sampling(seed=seed, **SETTING))
            outcome = round_module.run_round(context, target, drafter, 2, sampler)
            tokens = [*outcome.draft.tokens[: outcome.accepted], outcome.token]
            plain = round_module.run_round(context + tokens[:1], target, Drafter(), 0, sampler)
            pairs[(*tokens, plain.token)[:2]] += 1
            accepted += outcome.accepted > 0
        return pairs, accepted

    with torch.inference_mode():
        exact = {(a, b): p * q for a, p in chances().items() for b, q in chances(a).items()}
    return exact, torch.inference_mode()(sample)


@pytest.mark.parametrize("method", bundled.DRAFTINGS)
def test_sampled_output_follows_the_targets_distribution(sampling, method):
    exact, sample = sampling
    pairs, accepted = sample(method)
    assert 0.1 < accepted / SAMPLES < 0.95
    assert p_value(pairs, exact) > 0.01


def test_the_same_test_fails_when_corrections_skip_the_residual(sampling, monkeypatch):
    exact, sample = sampling
    monkeypatch.setattr(round_module, "residual", lambda p, q: p)
    assert p_value(sample("eagle3")[0], exact) < 0.001
