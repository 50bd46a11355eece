"""Where a drafter fails: the rows that the report and the screen share, and the report's part."""

from collections.abc import Sequence

from specview.inspector.printing.page import Cell, Page, bar
from specview.inspector.printing.report.segments import estimate_cells
from specview.sessions.analysis.breakdown import Breakdown, Group, Row, Split, traffic_with_drafts
from specview.sessions.analysis.rejections import Kind, Miss, Ranking
from specview.sessions.drawing.stream import quoted
from specview.sessions.figures import percent, plural
from specview.sessions.session import Session
from specview.sessions.tally import ratio
from specview.sessions.text import one_line

GROUP_COLUMNS = ("rejections", "share", "missed", "near-ties", "blunders")
_FEWEST_ROUNDS = 15  # in a row; fewer would put noise at the top
_FEWEST_TO_GROUP = 10  # rejections
_REJECTIONS_SHOWN = 5
_ROUNDS_READ = 100_000  # about a second
_NAMES = {Split.POSITION: "position", Split.CONTEXT: "context"}


def group_cells(found: Breakdown, group: Group) -> list[str]:
    """Under GROUP_COLUMNS. A kind of miss has only the first two."""
    cells = [f"{group.count:,}", percent(group.count / found.ranking.rejected)]
    missed = ratio(group.count, found.offered[group.label])
    shares = (missed, group.share(Miss.NEAR_TIE), group.share(Miss.BLUNDER))
    return cells + [percent(share) if missed else "" for share in shares]


def no_match_note(ranking: Ranking) -> str:
    if not ranking.no_match:
        return ""
    return (
        f"In {ranking.no_match:,} of {plural(ranking.rounds, 'round')} there was no match. vLLM "
        "then drafts the last token again: that counts as drafted, but is no guess to rank."
    )


def print_breakdown(page: Page, session: Session) -> None:
    """For the setting with the most rounds: each split's extremes, and the rejections."""
    drafting = traffic_with_drafts(session)
    if not drafting:
        return
    busiest = max(drafting, key=lambda traffic: traffic.tally.rounds)
    found, part = Breakdown(session, busiest), ""
    for _ in found.steps():
        if found.rounds > _ROUNDS_READ:
            part = f", its first {_ROUNDS_READ:,} rounds"
            break
    groups = [*found.groups(Miss), *found.groups(Kind)]
    pairs = [
        (f"{pair.count:,}", f"{pair.answers:,}", quoted(pair.drafted), quoted(pair.wanted))
        for pair in found.ranking.top(_REJECTIONS_SHOWN)
        if pair.fresh > 1
    ]
    extremes = _extremes(found)
    kinds = [(group.label, *group_cells(found, group)) for group in groups]
    kinds *= found.ranking.rejected >= _FEWEST_TO_GROUP
    tables: list[tuple[Sequence[str], Sequence[Sequence[Cell]], str]] = [
        (("by", "lowest, then highest", "accepted", "rate", "95%", "rounds"), extremes, "<<<>>>"),
        (("how near, and what was wanted", *GROUP_COLUMNS), kinds, "<>>>>>"),
        (("rejected", "in answers", "drafted", "the target wanted"), pairs, ">><<"),
    ]
    note = no_match_note(found.ranking)
    if extremes or kinds or pairs or note:
        page.heading("Where it fails", one_line(busiest.label, 30) + part)
    if note:
        page.say(note)
    for count, table in enumerate(table for table in tables if table[1]):
        if count or note:
            page.gap()
        page.table(*table)


def _extremes(found: Breakdown) -> list[list[Cell]]:
    rows = []
    for split in Split:
        enough = [row for row in found.rows(split) if row.rounds >= _FEWEST_ROUNDS]
        if len(enough) > 1:
            enough.sort(key=lambda row: row.rate)
            name = _NAMES.get(split, split.split()[0])
            rows += [_row_cells(name, enough[0]), _row_cells("", enough[-1])]
    return rows


def _row_cells(name: str, row: Row) -> list[Cell]:
    label = one_line(row.label, 60)
    return [name, label, bar(row.rate, 10), *estimate_cells(row.estimate), f"{row.rounds:,}"]
