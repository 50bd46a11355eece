"""What-if rounds from a recording with no drafter, against a real launch at each k.

Eleven launches, so `make test-whatif` runs it and `make test` does not. WHATIF_RECORDINGS names a
folder in which the launches' recordings are kept from one run to the next.
"""

import os
from functools import partial
from pathlib import Path

import pytest
from msgspec.structs import replace

from specview.sessions import load
from specview.sessions.model.settings import NO_DRAFTER, Drafting
from specview.sessions.whatif.settings import ngram_options
from specview.sessions.whatif.table import what_if
from tests.engine.vllm.rig.replays import assert_what_if_gives
from tests.rig import SMALL, rig_options
from tests.support.driver import Driver
from tests.support.made_up import record

pytestmark = pytest.mark.rig

CODE = """def {0}(numbers):
    total = 0
    for n in numbers:
        total += {1}
    return total"""
PROMPTS = [
    *(
        f"Add a docstring. Reply with only the code.\n\n{CODE.format(*parts)}"
        for parts in (("add_up", "n"), ("add_squares", "n * n"))
    ),
    "Why is the sea salty?",
    "List the days of the week, each with a sentence that starts 'On that day'.",
]
TOKENS, LOW, HIGH = 64, 2, 4
SETTINGS = {
    "ngram": Drafting("ngram", options=ngram_options(2, 4)),
    "suffix": Drafting("suffix"),
    "draft_model": Drafting("draft_model", SMALL.removesuffix("-Instruct")),
    "eagle3": Drafting("eagle3", "bundled"),
    "dflash": Drafting("dflash", "bundled"),
}


def launch(folder, drafting):
    path = folder / f"{drafting.method}-{drafting.k}.jsonl"
    if not path.exists():
        in_turn = drafting.method in ("none", "suffix")  # suffix remembers earlier answers
        fields = {"drafting": drafting, "max_k": drafting.k, "dtype": "float32"}
        fields |= {"concurrency": 1 if in_turn else len(PROMPTS), "probabilities": False}
        with Driver(rig_options("none", **fields)) as driver:
            driver.wait_until_ready()
            for number in [driver.submit(prompt, TOKENS) for prompt in PROMPTS]:
                assert driver.finish(number).ended.reason != "error", driver.story()
        record(path, driver.events)
    return load(path).session


@pytest.fixture(scope="module")
def launched(tmp_path_factory):
    folder = os.environ.get("WHATIF_RECORDINGS") or tmp_path_factory.mktemp("launches")
    return partial(launch, Path(folder))


@pytest.mark.parametrize("k", [LOW, HIGH])
@pytest.mark.parametrize("method", SETTINGS)
def test_the_rounds_equal_those_of_a_launch_at_that_k(launched, method, k):
    drafting = SETTINGS[method]
    plain, real = launched(NO_DRAFTER), launched(replace(drafting, k=k))
    row = assert_what_if_gives(
        [*real.requests.values()], replace(drafting, k=k), plain, plain.requests.values()
    )
    print(f"{method} k={k}: {row.figures.rounds} rounds, {row.figures.accepted} tokens accepted")
    assert row.figures.accepted >= 20


@pytest.mark.parametrize("method", SETTINGS)
def test_the_estimate_for_a_lower_k_is_within_5_percent_of_a_launch(launched, method):
    drafting = SETTINGS[method]
    low, high = (launched(replace(drafting, k=k)) for k in (LOW, HIGH))
    [row] = what_if(high, families=[], ks=[LOW]).rows
    real = low.current_segment.tally.mean_accepted_length
    print(f"{method}: {row.figures.mean_accepted_length:.3f} ± {row.error} for {real:.3f}")
    assert row.figures.mean_accepted_length == pytest.approx(real, rel=0.05)
