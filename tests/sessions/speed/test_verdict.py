"""The speed-up against decode steps that were timed between the rounds."""

import pytest

from specview.sessions.advice.advisor import advise
from specview.sessions.model import events as ev
from specview.sessions.model.session import Session
from specview.sessions.model.settings import NO_DRAFTER
from specview.sessions.report.summary import summary
from specview.sessions.speed.speedups import speedups
from tests.support.scenes import timed

LENGTH = sum(0.7**at for at in range(5))  # the true accepted length of the made-up runs


@pytest.mark.parametrize(
    ("truth", "verdict", "words"),
    [(1.6, "faster", "is faster than"), (0.6, "slower", "is slower than")],
)
def test_a_drafter_that_wins_or_loses_is_called_so(truth, verdict, words):
    (found,) = speedups(Session(timed(LENGTH / truth, tokens=1000)))
    assert (found.verdict, found.value) == (verdict, pytest.approx(truth, rel=0.08))
    assert found.sentence.startswith(f"eagle3 k=4 {words} no drafter: {found.value:.2f}× (95%: ")


def test_a_drafter_that_breaks_even_is_seldom_called_faster_or_slower():
    runs = [speedups(Session(timed(LENGTH, seed=seed)))[0] for seed in range(100)]
    assert sum(found.verdict == "within_noise" for found in runs) >= 90


def test_a_few_rounds_give_no_verdict_and_each_setting_has_its_own():
    assert not speedups(Session(timed(1, tokens=6)))
    assert [found.label for found in speedups(Session(timed(1, ks=(2, 5))))] == [
        "eagle3 k=2",
        "eagle3 k=5",
    ]


def test_the_json_has_the_speedup_of_the_printed_report():
    session = Session(timed(1, ks=(2, 5)))
    keys = ("k", "speedup", "interval", "verdict", "against")
    assert [tuple(map(one.get, keys)) for one in summary(session)["speedups"]] == [
        (k, found.value, list(found.interval), "faster", "plain_steps")
        for k, found in zip((2, 5), speedups(session), strict=True)
    ]


@pytest.mark.parametrize(
    ("truth", "verdict", "k"),
    [(1.6, "speculate", 4), (0.6, "do_not_speculate", 0), (1.0, "undecided", None)],
)
def test_the_report_and_the_advisor_decide_as_the_app_shows(truth, verdict, k):
    session = Session(timed(LENGTH / truth, tokens=1000))
    [decision], advice = summary(session)["decisions"], advise([("run", session)]).as_json()
    assert (decision["verdict"], decision["k"], advice["best_k"]) == (verdict, k, k)
    assert advice["by_k"][3]["speedup"] == pytest.approx(decision["speedup"])
    assert decision["speedup"] == speedups(session)[0].value


def test_clean_launches_overrule_decode_steps_in_the_app_as_in_the_decision():
    session = Session(timed(LENGTH / 1.6, tokens=1000))
    setting = speedups(session)[0].setting
    for number, (drafting, seconds) in enumerate([(NO_DRAFTER, 1), (setting.drafting, 2)], 50):
        session.apply(ev.LaunchStarted(0, number, "torch", setting.model, "measure", drafting))
        session.apply(
            ev.SegmentStarted(0, number, number, drafting, None, setting.load.concurrency)
        )
        session.apply(ev.Trial(0, number, 100, seconds))
        session.apply(ev.LaunchEnded(0, number))
    [shown], [decision] = speedups(session), summary(session)["decisions"]
    assert (shown.value, decision["speedup"], decision["verdict"]) == (0.5, 0.5, "do_not_speculate")


def test_among_rivals_the_interval_shown_is_above_1_just_where_the_verdict_is_faster():
    verdicts = set()
    for seed in range(40):
        for found in speedups(Session(timed(LENGTH / 1.08, ks=(3, 4, 5), seed=seed))):
            assert (found.interval[0] > 1) == (found.verdict == "faster")
            verdicts.add(found.verdict)
    assert {"faster", "within_noise"} <= verdicts
