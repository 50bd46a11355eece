"""Where the drafter fails, in brief."""

from specview.inspector.printing.page import Cell, Page, bar
from specview.inspector.printing.report.segments import estimate_cells
from specview.sessions.analysis.breakdown import (
    Breakdown,
    Row,
    Split,
    segments_with_drafts,
)
from specview.sessions.drawing.stream import quoted
from specview.sessions.session import Session
from specview.sessions.text import one_line

_FEWEST_ROUNDS = 15  # in a row; fewer would put noise at the top
_REJECTIONS_SHOWN = 5
_ROUNDS_READ = 100_000  # about a second
_NAMES = {Split.POSITION: "position", Split.CONTEXT: "context"}


def print_failures(page: Page, session: Session) -> None:
    """For the segment with the most rounds: each split's lowest and highest row."""
    segments = [session.segments[number] for number in segments_with_drafts(session)]
    if not segments:
        return
    segment = max(segments, key=lambda one: one.tally.rounds)
    found, rows, part = Breakdown(session, segment.id), [], ""
    for _ in found.steps():
        if found.rounds > _ROUNDS_READ:
            part = f", its first {_ROUNDS_READ:,} rounds"
            break
    for split in Split:
        enough = [row for row in found.rows(split) if row.rounds >= _FEWEST_ROUNDS]
        if len(enough) > 1:
            enough.sort(key=lambda row: row.rate)
            name = _NAMES.get(split, split.split()[0])
            rows += [_cells(name, enough[0]), _cells("", enough[-1])]
    rejections = [pair for pair in found.rejections(_REJECTIONS_SHOWN) if pair.count > 1]
    if not (rows or rejections):
        return
    page.heading("Where it fails", f"segment {segment.id}{part}")
    if rows:
        header = ("by", "lowest, then highest", "accepted", "rate", "95%", "rounds")
        page.table(header, rows, "<<<>>>")
    if rows and rejections:
        page.gap()
    if rejections:
        pairs = [(f"{r.count:,}", quoted(r.drafted), quoted(r.wanted)) for r in rejections]
        page.table(("rejected", "drafted", "the target wanted"), pairs, "><<")


def _cells(name: str, row: Row) -> list[Cell]:
    label = one_line(row.label, 60)
    return [name, label, bar(row.rate, 10), *estimate_cells(row.estimate), f"{row.rounds:,}"]
