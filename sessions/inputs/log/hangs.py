"""Tells whether a log ends with a server that hangs, which leaves no traceback.

vLLM logs one window without tokens, and then takes itself for idle and logs no more figures. So
the evidence of time passing is often in other lines.
"""

import re
from typing import NamedTuple

from specview.sessions.inputs.log.failures import quoted
from specview.sessions.inputs.log.lines import stamp_of
from specview.sessions.inputs.log.trouble import message_of
from specview.sessions.model import events as ev

WAITING_FOR_A_WORKER = "No available shared memory broadcast block"
_RUNNING = re.compile(r"Running: [1-9]")
_NO_PREFILL = re.compile(r"Avg prompt \w+: 0\.0 ")
_CACHE_USE = re.compile(r"KV cache us\w+: ([\d.]+)")
_FROZEN_WINDOWS = 3
_SILENT_SECONDS = 120
_WAITS = 2  # of a minute each; one alone is often a kernel that compiles
_WAITS_WITHOUT_FIGURES = 3
LINES_OF_SILENCE = 30  # for lines that have no time, such as those of health checks
_HUNG = "The server hung: requests were running, and it stopped generating tokens."
_FIND_WHERE = (
    "`py-spy dump` on each worker shows where it waits, and `dmesg` any GPU reset. Then try "
    "--enforce-eager, --no-async-scheduling and no drafter, one at a time."
)
_ENDS_SILENT = (
    "The log ends with requests running and no token in its last window. If the server ran on "
    "and logged no more figures, it made no more tokens."
)
_ONLY_WAITS = (
    "The log ends in minutes of waiting for a worker. During a start that can be a long compile. "
    "Otherwise the worker hangs."
)


class _Stall(NamedTuple):
    """An engine's latest windows, which had requests running and no token."""

    first_line: str
    cache_use: list[str]
    windows: int
    cache_stood_still: bool  # since the window before the first


class HangWatch:
    """Follows one launch. Any new token clears the suspicion."""

    def __init__(self) -> None:
        self._last_window = ""
        self._last_window_of: dict[str, str] = {}  # by engine
        self._stalls: dict[str, _Stall] = {}  # by engine
        self._waits = 0
        self._last_wait = ""
        self._last_line = ""
        self._lines_since_window = 0

    def add_window(self, engine: str, line: str, tokens_per_second: float) -> None:
        previous = self._last_window_of.get(engine, "")
        self._last_window = self._last_window_of[engine] = line
        self._lines_since_window = 0
        if tokens_per_second or not (_RUNNING.search(line) and _NO_PREFILL.search(line)):
            self._waits = 0
            if self._stalls:
                self._stalls.pop(engine, None)
            return
        cache_use = _CACHE_USE.findall(line)
        stall = self._stalls.get(engine)
        # A long prefill shows no token either, but it fills the cache.
        if stall and stall.cache_use == cache_use:
            self._stalls[engine] = stall._replace(windows=stall.windows + 1)
        else:
            stood_still = _CACHE_USE.findall(previous) == cache_use
            self._stalls[engine] = _Stall(line, cache_use, 1, stood_still)

    @property
    def is_stalled(self) -> bool:
        return bool(self._stalls)

    def add_wait(self, line: str) -> None:
        self._waits += 1
        self._last_wait = line

    def forget_waits(self) -> None:
        self._waits = 0

    def note_token(self) -> None:
        """Takes a token that was seen outside the log, which may never show it."""
        self._waits = 0
        self._stalls.clear()

    def add_other(self, line: str) -> None:
        """Takes any line that follows a stall, as a sign that time has passed."""
        self._lines_since_window += 1
        if stamp_of(line[:300]):
            self._last_line = line

    def notice(self) -> ev.Notice | None:
        """What the log's end shows. Only firm evidence has a code, and so becomes a finding."""
        stall = max(self._stalls.values(), key=lambda stall: stall.windows, default=None)
        evidence = [stall.first_line if stall else self._last_window]
        if self._waits:
            evidence.append(self._last_wait)
        detail = "\n".join(quoted(message_of(line)) for line in evidence if line)
        if self._has_hung(stall):
            return ev.Notice(0, "warning", _HUNG, _FIND_WHERE, detail, code="server_hung")
        if stall:
            return ev.Notice(0, "warning", _ENDS_SILENT, "Pass more of the log.", detail)
        if self._waits >= _WAITS_WITHOUT_FIGURES and not self._last_window:
            return ev.Notice(0, "warning", _ONLY_WAITS, _FIND_WHERE, detail)
        return None

    def _has_hung(self, stall: _Stall | None) -> bool:
        if stall is None:
            return self._waits >= _WAITS and bool(_RUNNING.search(self._last_window))
        if self._waits or stall.windows >= _FROZEN_WINDOWS:
            return True
        if not stall.cache_stood_still:
            return False
        if self._lines_since_window >= LINES_OF_SILENCE:
            return True
        began = stamp_of(stall.first_line)
        latest = stamp_of(self._last_line)
        return bool(began and latest and latest - began >= _SILENT_SECONDS)
