import hashlib
import json
from contextlib import closing

from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from specview.inspector.cli.main import main
from specview.sessions.export.source import ExportSource
from specview.sessions.inputs import load_file
from specview.sessions.model import events as ev
from specview.sessions.model import starts
from specview.sessions.model.session import Session
from specview.sessions.model.settings import Message, Prompt
from specview.sessions.store import sharing
from specview.sessions.store.player import Player
from specview.sessions.store.reader import RecordingReader
from specview.sessions.store.writer import Recorder

TOOLS = [{"type": "function", "function": {"name": "look", "description": "Looks. " * 1000}}]
RULES = "".join(f"Rule {number}: be brief. " for number in range(2000))


def agent(number):
    messages = Message("system", RULES), Message("user", f"{RULES} Question {number}")
    prompt = Prompt(messages, body={"tools": TOOLS, "stop": [f"End {number}"]})
    return ev.RequestStarted(number, number, prompt, prompt_ids=(*range(20_000), number))


def save(path, events, **options):
    with closing(Recorder.create(path, **options)) as recorder:
        recorder.write(events)
    return path


def read(path):
    with RecordingReader(path) as reader:
        return list(reader.events())


def test_a_shared_beginning_is_stored_once_and_comes_back_whole(tmp_path, capsys):
    events = [agent(number) for number in range(1, 21)]
    path = save(tmp_path / "run.jsonl", events)
    _, first, *later = path.read_bytes().splitlines()
    assert len(first) > 150_000 and max(map(len, later)) < 4000
    assert read(path) == events
    assert main(["export", str(path), "--format", "jsonl"]) == 0
    (copy := tmp_path / "copy.jsonl").write_text(capsys.readouterr().out)
    assert read(copy) == events and copy.stat().st_size < 1.1 * path.stat().st_size


def test_shortening_hashes_no_piece_for_which_hashlib_would_give_up_the_gil(monkeypatch):
    sizes = []
    blake2b = hashlib.blake2b

    class Measured:
        def __init__(self, **options):
            self.real = blake2b(**options)
            self.digest = self.real.digest

        def update(self, piece):
            sizes.append(len(piece))
            self.real.update(piece)

    monkeypatch.setattr(hashlib, "blake2b", Measured)
    sharing.Shortener()(agent(1))
    assert sum(sizes) > 200_000 and max(sizes) < 2048


def test_a_short_prompt_is_always_written_out(tmp_path):
    events = [ev.RequestStarted(0, n, Prompt.of("Hello"), prompt_ids=(1, 2)) for n in (1, 2)]
    last = json.loads(save(tmp_path / "run.jsonl", events).read_bytes().splitlines()[-1])
    assert last["prompt"] == {"messages": [{"role": "user", "content": "Hello"}]}


def test_a_request_whose_beginning_was_on_a_damaged_line_says_so(tmp_path):
    path = save(tmp_path / "run.jsonl", [agent(1), agent(2)])
    header, first, second = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(header + first[100:] + second)
    [started] = read(path)
    assert started.lacks == (starts.DAMAGED,) and not started.prompt_ids


def test_rounds_without_their_start_lend_no_beginning_to_later_requests(tmp_path):
    path = save(tmp_path / "run.jsonl", [agent(1), ev.Round(1, 1, 1), agent(2)])
    header, first, *rest = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(b"".join([header, first[100:], *rest]))
    request = load_file(path).session.requests[2]
    assert request.outline.lacks == (starts.DAMAGED,) and not request.has_prompt_ids


def test_a_seek_backwards_finds_whole_prompts(tmp_path):
    events = [event for n in (1, 2, 3) for event in (agent(n), ev.Round(n, n, 1))]
    with closing(Player(save(tmp_path / "run.jsonl", events), chunk_events=4)) as player:
        player.index()
        player.seek(3)
        player.seek(2)
        assert [request.started for request in player.session.requests.values()] == events[:4:2]


def test_a_page_keeps_the_users_prompt_that_begins_as_a_hidden_one_does(tmp_path):
    clients, own = replace(agent(1), external=True), replace(agent(2), author="user")
    source = ExportSource(save(tmp_path / "run.jsonl", [clients, own]), hide_clients=True)
    hidden, shown = source.session.requests.values()
    assert not (hidden.prompt.messages or hidden.has_prompt_ids) and shown.started == own


def test_rows_to_train_on_have_the_whole_of_a_shared_beginning(tmp_path, capsys):
    events = [event for n in (1, 2) for event in (agent(n), ev.Round(n, n, 1, token_id=7))]
    assert main(["export", str(save(tmp_path / "run.jsonl", events)), "--format", "train"]) == 0
    assert [json.loads(line) for line in capsys.readouterr().out.splitlines()] == [
        {"input_ids": [*agent(n).prompt_ids, 7], "loss_mask": [0] * 20_001 + [1], "request": n}
        for n in (1, 2)
    ]


def test_no_text_and_redact_keep_nothing_of_a_request(tmp_path, capsys):
    events = [agent(1), agent(2)]
    bare = save(tmp_path / "bare.jsonl", events, redact=True).read_text()
    whole = save(tmp_path / "run.jsonl", events)
    assert main(["export", str(whole), "--format", "jsonl", "--redact"]) == 0
    for text in (bare, capsys.readouterr().out):
        lines = [json.loads(line) for line in text.splitlines()[1:]]
        assert [line.keys() for line in lines] == [{"event", "t", "request", "prompt"}] * 2
        assert [line["prompt"] for line in lines] == [{}, {}]


SHORT = st.text("ab", max_size=9)
MESSAGES = st.builds(Message, st.sampled_from(["user", "tool"]), SHORT, st.none() | SHORT)
REQUESTS = st.tuples(
    st.lists(MESSAGES, max_size=3),
    st.lists(st.integers(0, 1), max_size=9),
    st.dictionaries(st.sampled_from(["stop", "tools"]), SHORT),
)


@given(st.lists(REQUESTS, max_size=8), st.sampled_from([2, 50]))
def test_any_requests_come_back_as_they_were(monkeypatch, requests, block):
    monkeypatch.setattr(sharing, "BLOCK_IDS", 2)
    monkeypatch.setattr(sharing, "BLOCK_CHARACTERS", block)
    shorten, restore = sharing.Shortener(), sharing.Restorer()
    for number, (messages, ids, body) in enumerate(requests * 2):
        prompt = Prompt(tuple(messages), body=body)
        started = ev.RequestStarted(0, number, prompt, prompt_ids=tuple(ids))
        assert restore(shorten(started)) == started


@given(st.lists(REQUESTS, max_size=8), st.sampled_from([1, 50]), st.randoms())
def test_a_session_puts_stored_requests_together_in_any_order(monkeypatch, requests, kept, rng):
    monkeypatch.setattr(sharing, "BLOCK_IDS", 2)
    monkeypatch.setattr(sharing, "BLOCK_CHARACTERS", 2)
    monkeypatch.setattr(starts, "_RECENT_PROMPTS", kept)
    events = [
        ev.RequestStarted(0, number, Prompt(tuple(messages), body=body), prompt_ids=tuple(ids))
        for number, (messages, ids, body) in enumerate(requests * 2)
    ]
    session = Session(map(sharing.Shortener(), events))
    rng.shuffle(events)
    assert [session.requests[event.request].started for event in events] == events
