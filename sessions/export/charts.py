"""A Document's charts as SVG. Each series has its own marker as well as its own colour.

Horizontal places are percentages, so that a chart fills any width and its text keeps its size.
The labels of the y axis stand to the left of the box, where the caller leaves `MARGIN` for them.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise

from specview.sessions.acceptance.intervals import Estimate
from specview.sessions.report.document import LineChart, PositionChart, Stroke
from specview.sessions.report.drawing.palette import Palette
from specview.sessions.report.drawing.terminal_svg import xml_text
from specview.sessions.text.escapes import one_line
from specview.sessions.text.figures import percent

HEIGHT, MARGIN = 230, 56
_TOP, _BOTTOM = 12, 44
_DASHES = ("none", "7 3", "2 3", "9 3 2 3", "4 4", "12 3")
_MARKERS = (
    "m-3.5 0a3.5 3.5 0 1 0 7 0a3.5 3.5 0 1 0-7 0",
    "m-3-3h6v6h-6z",
    "m0-4.5 4 7.5h-8z",
    "m0-4.5 4.5 4.5-4.5 4.5-4.5-4.5z",
    "m0 4.5 4-7.5h-8z",
    "m-1.3-4h2.6v2.7h2.7v2.6h-2.7v2.7h-2.6v-2.7h-2.7v-2.6h2.7z",
)
_MOST_MARKED = 24  # points or columns
_MOST_VALUED = 8  # positions whose value is written under them
_MOST_TICKS = 12
_WIDEST_COLUMN = 12  # percent


def position_svg(chart: PositionChart, palette: Palette) -> str:
    """As in the terminal: columns filled to the value, with the interval as a whisker."""
    depth = max(len(rates) for rates in chart.curves.values())
    slot = 100 / depth
    width = min(slot * 0.8 / len(chart.curves), _WIDEST_COLUMN)
    is_alone = len(chart.curves) == 1
    has_markers = not is_alone and depth * len(chart.curves) <= _MOST_MARKED
    parts = [_grid([(share, percent(share)) for share in (0, 0.25, 0.5, 0.75, 1)], palette)]
    for index, (name, rates) in enumerate(chart.curves.items()):
        colour = palette.green if is_alone else palette.nth(index)
        offset = (index - (len(chart.curves) - 1) / 2) * width
        for at, rate in enumerate(rates):
            if rate is None:
                continue
            x = (at + 0.5) * slot + offset
            column = _column(rate, x, width * 0.92, palette)
            if has_markers:
                column += _marker(index, x, _y(rate.value))
            figures = f"{rate.value:.0%} ({rate.low:.0%} to {rate.high:.0%})"
            parts.append(_titled(column, f"{name}, position {at + 1}: {figures}", colour))
    [first, *_] = chart.curves.values()
    ticks = []
    for at in range(0, depth, math.ceil(depth / _MOST_TICKS)):
        label = str(at + 1)
        if is_alone and depth <= _MOST_VALUED and (rate := first[at]):
            parts.append(_value((at + 0.5) * slot, _y(rate.high) - 6, rate.value, palette))
        ticks.append(((at + 0.5) * slot, label))
    parts.append(_x_axis(ticks, "position in the draft", palette))
    return "".join(parts)


def line_svg(chart: LineChart, palette: Palette) -> str:
    points = [point for strokes in chart.lines.values() for stroke in strokes for point in stroke]
    xs = [*(x for x, _ in points), *(x for x, _ in chart.x_ticks)]
    heights = [y for _, y in points]
    if chart.rule:
        heights.append(chart.rule[1])
    left, right = min(xs), max(xs)
    bottom, top = chart.y_range or (0, max(heights) * 1.05 or 1)

    def across(x: float) -> float:
        return 7 + 86 * (x - left) / (right - left) if right > left else 50

    def up(y: float) -> float:
        return (y - bottom) / (top - bottom)

    levels = [(share, chart.y_label(bottom + share * (top - bottom))) for share in (0, 0.5, 1)]
    parts = [_grid(levels, palette)]
    if chart.rule:
        name, level = chart.rule
        y = _y(up(level))
        parts.append(_segment((0, y), (100, y), f'stroke="{palette.muted}" stroke-dasharray="4 4"'))
        parts.append(_labels([_label(100, y - 5, name, "end")], palette))
    for index, (name, strokes) in enumerate(chart.lines.items()):
        for stroke in strokes:
            placed = [(across(x), _y(up(y))) for x, y in stroke]
            notes = [f"{name}: {chart.y_label(y)}" for _, y in stroke]
            parts += _curve(placed, notes, index, palette.nth(index))
    ticks = chart.x_ticks[:: math.ceil(len(chart.x_ticks) / _MOST_TICKS)]
    parts.append(_x_axis([(across(x), label) for x, label in ticks], "", palette))
    return "".join(parts)


def key_of(index: int, palette: Palette) -> str:
    """A series' line and marker, in a box of 28 by 12."""
    colour = palette.nth(index)
    return (
        f'<path d="M0 6h28" {_pen(index, colour)}/>'
        f'<path d="M14 6{_MARKERS[index % len(_MARKERS)]}" fill="{colour}"/>'
    )


def _y(share: float) -> float:
    return round(HEIGHT - _BOTTOM - min(share, 1) * (HEIGHT - _TOP - _BOTTOM), 1)


def _grid(levels: Sequence[tuple[float, str]], palette: Palette) -> str:
    lines, labels = [], []
    for share, name in levels:
        y = _y(share)
        lines.append(_segment((0, y), (100, y), f'stroke="{palette.panel}"'))
        labels.append(f'<text x="-8" y="{y + 4}" text-anchor="end">{xml_text(name)}</text>')
    return "".join(lines) + _labels(labels, palette)


def _x_axis(ticks: Sequence[tuple[float, str]], title: str, palette: Palette) -> str:
    labels = [_label(x, HEIGHT - _BOTTOM + 18, name) for x, name in ticks]
    if title:
        labels.append(_label(50, HEIGHT - 6, title))
    return _labels(labels, palette)


def _column(rate: Estimate, x: float, width: float, palette: Palette) -> str:
    top, low, high = _y(rate.value), _y(rate.low), _y(rate.high)
    whisker = f'<path d="M0 {low}V{high}M-3 {low}h6M-3 {high}h6" stroke="{palette.text}"/>'
    return (
        f'<rect x="{x - width / 2:.2f}%" y="{top}" width="{width:.2f}%" '
        f'height="{_y(0) - top:.1f}" rx="2" opacity=".75"/>{_at(x, whisker)}'
    )


def _curve(points: Stroke, notes: Sequence[str], index: int, colour: str) -> Iterator[str]:
    for start, end in pairwise(points):
        yield _segment(start, end, _pen(index, colour))
    fill = colour if len(points) <= _MOST_MARKED else "transparent"
    for (x, y), note in zip(points, notes, strict=True):
        yield _titled(_marker(index, x, y), note, fill)


def _pen(index: int, colour: str) -> str:
    dashes = _DASHES[index % len(_DASHES)]
    return f'stroke="{colour}" stroke-width="2" stroke-dasharray="{dashes}"'


def _segment(start: tuple[float, float], end: tuple[float, float], pen: str) -> str:
    return f'<line x1="{start[0]:.2f}%" y1="{start[1]}" x2="{end[0]:.2f}%" y2="{end[1]}" {pen}/>'


def _marker(index: int, x: float, y: float) -> str:
    return _at(x, f'<path d="M0 {y}{_MARKERS[index % len(_MARKERS)]}"/>')


def _at(x: float, drawing: str) -> str:
    """Places a drawing at x percent. A path takes no percentages, so it is nested in an <svg>."""
    return f'<svg x="{x:.2f}%" overflow="visible">{drawing}</svg>'


def _titled(drawing: str, title: str, fill: str) -> str:
    return f'<g fill="{fill}"><title>{xml_text(one_line(title))}</title>{drawing}</g>'


def _value(x: float, y: float, share: float, palette: Palette) -> str:
    label = _label(x, y, percent(share))
    return f'<g font-size="13" font-weight="600" fill="{palette.text}">{label}</g>'


def _labels(labels: Sequence[str], palette: Palette) -> str:
    return f'<g font-size="12" fill="{palette.muted}">{"".join(labels)}</g>'


def _label(x: float, y: float, text: str, anchor: str = "middle") -> str:
    return f'<text x="{x:.2f}%" y="{y}" text-anchor="{anchor}">{xml_text(one_line(text))}</text>'
