"""Launches that differ from the usual one."""

from pathlib import Path

import pytest
from msgspec.structs import replace

from specview.sessions.model import events as ev
from specview.sessions.model.settings import NO_DRAFTER
from tests.engine.vllm.truth import (
    after_rounds,
    assert_counts_equal_vllms,
    our_totals,
    vllm_totals,
)
from tests.rig import RIG_ENV, SMALL, rig_options
from tests.support.driver import Driver

pytestmark = pytest.mark.rig

PROMPT = "Repeat five times: red green blue, red green blue, red green blue,"


def test_own_classes_run_and_a_failure_in_scoring_costs_only_the_probabilities(tmp_path):
    flags = ("--scheduler-cls", "saboteur.Scheduler", "--worker_extension_cls=saboteur.Extension")
    path = f"{Path(__file__).parent}:{RIG_ENV['PYTHONPATH']}"
    env = {"PYTHONPATH": path, "SABOTEUR_FOLDER": str(tmp_path)}
    with Driver(rig_options("eagle3", flags=flags, env=env)) as driver:
        with after_rounds(driver, {2: (tmp_path / "break").touch}):
            answer = driver.ask("Go on", 24)
        assert_counts_equal_vllms(driver)
    assert (answer.ended.reason, len(answer.token_ids)) == ("length", 24)
    assert answer.rounds[1].target_probs and not answer.rounds[-1].target_probs
    assert all(len(round_.draft_ids) == round_.drafted for round_ in answer.rounds)
    assert "sabotaged" in driver.session.notices[-1].detail
    assert (tmp_path / "scheduled").exists()
    assert any("saboteurs_method" in line for line in driver.session.log)


def test_a_measured_launch_has_no_probe_and_its_counts_are_in_when_it_goes_idle():
    with Driver(rig_options("eagle3", k=3, kind="measure", concurrency=2)) as driver:
        numbers = [driver.submit(f"Question {n}", 8) for n in range(2)]
        answers = [driver.finish(number) for number in numbers]
        assert our_totals(driver) == vllm_totals(driver) != {}
    reports = [event for event in driver.events if isinstance(event, ev.Counts | ev.RequestEnded)]
    assert isinstance(reports[-1], ev.RequestEnded)
    launch = driver.session.launch
    assert "probe" not in " ".join(launch.started.command)
    assert launch.ready.details["drafter attention"] == "CPU_ATTN"
    for answer in answers:
        assert len(answer.token_ids) == 8 and answer.text
        assert all(round_.estimated for round_ in answer.rounds)


def test_an_answer_goes_on_unchanged_through_a_failed_start_and_another_method():
    quiet = ("--disable-log-stats",)
    # With room above k, the failed start would be tried once more.
    options = rig_options("ngram", k=2, max_k=2, dtype="float32", raw=True, flags=quiet)
    unknown = replace(options.drafting, method="telepathy", drafter=SMALL)
    with Driver(options) as driver:
        whole = driver.ask(PROMPT, 16)
        launches = driver.session.launches
        with after_rounds(driver, {2: lambda: driver.source.configure(unknown)}):
            number = driver.submit(PROMPT, 16)
            driver.wait_for(lambda: 3 in launches)
        driver.source.configure(NO_DRAFTER)
        pieced = driver.finish(number)
    assert (pieced.token_ids, pieced.text) == (whole.token_ids, whole.text)
    methods = [driver.session.segments[segment].drafting.method for segment in pieced.segments]
    assert methods == ["ngram", "none"]
    assert (pieced.rounds[-1].drafted, pieced.rounds[-1].estimated) == (0, False)
    assert launches[3].started.drafting == options.drafting
    (error,) = [notice for notice in driver.session.notices if notice.level == "error"]
    assert "drafting method" in error.message and "telepathy" in error.detail
