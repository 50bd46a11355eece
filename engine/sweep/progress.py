"""How far a sweep is, and how long it has to go."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from specview.engine.sweep.plan import Setting
from specview.engine.sweep.state import Job


@dataclass(frozen=True)
class Progress:
    setting: Setting | None = None  # None before the first launch and after the last
    launch: int = 0  # of `launches`, from 1
    launches: int = 0
    activity: str = "starting"
    detail: str = ""
    fraction: float = 0.0
    seconds_left: float | None = None


class Pace:
    """Expects the starts and passes to come to take as long as those so far."""

    def __init__(self) -> None:
        self._starts: list[float] = []
        self._passes: dict[int, list[float]] = {}
        self._since = time.monotonic()

    def restart_clock(self) -> None:
        self._since = time.monotonic()

    def start_done(self) -> None:
        self._starts.append(self._elapsed())
        self.restart_clock()

    def pass_done(self, concurrency: int) -> None:
        self._passes.setdefault(concurrency, []).append(self._elapsed())
        self.restart_clock()

    def seconds_left(self, jobs: Sequence[Job], passes_done: float | None) -> float | None:
        """`passes_done` is of the first job, and None while it starts."""
        elapsed, part = self._elapsed(), (passes_done or 0) % 1
        known = {concurrency: fmean(times) for concurrency, times in self._passes.items()}
        if not known and part:
            known[jobs[0].setting.concurrency] = elapsed / part
        if not (known and self._starts):
            return None
        start = fmean(self._starts[1:] or self._starts)  # the first may download and compile
        passes = [known.get(job.setting.concurrency, min(known.values())) for job in jobs]
        total = sum(start + job.passes * each for job, each in zip(jobs, passes, strict=True))
        spent = min(elapsed, start) if passes_done is None else start + passes_done * passes[0]
        return max(total - spent, 0.0)

    def _elapsed(self) -> float:
        return time.monotonic() - self._since
