"""What a sweep's tables and charts share: the names of settings and loads, and their rows."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from specview.sessions.report.document import Cell, Phrase, TableColumn, TableRow, Tone
from specview.sessions.speed.difference import VERDICT_MARKS, Comparison, Verdict
from specview.sessions.speed.outcome import SweepOutcome
from specview.sessions.speed.results import Contest, SettingResult

VERDICT_TONES: dict[Verdict, Tone] = {
    "faster": "good",
    "slower": "bad",
    "within_noise": "caution",
    "noise_unknown": "caution",
}
TOO_FEW_MARK = "*"


class SettingColumn(NamedTuple):
    """A column, and how to fill it."""

    column: TableColumn
    cell: Callable[[SettingResult], Cell]


def contest_name(outcome: SweepOutcome, contest: Contest) -> str:
    """Names a contest by its load, and by whatever else tells it from the others."""
    model = contest.rows[0].setting.model
    parts = [contest.load.label]
    if len({row.setting.model for row in outcome.rows}) > 1:
        parts.insert(0, model)
    same_load = [other for other in outcome.contests if other.load == contest.load]
    alike = [other for other in same_load if other.rows[0].setting.model == model]
    if len(alike) > 1:
        parts.append(f"workload {alike.index(contest) + 1}")
    return ", ".join(filter(None, parts)) or "load not known"


def marked_name(outcome: SweepOutcome, row: SettingResult) -> str:
    """The row's name, with a star if it wins, and "(now)" if it is what runs today."""
    name = outcome.names.rival_name(row.setting)
    if any(row.setting.without_load == contest.current for contest in outcome.contests):
        name += " (now)"
    return f"★ {name}" if row in outcome.winners else name


def setting_row(outcome: SweepOutcome, row: SettingResult, cells: Iterable[Cell]) -> TableRow:
    """A table's row for a setting: its name and then the cells, in bold for a winner."""
    return TableRow([marked_name(outcome, row), *cells], strong=row in outcome.winners)


def by_contest(
    outcome: SweepOutcome,
    contests: Sequence[Contest],
    table_rows: Callable[[Contest], Iterator[TableRow]],
) -> list[TableRow]:
    """The rows of all the contests. Where there are several, each has its name above its rows."""
    table: list[TableRow] = []
    for contest in contests:
        rows = list(table_rows(contest))
        if rows and len(contests) > 1:
            table.append(TableRow(note=contest_name(outcome, contest)))
        table += rows
    return table


def speedup_cell(comparison: Comparison) -> Phrase:
    verdict = comparison.verdict
    return Phrase(f"{comparison.speedup:.2f}× {VERDICT_MARKS[verdict]}", VERDICT_TONES[verdict])
