"""Several drafters in one real vLLM, against a fresh launch of each, in float32."""

import functools
import shutil
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
import torch
from transformers import AutoModelForCausalLM

from specview.engine.drafters import bundled
from specview.sessions.model import events as ev
from specview.sessions.model.settings import NO_DRAFTER, Drafting, Sampling
from tests.engine.vllm.processes import free_port
from tests.engine.vllm.resident_counts import (
    answers_of,
    counted,
    fresh_options,
    put_in_use,
    raced_answers,
    without_last_rounds,
)
from tests.engine.vllm.truth import after_rounds, assert_counts_equal_vllms, assert_nothing_amiss
from tests.rig import SMALL, TWO_RANKS, rig_options
from tests.support.driver import Driver

pytestmark = pytest.mark.rig

K = 3
TOKENS = 20
PROMPTS = ["Say 'the cat sat on the mat' five times.", "What is the capital of France, and why?"]
EAGLE, DFLASH, DSPARK, MTP = (
    Drafting(method, bundled.NAME, K) for method in ("eagle3", "dflash", "dspark", "mtp")
)
NGRAM = Drafting("ngram", None, K, {"prompt_lookup_max": 3})
FOUR = (EAGLE, DFLASH, DSPARK, NGRAM)
CHI_SQUARE_LIMIT = 18.5  # with 4 degrees of freedom, passed by chance once in a thousand


def racing(residents, **changes):
    return rig_options("none", dtype="float32", residents=residents, race=True, **changes)


@functools.cache
def fresh(drafting):
    with Driver(fresh_options(racing(()), drafting)) as driver:
        answers = answers_of(driver, PROMPTS, TOKENS)
    assert any(accepted for answer in answers for _, accepted in answer.rounds)
    return answers


def assert_equal_to_fresh(driver, residents):
    driver.wait_until_ready()
    raced = raced_answers(driver, PROMPTS, TOKENS)
    for drafting in residents:
        assert without_last_rounds(raced[drafting]) == without_last_rounds(fresh(drafting))
        put_in_use(driver, drafting)
        assert answers_of(driver, PROMPTS, TOKENS) == fresh(drafting), drafting
    assert_one_sound_launch(driver)


def assert_one_sound_launch(driver):
    assert sum(isinstance(event, ev.LaunchStarted) for event in driver.events) == 1
    assert_counts_equal_vllms(driver)
    assert_nothing_amiss(driver)


def switching(driver, draftings, every):
    """Puts each in use in turn, after that many more rounds."""
    changes = [functools.partial(driver.source.configure, drafting) for drafting in draftings]
    return after_rounds(driver, {every * turn: change for turn, change in enumerate(changes, 1)})


def stream_through_five_switches(driver, draftings, tokens=40):
    """Two of the openai client's streams, which must give the text of a race with no switch."""
    url = driver.session.launch.ready.details["serving"]
    with openai.OpenAI(base_url=url, api_key="none", max_retries=0) as client:

        def stream(prompt):
            chunks = client.chat.completions.create(
                model=SMALL,
                messages=[{"role": "user", "content": prompt}],
                max_tokens=tokens,
                temperature=0,
                stream=True,
                extra_body={"ignore_eos": True},
            )
            return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)

        def stream_both():
            """Returns their texts, and the events that they made."""
            before, newest = len(driver.events), len(driver.session.requests)
            with ThreadPoolExecutor() as pool:
                texts = list(pool.map(stream, PROMPTS))
            assert all(driver.finish(newest + number).started.external for number in (1, 2))
            return texts, driver.events[before:]

        put_in_use(driver, NO_DRAFTER)
        undisturbed, events = stream_both()
        assert sum(isinstance(event, ev.RaceDrafts) for event in events) == 2 * (tokens - 1)
        with switching(driver, draftings, every=6):
            texts, events = stream_both()
    assert texts == undisturbed
    rounds = [event for event in events if isinstance(event, ev.Round)]
    labels = {}  # by segment, in order of their first rounds
    for round_ in rounds:
        label = labels[round_.segment] = driver.session.segments[round_.segment].drafting
        assert label != NO_DRAFTER or not round_.drafted
    assert list(labels.values()) == [NO_DRAFTER, *draftings]
    assert_one_sound_launch(driver)


class TestFourResidents:
    @pytest.fixture(scope="class")
    def driver(self):
        for drafting in FOUR:  # first, so that only one vLLM runs at a time
            fresh(drafting)
        with Driver(racing(FOUR, port=free_port(), concurrency=4)) as driver:
            driver.wait_until_ready()
            yield driver

    def test_text_and_counts_equal_fresh_launches_when_raced_and_in_use(self, driver):
        assert_equal_to_fresh(driver, FOUR)

    def test_two_openai_streams_run_unchanged_through_five_switches(self, driver):
        stream_through_five_switches(driver, [*FOUR, NO_DRAFTER])

    def test_the_cost_in_kv_cache_is_told(self, driver):
        drafters = sum(kv_width(bundled.config(each.method)) for each in FOUR[:3])
        target = kv_width(bundled.config("mtp"))  # the target's own sizes
        share = f"take {drafters / (target + drafters):.0%} of the KV cache"
        assert any(share in notice.message for notice in driver.session.notices), driver.story()

    def test_sampled_answers_follow_the_targets_distribution_across_switches(self, driver):
        put_in_use(driver, NGRAM)
        with switching(driver, [EAGLE, DFLASH, DSPARK], every=12):
            numbers = [
                driver.submit(
                    "Write a long story about a lighthouse.", 48, Sampling(0.9, seed=seed)
                )
                for seed in range(8)
            ]
            sampled = [driver.finish(number) for number in numbers]
        greedy = [driver.ask(prompt, TOKENS) for prompt in ("Write a story.", "Write a poem.")]
        assert sum(round_.accepted for answer in sampled for round_ in answer.rounds) > 10
        assert chi_square(sampled, 0.9) < CHI_SQUARE_LIMIT < chi_square(greedy, 0.9)


def kv_width(config):
    head = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
    return config["num_hidden_layers"] * config["num_key_value_heads"] * head


def chi_square(requests, temperature):
    """Places each token in the target's own distribution, which another library works out.

    For a true sample, the probability of all likelier tokens, plus a random part of its own, is
    uniform.
    """
    model = AutoModelForCausalLM.from_pretrained(SMALL, dtype=torch.float32)
    random = torch.Generator().manual_seed(0)
    places = []
    for request in requests:
        prompt, answer = list(request.started.prompt_ids), counted(request).tokens
        with torch.no_grad():
            logits = model(torch.tensor([prompt + answer])).logits[0, len(prompt) - 1 : -1]
        probs = torch.softmax(logits / temperature, dim=-1)
        own = probs.gather(1, torch.tensor(answer)[:, None])
        likelier = (probs * (probs > own)).sum(dim=1)
        places.append(likelier + own[:, 0] * torch.rand(len(answer), generator=random))
    counts = torch.cat(places).histc(bins=5, min=0, max=1)
    return float(((counts - counts.mean()) ** 2 / counts.mean()).sum())


def test_mtp_beside_ngram_equals_its_fresh_launch():
    """The bundled head makes the target a MiMo, which gives the other drafters no states."""
    fresh(MTP), fresh(NGRAM)
    with Driver(racing((NGRAM, MTP))) as driver:
        assert_equal_to_fresh(driver, (NGRAM, MTP))


def test_ngram_alone_can_race():
    fresh(NGRAM)
    with Driver(racing((NGRAM,))) as driver:
        assert_equal_to_fresh(driver, (NGRAM,))


def test_three_tensor_parallel_ranks_switch_together_between_two_checkpoints(tmp_path):
    """The target has three KV heads, and of the bundled drafters only EAGLE-3 splits in three."""
    fresh(EAGLE), fresh(NGRAM)
    second = Drafting("eagle3", str(shutil.copytree(bundled.folder("eagle3"), tmp_path / "e")), K)
    flags = ("--tensor-parallel-size", "3")
    options = racing((EAGLE, second, NGRAM), flags=flags, env=TWO_RANKS, port=free_port())
    with Driver(options) as driver:
        assert_equal_to_fresh(driver, (EAGLE, NGRAM))
        put_in_use(driver, second)
        assert answers_of(driver, PROMPTS, TOKENS) == fresh(EAGLE)
        stream_through_five_switches(driver, [EAGLE, NGRAM, second, EAGLE, NO_DRAFTER])
