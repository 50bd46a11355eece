"""Acceptance at each draft position: the current segment, beside earlier ones."""

from collections.abc import Sequence

from rich.text import Text

from specview.inspector.widgets.drawn import Shown
from specview.sessions.analysis.segment_figures import LENGTH, SPEED, Figures
from specview.sessions.drawing.lines import wrapped
from specview.sessions.drawing.palette import Palette
from specview.sessions.drawing.positions import position_bars
from specview.sessions.figures import UNKNOWN, percent
from specview.sessions.intervals import Estimate
from specview.sessions.text import one_line

EARLIER_SHOWN = 3
_EARLIER_WIDTH = 5
_NARROWEST_BAR = 8


class PositionChart(Shown[Figures | None, Sequence[Figures]]):
    def picture(
        self, width: int, palette: Palette, current: Figures | None, earlier: Sequence[Figures]
    ) -> list[Text]:
        """`earlier` has the newest first."""
        if current is None:
            note = "How often the first, second, … draft token is accepted will show here."
            return wrapped(Text(note, palette.muted), width)
        if current.accepted_per_position is None:
            rows = [Text("Positions are not available from this source.", palette.muted)]
        else:
            rows = _table(current, earlier, width, palette)
        rows += [_summary(figures, palette) for figures in earlier]
        caveat = wrapped(Text(current.caveat, palette.muted), width) if current.caveat else []
        return rows + caveat


def _table(
    current: Figures, earlier: Sequence[Figures], width: int, palette: Palette
) -> list[Text]:
    counts, curve = current.accepted_per_position or (), current.position_estimates
    depth = max([len(counts), *(len(one.per_position or ()) for one in earlier)])
    if not depth:
        return [Text("Nothing has been drafted in this segment.", palette.muted)]
    hits = [f"{_short(count)}/{_short(current.rounds or 0)}" for count in counts]
    columns = [_column("rate 95% CI", curve, hits)]
    if current.reached_per_position is not None:
        reached = [f"of {_short(count)}" for count in current.reached_per_position]
        columns.append(_column("conditional", current.conditional_estimates, reached))
    room = width - 3 - _NARROWEST_BAR - sum(len(column[0]) + 2 for column in columns)
    if room < 0 and len(columns) > 1:
        room += len(columns.pop()[0]) + 2
    earlier = earlier[: max(room // _EARLIER_WIDTH, 0)]
    bar_width = max(_NARROWEST_BAR + room - len(earlier) * _EARLIER_WIDTH, 0)
    header = Text("   " + "accepted"[:bar_width].ljust(bar_width), palette.muted)
    for column in columns:
        header.append(f"  {column[0]}")
    for one in earlier:
        header.append(f"#{one.segment}".rjust(_EARLIER_WIDTH), palette.nth(one.segment))
    rows = [header]
    for i, bar in enumerate(
        position_bars(curve + [None] * (depth - len(curve)), bar_width, palette)
    ):
        row = Text.assemble((f"{i + 1:>2} ", palette.muted), bar)
        for column in columns:
            cell = column[i + 1] if i + 1 < len(column) else " " * len(column[0])
            row.append(f"  {cell[:4]}", "bold").append(cell[4:], palette.muted)
        for one in earlier:
            rates = one.per_position or ()
            rate = percent(rates[i]) if i < len(rates) else ""
            row.append(rate.rjust(_EARLIER_WIDTH), palette.nth(one.segment))
        rows.append(row)
    return rows


def _column(title: str, estimates: list[Estimate | None], counts: list[str]) -> list[str]:
    """A heading and a cell for each position, all equally wide."""
    cells = [title]
    for estimate, count in zip(estimates, counts, strict=False):
        if estimate is None:
            cells.append(UNKNOWN.rjust(4))
        else:
            span = f"{estimate.low * 100:.0f}–{estimate.high * 100:.0f}"
            cells.append(f"{percent(estimate.value):>4} {span:>6} {count}")
    width = max(map(len, cells))
    return [cell.ljust(width) for cell in cells]


def _short(count: int) -> str:
    return str(count) if count < 100_000 else f"{count // 1000}k"


def _summary(figures: Figures, palette: Palette) -> Text:
    name = f"#{figures.segment} {one_line(figures.label, 40)}"
    rate = percent(figures.acceptance_rate)
    words = f"  {rate} accepted, length {LENGTH.value(figures)}, {SPEED.value(figures)} tok/s"
    return Text.assemble((name, palette.nth(figures.segment)), (words, palette.muted))
