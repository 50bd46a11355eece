"""Reads recordings, logs, /metrics pages and benchmark results as events, known by content."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from msgspec.structs import replace

from specview.sessions.errors import SpecviewError
from specview.sessions.inputs.bench import MAX_RESULTS, bench_events, is_bench, result_events
from specview.sessions.inputs.bench_table import Tables
from specview.sessions.inputs.log.lines import whole_lines
from specview.sessions.inputs.log.reader import NothingFound, log_events
from specview.sessions.inputs.metrics import is_metrics, metrics_events
from specview.sessions.inputs.responses import is_responses, response_events
from specview.sessions.model.events import Event
from specview.sessions.model.session import Session
from specview.sessions.store.reader import RecordingReader, is_recording
from specview.sessions.store.redact import with_secrets_hidden_anew
from specview.sessions.text.files import TextFile

_HEAD_BYTES = 1 << 20  # a response has its metrics at the end
# Before any quote on its line, since a response may only be talking of a log.
_LOG_LINE = re.compile(
    rb'^[^"\n]{0,300}?(?:pid=\d+\) |\.py:\d+\] |Decode batch|print_timing|Successful requests)',
    re.M,
)
_Reader = Callable[[Path, Iterator[bytes], list[str]], Iterator[Event]]


@dataclass(frozen=True)
class Loaded:
    session: Session
    warnings: list[str]  # what was cut, damaged or left out
    kind: str  # recording, bench, metrics, responses or log


def _pasted_events(path: Path, blocks: Iterator[bytes], warnings: list[str]) -> Iterator[Event]:
    """A server's log, the tables that `vllm bench serve` prints, or both."""
    tables = Tables(MAX_RESULTS)
    try:
        events = log_events(path, tables.watch(whole_lines(path, blocks, warnings)), warnings)
    except NothingFound:
        if not tables.seen:
            raise
        events = []
    yield from events
    results = tables.results(path, bool(events), warnings)
    yield from _after(events, result_events(path, results, warnings))


def _beside_a_log(read: _Reader) -> _Reader:
    """A page or a response that was pasted with a log must not hide that log's crash."""

    def both(path: Path, blocks: Iterator[bytes], warnings: list[str]) -> Iterator[Event]:
        head = next(blocks)
        try:
            events = list(_pasted_events(path, chain([head], blocks), warnings))
        except NothingFound:
            events = []
        yield from events
        if len(head) >= _HEAD_BYTES:
            warnings.append(f"{path}: metrics and responses are read in its first megabyte alone.")
        try:
            yield from _after(events, list(read(path, iter([head]), warnings)))
        except SpecviewError as error:
            if not events:
                raise
            warnings.append(f"{error.message} The log beside it is read.")

    return both


def _after(earlier: list[Event], events: Iterable[Event]) -> Iterator[Event]:
    """With launches and segments numbered on from the earlier ones."""
    last = {
        key: max((getattr(event, key, None) or 0 for event in earlier), default=0)
        for key in ("launch", "segment")
    }
    for event in events:
        numbers = {key: own + last[key] for key in last if (own := getattr(event, key, None))}
        yield replace(event, **numbers)


# The kind, its sign and its reader. The first that matches reads the file. A log has no sign at
# its top, so it comes last.
_FORMATS: tuple[tuple[str, Callable[[bytes], bool], _Reader], ...] = (
    ("bench", is_bench, bench_events),
    ("metrics", is_metrics, lambda path, blocks, _: metrics_events(path, blocks)),
    ("responses", is_responses, response_events),
    ("log", lambda _: True, _pasted_events),
)


def load_file(path: Path, encoding: str | None = None) -> Loaded:
    warnings: list[str] = []
    with TextFile(path, encoding) as file:
        kind, events = _open(file, warnings)
        session = Session(map(with_secrets_hidden_anew, events) if kind == "recording" else events)
    only_tables = all(launch.started.engine == "bench" for launch in session.launches.values())
    return Loaded(session, warnings, "bench" if kind == "log" and only_tables else kind)


def events_of(
    path: Path, warnings: list[str] | None = None, encoding: str | None = None
) -> Iterator[Event]:
    """By the end, `warnings` has gained what was wrong with the file."""
    with TextFile(path, encoding) as file:
        yield from _open(file, [] if warnings is None else warnings)[1]


def _open(file: TextFile, warnings: list[str]) -> tuple[str, Iterator[Event]]:
    blocks, head = file.blocks(), b""
    for block in blocks:
        head += block
        if len(head) >= _HEAD_BYTES:
            break
    if len(head) < _HEAD_BYTES and not head.strip():
        cause = "a cut or damaged gzip file" if file.cut_short else "empty"
        raise SpecviewError(f"{file.path} is {cause}.", "Check that it was saved or copied whole.")
    # A lone brace is a cut recording only if nothing follows it.
    if is_recording(head) and head.lstrip()[:2] not in (b"{\n", b"{\r"):
        return "recording", _recording_events(file, warnings)
    kind, read = next((kind, read) for kind, matches, read in _FORMATS if matches(head))
    if kind != "log" and _LOG_LINE.search(head):
        kind, read = "log", _beside_a_log(read)

    def content() -> Iterator[bytes]:
        yield from chain([head], blocks)
        if file.cut_short:
            warnings.append(f"{file.path} is a cut or damaged gzip file: it is read up to there.")

    return kind, read(file.path, content(), warnings)


def _recording_events(file: TextFile, warnings: list[str]) -> Iterator[Event]:
    if not file.path.is_file():
        message = f"{file.path} is a pipe, from which no recording is read."
        raise SpecviewError(message, "Save it to a file first.")
    with RecordingReader(file.path, file.encoding) as reader:
        yield from reader.events()
        warnings += reader.warnings
