"""A figure over time, as a small filled chart."""

import math
from collections.abc import Sequence

from rich.text import Text

from specview.sessions.report.drawing.canvas import Canvas
from specview.sessions.report.drawing.palette import Palette

AXIS = 5
_FEWEST_SLOTS = 5
_ROUND_TOPS = (1, 2, 3, 4, 5, 6, 8, 10)


def filled_chart(
    moments: Sequence[tuple[float | None, str]],
    reach: float,
    width: int,
    height: int,
    palette: Palette,
) -> list[Text]:
    """Draws a column for each moment's value and colour. The axis covers 0 to `reach`."""
    plot_width = max(width - AXIS, 1)
    moments = moments[-plot_width:]
    top = round_top(max([reach, *(value or 0 for value, _ in moments)]))
    canvas = Canvas(width, height, palette)
    ticks = {0: 0.0, height - 1: top}
    if height > 4:
        ticks[height // 2] = top / 2
    for y, tick in ticks.items():
        name = f"{tick / 1000:g}k" if tick >= 1000 else f"{tick:g}"
        canvas.write(0, y, name.rjust(AXIS - 1), palette.muted)
    slots = max(len(moments), _FEWEST_SLOTS)
    edges = [AXIS + plot_width * slot // slots for slot in range(len(moments) + 1)]
    canvas.write(AXIS, 0, "▁" * plot_width, palette.panel)
    for (value, colour), start, end in zip(moments, edges, edges[1:], strict=False):
        canvas.column(start, end - start, (value or 0) / top, colour)
    return canvas.rows()


def round_top(value: float) -> float:
    """The lowest round number that is not below it."""
    unit = 10.0 ** math.floor(math.log10(max(value, 1)))
    return next((step * unit for step in _ROUND_TOPS if step * unit >= value), value)
