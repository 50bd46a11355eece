"""A server's speed over time, from the throughput lines of its log."""

from array import array
from collections.abc import Iterator, Sequence

LOG_INTERVAL = 10.0  # vLLM's default, in seconds
_ALMOST_IDLE = 0.1  # a window below this share of the typical throughput counts as idle


class Speeds:
    """The tokens and the seconds of each window of one launch."""

    def __init__(self) -> None:
        self.tokens = array("d")  # of each window
        self._seconds = array("d")
        self._running = bytearray()  # whether any request was running at its end
        self._engines: set[object] = set()  # those heard in the newest window

    def add_throughput(self, engine: object, tokens_per_second: float, running: bool) -> None:
        """Adds an engine's throughput to the newest window, or starts the next window with it.

        Engines and API servers log in turn at a steady interval, so one that repeats starts it.
        """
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
        """Adds an answer of llama.cpp's, which is timed by itself and so holds no idle time."""
        self.tokens.append(tokens)
        self._seconds.append(seconds)

    def spans(self, ends: Sequence[int]) -> Iterator[tuple[float, float]]:
        """The tokens and seconds of the windows up to each end. The last span takes the rest."""
        counted = self._full_windows() if self._running else [True] * len(self.tokens)
        start = 0
        for end in [*ends[:-1], len(counted)]:
            span = range(start, min(end, len(counted)))
            windows = [window for window in span if counted[window]]
            tokens = sum(self.tokens[window] for window in windows)
            seconds = sum(self._seconds[window] for window in windows)
            yield tokens, seconds
            start = max(start, end)

    def _full_windows(self) -> Sequence[int]:
        """For each window, whether it was busy throughout. If none was, the busy ones stand in.

        A window beside an idle one, or at an end of the log, was busy for an unknown time.
        """
        # Weighting each window by its tokens keeps idle ones from lowering the mean.
        typical = sum(count * count for count in self.tokens) / (sum(self.tokens) or 1)
        # Each of these holds a byte for each window, 0 or 1, so `min` is a logical and.
        busy = bytes(count > _ALMOST_IDLE * typical for count in self.tokens)
        ends_busy = bytes(map(min, busy, self._running))
        starts_busy = b"\0" + ends_busy
        next_is_busy = busy[1:] + b"\0"
        full = bytes(map(min, starts_busy, ends_busy, next_is_busy))
        return full if any(full) else busy
