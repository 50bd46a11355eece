"""Charts as SVG. Each series has its own marker as well as its own colour."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from specview.sessions.analysis.segment_figures import figures_of
from specview.sessions.drawing.palette import Palette
from specview.sessions.drawing.terminal_svg import xml_text
from specview.sessions.export.tables import name_of
from specview.sessions.figures import clock, percent
from specview.sessions.intervals import Estimate
from specview.sessions.segment import Segment
from specview.sessions.session import Session
from specview.sessions.tally import Tally

WIDTH, HEIGHT = 340, 200
_LEFT, _RIGHT, _TOP, _BOTTOM = 40, 14, 10, 36
_DASHES = ("none", "7 3", "2 3", "9 3 2 3", "4 4", "12 3")
_MARKERS = (
    "m-3.5 0a3.5 3.5 0 1 0 7 0a3.5 3.5 0 1 0-7 0",
    "m-3-3h6v6h-6z",
    "m0-4.5 4 7.5h-8z",
    "m0-4.5 4.5 4.5-4.5 4.5-4.5-4.5z",
    "m0 4.5 4-7.5h-8z",
    "m-1.3-4h2.6v2.7h2.7v2.6h-2.7v2.7h-2.6v-2.7h-2.7v-2.6h2.7z",
)
MOST_SERIES = len(_MARKERS)
_MOST_MOMENTS = 60
_MOST_MARKED = 24
_WIDEST_COLUMN, _MARKER_WIDTH = 40, 7
_PLACE = "draft position"


class Point(NamedTuple):
    x: float
    y: float
    low: float
    high: float
    note: str


class Chart(NamedTuple):
    title: str
    explanation: str
    drawing: str  # SVG elements in a WIDTH by HEIGHT box


def charted_segments(session: Session) -> list[Segment]:
    """Those that drafted most, in their own order."""
    drafting = [segment for segment in session.segments.values() if segment.tally.drafted]
    largest = sorted(drafting, key=lambda segment: -segment.tally.drafted)[:MOST_SERIES]
    return [segment for segment in drafting if segment in largest]


def charts_of(session: Session, segments: Sequence[Segment], palette: Palette) -> list[Chart]:
    """Only those that the source has figures for."""
    shown = [(name_of(segment), figures_of(session, segment)) for segment in segments]
    by_position = [_by_position(name, one.position_estimates) for name, one in shown]
    conditional = [_by_position(name, one.conditional_estimates) for name, one in shown]
    over_time = [_over_time(segment) for segment in segments]
    plans = (
        ("Acceptance by position", "Of rounds with a draft; whiskers: 95%", by_position, _PLACE),
        ("Conditional acceptance", "Of rounds that reached the position", conditional, _PLACE),
        ("Acceptance over time", "Of the tokens drafted", over_time, "time"),
    )
    return [
        Chart(title, explanation, "".join(_draw(series, axis, palette)))
        for title, explanation, series, axis in plans
        if any(len(points) > (axis == "time") for points in series)
    ]


def key_of(index: int, palette: Palette) -> str:
    """A series' line and marker, in a 28 by 12 box."""
    colour = palette.nth(index)
    return _line("M0 6h28", index, colour) + f'<path d="M14 6{_MARKERS[index]}" fill="{colour}"/>'


def _by_position(name: str, estimates: Sequence[Estimate | None]) -> list[Point]:
    note = "{}, position {}: {:.0%} ({:.0%} to {:.0%})"
    return [
        Point(at, *found, note.format(name, at, *found))
        for at, found in enumerate(estimates, 1)
        if found
    ]


def _over_time(segment: Segment) -> list[Point]:
    windows = [window for window in segment.windows() if window.tally.drafted]
    step, points = math.ceil(len(windows) / _MOST_MOMENTS) or 1, []
    for start in range(0, len(windows), step):
        merged = windows[start : start + step]
        rate = min(Tally.total(window.tally for window in merged).acceptance_rate or 0, 1)
        note = f"{name_of(segment)} at {clock(merged[-1].end)}: {percent(rate)}"
        points.append(Point(merged[-1].end, rate, rate, rate, note))
    return points


def _draw(series: Sequence[Sequence[Point]], axis: str, palette: Palette) -> Iterator[str]:
    xs = [point.x for points in series for point in points]
    first, last = (min(xs), max(xs)) if axis == "time" else (0.5, max(xs) + 0.5)

    def across(x: float) -> float:
        return round(_LEFT + (x - first) / (last - first or 1) * (WIDTH - _LEFT - _RIGHT), 1)

    def up(y: float) -> float:
        return round(HEIGHT - _BOTTOM - y * (HEIGHT - _TOP - _BOTTOM), 1)

    yield f'<g font-size="11" fill="{palette.muted}">'
    for share in (0, 0.25, 0.5, 0.75, 1):
        yield f'<path d="M{_LEFT} {up(share)}H{WIDTH - _RIGHT}" stroke="{palette.panel}"/>'
        yield _label(_LEFT - 6, up(share) + 4, percent(share), "end")
    for x, label in _ticks(first, last, axis).items():
        yield _label(across(x), HEIGHT - _BOTTOM + 16, label)
    yield _label((WIDTH + _LEFT - _RIGHT) / 2, HEIGHT - 4, axis) + "</g>"
    drawn = [(index, points) for index, points in enumerate(series) if points]
    width = min((across(2) - across(1)) * 0.82 / len(drawn), _WIDEST_COLUMN)
    for place, (index, points) in enumerate(drawn):
        if axis == "time":
            yield from _curve(points, index, palette.nth(index), across, up)
            continue
        for point in points:
            x = round(across(point.x) + (place - (len(drawn) - 1) / 2) * width, 1)
            yield _column(point, index, x, width, up, palette.nth(index))


def _column(
    point: Point, index: int, x: float, width: float, up: Callable[[float], float], colour: str
) -> str:
    """As in the terminal: filled to the value, with the interval as a whisker."""
    half, top = round(width * 0.45, 1), up(point.y)
    cap = round(min(half / 2, 4), 1)
    whisker = f"M{x} {up(point.low)}V{up(point.high)}" + "".join(
        f"M{x - cap:.1f} {up(end)}h{2 * cap:g}" for end in (point.low, point.high)
    )
    marker = f'<path d="M{x} {top}{_MARKERS[index]}"/>' * (width >= _MARKER_WIDTH)
    return (
        f'<g fill="{colour}"><title>{xml_text(point.note)}</title>'
        f'<rect x="{x - half:.1f}" y="{top}" width="{2 * half:g}" height="{up(0) - top:.1f}" '
        f'opacity=".55"/><path d="{whisker}" stroke="{colour}"/>{marker}</g>'
    )


def _ticks(first: float, last: float, axis: str) -> dict[float, str]:
    if axis == "time":
        seconds = range(math.ceil(first), int(last) + 1, math.ceil((last - first) / 4) or 1)
        return {second: clock(second) for second in seconds}
    return {at: str(at) for at in range(1, int(last) + 1, math.ceil(last / 13))}


def _curve(
    points: Sequence[Point],
    index: int,
    colour: str,
    across: Callable[[float], float],
    up: Callable[[float], float],
) -> Iterator[str]:
    yield _line("M" + "L".join(f"{across(p.x)} {up(p.y)}" for p in points), index, colour)
    fill = colour if len(points) <= _MOST_MARKED else "transparent"
    for point in points:
        yield (
            f'<path d="M{across(point.x)} {up(point.y)}{_MARKERS[index]}" fill="{fill}">'
            f"<title>{xml_text(point.note)}</title></path>"
        )


def _line(path: str, index: int, colour: str) -> str:
    return (
        f'<path d="{path}" fill="none" stroke="{colour}" stroke-width="2" '
        f'stroke-linejoin="round" stroke-dasharray="{_DASHES[index]}"/>'
    )


def _label(x: float, y: float, text: str, anchor: str = "middle") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{text}</text>'
