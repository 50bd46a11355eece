import pytest

from specview.sessions.acceptance.fleet import standings
from specview.sessions.model import events as ev
from specview.sessions.model.session import Session
from tests.engine.vllm.attach.made_up_fleet import MadeUpFleet


def low(fleet, recent=True):
    return [row.replica for row in standings(Session(fleet.events), recent) if row.low]


@pytest.mark.parametrize("size", [2, 3, 100])
def test_one_bad_replica_comes_first_within_a_few_seconds(size):
    fleet = MadeUpFleet(size).run(3, chances={1: 0.35})
    first = standings(Session(fleet.events), recent=True)[0]
    assert low(fleet) == [first.replica] == ["gpu1"]
    assert first.gap == pytest.approx(first.rate - first.rest)
    assert f"against {first.rest:.0%} on the other replicas" in first.explanation


@pytest.mark.parametrize("rounds", [10, 60, 300])
def test_noise_and_different_prompts_raise_no_alarm(rounds):
    fleet = MadeUpFleet(100, seed=rounds)
    assert [low(fleet.run(1, rounds=rounds)) for _ in range(10)] == [[]] * 10


def test_a_collapse_after_a_long_healthy_run_shows_at_once():
    fleet = MadeUpFleet(10).run(200).run(5, chances={4: 0.02})
    assert (low(fleet), low(fleet, recent=False)) == (["gpu4"], [])


def test_several_bad_replicas_do_not_hide_one_another():
    fleet = MadeUpFleet(10).run(5, chances=dict.fromkeys((1, 2, 3), 0.3))
    assert sorted(low(fleet)) == ["gpu1", "gpu2", "gpu3"]


def test_a_few_unlucky_rounds_are_not_judged():
    fleet = MadeUpFleet(10).run(1, rounds=20, chances={1: 0})
    assert {row.verdict for row in standings(Session(fleet.events))} == {"too few rounds"}


def test_another_model_is_no_peer():
    fleet = MadeUpFleet(6, models={5: "other"}).run(5, chances={5: 0.2})
    assert low(fleet) == []
    assert standings(Session(fleet.events))[-1].verdict == "no peer"


def test_another_k_is_compared_at_the_first_position():
    assert low(MadeUpFleet(6, ks={5: 16}).run(5)) == []
    assert low(MadeUpFleet(6, ks={5: 16}).run(5, chances={5: 0.1})) == ["gpu5"]


def test_a_replica_that_was_never_read_has_a_row_until_it_is_back():
    session = Session(MadeUpFleet(2).run(1).events)
    session.apply(ev.Notice(2, "warning", "gpu9 cannot be reached.", replica="gpu9"))
    first = standings(session)[0]
    assert (first.replica, first.segment, first.verdict) == ("gpu9", None, "cannot be reached")
    session.apply(ev.Notice(3, "info", "gpu9 is back.", replica="gpu9"))
    assert len(standings(session)) == 2
