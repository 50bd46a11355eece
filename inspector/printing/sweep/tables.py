"""A sweep's two tables: speed, ranked at each load, and latency."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from rich.text import Text

from specview.sessions.analysis.latency import METRICS, PERCENTILES, TITLES, Latency, Limit
from specview.sessions.analysis.speed.difference import VERDICT_MARKS, Comparison
from specview.sessions.analysis.speed.outcome import Outcome
from specview.sessions.analysis.speed.results import SettingResult
from specview.sessions.drawing.palette import Palette
from specview.sessions.figures import UNKNOWN, duration, number, significant, span, speed
from specview.sessions.settings import LoadLevel, Setting
from specview.sessions.text import one_line

_TOO_FEW = "*"
_SHORTEST_NAME = 14
_LONGEST_MILLISECONDS = 9.9995  # seconds


class _Column(NamedTuple):
    title: str
    cell: Callable[[SettingResult], Text | str]
    gap: int = 2


def verdict_colour(comparison: Comparison, palette: Palette) -> str:
    return {"faster": palette.green, "slower": palette.red}.get(comparison.verdict, palette.yellow)


def speedup_cell(comparison: Comparison, palette: Palette) -> Text:
    words = f"{comparison.speedup:.2f}× {VERDICT_MARKS[comparison.verdict]}"
    return Text().append(words, f"bold {verdict_colour(comparison, palette)}")


def state_of(row: SettingResult, palette: Palette, running: Setting | None) -> Text | None:
    """What stands in place of its figures."""
    if row.failure:
        return Text().append(f"  failed: {one_line(row.failure.message)}", palette.red)
    if row.measured:
        return None
    if row.setting == running:
        return Text().append("  measuring…", palette.accent)
    return Text().append("  not measured yet", palette.muted)


def speed_table(outcome: Outcome, width: int, palette: Palette, running: Setting | None) -> Text:
    """The last columns give way on a narrow page."""
    measured = [row for row in outcome.rows if row.measured]
    columns = [
        column
        for at, column in enumerate(_speed_columns(outcome.slo, palette))
        if at < 3 or any(str(column.cell(row)) != UNKNOWN for row in measured)
    ]
    columns = columns[2:] if len(outcome.servers) == 1 else columns  # with nothing to compare
    room = width - min(_name_width(outcome, outcome.loads), width // 3)
    while len(columns) > 3 and sum(_width(column, measured) for column in columns) > room:
        columns.pop()
    lines = [*_grid(outcome, outcome.loads, columns, width, palette, running)]
    rates = "tok/s: while decoding" + (
        ", of one answer at a rate" if any(x.request_rate for x in outcome.loads) else ""
    )
    key = ["▲ faster  ▼ slower  ≈ within noise  ? timed once  ★ winner"]
    key += [f"{rates} · total: of all, with prefill"]
    return Text("\n").join([*lines, *(Text(line, palette.muted) for line in key)])


def latency_table(
    outcome: Outcome, loads: Sequence[LoadLevel], width: int, palette: Palette
) -> Text | None:
    """In as many parts as the width needs."""
    rows = [row for load in loads for row in outcome.at(load) if row.latency]
    if not rows:
        return None
    room = width - min(_name_width(outcome, loads), max(width // 3, _SHORTEST_NAME))
    parts: list[list[tuple[str, list[_Column]]]] = [[]]
    for gap in (2, 1):
        groups = [_latency_columns(metric, rows, palette, gap) for metric in METRICS]
        if sum(_width(column, rows) for _, group in groups for column in group) <= room:
            break
    for title, columns in groups:
        together = [*(column for _, group in parts[-1] for column in group), *columns]
        if parts[-1] and sum(_width(column, rows) for column in together) > room:
            parts.append([])
        parts[-1].append((title, columns))
    lines: list[Text] = []
    for part in parts:
        every = [column for _, group in part for column in group]
        grid = list(_grid(outcome, loads, every, width, palette, None, rows))
        titles = "".join(
            title.rjust(sum(_width(column, rows) for column in group)) for title, group in part
        )
        lines += [Text(titles.rjust(grid[0].cell_len), palette.muted), *grid]
    if any(_TOO_FEW in line.plain[_SHORTEST_NAME:] for line in lines):
        lines.append(Text(f"{_TOO_FEW} too few samples: p90 needs 10, p99 100", palette.muted))
    return Text("\n").join(lines)


def _speed_columns(slo: Sequence[Limit], palette: Palette) -> Iterator[_Column]:
    def of_latency(figure: Callable[[Latency], str]) -> Callable[[SettingResult], str]:
        return lambda row: figure(row.latency) if row.latency else UNKNOWN

    def speedup(row: SettingResult) -> Text | str:
        if row.comparison:
            return speedup_cell(row.comparison, palette)
        return "1.00×  " if row.setting.is_baseline else f"{UNKNOWN}  "

    def interval(row: SettingResult) -> Text | str:
        return Text(span(row.comparison.interval), palette.muted) if row.comparison else ""

    def length(row: SettingResult) -> str:
        return number(row.measured.tally.mean_accepted_length if row.measured else None, 2)

    yield _Column("speed-up", speedup)
    yield _Column("95% range", interval, 1)
    yield _Column("tok/s", lambda row: speed(row.speed))
    yield _Column("total", of_latency(lambda one: speed(one.throughput)))
    for limit in slo:
        yield _limit_column(limit, palette)
    yield _Column("length", length)
    yield _Column("KV cache", of_latency(lambda one: number(one.kv_cache_tokens)))
    yield _Column("preempted", of_latency(lambda one: number(one.preemptions)), 1)
    if slo:
        yield _Column("goodput", of_latency(lambda one: significant(one.goodput(slo))))


def _limit_column(limit: Limit, palette: Palette) -> _Column:
    def cell(row: SettingResult) -> Text | str:
        if row.latency is None:
            return UNKNOWN
        samples = row.latency.distributions[limit.metric]
        words = duration(samples.percentile(limit.percent))
        words += _TOO_FEW if samples.too_few_for(limit.percent) else ""
        if any(miss.limit == limit for miss in row.misses):
            return Text(f"{words} ✗", palette.red)
        return Text.assemble(words, (" ✓", palette.green))

    return _Column(limit.name.replace("end_to_end", "e2e"), cell)


def _latency_columns(
    metric: str, rows: list[SettingResult], palette: Palette, gap: int
) -> tuple[str, list[_Column]]:
    every = [row.latency.distributions[metric] for row in rows if row.latency]
    longest = max(one.percentile(PERCENTILES[-1]) or 0 for one in every)
    in_seconds = longest >= (1 if metric == "end_to_end" else _LONGEST_MILLISECONDS)

    def column(percent: int) -> _Column:
        pad = " " * any(one.too_few_for(percent) for one in every)

        def cell(row: SettingResult) -> Text:
            assert row.latency
            samples = row.latency.distributions[metric]
            seconds = samples.percentile(percent)
            words = significant(seconds and seconds * (1 if in_seconds else 1000))
            if samples.too_few_for(percent):
                return Text(words + _TOO_FEW, palette.muted)
            return Text(words + pad)

        return _Column(f"p{percent}{pad}", cell, gap if percent == PERCENTILES[0] else 1)

    title, (first, *others) = (
        f"{TITLES[metric]} {'s' if in_seconds else 'ms'}",
        map(column, PERCENTILES),
    )
    spare = len(title) + gap - sum(_width(one, rows) for one in (first, *others))
    return title, [first._replace(gap=first.gap + max(spare, 0)), *others]


def _grid(
    outcome: Outcome,
    loads: Sequence[LoadLevel],
    columns: Sequence[_Column],
    width: int,
    palette: Palette,
    running: Setting | None,
    only: Sequence[SettingResult] | None = None,
) -> Iterator[Text]:
    sized = only or [row for row in outcome.rows if row.measured]
    widths = [_width(column, sized) for column in columns]
    name_width = min(_name_width(outcome, loads), max(width - sum(widths), 8))
    winners = {winner.setting for winner in outcome.winners}

    def line(name: Text, cells: Sequence[Text | str] | Text) -> Text:
        name.truncate(name_width, overflow="ellipsis", pad=True)
        whole = Text.assemble(name, cells if isinstance(cells, Text) else "")
        for cell, room in zip(() if isinstance(cells, Text) else cells, widths, strict=False):
            whole.append(" " * (room - len(cell))).append(cell)
        whole.truncate(width, overflow="ellipsis")
        return whole

    yield line(Text(), [Text(column.title, palette.muted) for column in columns])
    for load in loads:
        rows = [row for row in outcome.ranked(load) if only is None or row.latency]
        if len(loads) > 1 and rows:
            yield Text(load.label, "bold")
        for row in rows:
            won = row.setting in winners
            name = f"{'★' if won else ' '} {one_line(outcome.names.rival_name(row.setting))}"
            state = None if only else state_of(row, palette, running)
            cells = state or [column.cell(row) for column in columns]
            yield line(Text(name, "bold" if won else ""), cells)


def _width(column: _Column, rows: Sequence[SettingResult]) -> int:
    return column.gap + max([len(column.title), *(len(column.cell(row)) for row in rows)])


def _name_width(outcome: Outcome, loads: Sequence[LoadLevel]) -> int:
    rows = (row for load in loads for row in outcome.at(load))
    return 2 + max(Text(one_line(outcome.names.rival_name(row.setting))).cell_len for row in rows)
