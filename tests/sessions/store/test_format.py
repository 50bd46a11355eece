import gzip
import json
import stat
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from specview.sessions.errors import SpecviewError
from specview.sessions.model import events as ev
from specview.sessions.model.session import Session
from specview.sessions.store.reader import RecordingReader
from specview.sessions.store.writer import Recorder
from tests.support.made_up import made_up_run, record
from tests.support.strategies import streams

FIXTURES = Path(__file__).with_name("fixtures")
EVENTS = list(made_up_run(answers=1, tokens=8))


def read(path):
    with RecordingReader(path) as reader:
        return list(reader.events()), reader.warnings


def read_bytes(content):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "r").write_bytes(content)
        return read(Path(folder, "r"))


def saved(events):
    with tempfile.TemporaryDirectory() as folder:
        return record(Path(folder, "r"), events).read_bytes()


@given(streams)
def test_events_come_back_as_they_were_written(events):
    assert read_bytes(saved(events)) == (events, [])


def test_a_recording_cut_at_any_byte_opens_up_to_its_last_whole_event():
    content = saved(EVENTS)
    for size in range(1, len(content)):
        events, warnings = read_bytes(content[:size])
        at_line_end = b"\n" in content[size - 1 : size + 1]
        whole_lines = content[: size + 1].count(b"\n")
        assert events == EVENTS[: max(whole_lines - 1, 0)]
        assert at_line_end or "cut short" in warnings[0]


def test_a_cut_gzip_opens_too():
    events = list(made_up_run(answers=20))
    packed = gzip.compress(saved(events))
    found, warnings = read_bytes(packed[: len(packed) // 2])
    assert found == events[: len(found)] and len(found) > 100
    assert "cut short" in warnings[0]


@given(st.binary(min_size=1, max_size=40).filter(lambda junk: b"\n" not in junk and junk.strip()))
def test_a_damaged_line_is_named_and_the_rest_opens(junk):
    lines = saved(EVENTS).split(b"\n")
    events, warnings = read_bytes(b"\n".join([*lines[:3], junk, *lines[3:]]))
    assert events == EVENTS
    assert "damaged line 4" in warnings[0]


@pytest.mark.parametrize(
    "fields",
    ['"drafted":2,"accepted":3', '"drafted":99999999', '"seconds":-1', '"x":' + "[" * 9999],
)
def test_an_impossible_round_is_a_damaged_line(fields):
    line = f'{{"event":"round","t":1,"request":1,"segment":1,{fields}}}\n'
    events, warnings = read_bytes(saved(EVENTS) + line.encode())
    assert events == EVENTS and "damaged" in warnings[0]


def test_a_line_past_the_limit_is_damaged_and_never_read_in_part():
    line = b'{"event":"notice","t":1,"level":"info","message":"' + b"a" * (70 << 20) + b'"}\n'
    events, warnings = read_bytes(saved(EVENTS) + line)
    assert events == EVENTS and "damaged" in warnings[0]


def test_unknown_events_and_fields_are_skipped_in_silence():
    later = b'{"event":"hologram","t":1}\n{"event":"dropped","t":1,"count":2,"why":"x"}\n'
    assert read_bytes(saved([]) + later) == ([ev.Dropped(1, 2)], [])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_recording_saved_again_on_windows_reads_the_same(encoding):
    content = ("\n" + saved(EVENTS).decode()).replace("\n", "\r\n\r\n").encode(encoding)
    assert read_bytes(content) == (EVENTS, [])


def test_a_recording_pasted_under_a_title_opens_and_names_what_it_skipped():
    events, warnings = read_bytes(b"My run\r```\r" + saved(EVENTS).replace(b"\n", b"\r"))
    assert events == EVENTS and "lines 1, 2" in warnings[0]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "empty"),
        (b"hello\n", "not a specview recording"),
        (b"x" * 3_000_000, "not a specview recording"),
        (b'{"format":"specview","version":2}\n', "newer"),
    ],
    ids=["empty", "text", "one long line", "newer"],
)
def test_other_files_are_refused_with_the_cause(content, words):
    with pytest.raises(SpecviewError, match=words):
        read_bytes(content)


def test_a_second_recording_in_the_file_is_never_mixed_in():
    events, warnings = read_bytes(saved(EVENTS) * 2)
    assert events == EVENTS and "another recording" in warnings[0]


def test_a_growing_file_is_followed_across_a_half_written_line(tmp_path):
    content, path = saved(EVENTS), tmp_path / "r"
    path.write_bytes(content[:-20])
    with RecordingReader(path) as reader:
        first = list(reader.events())
        with path.open("ab") as file:
            file.write(content[-20:])
        assert first + list(reader.events()) == EVENTS and not reader.warnings


def test_a_recording_is_private_and_never_overwrites(tmp_path):
    first, second = Recorder.create(None, "org/model"), Recorder.create(None, "org/model")
    assert first.path != second.path
    assert stat.S_IMODE(first.path.stat().st_mode) == 0o600
    with pytest.raises(SpecviewError, match="already exists"):
        Recorder.create(first.path)
    with pytest.raises(SpecviewError, match="Another specview"):
        Recorder.reopen(first.path)
    first.close()
    second.close()


def test_without_text_the_figures_stay(tmp_path):
    recorder = Recorder.create(tmp_path / "r", redact=True)
    recorder.write([*EVENTS, ev.LogLine(1, "Question")])
    recorder.close()
    content = recorder.path.read_text()
    assert not any(word in content for word in ("Question", "draft_ids", "token_id", '_text":['))
    assert Session(read(recorder.path)[0]).segments[1].tally == Session(EVENTS).segments[1].tally


def test_format_version_1_opens_whole():
    """A real run, kept as it was released. It is never made again."""
    events, warnings = read(FIXTURES / "version-1.jsonl")
    expected = json.loads((FIXTURES / "version-1.json").read_text())
    session = Session(events)
    assert not warnings
    assert len(events) == len((FIXTURES / "version-1.jsonl").read_bytes().splitlines()) - 1
    for request, was in zip(session.requests.values(), expected["requests"], strict=True):
        assert (request.text, request.token_ids) == (was["text"], was["token_ids"])
    for segment, was in zip(session.segments.values(), expected["segments"], strict=True):
        assert (segment.drafting.k, segment.tally.accepted) == (was["k"], was["accepted"])
        assert segment.tokens_per_second == pytest.approx(was["tokens_per_second"])


def test_a_recording_saved_again_as_windows_1252_opens_and_says_what_is_lost():
    events = [ev.Notice(1, "info", "café")]
    found, [warning] = read_bytes(saved(events).decode().encode("cp1252"))
    assert found == [ev.Notice(1, "info", "caf\ufffd")]
    assert "line 2" in warning and "--encoding" in warning
