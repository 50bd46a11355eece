"""Works out from a trial's streams how its rounds fell into the server's steps."""

import heapq
from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate

from specview.sessions.model.events import DecodeSteps

Span = tuple[float, float]


class _OpenSpans:
    """Counts the spans that are open at a time."""

    def __init__(self, spans: Sequence[Span], without: Sequence[Span] = ()) -> None:
        changes = []
        for start, end in spans:
            changes += [(start, 1), (end, -1)]
        for start, end in without:
            changes += [(start, -1), (end, 1)]
        changes.sort()
        self._times = [t for t, _ in changes]
        self._counts = [0, *accumulate(change for _, change in changes)]
        self.most = max(self._counts)

    def at(self, t: float) -> int:
        return self._counts[bisect_left(self._times, t)]


def decode_steps(
    prefills: Sequence[Span], decodes: Sequence[Span], rounds: Sequence[Span], preemptions: int
) -> DecodeSteps:
    """Takes each answer's wait for its first token, its time from then on, and every round."""
    # A preempted request is out of the batch until its next token, so its ITLs are the longest.
    longest = heapq.nlargest(preemptions, rounds, key=lambda span: span[1] - span[0])
    preempted = set(longest)
    waiting = _OpenSpans(prefills)
    decoding = _OpenSpans(decodes, without=longest)
    steps = 0.0
    clear_rounds = 0
    clear_seconds = 0.0
    for start, end in rounds:
        middle = (start + end) / 2  # the ends blur, since a step's chunks arrive one by one
        batch = max(decoding.at(middle), 1)
        steps += 1 / batch
        # While the batch is at its largest, whoever waits is in the queue and not in a prefill.
        is_clear = not waiting.at(middle) or batch == decoding.most
        if is_clear and (start, end) not in preempted:
            clear_rounds += 1
            clear_seconds += end - start
    return DecodeSteps(len(rounds), round(steps, 3), clear_rounds, round(clear_seconds, 6))
