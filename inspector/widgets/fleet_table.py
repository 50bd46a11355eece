"""The table of an attached fleet's replicas, from which one is picked to chart."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from rich.cells import set_cell_size
from rich.style import Style
from rich.text import Text
from textual.binding import Binding
from textual.geometry import Size
from textual.message import Message

from specview.inspector.widgets.drawn import ScrollingTable
from specview.sessions.acceptance.fleet import ReplicaStanding, headline, standings
from specview.sessions.model.session import Session
from specview.sessions.report.drawing.bars import bar
from specview.sessions.report.drawing.palette import DARK, Palette
from specview.sessions.text import figures
from specview.sessions.text.escapes import one_line, short_name

_BAR_WIDTH = 12
_VERDICT_WIDTH = len("below the rest")
_MARGINS = 5  # the cursor, the mark and the spaces beside the name and the verdict
_NUMBERS = re.compile(r"(\d+)")


@dataclass(frozen=True)
class _FleetColumn:
    title: str
    width: int
    cell: Callable[[ReplicaStanding], str]
    rank: int  # the highest is the first to go from a narrow table


def _bar(row: ReplicaStanding) -> str:
    """Returns the bar as plain text, since it takes its row's colour."""
    return "" if row.rate is None else bar(row.rate, _BAR_WIDTH, "", DARK).plain


def _versus_rest(row: ReplicaStanding) -> str:
    return figures.UNKNOWN if row.gap is None else f"{round(row.gap * 100):+d} pts"


def _k(row: ReplicaStanding) -> str:
    return figures.number(row.segment.drafting.k if row.segment else None)


_COLUMNS = (
    _FleetColumn("k", 2, _k, 3),
    _FleetColumn("accepted", 8, lambda row: figures.percent(row.rate), 0),
    _FleetColumn("", _BAR_WIDTH, _bar, 6),
    _FleetColumn("vs rest", 8, _versus_rest, 1),
    _FleetColumn("length", 6, lambda row: figures.number(row.tally.mean_accepted_length, 2), 2),
    _FleetColumn("tok/s", 6, lambda row: figures.speed(row.speed), 4),
    _FleetColumn("rounds", 6, lambda row: figures.number(row.tally.rounds), 5),
)


class FleetTable(ScrollingTable, can_focus=True):
    """Until the user picks a row, the selection follows whichever replica most needs a look."""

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

    rows: list[ReplicaStanding] = []
    segment_id: int | None = None
    _selected = 0
    _longest_name = 0
    _chosen: str | None = None  # the replica that the user picked
    _drawn_for: tuple[int, ...] = ()  # the state of the session at the last look

    def show(self, session: Session) -> None:
        """Cheap to call often: it takes a new look once a second, or when something changes."""
        ended = bool(session.launch and session.launch.ended)
        state = (int(session.t), len(session.segments), len(session.notices), ended)
        if state == self._drawn_for:
            return
        self._drawn_for = state
        # Healthy rows keep their place: sorted by their noise they would shuffle every second.
        self.rows = sorted(standings(session, recent=True), key=_sort_key)
        self._retitle()
        self.virtual_size = Size(0, len(self.rows) + 1)
        names = [row.replica for row in self.rows]
        self._longest_name = max(map(len, names), default=0)
        if self._chosen in names:
            self._select(names.index(self._chosen))
        else:
            self._select(self._worst())

    def action_move(self, rows: int) -> None:
        self.pick(self._selected + rows)

    def action_page(self, pages: int) -> None:
        self.pick(self._selected + pages * max(self.size.height - 1, 1))

    def action_last(self) -> None:
        self.pick(len(self.rows))

    def action_follow(self) -> None:
        self._chosen = None
        self._select(self._worst())
        self.scroll_home(animate=False)

    def watch_has_focus(self, _has_focus: bool) -> None:
        super().watch_has_focus(_has_focus)
        self._retitle()
        self.refresh()

    def row(self, index: int | None, width: int, palette: Palette) -> Text:
        name_width, columns = _layout(width, self._longest_name)
        if index is None:
            titles = "".join(f" {column.title:>{column.width}}" for column in columns)
            colour = palette.accent if self.has_focus else palette.muted
            return Text(f"   {'replica':{name_width}}{titles}", colour)
        row = self.rows[index]
        selected = index == self._selected
        name = set_cell_size(short_name(one_line(row.replica), name_width), name_width)
        cells = ""
        if row.segment:  # without one it has no figures, and the cause needs the room
            cells = "".join(f" {column.cell(row):>{column.width}}" for column in columns)
        if row.low:
            mark, colour = "▼", palette.red
        elif row.trouble:
            mark, colour = "✕", palette.yellow
        elif row.tally.rounds:
            mark, colour = " ", palette.text
        else:
            mark, colour = " ", palette.muted
        style = Style(color=colour, bgcolor=palette.panel if selected else None, bold=row.low)
        cursor = "▸" if selected else " "
        return Text(f"{cursor}{mark} {name}{cells}  {one_line(row.verdict)}", style)

    def _retitle(self) -> None:
        hint = " · ↑↓ to pick" if self.has_focus and len(self.rows) > 1 else ""
        self.border_title = Text(headline(self.rows) + hint)

    def _worst(self) -> int:
        """Returns the index of the worst replica that has rounds to chart."""
        return next((index for index, row in enumerate(self.rows) if row.tally.rounds), 0)

    def pick(self, index: int) -> None:
        if self.rows:
            index = min(max(index, 0), len(self.rows) - 1)
            self._chosen = self.rows[index].replica
            self._select(index)
            self.reveal(index)

    def _select(self, index: int) -> None:
        self._selected = index
        segment = self.rows[index].segment if self.rows else None
        if segment and segment.id != self.segment_id:
            self.segment_id = segment.id
            self.post_message(self.Picked(segment.id))
        self.refresh()


@cache
def _layout(width: int, longest_name: int) -> tuple[int, list[_FleetColumn]]:
    """The names' width, and the columns that fit beside them."""
    name_width = max(min(longest_name, width // 3), len("replica"))
    room = width - name_width - _VERDICT_WIDTH - _MARGINS
    columns = list(_COLUMNS)
    while len(columns) > 1 and sum(column.width + 1 for column in columns) > room:
        columns.remove(max(columns, key=lambda column: column.rank))
    return name_width, columns


def _sort_key(row: ReplicaStanding) -> tuple[bool, bool, list[str]]:
    """Returns a sort key: low replicas, then troubled ones, then by name in natural order."""
    digits_aligned = [part.zfill(8) for part in _NUMBERS.split(row.replica)]
    return not row.low, not row.trouble, digits_aligned
