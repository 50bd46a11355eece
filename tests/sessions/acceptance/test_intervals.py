import pytest

from specview.sessions.acceptance import intervals
from specview.sessions.model import events as ev
from specview.sessions.model.session import Session
from tests.support.coverage import coverage
from tests.support.made_up import made_up_run
from tests.support.mixed_traffic import agent_capture


@pytest.mark.parametrize("answers", [5, 15])
def test_intervals_cover_the_truth_although_rounds_of_an_answer_are_alike(answers):
    ours, as_if_independent = coverage(answers, (14, 6), runs=400)
    assert all(0.92 <= share <= 0.985 for share in ours), ours
    assert as_if_independent < 0.8


@pytest.mark.parametrize(
    ("degrees", "quantile"), [(1, 12.706), (1.5, 6.017), (2.5, 3.575), (7, 2.365), (100, 1.984)]
)
def test_student_t_matches_the_tables(degrees, quantile):
    assert intervals.student_t(degrees) == pytest.approx(quantile, rel=0.03)


def test_timed_repeats_of_greedy_answers_are_not_new_evidence():
    segment = Session(made_up_run(answers=12)).segments[1]
    as_if_new = intervals.per_position(segment)[0]
    for repeat in range(4):
        segment.trials.append(ev.Trial(0, 1, 180, 1.0, repeat))
    found = intervals.per_position(segment)[0]
    assert found.high - found.low > 1.8 * (as_if_new.high - as_if_new.low)


def test_few_answers_come_with_a_caveat():
    few, many = (Session(made_up_run(answers=count)).segments[1] for count in (2, 5))
    assert "only 2 different answers" in intervals.caveat(few)
    assert intervals.caveat(many) == ""


def test_intervals_cover_the_truth_although_turns_of_a_conversation_are_alike():
    covered = 0
    for seed in range(40):
        session = Session(agent_capture(seed, conversations=8, turns=25, rounds=12))
        first_position = intervals.per_position(session.traffic[0].whole)[0]
        covered += first_position.low <= 0.7 <= first_position.high
    assert covered >= 35


def test_a_few_long_conversations_are_named_as_too_few():
    session = Session(agent_capture(conversations=2, turns=10))
    assert "only 2 different conversations" in intervals.caveat(session.traffic[0].whole)
