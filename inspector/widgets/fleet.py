"""The replicas of an attached fleet, each against the rest. Draws only the rows in view."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from rich.style import Style
from rich.text import Text
from textual import events
from textual.binding import Binding
from textual.geometry import Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip

from specview.inspector.widgets.drawn import palette_of
from specview.sessions import figures
from specview.sessions.analysis.fleet import Standing, headline, standings
from specview.sessions.drawing.bars import bar
from specview.sessions.drawing.palette import DARK
from specview.sessions.session import Session
from specview.sessions.text import one_line

_BAR_WIDTH = 12
_VERDICT_WIDTH = len("below the rest")
_MARGINS = 5  # the cursor, the mark and the spaces beside the name and the verdict
_NUMBERS = re.compile(r"(\d+)")


@dataclass(frozen=True)
class _Column:
    title: str
    width: int
    cell: Callable[[Standing], str]
    rank: int  # the highest is the first to go from a narrow table


def _bar(row: Standing) -> str:
    """In its row's colour."""
    return "" if row.rate is None else bar(row.rate, _BAR_WIDTH, "", DARK).plain


def _gap(row: Standing) -> str:
    return figures.UNKNOWN if row.gap is None else f"{round(row.gap * 100):+d} pts"


def _k(row: Standing) -> str:
    return figures.number(row.segment.drafting.k if row.segment else None)


_COLUMNS = (
    _Column("k", 2, _k, 3),
    _Column("accepted", 8, lambda row: figures.percent(row.rate), 0),
    _Column("", _BAR_WIDTH, _bar, 6),
    _Column("vs rest", 8, _gap, 1),
    _Column("length", 6, lambda row: figures.number(row.tally.mean_accepted_length, 2), 2),
    _Column("tok/s", 6, lambda row: figures.speed(row.speed), 4),
    _Column("rounds", 6, lambda row: figures.number(row.tally.rounds), 5),
)


class FleetTable(ScrollView, can_focus=True):
    """Until the user picks a row, the selection follows whichever replica most needs a look."""

    DEFAULT_CSS = """
    FleetTable { overflow-x: hidden; scrollbar-size-vertical: 1; }
    """
    BINDINGS = [
        Binding("up", "move(-1)", "Previous replica", show=False),
        Binding("down", "move(1)", "Next replica", show=False),
        Binding("pageup", "page(-1)", "Replicas: page up", show=False),
        Binding("pagedown", "page(1)", "Replicas: page down", show=False),
        Binding("home", "follow", "Follow the worst replica", show=False),
        Binding("end", "last", "Last replica", show=False),
    ]

    @dataclass
    class Picked(Message):
        segment_id: int

    def __init__(self, id: str | None = None, classes: str | None = None) -> None:
        super().__init__(id=id, classes=classes)
        self.rows: list[Standing] = []
        self.segment_id: int | None = None
        self._selected = 0
        self._longest_name = 0
        self._chosen: str | None = None  # the replica that the user picked
        self._shown: tuple[int, ...] = ()

    def show(self, session: Session) -> None:
        """Cheap to call often: it takes a new look once a second, or when something changes."""
        ended = bool(session.launch and session.launch.ended)
        state = (int(session.t), len(session.segments), len(session.notices), ended)
        if state == self._shown:
            return
        self._shown = state
        # Healthy rows keep their place: sorted by their noise they would shuffle every second.
        self.rows = sorted(standings(session, recent=True), key=_place)
        self._retitle()
        self.virtual_size = Size(0, len(self.rows) + 1)
        names = [row.replica for row in self.rows]
        self._longest_name = max(map(len, names), default=0)
        self._select(names.index(self._chosen) if self._chosen in names else self._worst())

    def action_move(self, rows: int) -> None:
        self._choose(self._selected + rows)

    def action_page(self, pages: int) -> None:
        self._choose(self._selected + pages * self._page)

    def action_last(self) -> None:
        self._choose(len(self.rows))

    def action_follow(self) -> None:
        self._chosen = None
        self._select(self._worst())
        self.scroll_home(animate=False)

    def watch_has_focus(self, _has_focus: bool) -> None:
        super().watch_has_focus(_has_focus)
        self._retitle()
        self.refresh()

    def on_click(self, click: events.Click) -> None:
        offset = click.get_content_offset(self)
        if offset is not None and 0 < offset.y <= len(self.rows) - self.scroll_offset.y:
            self._choose(self.scroll_offset.y + offset.y - 1)

    def render_line(self, y: int) -> Strip:
        width, palette = self.scrollable_content_region.width, palette_of(self)
        index, style = self.scroll_offset.y + y - 1, self.rich_style
        if y == 0:
            line = self._line(None, width)
            style += Style(color=palette.accent if self.has_focus else palette.muted)
        elif index < len(self.rows):
            row = self.rows[index]
            line = self._line(row, width, "▸" if index == self._selected else " ")
            quiet = palette.text if row.tally.rounds else palette.muted
            colour = palette.red if row.low else palette.yellow if row.trouble else quiet
            background = palette.panel if index == self._selected else None
            style += Style(color=colour, bgcolor=background, bold=row.low)
        else:
            return Strip.blank(width, style)
        line.truncate(width, overflow="ellipsis", pad=True)
        return Strip(line.render(self.app.console)).apply_style(style)

    def _line(self, row: Standing | None, width: int, cursor: str = " ") -> Text:
        name_width, columns = _layout(width, self._longest_name)
        name = Text(_shortened(one_line(row.replica), name_width) if row else "replica")
        name.truncate(name_width, overflow="ellipsis", pad=True)
        if row and row.segment is None:  # it has no figures, and the cause needs the room
            columns = []
        cells = "".join(f" {c.cell(row) if row else c.title:>{c.width}}" for c in columns)
        mark = " " if row is None else "▼" if row.low else "✕" if row.trouble else " "
        return Text.assemble(
            cursor, mark, " ", name, cells, "  ", one_line(row.verdict if row else "")
        )

    def _retitle(self) -> None:
        hint = " · ↑↓ to pick" if self.has_focus and len(self.rows) > 1 else ""
        self.border_title = Text(headline(self.rows) + hint)

    @property
    def _page(self) -> int:
        return max(self.scrollable_content_region.height - 1, 1)

    def _worst(self) -> int:
        """Of those with something to chart."""
        return next((index for index, row in enumerate(self.rows) if row.tally.rounds), 0)

    def _choose(self, index: int) -> None:
        if self.rows:
            index = min(max(index, 0), len(self.rows) - 1)
            self._chosen = self.rows[index].replica
            self._select(index)
            top = min(max(self.scroll_offset.y, index - self._page + 1), index)
            self.scroll_to(y=top, animate=False, immediate=True)

    def _select(self, index: int) -> None:
        self._selected = index
        segment = self.rows[index].segment if self.rows else None
        if segment and segment.id != self.segment_id:
            self.segment_id = segment.id
            self.post_message(self.Picked(segment.id))
        self.refresh()


@cache
def _layout(width: int, longest_name: int) -> tuple[int, list[_Column]]:
    """The names' width, and the columns that fit beside them."""
    name_width = max(min(longest_name, width // 3), len("replica"))
    room, columns = width - name_width - _VERDICT_WIDTH - _MARGINS, list(_COLUMNS)
    while len(columns) > 1 and sum(column.width + 1 for column in columns) > room:
        columns.remove(max(columns, key=lambda column: column.rank))
    return name_width, columns


def _place(row: Standing) -> tuple[bool, bool, list[str]]:
    digits_aligned = [part.zfill(8) for part in _NUMBERS.split(row.replica)]
    return not row.low, not row.trouble, digits_aligned


def _shortened(name: str, width: int) -> str:
    """From the middle: replicas' names differ at their ends."""
    head = width // 3
    return name if len(name) <= width else f"{name[:head]}…{name[head + 1 - width :]}"
