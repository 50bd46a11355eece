"""A capture with --sample or --max-size keeps less text, and the same figures."""

import json
import time

import pytest
from msgspec.structs import replace

from specview.engine.live.feed import Feed
from specview.inspector.cli.main import main
from specview.sessions import load
from specview.sessions.inputs.prompts import read_prompts
from specview.sessions.model import events as ev
from specview.sessions.model.session import Session
from specview.sessions.store.player import Player
from specview.sessions.store.writer import Recorder
from tests.support.mixed_traffic import capture


def record(path, events, sample=1.0):
    """Returns the session that the live view would have."""
    feed = Feed(Recorder.create(path), sample=sample)
    for event in events:
        feed.emit(event)
    feed.close()
    return Session(feed.drain())


def figures(session):
    wholes = [traffic.whole for traffic in session.traffic]
    return [
        (session.rounds, session.tokens),
        [(whole.tally, whole.all_rounds, whole.counted_answers()) for whole in wholes],
        [round(whole.tokens_per_second, 3) for whole in wholes],
        [
            (request.outline.id, request.kind, request.turn, request.tokens, request.tally)
            for request in session.requests.values()
        ],
    ]


@pytest.fixture(scope="module")
def sampled(tmp_path_factory):
    path = tmp_path_factory.mktemp("sampled") / "sampled.jsonl"
    record(path, capture(), sample=0.1)
    return path


@pytest.mark.parametrize("sample", [0, 0.1, 0.5])
@pytest.mark.parametrize("shape", [{"ks": (4, 2)}, {"requests": 6, "rounds": (250, 500)}])
def test_a_samples_figures_are_those_of_all_requests_live_and_in_the_file(tmp_path, sample, shape):
    events = list(capture(**shape))
    live = record(tmp_path / "sample.jsonl", events, sample)
    record(tmp_path / "whole.jsonl", events)
    saved, whole = load(tmp_path / "sample.jsonl"), load(tmp_path / "whole.jsonl")
    assert figures(live) == figures(saved.session) == figures(whole.session)
    for by in ("kind", "temperature", "turn"):
        assert saved.breakdown(by) == whole.breakdown(by)
    with_text = [request for request in saved.requests if request["text"]]
    assert len(with_text) == pytest.approx(sample * len(whole.requests), abs=2)
    assert (tmp_path / "sample.jsonl").read_text().count("Secret") == len(with_text)


def test_answers_that_still_run_at_the_end_are_counted(tmp_path):
    events = list(capture())[:200]
    record(tmp_path / "cut.jsonl", events, sample=0)
    assert figures(load(tmp_path / "cut.jsonl").session) == figures(Session(events))


def test_the_users_own_prompts_are_never_sampled_out(tmp_path):
    events = [
        replace(event, external=False) if isinstance(event, ev.RequestStarted) else event
        for event in capture(requests=5)
    ]
    assert len(record(tmp_path / "own.jsonl", events, sample=0).requests.in_full) == 5


def test_a_full_file_grows_by_little_more_than_a_line_of_totals_a_request(tmp_path):
    events = []
    for event in capture(requests=200):
        events += [event, ev.Load(event.t, len(events), 0)]
    recorder = Recorder.create(tmp_path / "full.jsonl", max_bytes=50_000)
    for event in events:
        recorder.write([event])
    recorder.finish()
    recorder.close()
    saved = load(recorder.path).session
    assert figures(saved) == figures(Session(events))
    assert 0 < len(saved.requests.in_full) < 20
    assert recorder.path.stat().st_size < 70_000 + 200 * 420
    assert "Secret" not in recorder.path.read_text()[51_000:]


def test_the_live_view_says_when_the_file_is_full_and_keeps_no_more_text_either(tmp_path):
    feed = Feed(Recorder.create(tmp_path / "full.jsonl", max_bytes=100))
    events = list(capture(requests=5))
    assert feed.takes_clients_text
    feed.emit(*events[:2])
    while feed.takes_clients_text:
        time.sleep(0.01)
    feed.emit(*events[2:])
    feed.close()
    live = Session(feed.drain())
    assert not live.requests.in_full and figures(live) == figures(Session(events))
    assert ["--max-size" in notice.message for notice in live.notices] == [True]


def test_a_replay_of_a_sample_seeks_to_any_request(sampled):
    player = Player(sampled, chunk_events=50)
    player.index()
    for number in (100, 1, 57):
        *_, step = player.last_step_of(number)
        player.seek(step)
        assert player.session.requests[number].tally == player.whole.requests[number].tally
    player.close()


def test_whatever_needs_text_says_how_many_requests_have_it(sampled, tmp_path, capsys):
    exports = [["--format", name] for name in ("md", "html", "csv", "json", "svg", "train")]
    for command, *options in [["report"], ["whatif"], *(["export", *more] for more in exports)]:
        assert main([command, str(sampled), *options]) == 0
        assert "kept for 13 of 120 requests" in " ".join("".join(capsys.readouterr()).split())
    notes = []
    assert len(read_prompts(sampled, warn=notes.append)) == 13
    assert "13 of 120 recorded requests" in notes[0] and "--sample" in notes[1]


@pytest.mark.parametrize("name", ["1", "trace-1", "chatcmpl-trace-1", "chatcmpl-trace-1-0a1b2c3d"])
def test_export_finds_a_request_by_any_of_its_names(sampled, capsys, name):
    assert main(["export", str(sampled), "--format", "train", "--request", name]) == 0
    assert json.loads(capsys.readouterr().out)["request"] == 1


def test_a_redacted_copy_has_no_ids_and_keeps_the_kinds(sampled, tmp_path):
    copy = tmp_path / "copy.jsonl"
    assert main(["export", str(sampled), "--redact", "-o", str(copy)]) == 0
    assert "trace-" not in copy.read_text()
    assert load(copy).breakdown("kind") == load(sampled).breakdown("kind")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--probe", "p", "--sample", "10"], "not a percentage"),
        (["--probe", "p", "--sample", "101%"], "0 to 100"),
        (["--probe", "p", "--max-size", "2"], "not a size"),
        (["--probe", "p", "--sample", "5%", "--no-text"], "only one"),
        (["--max-size", "2GB"], "add --probe"),
    ],
)
def test_limits_that_cannot_work_are_refused_before_anything_starts(options, cause, capsys):
    try:
        status = main(["attach", "127.0.0.1:1", *options])
    except SystemExit as refusal:
        status = refusal.code
    assert status == 2 and cause in capsys.readouterr().err
