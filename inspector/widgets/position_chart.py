"""Acceptance at each draft position: the current segment, beside earlier ones."""

from collections.abc import Sequence

from rich.text import Text

from specview.inspector.widgets.drawn import Drawn
from specview.sessions import intervals
from specview.sessions.drawing.lines import wrapped
from specview.sessions.drawing.palette import Palette
from specview.sessions.drawing.positions import position_bars
from specview.sessions.figures import UNKNOWN, number, percent, speed
from specview.sessions.intervals import Estimate
from specview.sessions.segment import Segment
from specview.sessions.text import one_line

_EARLIER_SHOWN = 3
_EARLIER_WIDTH = 5
_NARROWEST_BAR = 8


class PositionChart(Drawn):
    _segments: Sequence[Segment] = ()

    def show(self, segments: Sequence[Segment]) -> None:
        """The last one is drawn in full."""
        self._segments = segments
        self.redraw()

    def draw(self, width: int, palette: Palette) -> list[Text]:
        if not self._segments:
            note = "How often the first, second, … draft token is accepted will show here."
            return wrapped(Text(note, palette.muted), width)
        *earlier, current = self._segments
        earlier = [s for s in earlier if s.tally.drafted or s.all_rounds][-_EARLIER_SHOWN:]
        if not current.tally.positions_known:
            rows = [Text("Positions are not available from this source.", palette.muted)]
        else:
            rows = _table(current, earlier, width, palette)
        rows += [_summary(segment, palette) for segment in reversed(earlier)]
        caveat = intervals.caveat(current) if current.tally.rounds else ""
        return rows + (wrapped(Text(caveat, palette.muted), width) if caveat else [])


def _table(current: Segment, earlier: list[Segment], width: int, palette: Palette) -> list[Text]:
    tally = current.tally
    rates = [(segment, segment.tally.per_position or []) for segment in reversed(earlier)]
    depth = max([len(tally.accepted_at), *(len(each) for _, each in rates)])
    if not depth:
        return [Text("Nothing has been drafted in this segment.", palette.muted)]
    plain = intervals.per_position(current)
    hits = [f"{_short(count)}/{_short(tally.rounds)}" for count in tally.accepted_at]
    reached = [f"of {_short(count)}" for count in tally.reached_at]
    columns = [_column("rate 95% CI", plain, hits)]
    if tally.reached_known:
        columns.append(_column("conditional", intervals.conditional(current), reached))
    room = width - 3 - _NARROWEST_BAR - sum(len(column[0]) + 2 for column in columns)
    if room < 0 and len(columns) > 1:
        room += len(columns.pop()[0]) + 2
    rates = rates[: max(room // _EARLIER_WIDTH, 0)]
    bar_width = max(_NARROWEST_BAR + room - len(rates) * _EARLIER_WIDTH, 0)
    header = Text("   " + "accepted"[:bar_width].ljust(bar_width), palette.muted)
    for column in columns:
        header.append(f"  {column[0]}")
    for segment, _ in rates:
        header.append(f"#{segment.id}".rjust(_EARLIER_WIDTH), palette.nth(segment.id))
    rows, bars = [header], position_bars(plain, bar_width, palette)
    for i in range(depth):
        row = Text.assemble((f"{i + 1:>2} ", palette.muted))
        row.append(bars[i] if i < len(bars) else " " * bar_width)
        for column in columns:
            cell = column[i + 1] if i + 1 < len(column) else " " * len(column[0])
            row.append(f"  {cell[:4]}", "bold").append(cell[4:], palette.muted)
        for segment, each in rates:
            rate = percent(each[i]) if i < len(each) else ""
            row.append(rate.rjust(_EARLIER_WIDTH), palette.nth(segment.id))
        rows.append(row)
    return rows


def _column(title: str, estimates: list[Estimate | None], counts: list[str]) -> list[str]:
    """A heading and a cell for each position, all equally wide."""
    cells = [title]
    for estimate, count in zip(estimates, counts, strict=True):
        if estimate is None:
            cells.append(UNKNOWN.rjust(4))
        else:
            span = f"{estimate.low * 100:.0f}–{estimate.high * 100:.0f}"
            cells.append(f"{percent(estimate.value):>4} {span:>6} {count}")
    width = max(map(len, cells))
    return [cell.ljust(width) for cell in cells]


def _short(count: int) -> str:
    return str(count) if count < 100_000 else f"{count // 1000}k"


def _summary(segment: Segment, palette: Palette) -> Text:
    tally = segment.tally
    figures = (
        f"  {percent(tally.acceptance_rate)} accepted, length"
        f" {number(tally.mean_accepted_length, 2)}, {speed(segment.tokens_per_second)} tok/s"
    )
    name = f"#{segment.id} {one_line(segment.label, 40)}"
    return Text.assemble((name, palette.nth(segment.id)), (figures, palette.muted))
