"""Where a drafter fails, as tables. The report has their extremes, and the app has them whole."""

from collections.abc import Sequence
from typing import NamedTuple

from specview.sessions.acceptance.breakdown import (
    Breakdown,
    BreakdownRow,
    Split,
    traffic_with_drafts,
)
from specview.sessions.acceptance.rejections import (
    MissKind,
    Place,
    Rejection,
    RejectionRanking,
    TokenKind,
)
from specview.sessions.model.session import Session
from specview.sessions.model.tally import ratio
from specview.sessions.report.document import (
    Block,
    Cell,
    Phrase,
    Sentence,
    ShareBar,
    Table,
    TableColumn,
    TableRow,
    section,
)
from specview.sessions.report.drawing.stream import quoted
from specview.sessions.text.escapes import one_line
from specview.sessions.text.figures import UNKNOWN, number, percent, plural

ROWS_SHOWN = 200
_FEWEST_ROUNDS = 15  # in a row; fewer would put noise at the top
_FEWEST_TO_GROUP = 10  # rejections
_REJECTIONS_IN_A_REPORT = 5
_ROUNDS_READ = 100_000  # about a second
_LONGEST_LABEL = 90
_RATE_COLUMNS = (
    TableColumn("accepted", "<"),
    TableColumn("rate"),
    TableColumn("95%"),
    TableColumn("length", optional=True),
    TableColumn("rounds"),
)


class PlacedTable(NamedTuple):
    table: Table
    places: list[Place]  # for each row, the round that shows it


def breakdown_blocks(session: Session) -> list[Block]:
    """The extremes of each split, and the rejections, for the setting with the most rounds."""
    drafting = traffic_with_drafts(session)
    if not drafting:
        return []
    busiest = max(drafting, key=lambda traffic: traffic.tally.rounds)
    breakdown = Breakdown(session, busiest)
    aside = busiest.label
    for _ in breakdown.steps():
        if breakdown.rounds > _ROUNDS_READ:
            aside += f", its first {_ROUNDS_READ:,} rounds"
            break
    tables = [_extremes(breakdown)]
    if breakdown.ranking.rejected >= _FEWEST_TO_GROUP:
        tables.append(kinds_table(breakdown).table)
    repeated = [pair for pair in breakdown.ranking.top(_REJECTIONS_IN_A_REPORT) if pair.fresh > 1]
    tables.append(rejections_table(breakdown.ranking, repeated).table)
    blocks: list[Block] = []
    if note := no_match_note(breakdown.ranking):
        blocks.append(Sentence(note))
    blocks += [table for table in tables if table.rows]
    return section("Where it fails", blocks, aside)


def no_match_note(ranking: RejectionRanking) -> str:
    if not ranking.no_match:
        return ""
    return (
        f"In {ranking.no_match:,} of {plural(ranking.rounds, 'round')} there was no match. vLLM "
        "then drafts the last token again: that counts as drafted, but is no guess to rank."
    )


def split_table(breakdown: Breakdown, split: Split, bar_width: int) -> PlacedTable:
    rows = breakdown.rows(split)
    title = str(split)
    if len(rows) > ROWS_SHOWN:
        rows, title = rows[:ROWS_SHOWN], f"{split} (the lowest {ROWS_SHOWN})"
    table = Table(
        [TableColumn(title, "<", clip=True), *_RATE_COLUMNS],
        [TableRow(_rate_cells(row, bar_width)) for row in rows],
    )
    return PlacedTable(table, [row.place for row in rows])


def kinds_table(breakdown: Breakdown) -> PlacedTable:
    """The rejections by how near they came, then by the kind of token that the target wanted."""
    columns = [TableColumn("how near; wanted", "<", clip=True), TableColumn("", "<", optional=True)]
    columns += map(TableColumn, ("rejections", "share", "missed", "near-ties", "blunders"))
    rows, places = [], []
    for by in (MissKind, TokenKind):
        for group in breakdown.groups(by):
            share = group.count / breakdown.ranking.rejected
            bar = ShareBar(share, "caution" if by is MissKind else "bad", 8)
            cells: list[Cell] = [group.label, bar, f"{group.count:,}", percent(share)]
            if missed := ratio(group.count, breakdown.offered[group.label]):
                cells += map(
                    percent, (missed, group.share(MissKind.NEAR_TIE), group.share(MissKind.BLUNDER))
                )
            rows.append(TableRow(cells))
            places.append(group.place)
    return PlacedTable(Table(columns, rows), places)


def rejections_table(ranking: RejectionRanking, pairs: Sequence[Rejection]) -> PlacedTable:
    columns = [TableColumn(title, "<", clip=True) for title in ("drafted", "the target wanted")]
    columns += map(TableColumn, ("answers", "times", "share"))
    rows = []
    for pair in pairs:
        drafted, wanted = Phrase(quoted(pair.drafted), "bad"), quoted(pair.wanted)
        share = percent(pair.count / ranking.rejected, 1)
        rows.append(TableRow([drafted, wanted, f"{pair.answers:,}", f"{pair.count:,}", share]))
    return PlacedTable(Table(columns, rows), [pair.place for pair in pairs])


def _extremes(breakdown: Breakdown) -> Table:
    rows = []
    for split in Split:
        enough = [row for row in breakdown.rows(split) if row.rounds >= _FEWEST_ROUNDS]
        if len(enough) > 1:
            enough.sort(key=lambda row: row.rate)
            rows.append(TableRow([split.name.lower(), *_rate_cells(enough[0])]))
            rows.append(TableRow(["", *_rate_cells(enough[-1])]))
    names = [TableColumn("by", "<"), TableColumn("lowest, then highest", "<", clip=True)]
    return Table([*names, *_RATE_COLUMNS], rows)


def _rate_cells(row: BreakdownRow, bar_width: int = 10) -> list[Cell]:
    estimate = row.estimate
    interval = f"{100 * estimate.low:.0f}–{100 * estimate.high:.0f}" if estimate else UNKNOWN
    return [
        one_line(row.label, _LONGEST_LABEL),
        ShareBar(row.rate, width=bar_width),
        percent(row.rate, 1),
        interval,
        number(row.length, 2),
        f"{row.rounds:,}",
    ]
