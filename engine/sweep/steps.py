"""Works out from a trial's streams how its rounds fell into the server's steps."""

import heapq
import math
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
        self.times = [t for t, _ in changes]
        self._counts = [0, *accumulate(change for _, change in changes)]
        self.most = max(self._counts)

    def at(self, t: float) -> int:
        """How many are open just before `t`."""
        return self._counts[bisect_left(self.times, t)]


def decode_steps(
    prefills: Sequence[Span], decodes: Sequence[Span], rounds: Sequence[Span], preemptions: int
) -> DecodeSteps:
    """Takes each answer's wait for its first token, its time from then on, and every round."""
    # A preempted request is out of the batch until its next token, so its ITLs are the longest.
    longest = heapq.nlargest(preemptions, rounds, key=lambda span: span[1] - span[0])
    preempted = set(longest)
    waiting = _OpenSpans(prefills)
    decoding = _OpenSpans(decodes, without=longest)
    # Between two of these times, no request arrives, starts to decode or ends, so the rounds
    # are first added up by the stretch in which they fall.
    changes = sorted({*waiting.times, *decoding.times, math.inf})
    rounds_in = [0] * len(changes)
    seconds_in = [0.0] * len(changes)
    preempted_in = [0] * len(changes)
    for span in rounds:
        start, end = span
        middle = (start + end) / 2  # the ends blur, since a step's chunks arrive one by one
        stretch = bisect_left(changes, middle)
        rounds_in[stretch] += 1
        if preempted and span in preempted:
            preempted_in[stretch] += 1
        else:
            seconds_in[stretch] += end - start

    steps = 0.0
    clear_rounds = 0
    clear_seconds = 0.0
    for stretch, until in enumerate(changes):
        batch = max(decoding.at(until), 1)
        steps += rounds_in[stretch] / batch
        # While the batch is at its largest, whoever waits is in the queue and not in a prefill.
        if not waiting.at(until) or batch == decoding.most:
            clear_rounds += rounds_in[stretch] - preempted_in[stretch]
            clear_seconds += seconds_in[stretch]
    return DecodeSteps(len(rounds), round(steps, 3), clear_rounds, round(clear_seconds, 6))
