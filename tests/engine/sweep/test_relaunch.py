"""With no --launches, only a close decision costs more launches."""

from itertools import pairwise

import pytest

from specview.engine.live.feed import Feed
from specview.sessions.model import events as ev
from specview.sessions.model.session import Session
from specview.sessions.speed.decision import decisions
from specview.sessions.speed.outcome import outcome_of
from tests.engine.sweep.scripted import Script, plan_of
from tests.support import seeded_sweeps as seeded

PLAN = plan_of(ks=(2, 3, 4), relaunches=True)


def with_speedups(speedups):
    """From k=2 up, the scripted engine gives 1.5 tokens a round."""
    return Script(cost=lambda k, concurrency: 1.5 / speedups[k])


def launched(script):
    return [k for k, _ in script.started]


@pytest.mark.parametrize(("best", "verdict"), [(1.45, "speculate"), (0.7, "do_not_speculate")])
def test_a_clear_decision_takes_one_launch_of_each_setting(best, verdict):
    script = with_speedups({2: 0.6, 3: best, 4: 0.6})
    [decision] = decisions(script.run(PLAN).session)
    assert (decision.verdict, launched(script)) == (verdict, [0, 2, 3, 4])


def test_a_close_decision_launches_the_baseline_and_the_leader_until_it_is_made():
    script = with_speedups({2: 0.6, 3: 1.12, 4: 0.6})
    sweep = script.run(PLAN)
    [decision] = decisions(sweep.session)
    assert (decision.verdict, decision.chosen.k) == ("speculate", 3)
    again = launched(script)[4:]
    assert again in ([0, 3] * rounds for rounds in (1, 2, 3))
    assert "launching baseline and ngram k=3 again" in sweep.session.notices[0].message
    assert sweep.progress.most_launches == 16


@pytest.mark.parametrize(("ks", "launches"), [((3,), 10), ((2, 3, 4), 16)])
def test_a_tie_ends_undecided_and_finished_when_the_budget_is_spent(ks, launches):
    script = with_speedups(dict.fromkeys(ks, 1.01))
    outcome = outcome_of(script.run(plan_of(ks=ks, relaunches=True)).session)
    assert outcome.complete and outcome.decisions[0].verdict == "undecided"
    assert len(script.started) == launches


def test_only_the_load_whose_decision_is_close_is_launched_again():
    script = Script(cost=lambda k, concurrency: 1.05 if concurrency == 1 else 1.35)
    session = script.run(plan_of(ks=(3,), concurrencies=(1, 2), relaunches=True)).session
    segments = [segment.started for segment in session.segments.values()]
    assert {segment.concurrency for segment in segments if segment.launch > 2} == {2}


def test_close_loads_share_their_relaunches_and_each_counts_a_start_once():
    script = with_speedups({3: 1.01})
    sweep = script.run(plan_of(ks=(3,), concurrencies=(1, 2, 4), relaunches=True))
    assert launched(script) == [0, 3] * 5 and sweep.progress.most_launches == 10
    assert {(row.measured.launches, row.measured.repeats) for row in sweep.outcome.rows} == {
        (5, 15)
    }


def test_a_recording_cut_in_a_relaunch_is_unfinished_and_resumes_to_the_same_launches():
    speedups, feed = {2: 0.6, 3: 1.01, 4: 0.6}, Feed()
    (whole := with_speedups(speedups)).run(PLAN, feed)
    events = feed.drain()
    starts = [at for at, event in enumerate(events) if isinstance(event, ev.LaunchStarted)]
    earlier = Session(events[: starts[5]])
    assert not outcome_of(earlier).complete
    (resumed := with_speedups(speedups)).run(PLAN, Feed(resume=earlier), earlier)
    assert launched(resumed) == launched(whole)[5:]


def swept_in_turn(*plans):
    """Runs the first plan, resumes it with each later one, and gives the rival's row after each."""
    session, rows = Session(), []
    for plan in plans:
        sweep = with_speedups({3: 1.01}).run(plan, Feed(resume=session), session)
        session = sweep.session
        rows += [row for row in sweep.outcome.rows if row.setting.k]
    return rows


@pytest.mark.parametrize("launches", [1, 2, 5])
def test_a_resume_that_measures_nothing_leaves_the_interval_as_it_was(launches):
    before, after = swept_in_turn(
        plan_of(ks=(3,), relaunches=True), plan_of(ks=(3,), launches=launches)
    )
    assert before.looks == after.looks == 5
    assert after.comparison.interval == before.comparison.interval


def test_launches_added_after_a_result_count_as_another_look():
    [at_once] = swept_in_turn(plan_of(ks=(3,), launches=3))
    _, in_two_steps = swept_in_turn(plan_of(ks=(3,)), plan_of(ks=(3,), launches=3))
    assert (at_once.looks, in_two_steps.looks) == (1, 2)
    assert in_two_steps.comparison.interval[0] < at_once.comparison.interval[0]


def test_the_advisors_pick_stands_through_the_relaunches():
    script = Script(cost=lambda k, concurrency: 1.3 + 0.05 * k)
    feed = Feed()
    script.run(plan_of(ks=range(1, 8), fast=True, relaunches=True), feed)
    plans = [event for event in feed.drain() if isinstance(event, ev.SweepPlanned)]
    assert len(script.started) > 4
    for before, after in pairwise(plans):
        kept = {(entry.setting, entry.predicted) for entry in after.settings}
        assert {(entry.setting, entry.predicted) for entry in before.settings} <= kept


def test_seeded_sweeps_seldom_name_a_false_winner_and_cover_the_truth():
    sweeps = seeded.seeded_sweeps([1.0] * 2, 0.05, runs=200)
    assert seeded.share_with_a_winner(sweeps) <= 0.05
    assert seeded.share_of_all_covered(sweeps) >= 0.9


def test_seeded_sweeps_find_a_true_gain_and_need_no_relaunch_for_a_clear_one():
    assert seeded.share_found(seeded.seeded_sweeps([1.3] + [1.0] * 4, 0.03, runs=40)) >= 0.9
    clear = seeded.seeded_sweeps([2.0] + [1.0] * 4, 0.05, runs=40)
    assert {sweep.launches for sweep in clear} == {6} and seeded.share_found(clear) == 1
