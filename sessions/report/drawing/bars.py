"""Bars made of characters. A length is a share of the width, from 0 to 1."""

from rich.text import Text

from specview.sessions.report.drawing.canvas import EIGHTHS
from specview.sessions.report.drawing.palette import Palette

_LEVELS = EIGHTHS[1:]


def stacked(width: int, *parts: tuple[float, str, str]) -> Text:
    """A bar of parts, each given as the share at which it ends, a character and a colour."""
    text = Text()
    for end, character, colour in parts:
        cells = round(min(end, 1) * width) - len(text)
        text.append(character * cells, colour)
    return text


def bar(share: float | None, width: int, colour: str, palette: Palette) -> Text:
    """A share on a dotted track. An unknown share leaves the track empty."""
    return stacked(width, (share or 0, "━", colour), (1, "·", palette.faint))


def block(share: float, width: int, colour: str) -> Text:
    """A bar with no track, for a quantity that has no natural whole, such as a speed."""
    return stacked(width, (share, "▇", colour))


def level(share: float) -> str:
    """One character, as tall as the share."""
    return _LEVELS[min(max(int(share * len(_LEVELS)), 0), len(_LEVELS) - 1)]
