"""Counts equal vLLM's where its scheduler does more than draft and verify."""

import json
import re
import shlex
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace

from tests.engine.vllm.processes import marked
from tests.engine.vllm.served import sandbox
from tests.engine.vllm.truth import (
    after_rounds,
    assert_counts_equal_vllms,
    assert_nothing_amiss,
    client_for,
)
from tests.rig import TWO_RANKS, rig_options
from tests.support.driver import Driver

pytestmark = pytest.mark.rig

PROMPT = "Repeat five times: red green blue, red green blue, red green blue,"
# Three blocks to use: two answers can start, and cannot both grow into a second one.
SMALL_CACHE = ("--block-size", "32", "--num-gpu-blocks-override", "4", "--max-model-len", "64")


@pytest.fixture(scope="module")
def driver():
    with Driver(rig_options("ngram", k=3, max_k=3, raw=True, flags=SMALL_CACHE)) as driver:
        driver.wait_until_ready()
        yield driver


def ask_together(driver, *bodies):
    """As other clients. Each answer must be recorded whole, with all of its drafts."""
    first = len(driver.session.requests) + 1
    with client_for(driver) as client, ThreadPoolExecutor() as pool:

        def ask(body):
            reply = client.post("/v1/completions", json=body | {"return_token_ids": True})
            return reply.raise_for_status().json()["choices"][0]["token_ids"]

        told = list(pool.map(ask, bodies))
    answers = [driver.finish(first + n) for n in range(len(bodies))]
    assert sorted(answer.token_ids for answer in answers) == sorted(told)
    assert all(len(r.draft_ids) == r.drafted for answer in answers for r in answer.rounds)
    assert_counts_equal_vllms(driver)
    assert_nothing_amiss(driver)
    return answers


def test_structured_output(driver):
    prompt = '["red", "green", "red", "green"] ["red", "green", "red", "green"] '
    grammar = {"regex": r'\["red", "(red|blue)", "(red|blue)"\]'}  # which forbids the drafted green
    body = {"prompt": prompt, "max_tokens": 28, "temperature": 0, "structured_outputs": grammar}
    (answer,) = ask_together(driver, body)
    assert len(json.loads(answer.text)) == 3 and answer.tally.drafted > answer.tally.accepted


def test_preemption(driver):
    body = {"max_tokens": 30, "temperature": 0, "ignore_eos": True}
    ask_together(driver, body | {"prompt": PROMPT}, body | {"prompt": f"Now: {PROMPT}"})
    with client_for(driver) as client:
        page = client.get("/metrics").text
    assert float(re.search(r"^vllm:num_preemptions_total\S* (\S+)", page, re.MULTILINE)[1]) > 0


def test_two_pipeline_stages_behind_a_launcher_while_k_changes(tmp_path):
    launcher = shlex.join(sandbox("--bind", "{folder}", "{folder}"))
    env = TWO_RANKS | {"TEST_MARK": str(tmp_path)}
    options = rig_options("eagle3", k=3, max_k=3, flags=("-pp", "2"), env=env, launcher=launcher)
    with Driver(options) as driver:
        lower = {2: lambda: driver.source.configure(replace(options.drafting, k=1))}
        with after_rounds(driver, lower):
            answer = driver.ask("Go on", 18)
        assert_counts_equal_vllms(driver)
        assert_nothing_amiss(driver)
        assert len(marked(str(tmp_path))) > 2
    assert not marked(str(tmp_path))
    assert [driver.session.segments[segment].drafting.k for segment in answer.segments] == [3, 1]
    assert all(len(round_.target_probs) == round_.drafted for round_ in answer.rounds)
    assert len(driver.session.launch.ready.devices) == 2
