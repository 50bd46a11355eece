"""Reads vLLM's log as it grows, and emits its lines, its start-up stages and its warnings."""

import re
from collections import deque
from collections.abc import Iterable
from pathlib import Path

from specview.engine.live.feed import Feed
from specview.sessions.inputs.log.causes import REQUEST_FAULTS
from specview.sessions.inputs.log.clues import StartClues
from specview.sessions.inputs.log.failures import quoted, slow_path
from specview.sessions.inputs.log.hangs import WAITING_FOR_A_WORKER, HangWatch
from specview.sessions.inputs.log.startup import Startup, read_startup, stage_of
from specview.sessions.inputs.log.trouble import request_fault_notice
from specview.sessions.model.events import Event, LogLine, Stage
from specview.sessions.store.redact import HIDDEN, hide_secrets
from specview.sessions.text.escapes import strip_colours

_LINES_KEPT = 3000  # with several ranks, the first error is followed by many tracebacks
_LONGEST_LINE = 4000
_LONGEST_RAW_LINE = 1 << 16  # the line with the engine's config is longer than what is shown
_LARGEST_GRAPH = re.compile(rb" with config: .*'max_cudagraph_capture_size': (\d{1,9})\b")
_THROUGHPUT_LINE = re.compile(r"(Engine \d+)?:? Avg prompt \w+: .*? Avg generation \w+: (\d+\.\d)")
_READ_BYTES = 1 << 20
_SERVING = re.compile(r"Starting vLLM (?:API )?server (?:\d+ )?on |Application startup complete")


class VllmLog:
    def __init__(self, path: Path, feed: Feed, secrets: Iterable[str]) -> None:
        path.touch()
        self.lines: deque[str] = deque(maxlen=_LINES_KEPT)  # searched for the cause of a failure
        self.clues = StartClues()
        self.hangs = HangWatch()
        self.startup: Startup | None = None  # what the engine says that it runs
        self.largest_graph: int | None = None  # in tokens
        self.secrets = list(secrets)
        self.serving = False  # whether vLLM has said that its API is up
        self._starting = True
        self._slow_paths_reported: set[str] = set()
        self._request_fault_reported = False
        self._file = path.open("rb")  # stays readable when the guard removes the folder
        self._feed = feed
        self._unfinished_line = b""
        self._stage: tuple[str, str, float | None] | None = None

    def read(self) -> bool:
        """Reads the next block. Returns whether there was anything new."""
        block = self._file.read(_READ_BYTES)
        *lines, unfinished = re.split(rb"[\r\n]", self._unfinished_line + block)
        self._unfinished_line = unfinished[:_LONGEST_RAW_LINE]
        self._emit(lines)
        return bool(block)

    def read_to_end(self) -> None:
        while self.read():
            pass

    def end_startup(self) -> None:
        """Forgets the lines so far, because they cannot be the cause of a later failure."""
        self.read()
        self.lines.clear()
        self.hangs.forget_waits()
        self._starting = False

    def close(self) -> None:
        self.read_to_end()
        self._emit([self._unfinished_line])
        self._file.close()

    def without_secrets(self, text: str) -> str:
        for secret in self.secrets:
            text = text.replace(secret, HIDDEN)
        return hide_secrets(text)

    def _emit(self, raw_lines: list[bytes]) -> None:
        events: list[Event] = []
        now = self._feed.now()
        for raw in raw_lines:
            text = strip_colours(raw[:_LONGEST_LINE].decode(errors="replace"))
            line = self.without_secrets(text).rstrip()
            if not line or _is_our_polling(line):
                continue
            self.lines.append(line)
            events.append(LogLine(now, line))
            warning = slow_path(line, now)
            if warning and warning.message not in self._slow_paths_reported:
                self._slow_paths_reported.add(warning.message)
                events.append(warning)
            if not self._request_fault_reported:
                fault = _request_fault(line, now)
                if fault:
                    self._request_fault_reported = True
                    events.append(fault)
            self._watch_for_a_hang(line)
            if self._starting:
                self._note_startup_facts(line)
                if graph := _LARGEST_GRAPH.search(raw[:_LONGEST_RAW_LINE]):
                    self.largest_graph = int(graph[1])
                stage = stage_of(line)
                if stage and stage != self._stage:
                    self._stage = stage
                    events.append(Stage(now, *stage))
        if events:
            self._feed.emit(*events)

    def _watch_for_a_hang(self, line: str) -> None:
        if "prompt: " in line:  # a logged request may quote anything
            return
        if WAITING_FOR_A_WORKER in line:
            self.hangs.add_wait(line)
        elif window := _THROUGHPUT_LINE.search(line):
            self.hangs.add_window(window[1] or "", line, float(window[2]))
        elif self.hangs.is_stalled:
            self.hangs.add_other(line)

    def _note_startup_facts(self, line: str) -> None:
        self.clues.read(line)
        if _SERVING.search(line):
            self.serving = True
        if "with config:" in line and "speculative_config=" in line:
            self.startup = read_startup(line)


def _request_fault(line: str, t: float) -> Event | None:
    if "DEBUG" in line or "prompt: " in line:  # only a refused draft, or a logged request
        return None
    for cause in REQUEST_FAULTS:
        if cause.sign in line:
            return request_fault_notice(cause, quoted(line), t)
    return None


def _is_our_polling(line: str) -> bool:
    return '"GET /metrics' in line or '"GET /health HTTP/1.1" 200' in line
