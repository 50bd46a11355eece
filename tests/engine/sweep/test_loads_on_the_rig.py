"""Loads share a launch of real vLLM, and a schedule of k gets one of its own."""

import pytest

from specview.engine.live.feed import Feed
from specview.engine.sweep import schedule
from specview.engine.sweep.plan import SweepPlan
from specview.engine.sweep.runner import Sweep
from specview.sessions.model.settings import Prompt, Sampling
from specview.sessions.speed.cautions import doubts
from specview.sessions.speed.pooling import schedule_measurements
from tests.rig import rig_options

pytestmark = pytest.mark.rig


def test_loads_share_a_launch_and_vllm_follows_the_schedule_on_trial(monkeypatch):
    # The rig's speeds mean nothing, so the proposal is forced. Its launch is judged as usual.
    monkeypatch.setattr(schedule, "_ranges", lambda picks: ((1, 1, 2), (2, 8, 0)))
    monkeypatch.setattr(schedule, "why_no_win", lambda picks, fixed: "")
    options = rig_options("eagle3", 2)
    prompts = [Prompt(ids=(5, 6, 7 + number), body={"ignore_eos": True}) for number in range(2)]
    plan = SweepPlan(options, [options.drafting], (1, 8), prompts, Sampling(), 12, repeats=1)
    sweep = Sweep(plan, Feed())
    sweep.run()

    assert sweep.error is None and len(sweep.session.launches) == 3
    batches = {
        row.setting.load.concurrency: row.latency.largest_batch for row in sweep.outcome.rows
    }
    assert batches[1] == 1 and 1 < batches[8] < 8  # --max-num-seqs is 4
    assert "smaller than the concurrency for every setting at concurrency 8" in " ".join(
        doubts(sweep.outcome)
    )
    alone, crowded = schedule_measurements(sweep.session)
    assert alone.tally.drafted / alone.tokens > 2 * crowded.tally.drafted / crowded.tokens
    assert "yet to be timed" not in sweep.outcome.schedule.objection
