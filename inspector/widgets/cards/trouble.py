"""Where the drafter goes wrong: its most frequent rejections, and the findings."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich.style import Style
from rich.text import Text

from specview.inspector.widgets.cards.card import Card, CardArea
from specview.sessions.acceptance.rejections import RejectionRanking
from specview.sessions.report.drawing.bars import block
from specview.sessions.report.drawing.lines import prose, wrapped
from specview.sessions.report.drawing.palette import Palette
from specview.sessions.report.drawing.stream import quoted
from specview.sessions.text.escapes import printable
from specview.sessions.text.figures import plural

if TYPE_CHECKING:
    from specview.sessions.findings import Finding

_FINDINGS_SHOWN = 12
_COUNTS = len("   times  answers ")


def rejections_card(ranking: RejectionRanking | None, area: CardArea) -> Card:
    width, height, palette = area
    title = "Most rejected"
    no_match = ranking.no_match if ranking else 0
    no_match_note = f"No match in {plural(no_match, 'round')}: vLLM counts its filler as drafted."
    footnote = [Text(no_match_note, palette.muted)] if no_match else []
    top = ranking.top(max(height - 1 - len(footnote), 1)) if ranking else []
    if not top:
        nothing = "The draft tokens that the target refuses most often will show here."
        if ranking and ranking.rejected:
            nothing = "This recording does not hold the rejected text."
        return Card(title, area.note(no_match_note if no_match else nothing))
    cell = min(max((width - _COUNTS - 2) // 2, 8), len("the target wanted"))
    heading = f"{'drafted':{cell + 2}}{'the target wanted':{cell}}   times  answers"
    rows = [Text(heading, palette.muted)]
    most = max(pair.answers for pair in top)
    for pair in top:
        drafted = Text(quoted(pair.drafted), palette.red)
        wanted = Text(quoted(pair.wanted), palette.blue)
        for token in (drafted, wanted):
            token.truncate(cell, overflow="ellipsis", pad=True)
        row = Text.assemble(drafted, ("→ ", palette.muted), wanted)
        row.append(f"{pair.count:>8,}{pair.answers:>9,} ")
        if most > 1:
            row += block(pair.answers / most, width - row.cell_len, palette.faded(palette.red, 0.4))
        row.stylize(Style(meta={"place": pair.place}))
        rows.append(row)
    return Card(title, [*rows, *footnote], "w: where it fails")


def findings_card(findings: Sequence[Finding], offered: Finding | None, area: CardArea) -> Card:
    if not findings:
        return Card("Findings", area.note("None so far."))
    palette = area.palette
    rows = []
    for finding in findings[:_FINDINGS_SHOWN]:
        evidence = Text(f" {printable(finding.evidence)}\n", palette.muted)
        text = Text.assemble(
            finding_sentence(finding, palette), evidence, finding_advice(finding, offered, palette)
        )
        rows += [*wrapped(text, area.width), Text()]
    return Card("Findings", rows[:-1])


def finding_sentence(finding: Finding, palette: Palette) -> Text:
    return Text.assemble((f"⚠ {printable(finding.sentence)}", palette.yellow))


def finding_advice(finding: Finding, offered: Finding | None, palette: Palette) -> Text:
    """The finding's next step, and the key for it if its experiment is the one on offer."""
    key = " Press x to try it." if finding is offered else ""
    return Text.assemble(
        ("→ ", palette.accent), prose(finding.next_step, "", palette), (key, palette.accent)
    )
