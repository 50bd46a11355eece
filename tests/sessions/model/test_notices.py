"""A notice goes when it stops being true, and no sooner."""

from specview.sessions.model import events as ev
from specview.sessions.model.notices import still_true
from specview.sessions.model.session import Session
from specview.sessions.model.settings import Drafting

EAGLE, DFLASH = Drafting("eagle3", "d", 3), Drafting("dflash", "d", 7)


def launched(t, number, drafting=EAGLE, engine="vllm"):
    return [ev.LaunchStarted(t, number, engine, drafting=drafting), ev.LaunchReady(t + 1, number)]


def standing(*events):
    session = Session(events)
    return [notice.message for notice in still_true(session.notices[:], session)]


def test_a_death_stays_until_the_engine_is_ready_again():
    died = [*launched(0, 1), ev.Notice(5, "error", "It died."), ev.LaunchEnded(5, 1, "died")]
    started, ready = launched(9, 2)
    assert standing(*died, started) == ["It died."]
    assert standing(*died, started, ready) == []


def test_why_a_start_failed_stays_while_the_fallback_runs():
    failed = [*launched(0, 1), launched(5, 2, DFLASH)[0], ev.Notice(8, "error", "No memory.")]
    failed += [ev.LaunchEnded(8, 2, "failed"), ev.Notice(8, "info", "Going back.")]
    assert standing(*failed) == ["No memory.", "Going back."]
    assert standing(*failed, *launched(9, 3)) == ["No memory."]
    assert standing(*failed, *launched(9, 3), *launched(20, 4)) == []
    assert standing(*failed, *launched(9, 3, DFLASH)) == []


def test_a_pre_flight_warning_is_about_the_first_launch():
    warned = [ev.Notice(0, "warning", "Odd pair."), *launched(1, 1)]
    assert standing(*warned) == ["Odd pair."]
    assert standing(*warned, *launched(9, 2, DFLASH)) == []


def test_a_replica_that_is_back_is_no_longer_lost_and_soon_no_news():
    lost = [ev.Notice(2, "warning", f"{name} is lost.", replica=name) for name in "ab"]
    back = [
        *launched(0, 1, engine="attach"),
        *lost,
        ev.Notice(3, "info", "a is back.", replica="a"),
    ]
    assert standing(*back) == ["b is lost.", "a is back."]
    assert standing(*back, ev.LogLine(60, "")) == ["b is lost."]


def test_a_failed_recording_outlives_a_restart_and_a_stall_does_not():
    full = ev.Notice(2, "error", "The disk is full.", topic="recording")
    stall = ev.Notice(3, "warning", "It hangs.", launch=1, topic="stall")
    assert standing(*launched(0, 1), full, stall) == ["The disk is full.", "It hangs."]
    assert standing(*launched(0, 1), full, stall, *launched(9, 2)) == ["The disk is full."]
