"""Resident drafters when things go wrong, on the fake vLLM."""

import os
import signal

import pytest

from specview.sessions.model import events as ev
from specview.sessions.model.settings import NO_DRAFTER, Drafting
from tests.engine.vllm.fake.options import DRAFTING
from tests.engine.vllm.processes import marked
from tests.engine.vllm.resident_counts import put_in_use
from tests.engine.vllm.truth import after_rounds

NGRAM = Drafting("ngram", None, 3)
BOTH = (DRAFTING, NGRAM)
RACE = {"residents": BOTH, "race": True, "drafting": NO_DRAFTER}


def launches(driver):
    return [event for event in driver.events if isinstance(event, ev.LaunchStarted)]


def has_residents(driver):
    return "residents" in driver.session.launch.ready.details


def said(driver):
    return " ".join(f"{notice.message} {notice.next_step}" for notice in driver.session.notices)


def draftings_of(driver, answer):
    return [driver.session.segments[number].drafting for number in answer.segments]


def test_an_answer_goes_on_through_a_switch_with_each_round_labelled(fake):
    driver = fake(residents=BOTH, step_seconds=0.01)
    changes = {3: NGRAM, 20: NO_DRAFTER}
    actions = {at: lambda to=to: driver.source.configure(to) for at, to in changes.items()}
    with after_rounds(driver, actions):
        answer = driver.ask("Go", 120)
    assert draftings_of(driver, answer) == [DRAFTING, NGRAM, NO_DRAFTER]
    assert [round_.seconds for round_ in answer.rounds].count(None) == 3  # each is a prefill
    assert len(launches(driver)) == 1
    assert not any(isinstance(event, ev.RaceStarted | ev.RaceDrafts) for event in driver.events)


def test_a_race_scores_every_position_until_a_drafter_is_put_in_use(fake):
    driver = fake(**RACE)
    driver.ask("Go", 12)
    put_in_use(driver, NGRAM)
    assert any(round_.drafted for round_ in driver.ask("Go", 12).rounds)
    raced = [event for event in driver.events if isinstance(event, ev.RaceDrafts)]
    assert [(event.request, event.position) for event in raced] == [(1, at) for at in range(1, 12)]


@pytest.mark.parametrize(
    ("faults", "changes", "cause"),
    [
        ("no-roster", {}, "did not report the resident"),
        ("silent-probe", {}, "did not report the resident"),
        ("", {"version": "0.34.0"}, "need vLLM 0.35 or newer"),
        ("", {"env": {"SPECVIEW_NO_PROBE": "1"}, "max_k": 3}, "SPECVIEW_NO_PROBE is set"),
        ("", {"residents": (DRAFTING, Drafting("mtp", "broken", 3))}, "vocabular"),
    ],
)
def test_a_race_that_cannot_start_runs_its_first_drafter_and_says_why(fake, faults, changes, cause):
    driver = fake(faults, **RACE | changes)
    driver.wait_for(lambda: "could not be made resident" in said(driver))
    answer = driver.ask("Go", 12)
    assert (answer.tokens, draftings_of(driver, answer)) == (12, [DRAFTING])
    assert cause in said(driver) and not has_residents(driver)


def test_a_crash_comes_back_without_residents(fake, tmp_path):
    driver = fake(residents=BOTH)
    driver.wait_until_ready()
    assert has_residents(driver)
    core = next(process for process in marked(str(tmp_path)) if process.name() == "sleep")
    os.kill(core.pid, signal.SIGKILL)
    driver.wait_for(lambda: driver.session.launch.ended)
    driver.source.start()
    assert driver.ask("Go", 6).tokens == 6
    assert "without them" in said(driver) and not has_residents(driver)


def test_another_drafter_restarts_and_says_how_to_have_it_instant(fake):
    driver = fake(residents=BOTH)
    driver.wait_until_ready()
    other = Drafting("dflash", "me/other", 3)
    assert driver.source.needs_restart(other)
    for drafting, number in ((other, 2), (NGRAM, 3)):
        driver.source.configure(drafting)
        driver.wait_for(lambda n=number: len(launches(driver)) == n and driver.session.launch.ready)
        assert has_residents(driver) is (drafting == NGRAM)
    assert "--resident --method dflash=me/other" in said(driver)
