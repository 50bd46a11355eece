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
    for curve in series:
        finite = [(x, y) for x, y in curve.points if y is not None and math.isfinite(x + y)]
        lines.append((curve, finite))
    everything = [point for _, points in lines for point in points]
    if not everything or width < 12 or height < 3:
        return [Text()]
    xs, ys = zip(*everything, strict=True)
    left = min(xs)
    right = max(max(xs), left + 1e-3)
    bottom, top = y_range or (0.0, max(ys) * 1.05)
    top = max(top, bottom + 1e-3)

    plotext.terminal.limit(False, False)
    figure = plotext.figure
    figure.clear()
    figure.theme("colorless")
    figure.plot_size(width, height)
    figure.axes(False)
    strokes = [(curve.line, True, curve.colour, points) for curve, points in lines]
    strokes += [
        (curve.marker, False, curve.colour, points) for curve, points in lines
    ]  # over all lines
    for character, joined, colour, points in strokes:
        if character and points:
            pixel = plotext.pixel(tuple(Color.parse(colour).get_truecolor()))
            across = [x for x, _ in points]
            up = [min(max(y, bottom), top) for _, y in points]
            signal = figure.signal(across, up, marker=plotext.marker(character, pixel))
            figure.draw(signal.lines(joined))
    x_ticks = x_ticks or [(x, x_label(x)) for x in (left, (left + right) / 2, right)]
    levels = (bottom, (bottom + top) / 2, top) if height > 5 else (bottom, top)
    figure.ruler("x").lim(left, right).ticks([x for x, _ in x_ticks], [n for _, n in x_ticks])
    figure.ruler("y").lim(bottom, top).ticks(list(levels), [f"{y_label(y)} " for y in levels])
    drawn = Text.from_ansi(figure.build().string().rstrip("\n"), style=palette.muted, no_wrap=True)
    return list(drawn.split(allow_blank=True))
