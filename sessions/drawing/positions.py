"""Acceptance by position. Every terminal view draws it through here."""

from collections.abc import Mapping, Sequence
from itertools import zip_longest

from rich.text import Text

from specview.sessions.drawing.bars import stacked
from specview.sessions.drawing.palette import Palette
from specview.sessions.drawing.plot import Series, line_chart
from specview.sessions.figures import percent
from specview.sessions.intervals import Estimate


def position_bars(
    curve: Sequence[Estimate | None], width: int, palette: Palette, reached: Sequence[float] = ()
) -> list[Text]:
    """A bar for each position: solid up to its interval's lower end, and shaded across it.

    With the share of rounds that `reached` each position, crosses show those rejected there.
    """
    bars = []
    for rate, far in zip_longest(curve, reached):
        if rate is None:
            bars.append(Text(" " * width))
            continue
        accepted = (rate.low, "▇", palette.green), (rate.high, "░", palette.green)
        bars.append(
            stacked(width, *accepted, (far or 0, "×", palette.red), (1, "·", palette.faint))
        )
    return bars


def position_curves(
    curves: Mapping[str, Sequence[float | None]], width: int, height: int, palette: Palette
) -> list[Text]:
    """Several settings overlaid, each under the one character that marks its points."""
    series = [
        Series(list(enumerate(curve, 1)), palette.nth(at), marker=marker)
        for at, (marker, curve) in enumerate(curves.items())
    ]
    k = max(map(len, curves.values()))
    ticks = [(at, str(at)) for at in range(1, k + 1, 1 + k * 4 // max(width, 1))]
    return line_chart(
        series, width, height, palette, y_range=(0, 1), x_ticks=ticks, y_label=percent
    )
