"""Acceptance by position. Every terminal view draws it through here."""

from collections.abc import Sequence

from rich.text import Text

from specview.sessions.drawing.bars import stacked
from specview.sessions.drawing.palette import Palette
from specview.sessions.intervals import Estimate


def position_bars(curve: Sequence[Estimate | None], width: int, palette: Palette) -> list[Text]:
    """A bar for each position: solid up to its interval's lower end, and shaded across it."""
    green, track = palette.green, (1, "·", palette.faint)
    return [
        stacked(width, (rate.low, "▇", green), (rate.high, "░", green), track)
        if rate
        else Text(" " * width)
        for rate in curve
    ]
