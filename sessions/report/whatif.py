"""A what-if as a Document. The app draws the same table and notes."""

from typing import NamedTuple

from specview.sessions.acceptance.figures import Figures
from specview.sessions.report.document import (
    Block,
    Document,
    Heading,
    Headline,
    Phrase,
    Sentence,
    ShellCommand,
    Table,
    TableColumn,
    TableRow,
)
from specview.sessions.text.figures import UNKNOWN, number, plural
from specview.sessions.whatif.rows import Row
from specview.sessions.whatif.table import WhatIf

_STAR = "★"
_RECORDED_SHOWN = 6
_POSITIONS_SHOWN = 8


class WhatIfTable(NamedTuple):
    table: Table
    places: list[int]  # for each row of the what-if, its index among the table's rows


def what_if_document(found: WhatIf, recording: str | None) -> Document:
    """`recording` is a file that has the requests, for the command that would measure them."""
    title = f"What if, on {found.answers.model or 'this traffic'}"
    return Document(
        [
            Heading(title, subject(found)),
            Headline(*found.headline),
            what_if_table(found).table,
            *what_if_notes(found, recording),
        ]
    )


def subject(found: WhatIf) -> str:
    """The text that the rows were ranked over."""
    sample = found.sample
    parts = [found.sampling] if found.sampling else []
    if sample.spans:
        parts += [plural(len(sample.spans), "answer"), plural(sample.tokens, "token")]
    return ", ".join(parts)


def what_if_notes(found: WhatIf, recording: str | None) -> list[Block]:
    blocks: list[Block] = [Sentence(note, bullet=True) for note in found.notes]
    if command := found.command(recording):
        blocks += [Headline(f"To measure the settings marked {_STAR}:"), ShellCommand(command)]
    return blocks


def what_if_table(found: WhatIf) -> WhatIfTable:
    busiest = sorted(found.recorded, key=lambda figures: -(figures.drafted or 0))
    recorded = sorted(busiest[:_RECORDED_SHOWN], key=lambda figures: figures.segment)
    rows: list[TableRow] = []
    places = []
    group, stars = "", found.stars
    for row in found.rows:
        if row.why_unranked != group:
            group = row.why_unranked
            rows.append(TableRow(note=Phrase(f"  Not ranked: {group}", "quiet")))
        places.append(len(rows))
        starred = any(row is star for star in stars)
        rows.append(TableRow(_cells(found, row, starred), strong=starred))
    if recorded:
        rows.append(TableRow(note=Phrase("  As they ran, each on its own answers", "quiet")))
    for figures in recorded:
        cells = _cells(found, figures, False)
        rows.append(TableRow([Phrase(cell, "quiet") for cell in cells]))
    return WhatIfTable(Table(_columns(found), rows), places)


def _columns(found: WhatIf) -> list[TableColumn]:
    columns = [TableColumn("  setting", "<", clip=True), TableColumn("k")]
    if found.has_speedups:
        columns.append(TableColumn("speed-up"))
    columns += [TableColumn("tok/round"), TableColumn("length"), TableColumn("rounds")]
    columns.append(TableColumn("basis", "<"))
    everything = [*(row.figures for row in found.rows), *found.recorded]
    deepest = max((len(figures.per_position or ()) for figures in everything), default=0)
    for position in range(1, min(deepest, _POSITIONS_SHOWN) + 1):
        columns.append(TableColumn("% at 1" if position == 1 else str(position), optional=True))
    return columns


def _cells(found: WhatIf, shown: Row | Figures, starred: bool) -> list[str]:
    figures = shown.figures if isinstance(shown, Row) else shown
    speedup, length, basis = "", number(figures.mean_accepted_length, 2), "recorded"
    if isinstance(shown, Row):
        speedup = f"{shown.speedup:.2f}×" if shown.speedup else UNKNOWN
        basis = "exact" if shown.exact else "estimated"
        if shown.error:
            length += f"±{shown.error:.2f}"
    cells = [f"{_STAR if starred else ' '} {found.name(shown)}", number(figures.k)]
    if found.has_speedups:
        cells.append(speedup)
    cells += [number(figures.tokens_per_round, 2), length, number(figures.rounds), basis]
    rates = (figures.per_position or ())[:_POSITIONS_SHOWN]
    return cells + [f"{100 * rate:.0f}" for rate in rates]
