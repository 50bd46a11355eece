"""Follows vLLM's log, and reads from it how far the start has come."""

import re
from collections import deque
from collections.abc import Iterable
from pathlib import Path

from specview.engine.feed import Feed
from specview.sessions.events import Event, LogLine, Stage
from specview.sessions.importers.log.startup import AttentionBackends, stage_of
from specview.sessions.redact import HIDDEN, hide_secrets
from specview.sessions.text import strip_colours

_LINES_KEPT = 3000  # with several ranks, the first error is followed by many tracebacks
_LONGEST_LINE = 4000
_READ_BYTES = 1 << 20


class Log:
    def __init__(self, path: Path, feed: Feed, secrets: Iterable[str]) -> None:
        path.touch()
        self.lines: deque[str] = deque(maxlen=_LINES_KEPT)
        self._attention = AttentionBackends()
        self.backends = self._attention.named
        self._starting = True
        self._file = path.open("rb")  # stays readable when the guard removes the folder
        self._feed = feed
        self._secrets = list(secrets)
        self._unfinished = b""
        self._stage: tuple[str, str, float | None] | None = None

    def read(self) -> bool:
        """Tells whether there was anything new."""
        block = self._file.read(_READ_BYTES)
        *lines, unfinished = re.split(rb"[\r\n]", self._unfinished + block)
        self._unfinished = unfinished[:_LONGEST_LINE]
        self._take(lines)
        return bool(block)

    def started(self) -> None:
        """What was logged so far cannot be the cause of a later failure."""
        self.read()
        self.lines.clear()
        self._starting = False

    def close(self) -> None:
        while self.read():
            pass
        self._take([self._unfinished])
        self._file.close()

    def scrubbed(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, HIDDEN)
        return hide_secrets(text)

    def _take(self, lines: list[bytes]) -> None:
        events: list[Event] = []
        now = self._feed.now()
        for raw in lines:
            line = self.scrubbed(strip_colours(raw[:_LONGEST_LINE].decode(errors="replace")))
            if not (line := line.rstrip()) or _is_our_polling(line):
                continue
            self.lines.append(line)
            events.append(LogLine(now, line))
            if not self._starting:
                continue
            self._attention.read(line)
            if (stage := stage_of(line)) and stage != self._stage:
                self._stage = stage
                events.append(Stage(now, *stage))
        if events:
            self._feed.emit(*events)


def _is_our_polling(line: str) -> bool:
    return '"GET /metrics' in line or '"GET /health HTTP/1.1" 200' in line
