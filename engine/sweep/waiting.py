"""Folds the feed into the sweep's own session, and waits for things to happen in it."""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence

from specview.engine.feed import Feed
from specview.sessions.errors import SpecviewError
from specview.sessions.events import Event, GpuSample, LogLine, Round
from specview.sessions.session import Session

STALL_SECONDS = 900.0
_POLL_SECONDS = 0.25


class Cancelled(Exception):
    pass


class SessionWaiter:
    """Apart from `cancel`, only the sweep's thread may use it, or read its session."""

    def __init__(self, feed: Feed, session: Session, on_fold: Callable[[], None]) -> None:
        self.session = session
        self.cancelled = False
        self._on_fold = on_fold
        self._inbox: deque[Event] = deque()
        self._wake = threading.Event()
        self._last_sign_of_life = time.monotonic()
        self.stop_listening = feed.listen(self._hear)

    def cancel(self) -> None:
        self.cancelled = True
        self._wake.set()

    def fold(self) -> None:
        while self._inbox:
            event = self._inbox.popleft()
            self.session.apply(event)
            if not isinstance(event, LogLine | GpuSample):
                self._last_sign_of_life = time.monotonic()
        self._on_fold()

    def wait_for(self, condition: Callable[[], object], *, may_stall: bool = False) -> None:
        """A start may be silent for long, as when it downloads; a running engine may not."""
        self._last_sign_of_life = time.monotonic()
        while True:
            self._wake.clear()
            self.fold()
            if self.cancelled:
                raise Cancelled
            if condition():
                return
            if not may_stall and time.monotonic() - self._last_sign_of_life > STALL_SECONDS:
                raise SpecviewError(
                    f"The engine gave no token for {STALL_SECONDS / 60:.0f} minutes.",
                    "Try the setting with `specview run`, and read the engine's log there.",
                )
            self._wake.wait(_POLL_SECONDS)

    def _hear(self, events: Sequence[Event]) -> None:
        self._inbox.extend(events)
        # Waking for every round would take time from an engine in this process.
        if not all(isinstance(event, Round | LogLine) for event in events):
            self._wake.set()
