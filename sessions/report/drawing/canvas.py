"""A grid of characters, for pictures that are drawn in columns."""

from itertools import groupby
from operator import itemgetter

from rich.text import Span, Text

from specview.sessions.report.drawing.palette import Palette

EIGHTHS = " ▁▂▃▄▅▆▇█"
_DEEPEST_SHADE = 0.45


class Canvas:
    """Rows count from the bottom. Whatever falls outside is left out."""

    def __init__(self, width: int, height: int, palette: Palette) -> None:
        self.width, self.height, self._palette = width, height, palette
        self._cells = [[(" ", "")] * width for _ in range(height)]

    def write(self, x: int, y: int, text: str, style: str) -> None:
        """Each character must be one cell wide."""
        if 0 <= y < self.height and 0 <= x < self.width:
            text = text[: self.width - x]
            self._cells[y][x : x + len(text)] = [(character, style) for character in text]

    def shade(self, colour: str, y: int) -> str:
        """Columns deepen towards their foot."""
        return self._palette.faded(colour, _DEEPEST_SHADE * (1 - (y + 1) / self.height))

    def column(self, x: int, width: int, share: float, colour: str, track: str = "") -> float:
        """Filled to the nearest eighth of a row, and never empty above zero. Returns its rows."""
        eighths = max(round(min(share, 1) * self.height * 8), share > 0)
        for y in range(self.height):
            filled = min(max(eighths - 8 * y, 0), 8)
            ink = self.shade(colour, y) if filled else ""
            paper = ink if filled == 8 else track  # some fonts leave seams between blocks
            if ink or paper:
                self.write(x, y, EIGHTHS[filled] * width, f"{ink} on {paper}" if paper else ink)
        return eighths / 8

    def rows(self) -> list[Text]:
        """From the top."""
        return [_row(cells) for cells in reversed(self._cells)]


def _row(cells: list[tuple[str, str]]) -> Text:
    spans, start = [], 0
    for style, run in groupby(map(itemgetter(1), cells)):
        end = start + len(list(run))
        if style:
            spans.append(Span(start, end, style))
        start = end
    return Text("".join(map(itemgetter(0), cells)), spans=spans)
