"""A grid of characters, for pictures that are drawn in columns."""

from itertools import groupby
from operator import itemgetter

from rich.text import Span, Text

from specview.sessions.report.drawing.palette import Palette

EIGHTHS = " ▁▂▃▄▅▆▇█"
_DEEPEST_SHADE = 0.45


class Canvas:
    """A grid of characters. Rows count from the bottom. Whatever falls outside is left out."""

    def __init__(self, width: int, height: int, palette: Palette) -> None:
        self.width = width
        self.height = height
        self._palette = palette
        self._cells = [[(" ", "")] * width for _ in range(height)]

    def write(self, x: int, y: int, text: str, style: str) -> None:
        """Writes text from (x, y) to the right. Each character must be one cell wide."""
        if 0 <= y < self.height and 0 <= x < self.width:
            text = text[: self.width - x]
            self._cells[y][x : x + len(text)] = [(character, style) for character in text]

    def shade(self, colour: str, y: int) -> str:
        """The colour of a column in row y. It fades towards the bottom."""
        return self._palette.faded(colour, _DEEPEST_SHADE * (1 - (y + 1) / self.height))

    def column(self, x: int, width: int, share: float, colour: str, track: str = "") -> float:
        """Draws a column to the nearest eighth of a row, and returns its height in rows."""
        eighths = max(round(min(share, 1) * self.height * 8), 0)
        if share > 0:
            eighths = max(eighths, 1)  # a small share must not look like none
        for y in range(self.height):
            filled = min(max(eighths - 8 * y, 0), 8)
            ink = self.shade(colour, y) if filled else ""
            paper = ink if filled == 8 else track  # some fonts leave seams between blocks
            if ink or paper:
                self.write(x, y, EIGHTHS[filled] * width, f"{ink} on {paper}" if paper else ink)
        return eighths / 8

    def rows(self) -> list[Text]:
        """The rows as text, from the top."""
        return [_row(cells) for cells in reversed(self._cells)]


def _row(cells: list[tuple[str, str]]) -> Text:
    spans, start = [], 0
    for style, run in groupby(map(itemgetter(1), cells)):
        end = start + len(list(run))
        if style:
            spans.append(Span(start, end, style))
        start = end
    return Text("".join(map(itemgetter(0), cells)), spans=spans)
