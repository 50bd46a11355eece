"""Acceptance by position. Every terminal view draws it through here."""

from collections.abc import Sequence
from typing import NamedTuple

from rich.text import Text

from specview.sessions.acceptance.intervals import Estimate
from specview.sessions.report.drawing.canvas import Canvas
from specview.sessions.report.drawing.palette import Palette
from specview.sessions.text.figures import percent

_AXIS = 5
_WIDEST_SLOT = 16
_NARROWEST_LABELLED = 3  # two digits and a space
_ONE_LINE_LABEL = 8  # "12 100%" and a space
_LOW = 8  # rows
_EARLIER_FADE = 0.25


class Curve(NamedTuple):
    rates: Sequence[Estimate | None]
    colour: str
    letter: str = ""  # curves with letters are peers; else the first leads, and the rest are thin


def position_chart(
    curves: Sequence[Curve], width: int, height: int, palette: Palette, track: str = ""
) -> list[Text]:
    """A column for each position, drawn to its value, with its 95% interval as a whisker.

    `track` colours the rest of the way to 100%, where the background is known.
    """
    curves = [curve for curve in curves if curve.rates or not curve.letter]
    if not curves:
        return []
    peers, wanted = bool(curves[0].letter), max(len(curve.rates) for curve in curves)
    narrowest = len(curves) + 1 if peers else 1
    axis = _AXIS if (width - _AXIS) // max(wanted, 1) > max(narrowest, _NARROWEST_LABELLED) else 0
    depth = min(wanted, (width - axis) // narrowest)
    if depth < 1:
        return []
    slot = min((width - axis) // depth, _WIDEST_SLOT + 2 * len(curves) * peers)
    widths = _widths(slot, len(curves), peers)
    # It sets the first apart where there is no colour.
    gap = int(not peers and len(widths) > 1 and slot - sum(widths) > 2)
    cut = [Text(f"The first {depth} of {wanted} positions.", palette.muted)] * (depth < wanted)
    one_line = height < _LOW and slot >= _ONE_LINE_LABEL and not peers
    labels = Canvas(width, 1 if one_line else 2, palette)
    plot = Canvas(width, max(height - labels.height - len(cut), 1), palette)
    left = axis + (width - axis - slot * depth + slot - sum(widths) - gap + 1) // 2
    if axis:
        _draw_axis(plot, left - _AXIS, palette)
    for at in range(depth):
        x = start = left + at * slot
        for curve, own in zip(curves, widths, strict=False):
            rate = curve.rates[at] if at < len(curve.rates) else None
            if rate:
                leads = peers or curve is curves[0]
                ink = curve.colour if leads else palette.faded(curve.colour, _EARLIER_FADE)
                filled = plot.column(x, own, rate.value, ink, track * leads)
                if leads:
                    _draw_whisker(plot, x + own // 2, rate, filled, curve.colour, palette, track)
                labels.write(x + own // 2, 1, curve.letter, f"bold {curve.colour}")
            x += own + gap * (curve is curves[0] and not peers)
        lead = curves[0].rates[at] if at < len(curves[0].rates) and not peers else None
        middle = start + (sum(widths) if peers else widths[0]) // 2
        _draw_labels(labels, middle, at + 1, lead, slot, palette)
    return [*plot.rows(), *labels.rows(), *cut]


def _widths(slot: int, curves: int, peers: bool) -> list[int]:
    """Of the columns at one position. A whisker is central only in an odd width."""
    room = slot - (slot > 1) - slot // 7 - (slot > 7 and curves > 1 and not peers)
    if peers:
        return [_odd(max(room // curves, 1))] * curves
    thin = [1 + (room > 11)] * min(curves - 1, room // 2)
    return [_odd(room - sum(thin)), *thin]


def _odd(width: int) -> int:
    return width - (width > 2 and width % 2 == 0)


def _draw_axis(plot: Canvas, x: int, palette: Palette) -> None:
    levels = {0: 0.0, plot.height - 1: 1.0}
    if plot.height > 9 or (plot.height > 4 and plot.height % 2):
        levels[plot.height // 2] = 0.5
    for y, level in levels.items():
        plot.write(x, y, f"{percent(level):>4}", palette.muted)


def _draw_whisker(
    plot: Canvas, x: int, rate: Estimate, filled: float, colour: str, palette: Palette, track: str
) -> None:
    """It leaves the row in which the column ends alone, so that the value stays exact."""
    low, high = (min(int(end * plot.height), plot.height - 1) for end in (rate.low, rate.high))
    for y in range(low, high + 1) if low < high else ():
        stroke = "┴" if y == low else "┬" if y == high else "│"
        if y + 1 <= filled:
            plot.write(x, y, stroke, f"reverse {plot.shade(colour, y)}")
        elif y >= filled:
            plot.write(x, y, stroke, f"{palette.muted} on {track}" if track else palette.muted)


def _draw_labels(
    labels: Canvas, middle: int, position: int, rate: Estimate | None, slot: int, palette: Palette
) -> None:
    name, value = str(position), percent(rate.value) if rate else ""
    if labels.height == 1:
        x = max(middle - (len(name) + len(value)) // 2, 0)
        labels.write(x, 0, name, palette.muted)
        labels.write(x + len(name) + 1, 0, value, "bold")
        return
    if slot >= _NARROWEST_LABELLED:
        value = value if slot > len("100%") else value.removesuffix("%")
        labels.write(max(middle - len(value) // 2, 0), 1, value, "bold")
    if slot >= _NARROWEST_LABELLED or position == 1 or position % 5 == 0:
        labels.write(max(middle - len(name) // 2, 0), 0, name, palette.muted)
