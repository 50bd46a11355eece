"""A chart of acceptance over the time of a run. Only an exported page has room for it."""

import math
from itertools import chain

from specview.sessions.model.segment import Segment
from specview.sessions.model.session import Session
from specview.sessions.model.tally import Tally
from specview.sessions.report.document import Block, Heading, LineChart, Stroke
from specview.sessions.text.figures import clock, percent

_MOST_SETTINGS = 6
_MOST_POINTS = 60
_TICKS = 4


def over_time_blocks(session: Session) -> list[Block]:
    """A chart of the traffic that was watched. A sweep has none, since its settings take turns."""
    watched = [traffic for traffic in session.traffic if not traffic.whole.trials]
    largest = sorted(watched, key=lambda traffic: -traffic.tally.drafted)[:_MOST_SETTINGS]
    strokes = {}
    for traffic in watched:
        if traffic not in largest:
            continue
        if stroke := _stroke(traffic.whole):
            strokes[traffic.label] = stroke
    if not any(len(stroke) > 1 for stroke in strokes.values()):
        return []
    times = [t for t, _ in chain.from_iterable(strokes.values())]
    first, last = int(min(times)), math.ceil(max(times))
    seconds = range(first, last + 1, math.ceil((last - first) / _TICKS) or 1)
    ticks = [(second, clock(second)) for second in seconds]
    chart = LineChart({name: [stroke] for name, stroke in strokes.items()}, ticks, percent, (0, 1))
    return [Heading("Acceptance over time", "of the tokens drafted"), chart]


def _stroke(segment: Segment) -> Stroke:
    """The acceptance rate against time. Neighbouring windows are merged if there are many."""
    windows = [window for window in segment.windows() if window.tally.drafted]
    step = math.ceil(len(windows) / _MOST_POINTS) or 1
    points = []
    for start in range(0, len(windows), step):
        merged = windows[start : start + step]
        rate = Tally.total(window.tally for window in merged).acceptance_rate or 0
        points.append((merged[-1].end, min(rate, 1)))
    return points
