"""A schedule of k by batch size is given only once it has been launched and has won."""

import json
from dataclasses import replace

import pytest

from specview.engine.drafters.methods import SCHEDULE
from specview.engine.live.feed import Feed
from specview.engine.live.source import EngineOptions
from specview.engine.sweep import timing
from specview.engine.sweep.state import SweepState
from specview.inspector.terminal.sweep.data import outcome_json
from specview.sessions.model import events as ev
from specview.sessions.model.session import Session
from specview.sessions.report.document import Sentence, ShellCommand
from specview.sessions.report.sweep import answer_blocks
from specview.sessions.speed.outcome import outcome_of
from tests.engine.sweep.scripted import Script, plan_of
from tests.engine.sweep.test_resume import recorded, resume
from tests.engine.sweep.test_runner import speculative_config

COSTS = {1: 1.0, 2: 1.0, 4: 2.5}  # of a round at k=3, which gives 1.5 tokens


@pytest.fixture
def plan(tmp_path, monkeypatch):
    monkeypatch.setattr(timing, "_LOG_LAG_SECONDS", 0)
    (tmp_path / "config.json").write_text('{"model_type": "qwen3"}')
    plan = plan_of(ks=(3,), concurrencies=tuple(COSTS), repeats=2, max_tokens=24)
    return replace(plan, options=EngineOptions("vllm", str(tmp_path)))


def script_of(penalty=1.0, costs=COSTS):
    """Under a schedule the largest batch runs as with no drafter, and all is `penalty` slower."""
    script = Script(cost=lambda k, concurrency: costs[concurrency])

    def follow_the_schedule(source):
        ranges = source.options.drafting.options.get(SCHEDULE, ())
        for first, last, k in ranges:
            if first <= source.concurrency <= last:
                source.k = k

    script.on_answer = follow_the_schedule
    script.slowdown = lambda options, prompt: penalty if SCHEDULE in options.drafting.options else 1
    return script


def schedule_json(sweep):
    return outcome_json(sweep.plan, sweep.outcome, sweep.session, None)["schedule"]


def test_a_schedule_that_wins_its_launch_is_given_and_changes_no_decision(plan):
    sweep = (script := script_of()).run(plan)
    assert [k for k, _ in script.started] == [0, 3, 3] and sweep.outcome.complete
    schedule = schedule_json(sweep)
    assert schedule["ranges"] == [[1, 2, 3], [3, 4, 0]]
    assert speculative_config(schedule["command"])[SCHEDULE] == schedule["ranges"]
    speedups = [part["speedup"] for part in schedule["speedups"]]
    assert schedule["against"]["k"] == 3
    assert speedups == pytest.approx([1, 1, 2.5 / 1.5], rel=0.03)
    assert ShellCommand(schedule["command"]) in answer_blocks(sweep.outcome)
    assert [decision.chosen.k for decision in sweep.outcome.decisions] == [3, 3, 0]
    assert len(sweep.outcome.rows) == 6


def test_a_schedule_that_loses_its_launch_is_withheld(plan):
    sweep = script_of(penalty=1.4).run(plan)
    assert schedule_json(sweep) is None
    last = answer_blocks(sweep.outcome)[-1]
    assert isinstance(last, Sentence) and "No schedule of k by batch size is given" in last.words
    assert SCHEDULE not in str(answer_blocks(sweep.outcome))


def test_no_schedule_is_launched_where_one_k_is_as_good_everywhere(plan):
    sweep = (script := script_of(costs={1: 1.0, 2: 1.0, 4: 1.55})).run(plan)
    assert len(script.started) == 2 and sweep.outcome.schedule is None


@pytest.mark.parametrize(
    ("config", "reason"),
    [({"model_type": "nemotron_h"}, "Mamba2"), ({"linear_conv_kernel_dim": 4}, "wrong state")],
)
def test_no_schedule_is_launched_where_it_is_unsafe(plan, tmp_path, config, reason):
    (tmp_path / "config.json").write_text(json.dumps(config))
    sweep = (script := script_of()).run(plan)
    assert len(script.started) == 2 and reason in sweep.outcome.plan_limits[-1]


def test_a_sweep_cut_in_the_schedules_launch_gives_none_and_resumes_with_it(plan):
    script_of().run(plan, feed := Feed())
    events = feed.drain()
    trials = [at for at, event in enumerate(events) if isinstance(event, ev.Trial)]
    earlier = Session(events[: trials[-1]])
    assert outcome_of(earlier).schedule.as_json() is None
    [job] = SweepState(plan, earlier).jobs
    assert [(pass_.setting.is_schedule, pass_.setting.load.concurrency) for pass_ in job] == [
        (True, 4)
    ]


def test_a_recording_keeps_its_schedule_and_needs_no_further_launch(plan):
    outcome = resume(recorded(plan, script_of()), plan, idle := Script())
    assert idle.started == [] and outcome.schedule.as_json()["ranges"] == [[1, 2, 3], [3, 4, 0]]
