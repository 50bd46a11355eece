"""The tables behind a sweep's speed table: latency, acceptance, and speed by category."""

from collections.abc import Iterator, Sequence

from specview.sessions.report.acceptance import shaded_positions
from specview.sessions.report.document import (
    Block,
    Cell,
    Phrase,
    Table,
    TableColumn,
    TableRow,
    Words,
)
from specview.sessions.report.sweep.rows import (
    TOO_FEW_MARK,
    SettingColumn,
    by_contest,
    setting_row,
    speedup_cell,
)
from specview.sessions.speed.difference import Comparison
from specview.sessions.speed.latency import (
    METRICS,
    PERCENTILES,
    TITLES,
    Distribution,
    Latency,
)
from specview.sessions.speed.outcome import SweepOutcome
from specview.sessions.speed.results import Contest, SettingResult, rows_of
from specview.sessions.text.figures import (
    UNKNOWN,
    number,
    percent,
    significant,
)

_LONGEST_MILLISECONDS = 9.9995  # in seconds: a longer time would take five digits in milliseconds
_LONGEST_CATEGORY = 24  # characters
_ACCEPTANCE_KEY = (
    "Accepted length is not a speed-up. A drafter pays where it is above the break-even length, "
    "which follows from the cost of a round in decode steps."
)


def latency_table(outcome: SweepOutcome, contests: Sequence[Contest]) -> list[Block]:
    latencies = [row.latency for row in rows_of(contests) if row.latency]
    if not latencies:
        return []
    figures = []
    for metric in METRICS:
        figures += _latency_figures(metric, latencies)

    def table_rows(contest: Contest) -> Iterator[TableRow]:
        for row in contest.ranked:
            if row.latency:
                yield setting_row(outcome, row, [figure.cell(row) for figure in figures])

    key = []
    distributions: list[Distribution] = []
    for latency in latencies:
        distributions += latency.distributions.values()
    if any(distribution.too_few_for(PERCENTILES[-1]) for distribution in distributions):
        key.append(f"{TOO_FEW_MARK} too few samples: p90 needs 10, and p99 needs 100.")
    columns = [TableColumn("", "<"), *(figure.column for figure in figures)]
    return [Table(columns, by_contest(outcome, contests, table_rows), key)]


def acceptance_table(outcome: SweepOutcome, contests: Sequence[Contest]) -> list[Block]:
    """Acceptance by k and position, with what it is worth beside each row."""
    tallies = {}
    for row in rows_of(contests):
        if row.measured and row.measured.tally.drafted:
            tallies[row] = row.measured.tally
    if not tallies:
        return []
    shaded, cells = shaded_positions([tally.per_position or () for tally in tallies.values()])
    positions = dict(zip(tallies, cells, strict=True))

    def table_rows(contest: Contest) -> Iterator[TableRow]:
        for row in contest.rows:
            if row in tallies:
                comparison = row.sound_comparison
                worth = [
                    number(tallies[row].mean_accepted_length, 2),
                    number(comparison.break_even if comparison else None, 2),
                    number(comparison.round_cost if comparison else None, 2),
                ]
                yield setting_row(outcome, row, [*worth, *positions[row]])

    columns = [
        TableColumn("", "<"),
        TableColumn("measured", group="accepted length"),
        TableColumn("break-even", group="accepted length"),
        TableColumn("round cost"),
        *shaded,
    ]
    return [Table(columns, by_contest(outcome, contests, table_rows), [_ACCEPTANCE_KEY])]


def category_table(outcome: SweepOutcome, contests: Sequence[Contest]) -> list[Block]:
    """The speed-up and the acceptance rate for each category of prompts, if there are several."""
    by_category = {}
    categories: list[str] = []
    for row in rows_of(contests):
        if comparison := row.sound_comparison:
            by_category[row] = comparison.by_category()
            categories += [name for name in by_category[row] if name not in categories]
    if len(categories) < 2:
        return []

    def cell(comparison: Comparison | None) -> Words:
        if comparison is None:
            return UNKNOWN
        rate = percent(comparison.measured.tally.acceptance_rate)
        return [speedup_cell(comparison), Phrase(f" {rate:>4}", "quiet")]

    def table_rows(contest: Contest) -> Iterator[TableRow]:
        for row in contest.ranked:
            if comparisons := by_category.get(row):
                cells = [cell(comparisons.get(category)) for category in categories]
                yield setting_row(outcome, row, cells)

    columns = [TableColumn("", "<")]
    columns += [TableColumn(name[:_LONGEST_CATEGORY]) for name in categories]
    key = ["Each cell has the speed-up, then the share of drafted tokens that were accepted."]
    return [Table(columns, by_contest(outcome, contests, table_rows), key)]


def _latency_figures(metric: str, latencies: Sequence[Latency]) -> list[SettingColumn]:
    """A column for each percentile, all in one unit."""
    distributions = [latency.distributions[metric] for latency in latencies]
    longest = max(distribution.percentile(PERCENTILES[-1]) or 0 for distribution in distributions)
    in_seconds = longest >= (1 if metric == "end_to_end" else _LONGEST_MILLISECONDS)
    unit, scale = ("s", 1) if in_seconds else ("ms", 1000)
    group = f"{TITLES[metric]}, {unit}"

    def figure(percentile: int) -> SettingColumn:
        # Digits stay above each other, though only some of them are followed by a mark.
        any_marked = any(distribution.too_few_for(percentile) for distribution in distributions)
        pad = " " if any_marked else ""

        def cell(row: SettingResult) -> Cell:
            assert row.latency
            samples = row.latency.distributions[metric]
            seconds = samples.percentile(percentile)
            words = significant(None if seconds is None else seconds * scale)
            if samples.too_few_for(percentile):
                return Phrase(words + TOO_FEW_MARK, "quiet")
            return words + pad

        return SettingColumn(TableColumn(f"p{percentile}{pad}", group=group), cell)

    return [figure(percentile) for percentile in PERCENTILES]
