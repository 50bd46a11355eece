"""Methods under async scheduling. The others are in test_drafts, test_gemma and test_real_pair."""

import pytest
from msgspec.structs import replace

from tests.engine.vllm.rig.replays import assert_what_if_drafts
from tests.engine.vllm.truth import (
    after_rounds,
    assert_counts_equal_vllms,
    assert_nothing_amiss,
    client_for,
)
from tests.rig import rig_options
from tests.support.driver import Driver

pytestmark = pytest.mark.rig

PROMPT = "Repeat five times: red green blue, red green blue, red green blue,"


def check_counts_while_k_changes(driver, prompt=PROMPT):
    drafting = driver.options.drafting
    driver.wait_until_ready()
    with after_rounds(driver, {2: lambda: driver.source.configure(replace(drafting, k=1))}):
        answer = driver.ask(prompt, 32)
    with client_for(driver) as client:
        body = {"prompt": prompt, "max_tokens": 6, "temperature": 0, "return_token_ids": True}
        (choice,) = client.post("/v1/completions", json=body).json()["choices"]
    other = driver.finish(answer.id + 1)

    assert_counts_equal_vllms(driver)
    assert_nothing_amiss(driver)
    assert (other.token_ids, other.text) == (choice["token_ids"], choice["text"])
    assert driver.session.launch.capabilities.draft_text
    assert len(driver.session.launches) == 1
    ks = [driver.session.segments[segment].drafting.k for segment in answer.segments]
    assert ks == [drafting.k, 1]
    for round_ in answer.rounds:
        assert len(round_.draft_ids) == len(round_.target_probs) == round_.drafted
        assert round_.drafted <= driver.session.segments[round_.segment].drafting.k
    assert answer.tally.accepted > 0


# Random weights stand in for EAGLE-3 here so that check_release.py can run it on old releases.
@pytest.mark.parametrize("method", ["eagle3", "ngram", "suffix"])
def test_counts_equal_vllms_and_tokens_the_apis_while_k_changes(method):
    with Driver(rig_options(method, k=4, max_k=5, raw=True)) as driver:
        check_counts_while_k_changes(driver)
    if driver.options.drafting.copies_from_text:
        assert_what_if_drafts(driver.session.requests[1], driver.options.drafting, driver.session)
