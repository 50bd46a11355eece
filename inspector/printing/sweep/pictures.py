"""A sweep's pictures, for the app and the terminal alike."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from rich.color import Color, blend_rgb
from rich.console import RenderableType
from rich.style import Style
from rich.table import Table
from rich.text import Text

from specview.engine.sweep.plan import families
from specview.inspector.printing.sweep.tables import speedup_cell, state_of
from specview.sessions.analysis.latency import TITLES, Limit
from specview.sessions.analysis.speed.difference import Comparison
from specview.sessions.analysis.speed.outcome import Outcome
from specview.sessions.analysis.speed.results import SettingResult
from specview.sessions.drawing.bars import level
from specview.sessions.drawing.palette import Palette
from specview.sessions.drawing.plot import Series, line_chart
from specview.sessions.figures import UNKNOWN, duration, number, percent, speed
from specview.sessions.settings import LoadLevel, Setting
from specview.sessions.text import one_line

_FIGURES_HEAD = "  speed-up length needs  cost"
_LABEL_WIDTH = 6
_KEY = "length: mean accepted · needs: break-even length · cost: round ÷ plain step"
_MARKERS = "●◆■▲✚○"
_CHART_HEIGHT = 11

Lines = dict[str, list[list[tuple[float, float]]]]  # by name: the points of each stroke


class Section(NamedTuple):
    title: str
    aside: str
    body: Sequence[RenderableType]


def across_loads(
    outcome: Outcome, load: LoadLevel, width: int, palette: Palette
) -> Iterator[Section]:
    """Along each axis of the grid that passes through `load`."""
    contexts = sorted({other.context for other in outcome.loads if other.context})
    if len({other.traffic_label for other in outcome.loads}) > 1:
        yield from _throughput_chart(outcome, load, width, palette)
    if len(contexts) > 1:
        rows = [row for row in outcome.rows if row.setting.load.traffic_label == load.traffic_label]
        lines = _speedups(
            rows, outcome.names.rival_name, lambda one: math.log2(one.load.context or 1)
        )
        if lines:
            ticks = [(math.log2(context), f"{context:,}") for context in contexts]
            chart = _speedup_chart(lines, ticks, width, palette)
            yield Section("Speed-up against context", load.traffic_label, [chart])


def against_k(outcome: Outcome, load: LoadLevel, width: int, palette: Palette) -> Iterator[Section]:
    if outcome.servers:
        return
    rows = outcome.at(load)
    if lines := _speedups(rows, outcome.names.family_name, lambda one: one.drafting.k or 0):
        ks = sorted({row.drafting.k for row in rows if row.drafting.k})
        ticks = [(k, f"k={k}") for k in ks]
        yield Section("Speed-up against k", "", [_speedup_chart(lines, ticks, width, palette)])


def by_category(
    outcome: Outcome, load: LoadLevel, width: int, palette: Palette
) -> Iterator[Section]:
    if tables := category_table(outcome, load, width, palette):
        yield Section("By category", "speed-up, acceptance rate", tables)


def heatmap(
    outcome: Outcome, load: LoadLevel, width: int, palette: Palette, running: Setting | None = None
) -> Iterator[Section]:
    """Acceptance by k and position, with what it is worth beside each row."""
    rows = {row.setting: row for row in outcome.at(load) if row.drafting.k}
    if not rows:
        return
    positions = max(row.drafting.k or 0 for row in rows.values())
    room = max(width - _LABEL_WIDTH - len(_FIGURES_HEAD), 8)
    cell = max(min(room // positions, 5), 1)
    shown = min(positions, room // cell)
    numbers = "".join(_centred(at + 1, cell) for at in range(shown))
    if cell < 3:
        numbers = f"1{shown:>{shown * cell - 1}}"
    lines = [
        Text(f"{'':{_LABEL_WIDTH}}% accepted at position", palette.muted),
        Text(f"{'':{_LABEL_WIDTH}}{numbers}{_FIGURES_HEAD}", palette.muted),
    ]
    for family in families(list(rows)):
        lines.append(Text(one_line(outcome.names.family_name(family[0])), "bold"))
        for row in (rows[setting] for setting in family):
            rates = (row.measured.tally.per_position if row.measured else None) or []
            line = Text(f"{f' k={row.drafting.k}':{_LABEL_WIDTH}}")
            for rate in rates[:shown]:
                line.append_text(_cell(rate, cell, palette))
            line.pad_right(_LABEL_WIDTH + len(numbers) - line.cell_len)
            lines.append(line + (state_of(row, palette, running) or _figures(row, palette)))
    for line in lines:
        line.truncate(width, overflow="ellipsis")
    body = Text("\n").join([*lines, Text(_KEY, palette.muted)])
    yield Section("Acceptance and speed-up", load.label, [body])


def _throughput_chart(
    outcome: Outcome, load: LoadLevel, width: int, palette: Palette
) -> Iterator[Section]:
    """The latency is the SLO's first, else the median time per token."""
    limit = outcome.slo[0] if outcome.slo else Limit("tpot", 50, 0)
    strokes: dict[str, dict[bool, list[tuple[float, float]]]] = {}
    for row in outcome.rows:
        if (latency := row.latency) and row.setting.load.context == load.context:
            seconds = latency.distributions[limit.metric].percentile(limit.percent)
            if seconds and latency.throughput:
                own = strokes.setdefault(outcome.names.rival_name(row.setting), {})
                own.setdefault(latency.open_loop, []).append((latency.throughput, seconds))
    if not strokes:
        return
    lines = {name: list(own.values()) for name, own in strokes.items()}
    xs, ys = zip(*(dot for own in lines.values() for stroke in own for dot in stroke), strict=True)
    ends = (min(xs), (min(xs) + max(xs)) / 2, max(xs))
    ticks = [(x, f"{speed(x)} tok/s") for x in ends]
    rule = ("SLO", limit.seconds) if 0 < limit.seconds < 2 * max(ys) else None  # or it squashes
    chart = _chart(lines, ticks, rule, duration, width, palette)
    aside = ", ".join(
        filter(None, (f"{TITLES[limit.metric]}, p{limit.percent:g}", load.context_label))
    )
    yield Section("Throughput against latency", aside, [chart])


def _speedups(
    rows: Sequence[SettingResult], name: Callable[[Setting], str], x: Callable[[Setting], float]
) -> Lines:
    lines: Lines = {}
    for row in rows:
        if row.comparison:
            [stroke] = lines.setdefault(name(row.setting), [[]])
            stroke.append((x(row.setting), row.comparison.speedup))
    return lines


def _speedup_chart(
    lines: Lines, ticks: Sequence[tuple[float, str]], width: int, palette: Palette
) -> Text:
    speedups = [1.0, *(y for [stroke] in lines.values() for _, y in stroke)]
    y_range = (math.floor(min(speedups) * 10) / 10, math.floor(max(speedups) * 10 + 1) / 10)
    return _chart(lines, ticks, ("baseline", 1.0), "{:.2f}×".format, width, palette, y_range)


def _chart(
    lines: Lines,
    ticks: Sequence[tuple[float, str]],
    rule: tuple[str, float] | None,
    y_label: Callable[[float], str],
    width: int,
    palette: Palette,
    y_range: tuple[float, float] | None = None,
) -> Text:
    """`rule` is a level to draw across it, with its name."""
    margin = (ticks[-1][0] - ticks[0][0]) / 20 or 0.3
    name, height = rule or ("", None)
    ends = [(ticks[0][0] - margin, height), (ticks[-1][0] + margin, height)]
    series, keys = [Series(ends, palette.muted, "┈")], []
    for index, (label, strokes) in enumerate(lines.items()):
        colour, marker = palette.nth(index), _MARKERS[index % len(_MARKERS)]
        series += [Series(stroke, colour, marker=marker) for stroke in strokes]
        keys.append(Text(f"{marker} {one_line(label)}", colour))
    legend: list[Text] = []
    for key in keys + [Text(f"┈ {name}", palette.muted)] * bool(rule):
        if legend and legend[-1].cell_len + 2 + key.cell_len <= width:
            key = Text.assemble(legend.pop(), "  ", key)
        legend.append(key)
    chart = line_chart(
        series, width, _CHART_HEIGHT - 1, palette, y_range=y_range, x_ticks=ticks, y_label=y_label
    )
    return Text("\n").join([*chart, *legend])


def category_table(outcome: Outcome, load: LoadLevel, width: int, palette: Palette) -> list[Table]:
    """A row for each setting and a column for each category, in as many tables as fit."""
    split = [
        (outcome.names.rival_name(row.setting), row.comparison.by_category())
        for row in outcome.at(load)
        if row.comparison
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
    return speedup_cell(comparison, palette).append(f" {rate:>4}", palette.muted)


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


def _figures(row: SettingResult, palette: Palette) -> Text:
    measured, one = row.measured, row.comparison
    return Text.assemble(
        "   ",
        speedup_cell(one, palette) if one else f"{UNKNOWN:^7}",
        f"{number(measured.tally.mean_accepted_length if measured else None, 2):>7}",
        f"{number(one.break_even if one else None, 2):>6}",
        f"{number(one.round_cost if one else None, 2):>6}",
    )
