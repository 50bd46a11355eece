"""Keeps a sweep's session up to date with the feed, and waits for conditions on it."""

import threading
import time
from array import array
from collections import defaultdict, deque
from collections.abc import Callable, Sequence

from specview.engine.live.feed import ROUNDS_HELD, Feed
from specview.engine.sweep.steps import Span
from specview.sessions.errors import SpecviewError
from specview.sessions.model.events import (
    Event,
    GpuSample,
    LogLine,
    Round,
)
from specview.sessions.model.session import Session

STALL_SECONDS = 900.0
POLL_SECONDS = 0.25
_NOT_URGENT = {Round, LogLine}
_COMPILED = " during inference: "  # vllm/utils/jit_monitor.py logs this after each late compile


class Cancelled(Exception):
    """The user has stopped the sweep."""


class RoundTimes:
    """When each of some rounds ended, and how long it took."""

    def __init__(self) -> None:
        self.ends = array("d")
        self.seconds = array("d")

    def extend(self, other: "RoundTimes") -> None:
        self.ends += other.ends
        self.seconds += other.seconds

    def spans(self) -> list[Span]:
        return [(end - seconds, end) for end, seconds in zip(self.ends, self.seconds, strict=True)]


class SessionWaiter:
    """Folds the feed's events into the session, and waits for conditions on it.

    Apart from `cancel`, only the sweep's thread may use it, or read its session.
    """

    def __init__(self, feed: Feed, session: Session, on_fold: Callable[[], None]) -> None:
        self.session = session
        self.cancelled = False
        self.compiles = 0  # that the engine has logged while it served
        # By request, since the caller last emptied it. The session has these too, but packed.
        self.round_times: defaultdict[int, RoundTimes] = defaultdict(RoundTimes)
        self._on_fold = on_fold
        self._inbox: deque[Event] = deque()
        self._wake = threading.Event()
        self._silent_seconds = 0.0
        self.stop_listening = feed.listen(self._hear)

    def cancel(self) -> None:
        self.cancelled = True
        self._wake.set()

    def fold(self) -> None:
        events = [self._inbox.popleft() for _ in range(len(self._inbox))]
        for event in events:
            self.session.apply(event)
            if isinstance(event, Round):
                self._silent_seconds = 0.0
                if event.seconds is not None:
                    times = self.round_times[event.request]
                    times.ends.append(event.t)
                    times.seconds.append(event.seconds)
            elif isinstance(event, LogLine):
                if _COMPILED in event.text:
                    self.compiles += 1
            elif not isinstance(event, GpuSample):
                self._silent_seconds = 0.0
        self._on_fold()

    def wait_for(self, condition: Callable[[], object], *, may_stall: bool = False) -> None:
        """A start may be silent for long, as when it downloads; a running engine may not."""
        self._silent_seconds = 0.0
        self.pause(0)
        while not condition():
            if not may_stall and self._silent_seconds > STALL_SECONDS:
                raise SpecviewError(
                    f"The engine gave no token for {STALL_SECONDS / 60:.0f} minutes.",
                    "Try the setting with `specview run`, and read the engine's log there.",
                )
            began = time.monotonic()
            self.pause(POLL_SECONDS)
            # Any more than a poll is time for which specview itself was suspended.
            self._silent_seconds += min(time.monotonic() - began, POLL_SECONDS)

    def pause(self, seconds: float) -> None:
        """Waits for new events, for `seconds` at most, and folds them."""
        self._wake.wait(min(seconds, POLL_SECONDS))
        self._wake.clear()
        self.fold()
        if self.cancelled:
            raise Cancelled

    def _hear(self, events: Sequence[Event]) -> None:
        self._inbox.extend(events)
        # Waking for every round would take time from the thread that receives them.
        urgent = not _NOT_URGENT.issuperset(map(type, events))
        if (urgent or len(self._inbox) >= ROUNDS_HELD) and not self._wake.is_set():
            self._wake.set()
