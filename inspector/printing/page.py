"""Headings, paragraphs and tables that read well at 80 columns, with or without colour."""

from collections.abc import Iterable, Sequence

from rich.console import Console, JustifyMethod
from rich.table import Table
from rich.text import Text

from specview.inspector.terminal import preferred_palette
from specview.sessions.drawing import bars
from specview.sessions.text import one_line

Cell = str | Text
PALETTE = preferred_palette()
_NARROWEST, _WIDEST = 40, 100
_INDENT = 2
_SIDES: dict[str, JustifyMethod] = {"<": "left", ">": "right"}


class Page:
    """Every string is taken as plain text, whatever it holds."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._started = False
        self.width = min(max(console.width, _NARROWEST), _WIDEST)

    def gap(self) -> None:
        if self._started:
            self._line(Text())

    def heading(self, title: str, aside: str = "") -> None:
        self.gap()
        right = Text(f" {one_line(aside)}" if aside else "", "dim")
        left = Text(one_line(title), "bold")
        left.truncate(self.width - right.cell_len - 3, overflow="ellipsis")
        rule = "─" * (self.width - left.cell_len - right.cell_len - 1)
        self._line(Text.assemble(left, " ", (rule, "dim"), right))

    def say(self, text: Cell, lead: Cell = "", indent: int = _INDENT) -> None:
        """A paragraph, whose later lines hang under its first."""
        start = Text.assemble(" " * indent, _text(lead))
        for line in _text(text).wrap(self._console, self.width - start.cell_len):
            self._line(start + line)
            start = Text(" " * start.cell_len)

    def facts(self, rows: Sequence[tuple[str, Cell]]) -> None:
        width = max((len(name) for name, _ in rows), default=0) + 2
        for name, value in rows:
            self.say(value, name.ljust(width))

    def table(self, header: Sequence[str], rows: Iterable[Sequence[Cell]], align: str) -> None:
        """`align` has < or > for each column. The widest words give way on a narrow page."""
        names = [Text(name, "dim") for name in header]
        cells = [[*map(_cell, row)] for row in (names, *rows)]
        grid, needed = Table(box=None, padding=(0, 0, 0, _INDENT), show_header=False), 0
        for column, side in zip(zip(*cells, strict=True), align, strict=True):
            grid.add_column(justify=_SIDES[side], no_wrap=side == ">")
            needed += _INDENT + (max(cell.cell_len for cell in column) if side == ">" else 8)
        for row in cells:
            grid.add_row(*row)
        # Better to run over than to cut a figure.
        options = self._console.options.update_width(max(self.width, needed))
        for line in self._console.render_lines(grid, options, pad=False):
            self._line(Text.assemble(*((part.text, part.style or "") for part in line)))

    def problem(self, level: str, text: str, detail: Iterable[str] = ()) -> None:
        self.say(text, Text(f"{level:<9}", f"bold {PALETTE.level(level)}"))
        for line in detail:
            self.say(line, f"{'':9}│ ")

    def _line(self, line: Text) -> None:
        self._started = True
        line.rstrip()
        self._console.print(line, soft_wrap=True)


def bar(share: float | None, width: int, colour: str = PALETTE.green) -> Text:
    return bars.bar(share or 0, width, colour, PALETTE)


def _cell(cell: Cell) -> Text:
    text = _text(cell)
    text.no_wrap = True
    return text


def _text(cell: Cell) -> Text:
    return cell.copy() if isinstance(cell, Text) else Text(one_line(cell))
