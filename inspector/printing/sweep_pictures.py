"""A sweep's pictures and tables, for the app and the terminal alike."""

import math
from collections.abc import Iterator, Sequence

from rich.color import Color, blend_rgb
from rich.console import RenderableType
from rich.style import Style
from rich.table import Table
from rich.text import Text

from specview.engine.sweep.outcome import Outcome, Row
from specview.engine.sweep.plan import Setting, families
from specview.sessions.analysis.speedup import Comparison
from specview.sessions.drawing.bars import level
from specview.sessions.drawing.palette import Palette
from specview.sessions.drawing.plot import Series, line_chart
from specview.sessions.figures import UNKNOWN, number, percent, span, speed
from specview.sessions.text import one_line

MARKS = {"faster": "▲", "slower": "▼", "within_noise": "≈", "noise_unknown": "?"}
_FIGURES_HEAD = "  speed-up  95% range  tok/s length needs  cost"
_LABEL_WIDTH = 6
_KEY = (
    "▲ faster  ▼ slower  ≈ within noise  ? timed once, noise unknown\n"
    "length: mean accepted · needs: break-even length · cost: round ÷ plain step"
)
_MARKERS = "●◆■▲✚○"


def verdict_colour(comparison: Comparison, palette: Palette) -> str:
    return {"faster": palette.green, "slower": palette.red}.get(comparison.verdict, palette.yellow)


def sections(
    outcome: Outcome,
    concurrency: int,
    widths: tuple[int, int],
    palette: Palette,
    running: Setting | None = None,
) -> Iterator[tuple[str, str, Sequence[RenderableType]]]:
    """Each title, its aside and its body. `widths` are those of the tables and of the chart."""
    table = heatmap(outcome, concurrency, widths[0], palette, running)
    yield "Acceptance and speed-up", f"concurrency {concurrency}", [table]
    if chart := speedup_chart(outcome, concurrency, widths[1], 14, palette):
        yield "Speed-up against k", "", [chart]
    if tables := category_table(outcome, concurrency, widths[0], palette):
        yield "By category", "speed-up, acceptance rate", tables


def heatmap(
    outcome: Outcome, concurrency: int, width: int, palette: Palette, running: Setting | None
) -> Text:
    """Acceptance by k and position, with the speed-up beside each row."""
    baseline, *rows = outcome.at(concurrency)
    positions = max((row.setting.drafting.k or 0 for row in rows), default=1)
    room = max(width - _LABEL_WIDTH - len(_FIGURES_HEAD), 8)
    cell = max(min(room // positions, 5), 1)
    shown = min(positions, room // cell)
    title = "% accepted at position"
    extent = max(shown * cell, 6)  # at least what the baseline's name needs
    numbers = "".join(_centred(at + 1, cell) for at in range(shown))
    if cell < 3:
        numbers = f"1{shown:>{shown * cell - 1}}"
    lines = [
        Text(f"{'':{_LABEL_WIDTH}}{title}", palette.muted),
        Text(f"{'':{_LABEL_WIDTH}}{numbers:{extent}}{_FIGURES_HEAD}", palette.muted),
    ]
    line = Text(f"{'no drafter':{_LABEL_WIDTH + extent}}", "bold")
    lines.append(Text.assemble(line, _figures(baseline, palette, running)))
    for family in families([row.setting.drafting for row in rows]):
        lines.append(Text(one_line(outcome.plan.method_name(family[0])), "bold"))
        for row in (row for row in rows if row.setting.drafting in family):
            rates = (row.measured.tally.per_position if row.measured else None) or []
            line = Text(f"{f' k={row.setting.drafting.k}':{_LABEL_WIDTH}}")
            for rate in rates[:shown]:
                line.append_text(_cell(rate, cell, palette))
            line.pad_right(_LABEL_WIDTH + extent - line.cell_len)
            lines.append(line + _figures(row, palette, running))
    for line in lines:
        line.truncate(width, overflow="ellipsis")
    return Text("\n").join([*lines, Text(_KEY, palette.muted)])


def speedup_chart(
    outcome: Outcome, concurrency: int, width: int, height: int, palette: Palette
) -> Text | None:
    """Speed-up against k, a line for each method. None until there is a point to draw."""
    rows = outcome.at(concurrency)[1:]
    lines, legend = [], Text()
    for index, family in enumerate(families([row.setting.drafting for row in rows])):
        points = [
            (row.setting.drafting.k or 0, row.comparison.speedup)
            for row in rows
            if row.comparison and row.setting.drafting in family
        ]
        if points:
            colour, marker = palette.nth(index), _MARKERS[index % len(_MARKERS)]
            lines.append(Series(points, colour, marker=marker))
            legend.append(f"{marker} {one_line(outcome.plan.method_name(family[0]))}  ", colour)
    if not lines:
        return None
    legend.append("┈ baseline", palette.muted)
    ks = sorted({row.setting.drafting.k or 0 for row in rows})
    speedups = [1.0, *(y for one in lines for _, y in one.points if y)]
    baseline = Series([(ks[0] - 0.3, 1.0), (ks[-1] + 0.3, 1.0)], palette.muted, "┈")
    chart = line_chart(
        [baseline, *lines],
        width,
        height - 1,
        palette,
        y_range=(math.floor(min(speedups) * 10) / 10, math.floor(max(speedups) * 10 + 1) / 10),
        x_ticks=[(k, f"k={k}") for k in ks],
        y_label="{:.2f}×".format,
    )
    return Text("\n").join([*chart, legend])


def category_table(outcome: Outcome, concurrency: int, width: int, palette: Palette) -> list[Table]:
    """A row for each setting and a column for each category, in as many tables as fit."""
    split = [
        (outcome.plan.drafting_name(one.drafting), one.by_category())
        for one in outcome.comparisons
        if one.concurrency == concurrency
    ]
    categories = list(dict.fromkeys(name for _, parts in split for name in parts))
    if len(categories) < 2:
        return []
    label = min(max(len(name) for name, _ in split), width // 3)
    most = max((width - label) // 14, 1)
    each = math.ceil(len(categories) / math.ceil(len(categories) / most))
    tables = []
    for start in range(0, len(categories), each):
        shown = categories[start : start + each]
        table = Table(box=None, padding=(0, 0, 0, 2), pad_edge=False, header_style=palette.muted)
        table.add_column(width=label, no_wrap=True)
        for category in shown:
            table.add_column(Text(one_line(category)), width=12, no_wrap=True)
        for name, parts in split:
            table.add_row(Text(one_line(name)), *(_part(parts.get(one), palette) for one in shown))
        tables.append(table)
    return tables


def _part(comparison: Comparison | None, palette: Palette) -> Text:
    if comparison is None:
        return Text(UNKNOWN)
    rate = percent(comparison.measured.tally.acceptance_rate)
    return _speedup(comparison, palette).append(f" {rate:>4}", palette.muted)


def _cell(rate: float, width: int, palette: Palette) -> Text:
    rate = min(rate, 1.0)
    if width < 3:
        return Text(level(rate) * width, palette.green)
    cold, hot = (Color.parse(colour).get_truecolor() for colour in (palette.panel, palette.green))
    ink = palette.background if rate > (0.5 if palette.dark else 0.65) else palette.text
    style = Style(color=ink, bgcolor=Color.from_triplet(blend_rgb(cold, hot, rate)))
    return Text().append(_centred(round(rate * 100), width), style)


def _centred(value: int, width: int) -> str:
    return f"{value:>{max(width - 1, 3)}}".ljust(width)


def _speedup(comparison: Comparison, palette: Palette) -> Text:
    words = f"{comparison.speedup:.2f}× {MARKS[comparison.verdict]}"
    return Text().append(words, f"bold {verdict_colour(comparison, palette)}")


def _figures(row: Row, palette: Palette, running: Setting | None) -> Text:
    measured, one = row.measured, row.comparison
    if row.failure:
        return Text().append(f"  failed: {one_line(row.failure.message)}", palette.red)
    if measured is None:
        if row.setting == running:
            return Text().append("  measuring…", palette.accent)
        return Text().append("  not measured yet", palette.muted)
    interval = span(one.interval if one else None)
    rate = f"{speed(measured.tokens_per_second):>7}"
    if row.setting.is_baseline:
        return Text(f"{'1.00×':>8}{'':13}{rate}")
    return Text.assemble(
        "   ",
        _speedup(one, palette) if one else f"{UNKNOWN:^7}",
        (f" {interval:>10}", palette.muted),
        rate,
        f"{number(measured.tally.mean_accepted_length, 2):>7}",
        f"{number(one.break_even if one else None, 2):>6}",
        f"{number(one.round_cost if one else None, 2):>6}",
    )
