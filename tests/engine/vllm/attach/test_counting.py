import time

import pytest

from specview.engine.live.feed import Feed
from specview.engine.vllm.attach.identity import MetricsReading
from specview.engine.vllm.attach.ledger import ReplicaLedger
from specview.sessions.acceptance.fleet import standings
from specview.sessions.inputs import load_file
from specview.sessions.inputs.metrics import parse_metrics
from specview.sessions.model.session import Session
from specview.sessions.store.writer import Recorder
from tests.engine.vllm.attach.fake_vllm import Engine, page


def totals(segment):
    tally = segment.tally
    return tally.rounds, tally.drafted, tally.accepted, tally.accepted_at


def wait_for_polls(driver, server, polls):
    target = len(server.seen) + polls
    driver.wait_for(lambda: len(server.seen) >= target)


def test_only_what_happens_after_attaching_is_counted(serve, attach):
    server = serve(Engine().step(3, times=1000))
    driver = attach(server.url)
    server.engines[0].step(2, 1, 0, times=10)
    driver.wait_for_rounds(30)
    assert totals(driver.segments[0]) == (30, 90, 30, [20, 10, 0])
    assert "1,000 rounds, accepted length 4.00" in driver.notices("left out")[0].message
    started = driver.session.launch.started
    assert (started.kind, started.model, started.drafting.k) == ("observe", "org/model", 3)
    assert not driver.session.launch.capabilities.draft_text


def test_closing_takes_a_last_reading_and_the_recording_holds_it(serve, attach, tmp_path):
    server = serve()
    driver = attach(server.url, interval=3600, recorder=Recorder.create(tmp_path / "a.jsonl"))
    server.engines[0].step(1, times=7)
    driver.close()
    (replayed,) = load_file(tmp_path / "a.jsonl").session.segments.values()
    assert totals(replayed) == totals(driver.segments[0]) == (7, 21, 7, [7, 0, 0])


def test_idle_time_does_not_lower_the_speed(serve, attach):
    server = serve()
    driver = attach(server.url)
    wait_for_polls(driver, server, 4)
    server.engines[0].step(2, 2, seconds=0.001)
    driver.wait_for_rounds(2)
    wait_for_polls(driver, server, 4)
    assert driver.segments[0].tokens_per_second == pytest.approx(6000)
    assert len(driver.segments[0].windows()) == 1


def test_a_stall_that_spans_readings_does_not_raise_the_speed():
    feed, engine = Feed(), Engine()
    ledger = ReplicaLedger(feed, 1, "replica", engine.model)
    for second in range(4):
        if second == 3:
            engine.step(1, seconds=2.5).step(1, times=49)
        ledger.take(MetricsReading(parse_metrics(page(engine)), second))
    assert Session(feed.drain()).current_segment.tokens_per_second == pytest.approx(100 / 2.99)


def test_engines_are_summed_and_models_kept_apart(serve, attach):
    engines = [Engine(2, "a", 0), Engine(2, "a", 1), Engine(4, "b"), Engine(0, "plain")]
    server = serve(*engines)
    driver, only_b = attach(server.url), attach(server.url, model="b")
    for engine in engines[:3]:
        engine.step(1, times=10)
    driver.wait_for_rounds(30)
    assert {s.started.replica: totals(s) for s in driver.segments} == {
        f"{server.name} a": (20, 40, 20, [20, 0]),
        f"{server.name} b": (10, 40, 10, [10, 0, 0, 0]),
    }
    assert [segment.started.model for segment in only_b.segments] == ["b"]


def test_a_reset_loses_nothing_and_is_noticed(serve, attach):
    server = serve(Engine().step(3, times=500))
    driver = attach(server.url)
    server.engines[0].step(1, times=10)
    driver.wait_for_rounds(10)
    server.engines = [Engine().step(2, times=5)]
    driver.wait_for_rounds(15)
    assert [totals(segment) for segment in driver.segments] == [(15, 45, 20, [15, 5, 0])]
    assert len(driver.notices("restarted")) == 1


def test_a_restart_with_another_k_starts_a_segment(serve, attach):
    server = serve(Engine(3))
    driver = attach(server.url)
    server.engines = [Engine(5).step(4, times=2)]
    driver.wait_for_rounds(2)
    assert [(s.drafting.k, s.tally.rounds) for s in driver.segments] == [(3, 0), (5, 2)]
    assert "from 3 to 5" in driver.notices("restarted")[0].message
    driver.wait_for(lambda: driver.session.drafting.k == 5)


def test_a_k_that_changes_without_a_restart_has_its_own_segment(serve, attach):
    server = serve(Engine(5).step(1, k=2, times=20))
    driver = attach(server.url)
    for done, k in enumerate((2, 5, 2), 1):
        server.engines[0].step(2, k=k, times=10)
        driver.wait_for_rounds(10 * done)
    assert {s.drafting.k: s.tally.accepted_at for s in driver.segments} == {
        2: [20, 20],
        5: [10, 10, 0, 0, 0],
    }


def test_a_page_written_in_mid_step_waits_for_the_next(serve, attach):
    server, torn = serve(), Engine().step(2, times=10)
    driver = attach(server.url)
    torn.counts["spec_decode_num_drafts_total"] -= 1
    pages = [page(Engine().step(2, times=10)), page(torn)]
    server.routes["/metrics"] = lambda request: request.reply(
        pages.pop() if pages[1:] else pages[0]
    )
    driver.wait_for_rounds(10)
    assert driver.segments[0].tally.conditional == [1, 1, 0]


def test_a_restart_is_seen_even_if_the_counters_have_passed_their_old_values(serve, attach):
    server = serve(Engine().step(1, times=5))
    server.started = time.time() - 5000
    driver = attach(server.url)
    restarted = page(Engine().step(1, times=50), started=time.time())
    server.routes["/metrics"] = lambda request: request.reply(restarted)
    driver.wait_for_rounds(1)
    assert driver.segments[0].tally.rounds == 50


def test_an_outage_is_reported_once_and_its_counts_arrive_afterwards(serve, attach):
    server = serve()
    driver = attach(server.url)
    server.stop()
    assert driver.wait_for_notice("cannot be reached").level == "warning"
    assert "refused" in standings(driver.session)[0].trouble
    server.engines[0].step(1, times=10)
    server.start()
    driver.wait_for_rounds(10)
    assert len(driver.notices("cannot be reached")) == len(driver.notices("is back")) == 1
    assert not standings(driver.session)[0].trouble


def test_a_replica_that_hangs_delays_no_other(serve, attach):
    stuck, sound = serve(), serve()
    stuck.routes["/metrics"] = lambda request: request.hang()
    driver = attach(stuck.url, sound.url, timeout=3600)
    wait_for_polls(driver, sound, 10)
    assert len(stuck.seen) == 1
    stuck.stop()


def test_a_fleet_is_watched_although_some_of_it_cannot_be(serve, attach):
    sound, plain = serve(), serve(Engine(0))
    driver = attach(plain.url, sound.url)
    assert driver.wait_for_notice("without a drafter").replica == plain.name
    plain.engines = [Engine()]
    driver.wait_for(lambda: len(driver.segments) == 2)
