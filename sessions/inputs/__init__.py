"""Reads the files that people bring, and turns each into the events of a session.

`load_file` tells the kind of a file from its content, and picks its reader in `_FORMATS`:
bench.py and bench_table.py for `vllm bench serve`, metrics.py for a /metrics page, responses.py
for API responses, and log/ for server logs. prompts/ reads the files that --prompts takes.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from msgspec.structs import replace

from specview.sessions.errors import SpecviewError
from specview.sessions.inputs.bench import MAX_RESULTS, bench_events, is_bench, result_events
from specview.sessions.inputs.bench_table import BenchTables
from specview.sessions.inputs.log.lines import whole_lines
from specview.sessions.inputs.log.reader import NothingFound, log_events
from specview.sessions.inputs.metrics import is_metrics, metrics_events
from specview.sessions.inputs.responses import is_responses, response_events
from specview.sessions.model.events import Event
from specview.sessions.model.session import Session
from specview.sessions.store.reader import RecordingReader, is_recording
from specview.sessions.store.redact import with_secrets_hidden_anew
from specview.sessions.text.files import TextFile

_HEAD_BYTES = 1 << 20  # read to tell the kind; this much, since a response ends in its metrics
# A sign of a log line. It must come before any quote, since a response may quote a log.
_LOG_LINE = re.compile(
    rb'^[^"\n]{0,300}?(?:pid=\d+\) |\.py:\d+\] |Decode batch|print_timing|Successful requests)',
    re.M,
)
_ReadEvents = Callable[[Path, Iterator[bytes], list[str]], Iterator[Event]]


@dataclass(frozen=True)
class LoadedFile:
    """A file that was read."""

    session: Session
    warnings: list[str]  # what was cut, damaged or left out
    kind: str  # recording, bench, metrics, responses or log


def _pasted_events(path: Path, blocks: Iterator[bytes], warnings: list[str]) -> Iterator[Event]:
    """A server's log, the tables that `vllm bench serve` prints, or both."""
    tables = BenchTables(MAX_RESULTS)
    try:
        events = log_events(path, tables.watch(whole_lines(path, blocks, warnings)), warnings)
    except NothingFound:
        if not tables.seen:
            raise
        events = []
    yield from events
    results = tables.results(path, bool(events), warnings)
    yield from _numbered_after(events, result_events(path, results, warnings))


def _beside_a_log(read: _ReadEvents) -> _ReadEvents:
    """Wraps a reader so that a log pasted in the same file, and any crash in it, is read too."""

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
            yield from _numbered_after(events, list(read(path, iter([head]), warnings)))
        except SpecviewError as error:
            if not events:
                raise
            warnings.append(f"{error.message} The log beside it is read.")

    return both


def _numbered_after(earlier: list[Event], events: Iterable[Event]) -> Iterator[Event]:
    """`events`, with their launches and segments renumbered to follow the `earlier` ones."""
    highest = {"launch": 0, "segment": 0}
    for event in earlier:
        for field in highest:
            highest[field] = max(highest[field], getattr(event, field, None) or 0)
    for event in events:
        renumbered = {}
        for field, offset in highest.items():
            if number := getattr(event, field, None):
                renumbered[field] = number + offset
        yield replace(event, **renumbered)


# Each kind's name, a test of the file's head, and its reader. The first that matches reads the
# file. A log can start with anything, so it comes last.
_FORMATS: tuple[tuple[str, Callable[[bytes], bool], _ReadEvents], ...] = (
    ("bench", is_bench, bench_events),
    ("metrics", is_metrics, lambda path, blocks, _: metrics_events(path, blocks)),
    ("responses", is_responses, response_events),
    ("log", lambda _: True, _pasted_events),
)


def load_file(path: Path, encoding: str | None = None) -> LoadedFile:
    """Reads a file of any kind into a session."""
    warnings: list[str] = []
    with TextFile(path, encoding) as file:
        kind, events = _open(file, warnings)
        if kind == "recording":
            events = map(with_secrets_hidden_anew, events)
        session = Session(events)
    only_tables = all(launch.started.engine == "bench" for launch in session.launches.values())
    if kind == "log" and only_tables:
        kind = "bench"
    return LoadedFile(session, warnings, kind)


def events_of(
    path: Path, warnings: list[str] | None = None, encoding: str | None = None
) -> Iterator[Event]:
    """The events of a file of any kind. What is wrong with the file is added to `warnings`."""
    if warnings is None:
        warnings = []
    with TextFile(path, encoding) as file:
        _, events = _open(file, warnings)
        yield from events


def _open(file: TextFile, warnings: list[str]) -> tuple[str, Iterator[Event]]:
    """The file's kind, and its events."""
    blocks = file.blocks()
    head = b""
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
