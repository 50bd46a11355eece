"""A server's speed over time, from the throughput lines of its log."""

from array import array
from collections.abc import Iterator, Sequence

LOG_INTERVAL = 10.0  # vLLM's default, in seconds
_ALMOST_IDLE = 0.1  # of the throughput at which most tokens were made


class Speeds:
    def __init__(self) -> None:
        self.tokens = array("d")  # of each window
        self._seconds = array("d")
        self._running = bytearray()  # whether any request was running at its end
        self._engines: set[object] = set()  # those heard in the newest window

    def add_throughput(self, engine: object, tokens_per_second: float, running: bool) -> None:
        """Engines and API servers log in turn at a steady interval, and add up."""
        if engine in self._engines or not self._engines:
            if len(self._engines) != 1:
                self._engines = {engine}
            self.tokens.append(tokens_per_second * LOG_INTERVAL)
            self._seconds.append(LOG_INTERVAL)
            self._running.append(running)
        else:
            self._engines.add(engine)
            self.tokens[-1] += tokens_per_second * LOG_INTERVAL
            self._running[-1] |= running

    def add_answer(self, tokens: int, seconds: float) -> None:
        """llama.cpp times each answer, which leaves no idle time to take out."""
        self.tokens.append(tokens)
        self._seconds.append(seconds)

    def spans(self, ends: Sequence[int]) -> Iterator[tuple[float, float]]:
        """The tokens and seconds of the windows up to each end. The last span takes the rest."""
        counted = self._full_windows() if self._running else [True] * len(self.tokens)
        start = 0
        for end in [*ends[:-1], len(counted)]:
            taken = [at for at in range(start, min(end, len(counted))) if counted[at]]
            yield sum(self.tokens[at] for at in taken), sum(self._seconds[at] for at in taken)
            start = max(start, end)

    def _full_windows(self) -> Sequence[int]:
        """A window beside an idle one, or at an end of the log, was busy for an unknown time.

        Where that leaves none, the busy ones stand in.
        """
        floor = _ALMOST_IDLE * sum(count * count for count in self.tokens) / (sum(self.tokens) or 1)
        busy = bytes(count > floor for count in self.tokens)
        ends_busy = bytes(map(min, busy, self._running))
        full = bytes(map(min, b"\0" + ends_busy, ends_busy, busy[1:] + b"\0"))
        return full if any(full) else busy
