"""A Document's charts, in characters."""

from collections.abc import Sequence
from string import ascii_uppercase

from rich.cells import cell_len
from rich.text import Text

from specview.sessions.report.document import BarChart, ChartBar, LineChart, PositionChart
from specview.sessions.report.drawing.lines import wrapped
from specview.sessions.report.drawing.palette import Palette
from specview.sessions.report.drawing.plot import LineSeries, line_chart
from specview.sessions.report.drawing.positions import PositionCurve, position_chart
from specview.sessions.report.terminal.words import colour_of, text_of
from specview.sessions.text.escapes import one_line

_MARKERS = "●◆■▲✚○"
_POSITION_WIDTH = 60
_POSITION_ROWS = 7
_LINE_WIDTH = 80
_LINE_ROWS = 10
_LONGEST_BAR = 44
_SHORTEST_BAR = 5
_GAP = 2  # on each side of a bar


def position_lines(chart: PositionChart, width: int, palette: Palette) -> list[Text]:
    if len(chart.curves) == 1:
        [rates] = chart.curves.values()
        width = min(width, max(_POSITION_WIDTH, 3 * len(rates)))
        return position_chart([PositionCurve(rates, palette.green)], width, _POSITION_ROWS, palette)
    curves, keys = [], []
    for index, (name, rates) in enumerate(chart.curves.items()):
        letter = ascii_uppercase[index]
        colour = palette.nth(index)
        curves.append(PositionCurve(rates, colour, letter))
        keys.append(Text(f"{letter} {one_line(name)}", colour))
    return [*position_chart(curves, width, _POSITION_ROWS + 1, palette), *_legend(keys, width)]


def line_chart_lines(chart: LineChart, width: int, palette: Palette) -> list[Text]:
    series, keys = [], []
    for index, (name, strokes) in enumerate(chart.lines.items()):
        colour = palette.nth(index)
        marker = _MARKERS[index % len(_MARKERS)]
        series += [LineSeries(stroke, colour, marker=marker) for stroke in strokes]
        keys.append(Text(f"{marker} {one_line(name)}", colour))
    if chart.rule:
        name, level = chart.rule
        first, last = chart.x_ticks[0][0], chart.x_ticks[-1][0]
        margin = (last - first) / 20 or 0.3
        ends = [(first - margin, level), (last + margin, level)]
        series.insert(0, LineSeries(ends, palette.muted, "┈"))
        keys.append(Text(f"┈ {one_line(name)}", palette.muted))
    lines = line_chart(
        series,
        min(width, _LINE_WIDTH),
        _LINE_ROWS,
        palette,
        y_range=chart.y_range,
        x_ticks=[(x, one_line(label)) for x, label in chart.x_ticks],
        y_label=chart.y_label,
    )
    return [*lines, *_legend(keys, width)]


def bar_lines(chart: BarChart, width: int, palette: Palette) -> list[Text]:
    """Draws the bars. Characters are too coarse for an interval, so a bar's note should give it."""
    widest_label = max((cell_len(one_line(bar.label)) for bar in chart.bars), default=0)
    drawn = [bar for bar in chart.bars if bar.value is not None]
    note_width = max((cell_len(one_line(bar.note)) for bar in drawn), default=0)
    for_label_and_bar = width - note_width - 2 * _GAP
    label_width = min(widest_label, max(for_label_and_bar - _SHORTEST_BAR, width // 3))
    bar_width = max(min(for_label_and_bar - label_width, _LONGEST_BAR), _SHORTEST_BAR)
    top = max([chart.rule or 0, *(bar.value or 0 for bar in drawn)]) or 1
    lines = []
    for bar in chart.bars:
        line = text_of(bar.label, palette, "strong" if bar.strong else "plain")
        line.truncate(label_width, overflow="ellipsis", pad=True)
        line.append(" " * _GAP)
        line.append_text(_bar_with_note(bar, chart.rule, top, bar_width, palette))
        lines += wrapped(line, width)
    if chart.caption:
        lines += wrapped(text_of(chart.caption, palette, "quiet"), width)
    return lines


def _bar_with_note(
    bar: ChartBar, rule: float | None, top: float, bar_width: int, palette: Palette
) -> Text:
    note = text_of(bar.note, palette, bar.tone)
    if bar.value is None:
        return note
    drawn = Text.assemble(("▇" * round(bar.value / top * bar_width), colour_of(bar.tone, palette)))
    short_by = round((rule or 0) / top * bar_width) - len(drawn)
    if short_by > 0:
        drawn.append("┊".rjust(short_by), palette.muted)
    drawn.pad_right(bar_width + _GAP - len(drawn))
    return Text.assemble(drawn, note)


def _legend(keys: Sequence[Text], width: int) -> list[Text]:
    lines: list[Text] = []
    for key in keys:
        key.truncate(width, overflow="ellipsis")
        if lines and lines[-1].cell_len + 2 + key.cell_len <= width:
            lines[-1] = Text.assemble(lines[-1], "  ", key)
        else:
            lines.append(key)
    return lines
