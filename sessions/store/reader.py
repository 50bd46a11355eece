"""Reads recordings, whole, cut, damaged or still growing."""

import re
from array import array
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import get_args

import msgspec

from specview.sessions import __version__
from specview.sessions.errors import SpecviewError
from specview.sessions.model.events import AnyEvent, Event, RequestStarted
from specview.sessions.store.sharing import Restorer
from specview.sessions.text.files import TextFile, decode

FORMAT = "specview"
VERSION = 1
MAX_LINE_BYTES = 64 << 20
_MAX_HEADER_BYTES = 1 << 16
_TITLE_LINES = 4  # above the header, as when a recording was pasted into an issue
_EVENT_NAME = re.compile(r"[a-z][a-z0-9_.-]*[a-z0-9]|[a-z]")
_DAMAGED_LINES_NAMED = 10
_KNOWN_EVENTS = {kind.__struct_config__.tag for kind in get_args(AnyEvent)}
_BAD_JSON = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


class RecordingHeader(msgspec.Struct, frozen=True):
    """The first line of a recording."""

    format: str
    version: int
    created: str = ""
    specview: str = ""
    redacted: bool = False

    @classmethod
    def now(cls, *, redacted: bool = False) -> "RecordingHeader":
        created = datetime.now(UTC).isoformat(timespec="seconds")
        return cls(FORMAT, VERSION, created, __version__, redacted)


class _Tagged(msgspec.Struct):
    event: str


_decode_event = msgspec.json.Decoder(AnyEvent).decode
_decode_tag = msgspec.json.Decoder(_Tagged).decode


def parse_header(line: bytes) -> RecordingHeader | None:
    try:
        header = msgspec.json.decode(line, type=RecordingHeader)
    except _BAD_JSON:
        return None
    return header if header.format == FORMAT else None


def is_recording(head: bytes) -> bool:
    """Whether a file's first block starts a recording, even one cut inside its header."""
    lines = [line.strip() for line in head[:_MAX_HEADER_BYTES].splitlines() if line.strip()]
    opening = f'{{"format":"{FORMAT}"'.encode()
    is_cut = len(lines) == 1 and opening.startswith(lines[0][: len(opening)])
    return is_cut or any(map(parse_header, lines[: _TITLE_LINES + 1]))


class RecordingReader(TextFile):
    def __init__(self, path: Path, encoding: str | None = None) -> None:
        super().__init__(path, encoding)
        self._waiting: list[bytes] = []  # whole lines, the next one last
        self._partial = bytearray()
        self._line_number = 0
        self._restore = Restorer()
        self._damaged = array("Q")  # line numbers
        self._second_header: int | None = None
        self.first_garbled_line: int | None = None  # its stray bytes were replaced
        try:
            self.header = self._read_header()
        except SpecviewError:
            self.close()
            raise

    def events(self) -> Iterator[Event]:
        """Yields the events not yet read. Call it again to follow a growing file."""
        for event in self.stored_events():
            yield self._restore(event) if isinstance(event, RequestStarted) else event

    def stored_events(self) -> Iterator[Event]:
        """As `events`, but a request still lacks what it shares with an earlier one.

        That is much quicker, and it suits a Session, which puts prompts together on demand.
        """
        while self._second_header is None and (line := self._next_line(MAX_LINE_BYTES)):
            try:
                event: Event | None = _decode_event(line)
            except _BAD_JSON:
                event = self._salvage(line)
            if event:
                yield event

    @property
    def damaged_lines(self) -> int:
        """How many lines have been skipped so far."""
        return len(self._damaged)

    @property
    def warnings(self) -> list[str]:
        """What was wrong with the part that has been read."""
        warnings = []
        if self._damaged:
            named, more = self._damaged[:_DAMAGED_LINES_NAMED], self._damaged[_DAMAGED_LINES_NAMED:]
            numbers = ", ".join(map(str, named))
            if more:
                numbers += f" and {len(more)} more"
            lines = "line" if len(named) == 1 else "lines"
            warnings.append(f"{self.path}: skipped damaged {lines} {numbers}.")
        if self.first_garbled_line:
            warnings.append(
                f"{self.path}, line {self.first_garbled_line}: this is not UTF-8 text, so some "
                "characters are lost. Pass --encoding NAME."
            )
        if self._second_header:
            warnings.append(
                f"{self.path}: another recording starts at line {self._second_header} and is "
                "left out. Split the file there to open it."
            )
        elif self.cut_short or (self._partial.strip() and not self._waiting):
            warnings.append(f"{self.path} is cut short: it is shown up to its last whole event.")
        return warnings

    def _read_header(self) -> RecordingHeader:
        line = self._next_line(_MAX_HEADER_BYTES)
        if line is None and is_recording(bytes(self._partial)):
            return RecordingHeader(FORMAT, VERSION)  # cut inside its first line
        empty = line is None and not self._partial.strip()
        header = None
        while line:
            header = parse_header(line)
            if header or len(self._damaged) >= _TITLE_LINES:
                break
            self._damaged.append(self._line_number)
            line = self._next_line(_MAX_HEADER_BYTES)
        if header is None:
            raise SpecviewError(
                f"{self.path} is {'empty, so it is ' if empty else ''}not a specview recording.",
                "Pass a file saved by `specview run`. For a vLLM log, use `specview report`.",
            )
        if header.version > VERSION:
            raise SpecviewError(
                f"{self.path} has format version {header.version}, which is newer than this "
                f"specview reads ({VERSION}).",
                "Upgrade specview.",
            )
        return header

    def _next_line(self, max_bytes: int) -> bytes | None:
        while self._waiting or self._refill(max_bytes):
            line = self._waiting.pop()
            self._line_number += 1
            if line and not line.isspace():
                return line
        return self._unterminated_line()

    def _refill(self, max_bytes: int) -> bool:
        """Reads on until there are whole lines. Returns False if none are left."""
        for block in self.blocks():
            *lines, rest = block.split(b"\n" if b"\n" in block else b"\r")
            if lines:
                if len(self._partial) > max_bytes:
                    lines[0] = b"(too long)"  # it is then counted as a damaged line
                else:
                    lines[0] = bytes(self._partial) + lines[0]
                self._waiting = lines[::-1]
                self._partial = bytearray(rest)
                return True
            if len(self._partial) <= max_bytes:  # the rest of an overlong line is let go
                self._partial += rest
            elif max_bytes == _MAX_HEADER_BYTES:
                break
        return False

    def _unterminated_line(self) -> bytes | None:
        """Returns the last line if all that it lacks is its line break."""
        if len(self._partial) > MAX_LINE_BYTES or not self._partial.rstrip().endswith(b"}"):
            return None
        line = bytes(self._partial)
        try:
            msgspec.json.decode(line, type=msgspec.Raw)
        except _BAD_JSON:
            return None
        self._partial = bytearray()
        return line

    def _salvage(self, line: bytes) -> Event | None:
        """Makes what it can of a line that is no valid event, and notes the damage."""
        try:
            name = _decode_tag(line).event
            if name not in _KNOWN_EVENTS and _EVENT_NAME.fullmatch(name):
                return None  # from a later release
            event: Event = _decode_event(decode(line))  # saved again in another encoding
            self.first_garbled_line = self.first_garbled_line or self._line_number
            return event
        except _BAD_JSON:
            pass
        if parse_header(line):
            self._second_header = self._line_number
        else:
            self._damaged.append(self._line_number)
        return None
