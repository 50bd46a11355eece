"""Notices that specview stood still, as after ctrl+z, SIGSTOP or the machine's sleep."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

_BEAT_SECONDS = 0.05
_SHORTEST_SUSPENSION = 0.4  # a busy machine can keep a thread waiting for nearly this long
# Both go on while the machine sleeps: the first on Linux, the second on macOS.
_CLOCK = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


@dataclass
class Suspension:
    """How long the process stood still during some work. It is known once the work has ended."""

    seconds: float = 0.0


class SuspensionWatch:
    """Looks for gaps in a heartbeat, which beats only while some work is being watched.

    A handler of SIGCONT would miss the machine's sleep, and Textual sets its own.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._current: Suspension | None = None
        self._beating = False
        self._last_beat = _clocks()

    @contextmanager
    def watching(self) -> Iterator[Suspension]:
        """Watches one piece of work at a time."""
        suspension = Suspension()
        with self._lock:
            self._current = suspension
            self._last_beat = _clocks()
            if not self._beating:
                self._beating = True
                threading.Thread(target=self._keep_beating, name="heartbeat", daemon=True).start()
        try:
            yield suspension
        finally:
            with self._lock:
                self._beat(suspension)  # the work may wake before the heartbeat does
                self._current = None

    def _keep_beating(self) -> None:
        while True:
            time.sleep(_BEAT_SECONDS)
            with self._lock:
                if self._current is None:
                    self._beating = False
                    return
                self._beat(self._current)

    def _beat(self, suspension: Suspension) -> None:
        then, cpu_then = self._last_beat
        now, cpu_now = _clocks()
        self._last_beat = (now, cpu_now)
        # A beat also comes late when another thread holds the interpreter, but that uses the CPU.
        idle = (now - then) - (cpu_now - cpu_then)
        if idle > _SHORTEST_SUSPENSION:
            suspension.seconds += idle


def _clocks() -> tuple[float, float]:
    """The wall clock, and the CPU time that this process has used."""
    return time.clock_gettime(_CLOCK), time.process_time()
