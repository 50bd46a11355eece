"""Where a drafter fails, as tables. The report has their extremes, and the app has them whole."""

from collections.abc import Sequence
from typing import NamedTuple

from specview.sessions.acceptance.breakdown import (
    Breakdown,
    BreakdownRow,
    Split,
    traffic_with_drafts,
)
from specview.sessions.acceptance.groups import group_name
from specview.sessions.acceptance.rejections import (
    MissKind,
    Place,
    Rejection,
    RejectionRanking,
    TokenKind,
)
from specview.sessions.findings.finding import some_requests
from specview.sessions.model.session import Session
from specview.sessions.model.tally import ratio
from specview.sessions.model.traffic import SettingTraffic
from specview.sessions.report.acceptance import interval_in_points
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
_ROUNDS_READ = 30_000  # a quarter of a second, and enough for rates within about a point
_LONGEST_LABEL = 90
_BAR_WIDTH = 10
_BY_TRAFFIC = (Split.KIND, Split.TEMPERATURE, Split.TURN)
_GROUPS_IN_A_REPORT = 8  # of each split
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
    for _ in breakdown.steps(shuffled=busiest.whole.all_rounds > _ROUNDS_READ):
        if breakdown.rounds > _ROUNDS_READ:
            aside += f", a sample of {_ROUNDS_READ:,} rounds"
            break
    by_traffic = _traffic_blocks(session, busiest)
    # Sampling says all that temperature does, and a capture has a table of its own.
    left_out = _BY_TRAFFIC if by_traffic else (Split.TEMPERATURE,)
    tables = [_extremes(breakdown, [split for split in Split if split not in left_out])]
    if breakdown.ranking.rejected >= _FEWEST_TO_GROUP:
        tables.append(kinds_table(breakdown).table)
    repeated = [pair for pair in breakdown.ranking.top(_REJECTIONS_IN_A_REPORT) if pair.fresh > 1]
    tables.append(rejections_table(breakdown.ranking, repeated).table)
    blocks: list[Block] = []
    if note := session.requests.sample_note:
        blocks.append(Sentence(f"{note} Prompts, positions and rejections are those of that part."))
    if note := no_match_note(breakdown.ranking):
        blocks.append(Sentence(note))
    blocks += [table for table in tables if table.rows]
    return by_traffic + section("Where it fails", blocks, aside)


def _traffic_blocks(session: Session, traffic: SettingTraffic) -> list[Block]:
    """A capture's acceptance by kind, temperature and turn, over all of its requests."""
    sample = some_requests(session, count=100, last=10)
    if not any(request.outline.external for request in sample):
        return []
    breakdown = Breakdown(session, traffic, in_full=False)
    for _ in breakdown.steps():
        pass
    table = traffic_table(breakdown, _BY_TRAFFIC, _BAR_WIDTH, _GROUPS_IN_A_REPORT).table
    return section("Which traffic", [table] if table.rows else [], traffic.label)


def traffic_table(
    breakdown: Breakdown, splits: Sequence[Split], bar_width: int, most: int
) -> PlacedTable:
    """A table of several splits of the same requests, with the `most` largest rows of each."""
    rows, places = [], []
    for split in splits:
        split_rows = breakdown.rows(split)
        largest = sorted(split_rows, key=lambda row: -row.rounds)[:most]
        rounds = sum(row.rounds for row in split_rows)
        for row in largest:
            _, *rates = _rate_cells(row, bar_width)
            heading = str(split) if row is largest[0] else ""
            name = group_name(split, row.label)
            rows.append(TableRow([heading, name, *rates, percent(row.rounds / rounds)]))
            places.append(row.place)
    columns = [TableColumn("by", "<"), TableColumn("requests", "<", clip=True), *_RATE_COLUMNS]
    return PlacedTable(Table([*columns, TableColumn("share", optional=True)], rows), places)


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
        rows = rows[:ROWS_SHOWN]
        title += f" (the lowest {ROWS_SHOWN})"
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
                near_ties = group.share(MissKind.NEAR_TIE)
                blunders = group.share(MissKind.BLUNDER)
                cells += [percent(missed), percent(near_ties), percent(blunders)]
            rows.append(TableRow(cells))
            places.append(group.place)
    return PlacedTable(Table(columns, rows), places)


def rejections_table(ranking: RejectionRanking, pairs: Sequence[Rejection]) -> PlacedTable:
    columns = [TableColumn(title, "<", clip=True) for title in ("drafted", "the target wanted")]
    columns += map(TableColumn, ("answers", "times", "share"))
    rows = []
    for pair in pairs:
        drafted = Phrase(quoted(pair.drafted), "bad")
        wanted = quoted(pair.wanted)
        share = percent(pair.count / ranking.rejected, 1)
        rows.append(TableRow([drafted, wanted, f"{pair.answers:,}", f"{pair.count:,}", share]))
    return PlacedTable(Table(columns, rows), [pair.place for pair in pairs])


def _extremes(breakdown: Breakdown, splits: Sequence[Split]) -> Table:
    """The rows with the lowest and the highest acceptance of each split."""
    rows = []
    for split in splits:
        enough = [row for row in breakdown.rows(split) if row.rounds >= _FEWEST_ROUNDS]
        if len(enough) > 1:
            enough.sort(key=lambda row: row.rate)
            rows.append(TableRow([split.name.lower(), *_rate_cells(enough[0])]))
            rows.append(TableRow(["", *_rate_cells(enough[-1])]))
    names = [TableColumn("by", "<"), TableColumn("lowest, then highest", "<", clip=True)]
    return Table([*names, *_RATE_COLUMNS], rows)


def _rate_cells(row: BreakdownRow, bar_width: int = _BAR_WIDTH) -> list[Cell]:
    estimate = row.estimate
    interval = interval_in_points(estimate) if estimate else UNKNOWN
    return [
        one_line(row.label, _LONGEST_LABEL),
        ShareBar(row.rate, width=bar_width),
        percent(row.rate, 1),
        interval,
        number(row.length, 2),
        f"{row.rounds:,}",
    ]
