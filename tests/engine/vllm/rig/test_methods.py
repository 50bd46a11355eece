"""Each drafting method, under async scheduling. draft_model is in test_real_pair.py."""

import pytest
from msgspec.structs import replace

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


@pytest.mark.parametrize(
    "method", ["eagle3", "mtp", "gemma4-mtp", "dflash", "dspark", "ngram", "suffix"]
)
def test_counts_equal_vllms_and_tokens_the_apis_while_k_changes(method):
    options = rig_options(method, k=4, max_k=5, raw=True)
    with Driver(options) as driver:
        driver.wait_until_ready()
        lower = {2: lambda: driver.source.configure(replace(options.drafting, k=1))}
        with after_rounds(driver, lower):
            answer = driver.ask(PROMPT, 32)
        with client_for(driver) as client:
            body = {"prompt": PROMPT, "max_tokens": 6, "temperature": 0, "return_token_ids": True}
            (choice,) = client.post("/v1/completions", json=body).json()["choices"]
        other = driver.finish(answer.id + 1)

        assert_counts_equal_vllms(driver)
        assert_nothing_amiss(driver)
    assert (other.token_ids, other.text) == (choice["token_ids"], choice["text"])
    assert driver.session.launch.capabilities.draft_text
    assert len(driver.session.launches) == 1
    ks = [driver.session.segments[segment].drafting.k for segment in answer.segments]
    assert ks == [4, 1]
    for round_ in answer.rounds:
        assert len(round_.draft_ids) == len(round_.target_probs) == round_.drafted
        assert round_.drafted <= driver.session.segments[round_.segment].drafting.k
    assert answer.tally.accepted > 0
