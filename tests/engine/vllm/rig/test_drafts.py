"""vLLM's drafts, rejected ones included, against the built-in engine's, in float32.

Each launch is at the very k that is compared: at a lowered k a block drafter drafts otherwise.
"""

import pytest
import torch

from specview.engine.builtin.decoding.sampler import Sampler
from specview.engine.drafters import bundled
from specview.sessions.model.settings import Sampling
from tests.engine.builtin.tiny import SIZES, loaded, save_model
from tests.engine.builtin.tiny_heads import save_head
from tests.engine.vllm.rig.test_methods import check_counts_while_k_changes
from tests.engine.vllm.truth import assert_counts_equal_vllms
from tests.rig import bundled_options
from tests.support.driver import Driver

pytestmark = pytest.mark.rig

K = 3
PROMPTS = ("Why is the sea salty?", "Write a Python function that reverses a string.")
NEAR_TIE = 0.01  # in logits


@torch.inference_mode()
def compared_drafts(engine, drafting, answer):
    """How many draft tokens are the same. Where one is not, it must be at a near-tie."""
    tokens, same = list(answer.prompt_ids), 0
    reader = engine._target.reader()
    reader.tap(engine._drafters.taps)
    chosen = reader.logits(tokens + answer.token_ids[:-1], answer.tokens)
    shortfall = chosen.amax(1) - chosen[range(answer.tokens), answer.token_ids]
    assert shortfall.max() < NEAR_TIE, "the answer is not the target's own"
    drafter = engine._drafters.for_answer(answer.id, drafting, engine._target, reader)
    for round_ in answer.rounds:
        if round_.drafted:
            draft = drafter.propose(tokens, drafting.k, Sampler(Sampling()))
            for ours, theirs, logits in zip(
                draft.tokens, round_.draft_ids, draft.logits, strict=False
            ):
                if ours != theirs:
                    assert logits[ours] - logits[theirs] < NEAR_TIE, (draft.tokens, round_)
                    break
                same += 1
        tokens += round_.kept_ids
    engine.release(answer.id)
    return same


def assert_same_drafts(engine, drafting, answers):
    engine.prepare(drafting)
    drafted = sum(answer.tally.drafted for answer in answers)
    same = sum(compared_drafts(engine, drafting, answer) for answer in answers)
    print(f"{drafting.label}: {same} of {drafted} draft tokens are the same")
    assert drafted > 40 and same > 0.9 * drafted


@pytest.fixture(scope="module")
def engine():
    return loaded(bundled.TARGET)


@pytest.fixture(scope="module", params=bundled.DRAFTINGS)
def launched(request):
    """A launch with a bundled drafter, and its answers to PROMPTS."""
    with Driver(bundled_options(request.param, K, concurrency=2)) as driver:
        numbers = [driver.submit(prompt, 32) for prompt in PROMPTS]
        yield driver, [driver.finish(number) for number in numbers]


def test_a_bundled_drafter_drafts_the_same_in_both_engines(engine, launched):
    driver, answers = launched
    assert_counts_equal_vllms(driver)
    assert_same_drafts(engine, driver.options.drafting, answers)
    rounds = [round_ for answer in answers for round_ in answer.rounds]
    assert any(r.accepted for r in rounds) and any(r.has_rejection for r in rounds)
    assert [s.drafting for s in driver.session.segments.values()] == [driver.options.drafting]


def test_its_counts_equal_vllms_while_k_changes(launched):
    check_counts_while_k_changes(launched[0])


@pytest.mark.parametrize("method", ["eagle3", "dflash", "dspark"])
def test_a_speculators_checkpoint_for_qwen3_drafts_the_same_in_both_engines(tmp_path, method):
    """Random weights, for the options and the reduced vocabulary that the bundled ones lack."""
    sizes = SIZES | {"hidden_size": 128, "head_dim": 32, "max_position_embeddings": 1024}
    target = save_model(tmp_path / "target", "qwen3", **sizes)
    drafting = save_head(tmp_path / "head", f"{method}-speculators", sizes, target)
    options = bundled_options(method, K, model=target, drafting=drafting, raw=True)
    with Driver(options) as driver:
        answer = driver.ask(PROMPTS[0], 32)
        assert_counts_equal_vllms(driver)
    assert_same_drafts(loaded(target), drafting, [answer])
