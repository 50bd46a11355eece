"""SmolLM2 360M with the 135M drafter, in float32, against transformers and the built-in engine."""

import pytest

from specview.engine.live.source import EngineOptions
from tests.engine.contract import SourceContract
from tests.engine.vllm.rig.replays import assert_what_if_gives
from tests.engine.vllm.truth import assert_counts_equal_vllms
from tests.rig import LARGE, SMALL, rig_options
from tests.support.driver import Driver

pytestmark = pytest.mark.rig

PROMPT, TOKENS = "Why is the sea salty?", 20
NEAR_TIE = 0.01  # in logits


def logits_of(name, sequences):
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    with torch.inference_mode():
        return [
            model(torch.tensor([ids]), logits_to_keep=rows).logits[0] for ids, rows in sequences
        ]


@pytest.fixture(scope="module")
def driver():
    with Driver(rig_options("draft_model", k=3, max_k=4, dtype="float32")) as driver:
        yield driver


@pytest.fixture(scope="module")
def salty(driver):
    return driver.ask(PROMPT, TOKENS)


@pytest.fixture(scope="module")
def drafts(salty):
    """Each round that has a draft, with all the tokens up to that draft's end."""
    from transformers import AutoTokenizer

    messages = [{"role": "user", "content": PROMPT}]
    tokenizer = AutoTokenizer.from_pretrained(LARGE)
    ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
    assert tokenizer.decode(salty.token_ids, skip_special_tokens=True) == salty.text
    found = []
    for round_ in salty.rounds:
        if round_.drafted:
            assert round_.draft_text == tuple(tokenizer.decode([t]) for t in round_.draft_ids)
            found.append((round_, [*ids, *round_.draft_ids]))
        ids = [*ids, *round_.kept_ids]
    assert any(round_.has_rejection for round_, _ in found)
    return found


@pytest.fixture(scope="module")
def drafter_logits(drafts):
    return logits_of(SMALL, [(ids[:-1], round_.drafted) for round_, ids in drafts])


@pytest.fixture(scope="module")
def target_logits(drafts):
    return logits_of(LARGE, [(ids, round_.drafted + 1) for round_, ids in drafts])


def test_counts_equal_vllms(driver, salty):
    assert_counts_equal_vllms(driver)


def test_draft_ids_are_the_drafters_own_greedy_continuation(drafts, drafter_logits):
    for (round_, _), logits in zip(drafts, drafter_logits, strict=True):
        assert list(round_.draft_ids) == logits.argmax(-1).tolist()


def test_probabilities_are_the_targets(drafts, target_logits):
    for (round_, _), logits in zip(drafts, target_logits, strict=True):
        chances = logits.softmax(-1)
        expected = [chances[at, token].item() for at, token in enumerate(round_.draft_ids)]
        assert list(round_.target_probs) == pytest.approx(expected, abs=0.001)
        chosen = chances[round_.accepted, round_.token_id].item()
        assert round_.token_prob == pytest.approx(chosen, abs=0.001)
        assert [top[0].token_id for top in round_.target_top] == chances.argmax(-1).tolist()


def test_the_margin_is_the_targets(driver, salty, drafts, target_logits):
    (round_, _), logits = drafts[0], target_logits[0][0]
    a, b = logits.topk(2).indices.tolist()
    ids = [*salty.prompt_ids, salty.token_ids[0], b]
    [score] = driver.source.score(ids, len(ids) - 1, 2)
    margin = score.logprob_of(a) - score.logprob
    assert round_ == salty.rounds[1]
    assert margin == pytest.approx((logits[a] - logits[b]).item(), abs=0.005)


def test_the_built_in_engine_makes_the_same_rounds(driver, salty, drafter_logits, target_logits):
    options = EngineOptions("torch", LARGE, driver.options.drafting, dtype="float32")
    with Driver(options) as builtin:
        answer = builtin.ask(PROMPT, TOKENS + options.drafting.k + 1)  # it drafts less near the end
    ours, theirs = ([r for r in each.rounds if r.drafted] for each in (salty, answer))
    compared = 0
    for one, other, *logits in zip(ours, theirs, drafter_logits, target_logits, strict=False):
        near_tie = any(rows.topk(2).values.diff().abs().min() < NEAR_TIE for rows in logits)
        if near_tie and (one.draft_ids, one.token_id) != (other.draft_ids, other.token_id):
            break
        assert one.draft_ids == other.draft_ids
        assert (one.accepted, one.token_id) == (other.accepted, other.token_id)
        compared += 1
    assert compared >= 5


def test_a_what_if_makes_the_same_rounds(driver, salty):
    assert_what_if_gives([salty], driver.options.drafting, driver.session)


class TestContract(SourceContract):
    pass
