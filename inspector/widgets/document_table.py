"""A Document's table with a cursor, for a screen that does something with the chosen row."""

from collections.abc import Sequence

from rich.text import Text
from textual.geometry import Size
from textual.message import Message

from specview.inspector.widgets.drawn import ScrollingTable
from specview.sessions.report import document
from specview.sessions.report.drawing.palette import Palette
from specview.sessions.report.terminal.table import table_lines

_NARROWEST = 60  # under this a row could take several lines, so its end is cut off instead


class DocumentTable(ScrollingTable):
    """Each row of its table must fit one line: the columns of words must `clip`."""

    class Picked(Message):
        """The cursor has moved."""

    class Chosen(Message):
        """The row under the cursor was clicked."""

    cursor = 0  # an index into the choices
    _table: document.Table | None = None
    _choices: Sequence[int] = ()
    _lines: Sequence[Text] = ()  # the heading comes first
    _drawn_for: tuple[int, Palette] | None = None

    def show(self, table: document.Table, choices: Sequence[int], cursor: int = 0) -> None:
        """`choices` are the indexes of the rows that the cursor can stand on."""
        self._table = table
        self._choices = choices
        self._drawn_for = None
        self.virtual_size = Size(0, len(table.rows) + 1)
        self.refresh(layout=True)
        self.move_to(cursor)
        self.call_after_refresh(self._reveal_cursor)

    def move_to(self, cursor: int) -> None:
        """Moving past the last choice shows the rows that follow it."""
        self.cursor = max(min(cursor, len(self._choices) - 1), 0)
        if self._table and cursor >= len(self._choices):
            self.reveal(len(self._table.rows) - 1)
        self._reveal_cursor()
        self.refresh()
        self.post_message(self.Picked())

    def pick(self, index: int) -> None:
        if self._is_under_cursor(index):
            self.post_message(self.Chosen())
        elif index in self._choices:
            self.move_to(self._choices.index(index))

    def row(self, index: int | None, width: int, palette: Palette) -> Text:
        if self._table is None:
            return Text()
        if self._drawn_for != (width, palette):
            self._drawn_for = width, palette
            self._lines = table_lines(self._table, max(width - 3, _NARROWEST), palette)
        line = self._lines[0 if index is None else index + 1]
        if self._is_under_cursor(index):
            return Text.assemble("▸ ", line, style=f"bold on {palette.panel}")
        return Text.assemble("  ", line)

    def _is_under_cursor(self, index: int | None) -> bool:
        return bool(self._choices) and index == self._choices[self.cursor]

    def _reveal_cursor(self) -> None:
        if self._choices and self.size.height:
            self.reveal(self._choices[self.cursor] if self.cursor else 0)
