"""Reads recordings, logs, /metrics pages and benchmark results as events, known by content."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from specview.sessions.errors import SpecviewError
from specview.sessions.events import Event, LaunchStarted, SegmentStarted
from specview.sessions.importers.bench import MAX_RESULTS, bench_events, is_bench, result_events
from specview.sessions.importers.bench_table import Tables
from specview.sessions.importers.log.lines import whole_lines
from specview.sessions.importers.log.reader import NothingFound, log_events
from specview.sessions.importers.metrics import is_metrics, metrics_events
from specview.sessions.importers.responses import is_responses, response_events
from specview.sessions.recording.reader import RecordingReader, is_recording
from specview.sessions.session import Session
from specview.sessions.textfile import TextFile

_HEAD_BYTES = 1 << 20  # a response has its metrics at the end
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
    kinds = Counter(map(type, events))
    numbered = max(kinds[LaunchStarted], kinds[SegmentStarted])
    yield from result_events(path, tables.results(path, bool(events), warnings), warnings, numbered)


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
        session = Session(events)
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
