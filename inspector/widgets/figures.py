"""The current segment beside earlier ones: in a few figures, by position, and over time."""

from collections.abc import Callable, Sequence

from rich.text import Text

from specview.inspector.widgets.drawn import Shown
from specview.sessions.analysis.segment_figures import LENGTH, PER_ROUND, SPEED, Figures
from specview.sessions.drawing.lines import wrapped
from specview.sessions.drawing.palette import Palette
from specview.sessions.drawing.plot import Series, line_chart, prepare
from specview.sessions.drawing.positions import position_bars
from specview.sessions.figures import UNKNOWN, clock, number, percent, span, speed
from specview.sessions.intervals import Estimate
from specview.sessions.segment import Segment, Window
from specview.sessions.text import one_line

EARLIER_SHOWN = 3
_EARLIER_WIDTH = 5
_NARROWEST_BAR = 8
_ROOMY = 4  # rows
Tile = tuple[str, str, str, str]  # a value, its name, a note and a colour
_WINDOWS = 120
_SEGMENTS = 8
_STACKED_FROM = 10  # rows; under that, the two charts stand side by side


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


class Headline(Shown[Figures | None, int]):
    DEFAULT_CSS = "Headline { overflow: hidden hidden; }"

    def picture(
        self, width: int, palette: Palette, figures: Figures | None, dropped: int
    ) -> list[Text]:
        if figures is None:
            return [Text("No rounds yet.", palette.muted)]
        counts = f"{number(figures.accepted)}/{number(figures.drafted)}"
        interval, kind = figures.mean_accepted_length_interval, SPEED.note(figures)
        tiles = [
            (percent(figures.acceptance_rate), "accepted", counts, palette.green),
            (LENGTH.value(figures), LENGTH.label, span(interval) * bool(interval), palette.accent),
            (SPEED.value(figures), "tok/s", kind, palette.blue),
            (PER_ROUND.value(figures), PER_ROUND.label, "of all rounds", palette.text),
        ]
        line = Text.assemble((f"{dropped:,} records dropped  " if dropped else "", palette.red))
        if self.size.height >= _ROOMY:
            times = f"A round takes {figures.round_times}." if figures.round_times else ""
            return [*_side_by_side(tiles, width, palette), line.append(times, palette.muted)]
        for value, name, _, colour in tiles:
            name = f"{name} ({kind})" if name == "tok/s" and kind else name
            line.append(value, f"bold {colour}").append(f" {name}   ", palette.muted)
        return [line]


def _side_by_side(tiles: list[Tile], width: int, palette: Palette) -> list[Text]:
    widths = [max(map(len, tile[:3])) for tile in tiles]
    gap = max((width - sum(widths)) // len(tiles), 2)
    values, names, notes = Text(), Text(), Text()
    for (value, name, note, colour), own in zip(tiles, widths, strict=True):
        values.append(value.ljust(own + gap), f"bold {colour}")
        names.append(name.ljust(own + gap))
        notes.append(note.ljust(own + gap), palette.muted)
    return [values, names, notes]


class TimeCharts(Shown[Sequence[Segment]]):
    DEFAULT_CSS = "TimeCharts { overflow: hidden hidden; }"

    _drawn: tuple[object, list[Text]] = (None, [])

    def on_mount(self) -> None:
        self.set_timer(0.3, prepare)  # after the first frame

    def picture(self, width: int, palette: Palette, segments: Sequence[Segment]) -> list[Text]:
        segments, height = segments[-_SEGMENTS:], self.size.height
        counts = [(s.id, len(s.closed_windows)) for s in segments]
        state = (counts, width, height, palette)
        if state != self._drawn[0]:  # a window closes once a second, and plotting is dear
            self._drawn = (state, _charts(segments, width, height, palette))
        return self._drawn[1]


def _charts(segments: Sequence[Segment], width: int, height: int, palette: Palette) -> list[Text]:
    windows = [(s, window) for s in segments for window in s.windows(_WINDOWS)]
    windows = sorted(windows, key=lambda pair: pair[1].end)[-_WINDOWS:]
    if len(windows) < 2:
        return [Text("Charts appear after a few seconds of output.", palette.muted)]
    stacked = height >= _STACKED_FROM
    size = (width, height // 2) if stacked else (width // 2 - 1, height)

    def chart(
        title: str, value: Callable[[Window], float | None], label: Callable[[float], str]
    ) -> list[Text]:
        series = [
            Series([(w.end, value(w)) for s, w in windows if s is one], palette.nth(one.id))
            for one in segments
        ]
        drawn = line_chart(series, size[0], size[1] - 1, palette, x_label=clock, y_label=label)
        rows = [Text(title, "bold"), *drawn]
        return rows + [Text()] * (size[1] - len(rows))

    length = chart("accepted length", lambda w: w.tally.mean_accepted_length, "{:4.1f}".format)
    pace = chart("tokens per second", lambda w: w.speed.per_second, lambda y: f"{speed(y):>4}")
    if stacked:
        return length + pace
    return [
        Text.assemble(left, " " * (size[0] + 2 - left.cell_len), right)
        for left, right in zip(length, pace, strict=False)
    ]
