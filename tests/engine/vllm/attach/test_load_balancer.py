"""Several servers behind one URL are refused, and one server that restarts is not."""

import itertools
import json
import random
import time

import pytest

from specview.engine.live.feed import Feed
from specview.engine.vllm.attach.identity import MetricsReading, SeveralServers
from specview.engine.vllm.attach.ledger import ReplicaLedger
from specview.inspector.cli.main import main
from specview.sessions.acceptance.fleet import standings
from specview.sessions.inputs import load_file
from specview.sessions.inputs.metrics import parse_metrics
from specview.sessions.model import events as ev
from specview.sessions.model.session import Session
from specview.sessions.store.writer import Recorder, saved_recordings
from tests.engine.vllm.attach.fake_vllm import Engine, page


def having_done(rounds, started=None):
    return page(Engine().step(1, times=rounds), started=started)


def balance(server, pages):
    server.routes["/metrics"] = lambda request: request.reply(next(pages))


def rounds_in(session):
    return sum(segment.tally.rounds for segment in session.segments.values())


def read_in_turn(ledger, *pages):
    """A second apart, and with no check in between, as from Prometheus."""
    for second, (text, started) in enumerate(pages):
        ledger.take(MetricsReading(parse_metrics(text), second, started))


@pytest.mark.parametrize("started", [(None, None), (1.7e9, 1.8e9)])
@pytest.mark.parametrize("order", ["in turn", "at random"])
def test_a_balancer_is_refused_before_anything_is_counted(serve, capsys, started, order):
    pages = [having_done(100, started[0]), having_done(700_000, started[1])]
    server, at_random = serve(), iter(random.Random(1).choices(pages, k=99))
    balance(server, itertools.cycle(pages) if order == "in turn" else at_random)
    assert main(["attach", server.url, "--headless", "--duration", "5"]) == 1
    said = " ".join(capsys.readouterr().err.split())
    assert "load balancer" in said and "each server's own URL" in said
    assert not saved_recordings()


def test_a_balancer_that_chooses_once_for_each_connection_is_refused(serve, refusal):
    server, pages, chosen = serve(), itertools.cycle([having_done(5), having_done(9)]), {}

    def by_connection(request):
        if request not in chosen:  # one handler serves a whole connection
            chosen[request] = next(pages)
        request.reply(chosen[request])

    server.routes["/metrics"] = by_connection
    assert "load balancer" in refusal(server.url).message


@pytest.mark.parametrize("other", [3, 900, 700_000])
def test_a_server_that_joins_later_ends_the_watch_and_leaves_no_count(
    serve, attach, tmp_path, other
):
    server = serve(Engine().step(1, times=100))
    driver = attach(server.url, recorder=Recorder.create(tmp_path / "run.jsonl"))
    balance(server, itertools.cycle([having_done(other), having_done(100)]))
    driver.wait_for(lambda: driver.session.launch.ended)
    driver.close()
    recorded = load_file(tmp_path / "run.jsonl").session
    assert rounds_in(driver.session) == rounds_in(recorded) == 0
    (notice,) = driver.notices("load balancer")
    assert (notice.level, recorded.launch.ended.reason) == ("error", "failed")
    assert not driver.notices("restarted")


def test_the_other_servers_are_still_counted(serve, attach):
    balancer, sound = serve(), serve()
    balance(balancer, itertools.cycle([having_done(5), having_done(9)]))
    driver = attach(balancer.url, sound.url)
    assert "keeps trying" not in driver.wait_for_notice("load balancer").next_step
    sound.engines[0].step(1, times=10)
    driver.wait_for_rounds(10)
    troubles = {row.replica: row.trouble for row in standings(driver.session)}
    assert "load balancer" in troubles[balancer.name] and not troubles[sound.name]


@pytest.mark.parametrize(
    "readings",
    [
        [(100, None), (900, None)] * 4,
        [(700_000, None), (600_000, None)],
        [(100, 1.7e9), (900, 1.8e9), (100, 1.7e9)],
    ],
)
def test_a_balancer_that_stays_with_each_server_is_found_out(readings):
    feed = Feed()
    ledger = ReplicaLedger(feed, 1, "replica", "org/model")
    with pytest.raises(SeveralServers):
        read_in_turn(ledger, *((having_done(rounds), started) for rounds, started in readings))
    ledger.withdraw()
    session = Session(feed.drain())
    assert rounds_in(session) == 0 and [part.tally.rounds for part in session.traffic] == [0]


def test_the_report_of_a_recording_leaves_out_what_was_withdrawn(serve, attach, tmp_path, capsys):
    server, path = serve(Engine().step(1, times=100)), tmp_path / "run.jsonl"
    driver = attach(server.url, recorder=Recorder.create(path))
    balance(server, itertools.repeat(having_done(877)))
    driver.wait_for_rounds(777)
    balance(server, itertools.cycle([having_done(100), having_done(877)]))
    driver.wait_for(lambda: driver.session.launch.ended)
    driver.close()
    assert main(["report", str(path), "--json"]) == 0
    assert not any(segment["rounds"] for segment in json.loads(capsys.readouterr().out)["segments"])


def test_a_rise_that_no_server_could_make_is_never_written():
    feed = Feed()
    ledger = ReplicaLedger(feed, 1, "replica", "org/model")
    read_in_turn(ledger, *((having_done(rounds), None) for rounds in (100, 700_000, 700_010)))
    assert [event.rounds for event in feed.drain() if isinstance(event, ev.Counts)] == [10]


@pytest.mark.parametrize("tells_its_start", [False, True])
def test_a_server_that_restarts_again_and_again_is_still_counted(serve, attach, tells_its_start):
    server = serve(Engine().step(1, times=700_000))
    server.started = time.time() if tells_its_start else None
    driver, total = attach(server.url), 0
    for outages, rounds in enumerate((40, 30, 20, 10), 1):
        server.stop()
        driver.wait_for(lambda seen=outages: len(driver.notices("cannot be reached")) >= seen)
        server.engines = [Engine().step(1, times=rounds)]
        server.started = server.started and server.started + 1
        server.start()
        total += rounds
        driver.wait_for_rounds(total)
    assert rounds_in(driver.session) == 100 and len(driver.notices("restarted")) == 4
