"""Turns the chunks of all of a server's streams into rounds, a few at a time."""

import math

from specview.engine.live.feed import Feed
from specview.engine.vllm.client.completions import CompletionChoice
from specview.engine.vllm.rounds.estimator import RoundEstimator

_MOST_CHUNKS = 32  # few enough that a batch never holds up an arrival or a timestamp
_SECONDS_BETWEEN_BATCHES = 0.05


class ChunkQueue:
    """Under a sweep's load, a batch takes much less CPU time than its chunks would one by one.

    Each chunk keeps the time at which it was read, and all streams' rounds stay in that order.
    """

    def __init__(self, feed: Feed, *, in_batches: bool) -> None:
        self._feed = feed
        self._most_chunks = _MOST_CHUNKS if in_batches else 1
        self._waiting: list[tuple[RoundEstimator, CompletionChoice, float, int, int]] = []
        self._due = -math.inf

    def add(
        self,
        estimator: RoundEstimator,
        chunk: CompletionChoice,
        read_at: float,
        segment: int,
        k: int,
    ) -> None:
        """`read_at` is by `time.monotonic()`."""
        self._waiting.append((estimator, chunk, read_at, segment, k))
        if len(self._waiting) >= self._most_chunks or read_at >= self._due:
            self._due = read_at + _SECONDS_BETWEEN_BATCHES
            self.flush()

    def flush(self) -> None:
        """Emits all that waits. An answer must not end before this is called."""
        waiting, self._waiting = self._waiting, []
        rounds = []
        for estimator, chunk, read_at, segment, k in waiting:
            rounds += estimator.rounds_of(chunk, self._feed.at(read_at), segment, k)
        if rounds:
            self._feed.emit(*rounds)
