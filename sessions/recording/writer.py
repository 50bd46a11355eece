"""Saves events as they happen."""

import contextlib
import fcntl
import itertools
import os
import re
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path

import msgspec

from specview.sessions.errors import SpecviewError
from specview.sessions.events import Event, LogLine
from specview.sessions.recording.header import Header
from specview.sessions.recording.library import recordings_folder
from specview.sessions.recording.reader import parse_header
from specview.sessions.redact import without_text

_encode_lines = msgspec.json.Encoder().encode_lines
_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL


class Recorder:
    """Unbuffered, so that even a SIGKILL loses nothing that was written."""

    def __init__(self, path: Path, descriptor: int, *, redact: bool = False) -> None:
        self.path = path
        self._descriptor = descriptor
        self._redact = redact
        self._size = os.fstat(descriptor).st_size

    @classmethod
    def create(cls, path: Path | None, name: str = "run", *, redact: bool = False) -> "Recorder":
        """At `path`, or under a new name in the data folder. Never over another file."""
        where = path.parent if path else recordings_folder()
        try:
            where.mkdir(parents=True, exist_ok=True, mode=0o700)
            path, descriptor = _open_at(path) if path else _open_in(where, name)
        except OSError as error:
            raise _unwritable(path or where, error) from error
        _claim(descriptor)
        recorder = cls(path, descriptor, redact=redact)
        try:
            recorder._append(_encode_lines([Header.now(redacted=redact)]))
        except SpecviewError:
            recorder.close()
            path.unlink(missing_ok=True)
            raise
        return recorder

    @classmethod
    def reopen(cls, path: Path) -> "Recorder":
        """Goes on at the end of a recording."""
        try:
            with path.open("rb") as file:
                header = parse_header(file.readline(1 << 16))
                if header is None:
                    raise SpecviewError(
                        f"{path} is not a recording as specview saved it, so it cannot grow.",
                        "Use the original file, uncompressed.",
                    )
                file.seek(-1, os.SEEK_END)
                ends_whole = file.read() == b"\n"
            descriptor = os.open(path, os.O_WRONLY | os.O_APPEND)
        except OSError as error:
            raise _unwritable(path, error) from error
        recorder = cls(path, descriptor, redact=header.redacted)
        if not _claim(descriptor):
            recorder.close()
            raise SpecviewError(f"Another specview is writing {path}.", "Let it end first.")
        if not ends_whole:
            recorder._append(b"\n")
        return recorder

    def write(self, events: Iterable[Event]) -> None:
        kept = [event for event in events if not isinstance(event, LogLine)]
        self._append(_encode_lines(map(without_text, kept) if self._redact else kept))

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
            self._descriptor = -1

    def _append(self, lines: bytes) -> None:
        try:
            rest = lines
            while rest:
                rest = rest[os.write(self._descriptor, rest) :]
        except OSError as error:
            with contextlib.suppress(OSError):
                os.ftruncate(self._descriptor, self._size)  # leave no half line
            raise _unwritable(self.path, error) from error
        self._size += len(lines)


def _claim(descriptor: int) -> bool:
    """False if another process is recording to the same file."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return not isinstance(error, BlockingIOError)  # some network file systems have no locks
    return True


def _open_at(path: Path) -> tuple[Path, int]:
    try:
        return path, os.open(path, _NEW_FILE, 0o600)
    except FileExistsError:
        raise SpecviewError(
            f"{path} already exists, and a recording never overwrites a file.",
            "Give --save another name, or remove that file.",
        ) from None


def _open_in(folder: Path, name: str) -> tuple[Path, int]:
    slug = re.sub(r"[^\w.-]+", "-", Path(name).name, flags=re.ASCII)[:60] or "run"
    stem = f"{datetime.now():%Y%m%d-%H%M%S}-{slug}"
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    while True:
        path = folder / f"{next(names)}.jsonl"
        with contextlib.suppress(FileExistsError):
            return path, os.open(path, _NEW_FILE, 0o600)


def _unwritable(path: Path, error: OSError) -> SpecviewError:
    return SpecviewError(
        f"Cannot record to {path}: {error.strerror or error}.",
        "Free some space, or choose another place with --save FILE or SPECVIEW_DATA_DIR.",
    )
