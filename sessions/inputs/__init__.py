"""Reads the files that people bring, and turns each into the events of a session.

Start at `load_file`. formats.py tells the kind of a file from its content, and picks its reader:
the bench*.py files for what `vllm bench` gives, metrics.py for a /metrics page, responses.py
for API responses, and log/ for server logs. prompts/ reads the files that --prompts takes.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from specview.sessions.errors import SpecviewError
from specview.sessions.model.events import Event
from specview.sessions.model.session import Session
from specview.sessions.store.reader import RecordingReader, is_recording
from specview.sessions.store.redact import with_secrets_hidden_anew
from specview.sessions.text.files import TextFile

_HEAD_BYTES = 1 << 20  # read to tell the kind; this much, since a response ends in its metrics


@dataclass(frozen=True)
class LoadedFile:
    """A file that was read."""

    session: Session
    warnings: list[str]  # what was cut, damaged or left out
    kind: str  # recording, bench, metrics, responses or log


def load_file(path: Path, encoding: str | None = None) -> LoadedFile:
    """Reads a file of any kind into a session."""
    warnings: list[str] = []
    with TextFile(path, encoding) as file:
        kind, events = _open(file, warnings, as_stored=True)
        if kind == "recording":
            events = map(with_secrets_hidden_anew, events)
        session = Session(events)
    only_tables = all(launch.started.engine == "bench" for launch in session.launches.values())
    if kind == "log" and only_tables:
        kind = "bench"
    return LoadedFile(session, warnings, kind)


def events_of(
    path: Path,
    warnings: list[str] | None = None,
    encoding: str | None = None,
    *,
    as_stored: bool = False,
) -> Iterator[Event]:
    """The events of a file of any kind. What is wrong with the file is added to `warnings`.

    `as_stored` is for a Session, which needs no shared beginning restored.
    """
    if warnings is None:
        warnings = []
    with TextFile(path, encoding) as file:
        _, events = _open(file, warnings, as_stored)
        yield from events


def _open(file: TextFile, warnings: list[str], as_stored: bool) -> tuple[str, Iterator[Event]]:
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
        return "recording", _recording_events(file, warnings, as_stored)
    # Imported here, so that recordings and prompts are read without loading every other reader.
    from specview.sessions.inputs.formats import reader_for

    kind, read = reader_for(head, is_whole=len(head) < _HEAD_BYTES)

    def content() -> Iterator[bytes]:
        yield from chain([head], blocks)
        if file.cut_short:
            warnings.append(f"{file.path} is a cut or damaged gzip file: it is read up to there.")

    return kind, read(file.path, content(), warnings)


def _recording_events(file: TextFile, warnings: list[str], as_stored: bool) -> Iterator[Event]:
    if not file.path.is_file():
        message = f"{file.path} is a pipe, from which no recording is read."
        raise SpecviewError(message, "Save it to a file first.")
    with RecordingReader(file.path, file.encoding) as reader:
        yield from reader.stored_events() if as_stored else reader.events()
        warnings += reader.warnings
