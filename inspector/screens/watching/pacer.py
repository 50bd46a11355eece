"""Spreads a screen's slower work over frames, so that a key never waits for all of it."""

import time
from collections.abc import Callable, Iterator

Job = Callable[[], Iterator[None] | None]  # one that yields goes on in the next frame

_REPAINT_SECONDS = 0.02  # under a key's repeat, so that a held key leaves the jobs a turn


class Pacer:
    """Runs one job, or one step of a job, in each frame. `behind` holds the jobs still to run."""

    def __init__(self, periods: dict[Job, float]) -> None:
        """Each job runs at most once in its period, in seconds. The first has priority."""
        self._jobs = tuple(periods)
        self._periods = {self._go_on: 0.0, **periods}
        self._due = dict.fromkeys(self._periods, 0.0)
        self._steps: Iterator[None] = iter(())
        self._repainted = 0.0
        self.behind: set[Job] = set(periods)

    def invalidate(self) -> None:
        self.behind.update(self._jobs)

    def give_way(self) -> None:
        """Holds frames back for a moment, so that the repaint which answers a key goes first."""
        self._repainted = time.monotonic() + _REPAINT_SECONDS

    @property
    def giving_way(self) -> bool:
        return time.monotonic() < self._repainted

    def run_one(self) -> None:
        now = time.monotonic()
        for job in self._periods:
            if job in self.behind and now >= self._due[job]:
                steps = self._start(job)
                if steps:
                    self._steps = steps
                    self._go_on()
                return

    def run_all(self) -> None:
        self.behind.discard(self._go_on)
        for job in self._jobs:
            for _ in self._start(job) or ():
                pass

    def _start(self, job: Job) -> Iterator[None] | None:
        self.behind.discard(job)
        self._due[job] = time.monotonic() + self._periods[job]
        return job()

    def _go_on(self) -> None:
        """Runs the next step of the job in progress. It is itself the job of first priority."""
        try:
            next(self._steps)
        except StopIteration:
            return
        self.behind.add(self._go_on)
