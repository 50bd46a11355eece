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
from specview.sessions.whatif.rows import WhatIfRow
from specview.sessions.whatif.verdict import WhatIf

_STAR = "★"
_RECORDED_SHOWN = 6
_POSITIONS_SHOWN = 8


class WhatIfTable(NamedTuple):
    table: Table
    places: list[int]  # for each row of the what-if, its index among the table's rows


def what_if_document(what_if: WhatIf, recording: str | None) -> Document:
    """`recording` is a file that has the requests, for the command that would measure them."""
    title = f"What if, on {what_if.answers.model or 'this traffic'}"
    return Document(
        [
            Heading(title, subject(what_if)),
            Headline(*what_if.headline),
            what_if_table(what_if).table,
            *what_if_notes(what_if, recording),
        ]
    )


def subject(what_if: WhatIf) -> str:
    """The text that the rows were ranked over."""
    sample = what_if.sample
    parts = [what_if.sampling] if what_if.sampling else []
    if sample.spans:
        parts += [plural(len(sample.spans), "answer"), plural(sample.tokens, "token")]
    return ", ".join(parts)


def what_if_notes(what_if: WhatIf, recording: str | None) -> list[Block]:
    blocks: list[Block] = [Sentence(note, bullet=True) for note in what_if.notes]
    if command := what_if.command(recording):
        blocks += [Headline(f"To measure the settings marked {_STAR}:"), ShellCommand(command)]
    return blocks


def what_if_table(what_if: WhatIf, stars: list[WhatIfRow] | None = None) -> WhatIfTable:
    """`stars` are the rows to mark, if they are not the what-if's own."""
    busiest = sorted(what_if.recorded, key=lambda figures: -(figures.drafted or 0))
    recorded = sorted(busiest[:_RECORDED_SHOWN], key=lambda figures: figures.segment)
    rows: list[TableRow] = []
    places = []
    group = ""
    if stars is None:
        stars = what_if.stars
    for row in what_if.rows:
        if row.why_unranked != group:
            group = row.why_unranked
            rows.append(TableRow(note=Phrase(f"  Not ranked: {group}", "quiet")))
        places.append(len(rows))
        starred = any(row is star for star in stars)
        rows.append(TableRow(_cells(what_if, row, starred), strong=starred))
    if recorded:
        rows.append(TableRow(note=Phrase("  As they ran, each on its own answers", "quiet")))
    for figures in recorded:
        cells = _cells(what_if, figures, False)
        rows.append(TableRow([Phrase(cell, "quiet") for cell in cells]))
    return WhatIfTable(Table(_columns(what_if), rows), places)


def _columns(what_if: WhatIf) -> list[TableColumn]:
    columns = [TableColumn("  setting", "<", clip=True), TableColumn("k")]
    if what_if.has_speedups:
        columns.append(TableColumn("speed-up"))
    columns += [TableColumn("tok/round"), TableColumn("length"), TableColumn("rounds")]
    columns.append(TableColumn("basis", "<"))
    everything = [*(row.figures for row in what_if.rows), *what_if.recorded]
    deepest = max((len(figures.per_position or ()) for figures in everything), default=0)
    for position in range(1, min(deepest, _POSITIONS_SHOWN) + 1):
        columns.append(TableColumn("% at 1" if position == 1 else str(position), optional=True))
    return columns


def _cells(what_if: WhatIf, shown: WhatIfRow | Figures, starred: bool) -> list[str]:
    figures = shown.figures if isinstance(shown, WhatIfRow) else shown
    length = number(figures.mean_accepted_length, 2)
    speedup = ""
    basis = "recorded"
    if isinstance(shown, WhatIfRow):
        speedup = f"{shown.speedup:.2f}×" if shown.speedup else UNKNOWN
        basis = "exact" if shown.exact else "estimated"
        if shown.error:
            length += f"±{shown.error:.2f}"
    cells = [f"{_STAR if starred else ' '} {what_if.name(shown)}", number(figures.k)]
    if what_if.has_speedups:
        cells.append(speedup)
    cells += [number(figures.tokens_per_round, 2), length, number(figures.rounds), basis]
    rates = (figures.per_position or ())[:_POSITIONS_SHOWN]
    return cells + [f"{100 * rate:.0f}" for rate in rates]
