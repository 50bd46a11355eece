"""The gate on real vLLM's rounds, where its rejection sampler sets how good the drafter is."""

import pytest
from msgspec.structs import replace

from specview.inspector.cli import main
from specview.sessions.recording.writer import Recorder
from specview.sessions.settings import Sampling
from tests.rig import SYNTHETIC, rig_drafting, rig_options
from tests.support.driver import Driver

pytestmark = pytest.mark.rig
PROMPTS = ("Name a colour.", "Count to ten.", "Write a poem.", "Add two numbers.")


def seeded_runs(path, seeds, rates):
    """Each seed's answers are a segment."""
    options = SYNTHETIC | {"synthetic_acceptance_rates": rates}
    drafting = replace(rig_drafting("eagle3", len(rates)), options=options)
    launch = rig_options("eagle3", drafting=drafting, max_k=len(rates), concurrency=len(PROMPTS))
    with Driver(launch, Recorder.create(path)) as driver:
        driver.wait_until_ready()
        for seed in seeds:
            for number in [driver.submit(text, 32, Sampling(1.0, seed=seed)) for text in PROMPTS]:
                driver.finish(number)
    return [f"{path}:{one.id}" for one in driver.session.segments.values() if one.tally.rounds]


def test_the_same_drafter_passes_19_seeded_runs_in_20_and_a_worse_one_fails(tmp_path):
    old, *same = seeded_runs(tmp_path / "same", range(21), [0.8, 0.6, 0.45])
    [worse] = seeded_runs(tmp_path / "worse", [0], [0.4, 0.15, 0.05])
    statuses = [main(["compare", old, new, "--fail-on", "length=5%"]) for new in (worse, *same)]
    assert statuses[0] == 3 and len(same) == 20 and statuses[1:].count(0) >= 19, statuses
