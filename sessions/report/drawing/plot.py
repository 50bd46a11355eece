"""Line charts. The only module that calls plotext."""

import importlib
import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rich.color import Color
from rich.text import Text

from specview.sessions.report.drawing.palette import Palette

Ticks = Sequence[tuple[float, str]]

_NARROWEST = 12
_FEWEST_ROWS = 3
_HEADROOM = 1.05  # of the y axis over the highest point
_LEAST_SPAN = 1e-3  # of an axis, even if all points are equal


@dataclass(frozen=True)
class LineSeries:
    points: Sequence[tuple[float, float | None]]
    colour: str
    line: str = "braille"  # or one character
    marker: str = ""  # a character for each point


def prepare() -> None:
    """Imports plotext in the background, where it would stall the screen at the first chart."""
    threading.Thread(target=importlib.import_module, args=["plotext"]).start()


def line_chart(
    series: Sequence[LineSeries],
    width: int,
    height: int,
    palette: Palette,
    *,
    y_range: tuple[float, float] | None = None,
    x_ticks: Ticks | None = None,
    x_label: Callable[[float], str] = "{:g}".format,
    y_label: Callable[[float], str] = "{:.3g}".format,
) -> list[Text]:
    """Draws the series, with no legend or title. The y axis starts at 0 unless a range is given."""
    import plotext  # late: it is slow to import, and the first frame has no chart

    # A NaN aborts the whole process inside plotext.
    lines = []
    all_points = []
    for curve in series:
        finite = [(x, y) for x, y in curve.points if y is not None and math.isfinite(x + y)]
        lines.append((curve, finite))
        all_points += finite
    if not all_points or width < _NARROWEST or height < _FEWEST_ROWS:
        return [Text()]
    xs, ys = zip(*all_points, strict=True)
    left = min(xs)
    right = max(max(xs), left + _LEAST_SPAN)
    bottom, top = y_range or (0.0, max(ys) * _HEADROOM)
    top = max(top, bottom + _LEAST_SPAN)

    plotext.terminal.limit(False, False)
    figure = plotext.figure
    figure.clear()
    figure.theme("colorless")
    figure.plot_size(width, height)
    figure.axes(False)
    # The markers come last, so that no line covers them.
    strokes = [(curve.line, True, curve.colour, points) for curve, points in lines]
    strokes += [(curve.marker, False, curve.colour, points) for curve, points in lines]
    for character, joined, colour, points in strokes:
        if character and points:
            pixel = plotext.pixel(tuple(Color.parse(colour).get_truecolor()))
            across = [x for x, _ in points]
            up = [min(max(y, bottom), top) for _, y in points]
            signal = figure.signal(across, up, marker=plotext.marker(character, pixel))
            figure.draw(signal.lines(joined))
    x_ticks = x_ticks or [(x, x_label(x)) for x in (left, (left + right) / 2, right)]
    levels = (bottom, (bottom + top) / 2, top) if height > 5 else (bottom, top)
    x_labels = [label for _, label in x_ticks]
    figure.ruler("x").lim(left, right).ticks([x for x, _ in x_ticks], x_labels)
    figure.ruler("y").lim(bottom, top).ticks(list(levels), [f"{y_label(y)} " for y in levels])
    drawn = Text.from_ansi(figure.build().string().rstrip("\n"), style=palette.muted, no_wrap=True)
    return list(drawn.split(allow_blank=True))
