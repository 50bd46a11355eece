"""The kinds of file that other programs write, and the reader of each."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path

from msgspec.structs import replace

from specview.sessions.errors import SpecviewError
from specview.sessions.inputs.bench import MAX_RESULTS, bench_events, is_bench, result_events
from specview.sessions.inputs.bench_csv import bench_csv_events, is_bench_csv
from specview.sessions.inputs.bench_table import BenchTables
from specview.sessions.inputs.log.lines import whole_lines
from specview.sessions.inputs.log.reader import NothingFound, log_events
from specview.sessions.inputs.metrics import is_metrics, metrics_events
from specview.sessions.inputs.responses import is_responses, response_events
from specview.sessions.model.events import Event

# A sign of a log line. It must come before any quote, since a response may quote a log.
_LOG_LINE = re.compile(
    rb'^[^"\n]{0,300}?(?:pid=\d+\) |\.py:\d+\] |Decode batch|print_timing|Successful requests)',
    re.M,
)
_ReadEvents = Callable[[Path, Iterator[bytes], list[str]], Iterator[Event]]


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


def _beside_a_log(read: _ReadEvents, is_whole: bool) -> _ReadEvents:
    """Wraps a reader so that a log pasted in the same file, and any crash in it, is read too."""

    def both(path: Path, blocks: Iterator[bytes], warnings: list[str]) -> Iterator[Event]:
        head = next(blocks)
        try:
            events = list(_pasted_events(path, chain([head], blocks), warnings))
        except NothingFound:
            events = []
        yield from events
        if not is_whole:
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
    ("bench", is_bench_csv, bench_csv_events),
    ("metrics", is_metrics, lambda path, blocks, _: metrics_events(path, blocks)),
    ("responses", is_responses, response_events),
    ("log", lambda _: True, _pasted_events),
)


def reader_for(head: bytes, is_whole: bool) -> tuple[str, _ReadEvents]:
    """The kind of the file that starts with `head`, and its reader. `is_whole`: nothing follows."""
    kind, read = next((kind, read) for kind, matches, read in _FORMATS if matches(head))
    if kind != "log" and _LOG_LINE.search(head):
        return "log", _beside_a_log(read, is_whole)
    return kind, read
