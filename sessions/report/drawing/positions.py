"""Acceptance by position. Every terminal view draws it through here."""

from collections.abc import Sequence
from typing import NamedTuple

from rich.text import Text

from specview.sessions.acceptance.intervals import Estimate
from specview.sessions.report.drawing.canvas import Canvas
from specview.sessions.report.drawing.palette import Palette
from specview.sessions.text.figures import percent

_AXIS = 5  # the width of the y axis
_WIDEST_SLOT = 16  # a slot is the width that one position gets
_NARROWEST_LABELLED = 3  # two digits and a space
_ONE_LINE_LABEL = 8  # "12 100%" and a space
_ROWS_FOR_TWO_LABELS = 8  # a chart with fewer rows has its labels on one line
_EARLIER_FADE = 0.25


class PositionCurve(NamedTuple):
    rates: Sequence[Estimate | None]
    colour: str
    # Curves with letters are peers, and equally wide. Otherwise all but the first are thin.
    letter: str = ""
    track: str = ""  # in place of the chart's


def position_chart(
    curves: Sequence[PositionCurve], width: int, height: int, palette: Palette, track: str = ""
) -> list[Text]:
    """A column for each position, drawn to its value, with its 95% interval as a whisker.

    `track` colours the rest of the way to 100%, where the background is known.
    """
    curves = [curve for curve in curves if curve.rates or not curve.letter]
    if not curves:
        return []
    peers = bool(curves[0].letter)
    positions = max(len(curve.rates) for curve in curves)
    narrowest = len(curves) + 1 if peers else 1
    slot_beside_axis = (width - _AXIS) // max(positions, 1)
    axis = _AXIS if slot_beside_axis > max(narrowest, _NARROWEST_LABELLED) else 0
    depth = min(positions, (width - axis) // narrowest)
    if depth < 1:
        return []
    widest_slot = _WIDEST_SLOT
    if peers:
        widest_slot += 2 * len(curves)
    slot = min((width - axis) // depth, widest_slot)
    widths = _widths(slot, len(curves), peers)
    gap = 0
    if not peers and len(widths) > 1 and slot - sum(widths) > 2:
        gap = 1  # sets the first curve apart where there is no colour
    footnote = []
    if depth < positions:
        footnote.append(Text(f"The first {depth} of {positions} positions.", palette.muted))
    one_line = height < _ROWS_FOR_TWO_LABELS and slot >= _ONE_LINE_LABEL and not peers
    labels = Canvas(width, 1 if one_line else 2, palette)
    plot = Canvas(width, max(height - labels.height - len(footnote), 1), palette)
    drawn_width = slot * (depth - 1) + sum(widths) + gap
    left = axis + (width - axis - drawn_width + 1) // 2
    if axis:
        _draw_axis(plot, left - _AXIS, palette)
    for index in range(depth):
        x = start = left + index * slot
        for curve, column_width in zip(curves, widths, strict=False):
            rate = _rate_at(curve, index)
            middle = x + column_width // 2
            if rate:
                if peers or curve is curves[0]:
                    own_track = curve.track or track
                    filled = plot.column(x, column_width, rate.value, curve.colour, own_track)
                    _draw_whisker(plot, middle, rate, filled, curve.colour, palette, track)
                else:
                    faded = palette.faded(curve.colour, _EARLIER_FADE)
                    plot.column(x, column_width, rate.value, faded)
                labels.write(middle, 1, curve.letter, f"bold {curve.colour}")
            x += column_width
            if curve is curves[0]:
                x += gap
        if peers:
            _draw_labels(labels, start + sum(widths) // 2, index + 1, None, slot, palette)
        else:
            rate = _rate_at(curves[0], index)
            _draw_labels(labels, start + widths[0] // 2, index + 1, rate, slot, palette)
    return [*plot.rows(), *labels.rows(), *footnote]


def _rate_at(curve: PositionCurve, index: int) -> Estimate | None:
    return curve.rates[index] if index < len(curve.rates) else None


def _widths(slot: int, curves: int, peers: bool) -> list[int]:
    """The width of each curve's column at one position."""
    spacing = slot // 7
    if slot > 1:
        spacing += 1
    if slot > 7 and curves > 1 and not peers:
        spacing += 1
    available = slot - spacing
    if peers:
        return [_odd(max(available // curves, 1))] * curves
    thin_width = 2 if available > 11 else 1
    thin = [thin_width] * min(curves - 1, available // 2)
    return [_odd(available - sum(thin)), *thin]


def _odd(width: int) -> int:
    """Rounds a wide column down to an odd width, so that its whisker is in the middle."""
    if width > 2 and width % 2 == 0:
        return width - 1
    return width


def _draw_axis(plot: Canvas, x: int, palette: Palette) -> None:
    levels = {0: 0.0, plot.height - 1: 1.0}
    if plot.height > 9 or (plot.height > 4 and plot.height % 2):
        levels[plot.height // 2] = 0.5
    for y, level in levels.items():
        plot.write(x, y, f"{percent(level):>4}", palette.muted)


def _draw_whisker(
    plot: Canvas, x: int, rate: Estimate, filled: float, colour: str, palette: Palette, track: str
) -> None:
    """Draws the interval, except in the row where the column ends, so the value stays exact."""
    low = min(int(rate.low * plot.height), plot.height - 1)
    high = min(int(rate.high * plot.height), plot.height - 1)
    if low >= high:
        return
    ends = {low: "┴", high: "┬"}
    for y in range(low, high + 1):
        stroke = ends.get(y, "│")
        if y + 1 <= filled:
            plot.write(x, y, stroke, f"reverse {plot.shade(colour, y)}")
        elif y >= filled:
            plot.write(x, y, stroke, f"{palette.muted} on {track}" if track else palette.muted)


def _draw_labels(
    labels: Canvas, middle: int, position: int, rate: Estimate | None, slot: int, palette: Palette
) -> None:
    name = str(position)
    value = percent(rate.value) if rate else ""
    if labels.height == 1:
        x = max(middle - (len(name) + len(value)) // 2, 0)
        labels.write(x, 0, name, palette.muted)
        labels.write(x + len(name) + 1, 0, value, "bold")
        return
    if slot >= _NARROWEST_LABELLED:
        if slot <= len("100%"):
            value = value.removesuffix("%")
        labels.write(max(middle - len(value) // 2, 0), 1, value, "bold")
    if slot >= _NARROWEST_LABELLED or position == 1 or position % 5 == 0:
        labels.write(max(middle - len(name) // 2, 0), 0, name, palette.muted)
