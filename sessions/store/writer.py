"""Saves events as they happen, and knows where recordings are kept."""

import contextlib
import fcntl
import io
import itertools
import math
import os
import re
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path

import msgspec
import platformdirs

from specview.sessions.errors import SpecviewError
from specview.sessions.model.disk import has_room, reserve_bytes
from specview.sessions.model.events import Event, GpuSample, Load, LogLine, Notice
from specview.sessions.store.reader import RecordingHeader, parse_header
from specview.sessions.store.redact import hide_secrets, without_text
from specview.sessions.store.sharing import Shortener
from specview.sessions.store.thinning import Thinner

_encode_lines = msgspec.json.Encoder().encode_lines
_FIND_SPACE = "Free some space, or choose another place with --save FILE or SPECVIEW_DATA_DIR."
_ENDED_EARLY = "The recording ends here, before the run did, because its disk was nearly full."
_SECONDS_BETWEEN_GAUGES = 60.0  # once the file is full


class Recorder:
    """Writes a recording. It has no buffer, so that even a SIGKILL loses nothing."""

    def __init__(self, path: Path, mode: str, *, redact: bool = False) -> None:
        self.path = path
        self.keeps_text = not redact
        self.max_bytes: int | None = None
        self.is_full = False  # it has reached `max_bytes`, so later requests are kept as totals
        self._thinner = Thinner(lambda started: not self.is_full)
        self._gauged_at: dict[object, float] = {}
        self._file = io.FileIO(path, mode, opener=lambda path, flags: os.open(path, flags, 0o600))
        self._as_stored = without_text if redact else Shortener()
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if isinstance(error, BlockingIOError):  # some network file systems have no locks
                self.close()
                message = f"Another specview is writing {path}."
                raise SpecviewError(message, "Let it end first.") from None

    @classmethod
    def create(
        cls,
        path: Path | None,
        name: str = "run",
        *,
        redact: bool = False,
        max_bytes: int | None = None,
    ) -> "Recorder":
        """Starts a recording at `path`, or else in the data folder. It overwrites nothing."""
        where = path.parent if path else recordings_folder()
        try:
            where.mkdir(parents=True, exist_ok=True, mode=0o700)
            candidates = [path] if path else _names_in(where, name)
            for candidate in candidates:
                with contextlib.suppress(FileExistsError):
                    recorder = cls(candidate, "x", redact=redact)
                    break
            else:
                message = f"{path} already exists, and a recording never overwrites a file."
                raise SpecviewError(message, "Give --save another name, or remove that file.")
        except OSError as error:
            raise _unwritable(path or where, error) from error
        try:
            recorder._keep_reserve(0)
            recorder._append(_encode_lines([RecordingHeader.now(redacted=redact)]))
        except SpecviewError:
            recorder.close()
            recorder.path.unlink(missing_ok=True)
            raise
        recorder.max_bytes = max_bytes
        return recorder

    @classmethod
    def reopen(cls, path: Path) -> "Recorder":
        """Opens a recording to add to its end."""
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
            recorder = cls(path, "a", redact=header.redacted)
        except OSError as error:
            raise _unwritable(path, error) from error
        if not ends_whole:
            recorder._append(b"\n")
        return recorder

    def write(self, events: Iterable[Event]) -> None:
        recorded = [event for event in events if not isinstance(event, LogLine)]
        if self.max_bytes is None:
            self._write(recorded)
            return
        self._write(self._thinner.thin(filter(self._is_due, recorded)))
        self.is_full = self._file.tell() >= self.max_bytes

    def finish(self) -> None:
        """Writes the totals of the answers that never ended."""
        self._write(self._thinner.release_all())

    def _is_due(self, event: Event) -> bool:
        """A full file takes each server's load and each GPU's only now and then."""
        if not (self.is_full and isinstance(event, Load | GpuSample)):
            return True
        gauge = event.replica if isinstance(event, Load) else event.index
        if event.t < self._gauged_at.get(gauge, -math.inf) + _SECONDS_BETWEEN_GAUGES:
            return False
        self._gauged_at[gauge] = event.t
        return True

    def _write(self, recorded: list[Event]) -> None:
        if not recorded:
            return
        lines = _encode_lines(map(self._as_stored, recorded))
        try:
            self._keep_reserve(len(lines))
        except SpecviewError:
            # Whoever opens the file later must learn that the run went on without it.
            self._append(_encode_lines([Notice(recorded[0].t, "warning", _ENDED_EARLY)]))
            raise
        self._append(lines)

    def close(self) -> None:
        self._file.close()

    def _keep_reserve(self, size: int) -> None:
        """Raises if `size` more bytes would take the space that is left to other programs."""
        descriptor = self._file.fileno()
        try:
            if has_room(descriptor, size):
                return
            megabytes = reserve_bytes(descriptor) / (1 << 20)
        except OSError as error:
            raise _unwritable(self.path, error) from error
        raise SpecviewError(
            f"Cannot record to {self.path}: its disk is nearly full, and specview leaves the last "
            f"{megabytes:,.0f} MiB to other programs.",
            _FIND_SPACE,
        )

    def _append(self, lines: bytes) -> None:
        size = self._file.tell()
        try:
            while lines:
                lines = lines[self._file.write(lines) :]
        except OSError as error:
            with contextlib.suppress(OSError):
                self._file.truncate(size)  # leave no half line
            raise _unwritable(self.path, error) from error


def recordings_folder() -> Path:
    data = os.environ.get("SPECVIEW_DATA_DIR") or platformdirs.user_data_dir("specview")
    return Path(data, "recordings")


def saved_recordings() -> list[Path]:
    """The recordings in the data folder, the newest first."""
    dated = []
    for path in recordings_folder().glob("*.jsonl*"):
        try:
            dated.append((path.stat().st_mtime, path))
        except OSError:  # deleted meanwhile, or a dangling link
            continue
    return [path for _, path in sorted(dated, reverse=True)]


def _names_in(folder: Path, name: str) -> Iterable[Path]:
    slug = re.sub(r"[^\w.-]+", "-", Path(hide_secrets(name)).name, flags=re.ASCII)[:60] or "run"
    stem = f"{datetime.now():%Y%m%d-%H%M%S}-{slug}"
    yield folder / f"{stem}.jsonl"
    yield from (folder / f"{stem}-{number}.jsonl" for number in itertools.count(2))


def _unwritable(path: Path, error: OSError) -> SpecviewError:
    return SpecviewError(f"Cannot record to {path}: {error.strerror or error}.", _FIND_SPACE)
