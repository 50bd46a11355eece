"""Gemma 4 MTP with trained toy weights: vLLM's recorded drafts against transformers' own."""

import pytest
import torch

from specview.sessions.model.settings import Drafting
from tests.engine.vllm.rig.test_methods import check_counts_while_k_changes
from tests.engine.vllm.truth import assert_counts_equal_vllms
from tests.rig import rig_options
from tests.rig.toy_gemma import ToyGemma
from tests.support.driver import Driver

pytestmark = pytest.mark.rig

K = 4
STARTS = ("ab", "cd")
NEAR_TIE = 0.001  # in logits


@pytest.fixture(scope="module")
def toy():
    return ToyGemma()


@pytest.fixture(scope="module")
def launched(toy, tmp_path_factory):
    """A launch with no synthetic acceptance, and its answers to two prompts at once."""
    target, assistant = toy.save(tmp_path_factory.mktemp("gemma"))
    options = rig_options(
        "none",
        model=target,
        drafting=Drafting("mtp", assistant, K),
        max_k=K,
        dtype="float32",
        raw=True,
        concurrency=len(STARTS),
    )
    prompts = toy.continued(torch.tensor([list(start.encode()) for start in STARTS]), 6)
    with Driver(options) as driver:
        numbers = [driver.submit(bytes(prompt).decode(), 40) for prompt in prompts.tolist()]
        yield driver, [driver.finish(number) for number in numbers]


def assert_likeliest(tokens, logits):
    shortfall = logits.amax(1) - logits[range(len(tokens)), tokens]
    assert shortfall.max() < NEAR_TIE, (tokens, logits.argmax(1))


def test_the_answer_is_the_targets_own(toy, launched):
    for answer in launched[1]:
        text = torch.tensor([[*answer.prompt_ids, *answer.token_ids[:-1]]])
        assert_likeliest(answer.token_ids, toy.target(text).logits[0, -answer.tokens :])


def test_every_draft_is_the_assistants_own_and_some_are_accepted(toy, launched):
    driver, answers = launched
    assert_counts_equal_vllms(driver)
    for answer in answers:
        text = list(answer.prompt_ids)
        for round_ in answer.rounds:
            if draft := list(round_.draft_ids):
                guesses = torch.tensor([draft])[:, :-1]
                assert_likeliest(draft, toy.draft_logits(torch.tensor([text]), guesses)[0])
            text += round_.kept_ids
    (segment,) = driver.session.segments.values()
    tally = segment.tally
    print(f"{tally.accepted} of {tally.drafted} accepted, by position {tally.per_position}")
    assert tally.drafted > 60 and tally.accepted < tally.drafted
    assert tally.per_position[0] > 0.3 and tally.accepted_at[2] > 0  # far above guessing


def test_its_counts_equal_vllms_while_k_changes(launched):
    driver, answers = launched
    check_counts_while_k_changes(driver, answers[0].prompt.text)
