"""The gate on real, sampled answers of a real model, drafted by noisy copies of itself."""

import pytest

from specview.engine.live.source import EngineOptions
from specview.inspector.cli.main import main
from specview.sessions.model.settings import Drafting, Sampling
from specview.sessions.store.writer import Recorder
from tests.rig import SMALL
from tests.support.driver import Driver

pytestmark = pytest.mark.engine
PROMPTS = ("A tide is", "def sort(items):", "Once upon a time")


def seeded_runs(path, drafter, seeds):
    """Each seed's answers are a segment."""
    options = EngineOptions("torch", SMALL, Drafting("draft_model", drafter, 1), raw=True)
    with Driver(options, Recorder.create(path)) as driver:
        driver.wait_until_ready()
        for seed in seeds:
            for text in PROMPTS:
                driver.ask(text, 14, Sampling(0.8, seed=seed))
    return [
        f"{path}:{segment.id}"
        for segment in driver.session.segments.values()
        if segment.tally.rounds
    ]


def blurred(folder, noise):
    """The target, with that share of each matrix's spread added as noise."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model, generator = AutoModelForCausalLM.from_pretrained(SMALL), torch.Generator().manual_seed(0)
    for weight in model.model.layers.parameters():
        if weight.dim() == 2:
            weight.data += noise * weight.std() * torch.randn(weight.shape, generator=generator)
    model.save_pretrained(folder)
    AutoTokenizer.from_pretrained(SMALL).save_pretrained(folder)
    return str(folder)


def test_a_worse_drafter_regresses_and_the_same_one_at_most_once_in_20_seeded_runs(tmp_path):
    old, *same = seeded_runs(tmp_path / "same", blurred(tmp_path / "good", 0.15), range(21))
    [worse] = seeded_runs(tmp_path / "worse", blurred(tmp_path / "bad", 0.6), [0])
    statuses = [main(["compare", old, new, "--fail-on", "length=5%"]) for new in (worse, *same)]
    # Three short answers vary by more than the limit, so some runs are rightly undecided.
    assert statuses[0] == 3 and len(same) == 20 and statuses[1:].count(3) <= 1, statuses
    assert 0 in statuses
