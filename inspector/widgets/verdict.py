"""The top of the session screen: the speed-up, or else the best that is known in its place."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import TYPE_CHECKING, NamedTuple

from rich.text import Text

from specview.inspector.widgets.cards.trouble import finding_advice, finding_sentence
from specview.inspector.widgets.drawn import StatelessPanel, retitle
from specview.sessions.acceptance.figures import Figures
from specview.sessions.report.drawing import digits
from specview.sessions.report.drawing.lines import prose, wrapped
from specview.sessions.report.drawing.palette import Palette
from specview.sessions.text.escapes import one_line
from specview.sessions.text.figures import span

if TYPE_CHECKING:  # the first frame does without these
    from specview.sessions.findings import Finding
    from specview.sessions.findings.health import Health
    from specview.sessions.speed.speedups import Speedup
    from specview.sessions.whatif.race import RaceRanking

QUESTION = "Is this drafter making your model faster?"
_FINDING_ROWS = 2
_FIGURE_COLUMNS = 22  # about what a large figure takes


@dataclass(frozen=True)
class VerdictFacts:
    """What the verdict panel shows. A field is about the current setting, unless it says not."""

    speedup: Speedup | None
    lacks: str  # where it was timed and is undecided: why, and what would decide it
    unmeasured: tuple[str, str]  # where it was not timed: that, and how to time it
    other: Speedup | None  # the last one of another setting
    figures: Figures | None
    health: Health | None
    progress: tuple[int, int] | None  # the rounds so far, and those that a diagnosis takes
    findings: Sequence[Finding]  # of every setting on show, the weightiest first
    leading: Finding | None  # the first of those that concerns this setting
    offered: Finding | None  # the one whose experiment `x` runs
    missing: str  # how to get what this source does not give
    race: RaceRanking | None = None  # while one is running


class _Lead(NamedTuple):
    """The panel's content: a title, lines of text, and one figure."""

    title: str
    lines: list[Text]
    tone: str = ""  # a class that colours the border
    figure: str = ""  # drawn in large type, where there is room
    ink: str = ""


class VerdictPanel(StatelessPanel[VerdictFacts, bool]):
    def picture(self, width: int, palette: Palette, facts: VerdictFacts, large: bool) -> list[Text]:
        lead = _lead(facts, width, palette, large)
        for tone in ("-faster", "-slower", "-caution"):
            self.set_class(lead.tone == tone, tone)
        retitle(self, lead.title)
        figure = []
        if large:
            glyphs = digits.large(lead.figure)
            figure = [Text(f" {row}   " if row else " ", lead.ink) for row in glyphs]
        indent = figure[0].cell_len if figure else 0
        rows = []
        for line in lead.lines:
            if line:
                rows += wrapped(line, width - indent)
        pairs = zip_longest(figure, rows, fillvalue=Text(" " * indent))
        return [Text.assemble(*pair) for pair in pairs]


def _lead(facts: VerdictFacts, width: int, palette: Palette, large: bool) -> _Lead:
    """Leads with the best that is known: a speed-up, a finding, or the accepted length."""
    if facts.race:
        return _race_first(facts.race, facts, palette, large)
    if facts.speedup:
        return _speedup_first(facts, facts.speedup, width, palette, large)
    if facts.leading:
        return _finding_first(facts, width, palette, large)
    if facts.figures and facts.figures.mean_accepted_length is not None:
        return _length_first(facts, facts.figures, width, palette, large)
    lines = [_how_to_measure(facts, palette, "bold"), _missing(facts, palette)]
    if large:
        lines += [_diagnosis(facts, width, palette), _measured_before(facts, palette)]
    return _Lead(QUESTION, lines)


def _race_first(race: RaceRanking, facts: VerdictFacts, palette: Palette, large: bool) -> _Lead:
    words, limit = race.headline
    ink = palette.nth(race.order[0]) if race.race.total.tokens else palette.text
    lines = [
        Text.assemble((one_line(words), f"bold {ink}")),
        Text.assemble((one_line(limit), palette.muted)),
    ]
    if large:
        lines.append(_how_to_measure(facts, palette, ""))
    figure = f"{race.rows[0].per_round:.2f}" if race.race.total.tokens else ""
    return _Lead("Which drafter suits this traffic?", lines, "", figure, ink)


def _speedup_first(
    facts: VerdictFacts, speedup: Speedup, width: int, palette: Palette, large: bool
) -> _Lead:
    from specview.sessions.speed.difference import VERDICT_MARKS

    if speedup.verdict in ("faster", "slower"):
        ink = palette.green if speedup.verdict == "faster" else palette.red
        tone = f"-{speedup.verdict}"
        words = speedup.sentence
        lacks = ""
    else:
        ink = palette.yellow
        tone = "-caution"
        words = f"Undecided: {speedup.sentence}"
        lacks = facts.lacks
    headline = Text.assemble((one_line(f"{VERDICT_MARKS[speedup.verdict]} {words}"), f"bold {ink}"))
    lines = [headline, prose(lacks, "", palette)]
    if lacks and not large:  # one paragraph takes a row less
        lines = [Text(" ").join(lines)]
    if large:
        lines.append(Text.assemble((one_line(speedup.basis), palette.muted)))
        lines.append(_diagnosis(facts, width - _FIGURE_COLUMNS, palette))
    elif facts.findings:
        lines.append(_finding(facts, facts.findings[0], width, palette))
    return _Lead(QUESTION, lines, tone, f"{speedup.value:.2f}×", ink)


def _finding_first(facts: VerdictFacts, width: int, palette: Palette, large: bool) -> _Lead:
    finding = facts.leading
    assert finding
    if large:
        lines = [
            finding_sentence(finding, palette),
            finding_advice(finding, facts.offered, palette),
        ]
        lines[1].append(_more_findings(facts), palette.muted)
    else:
        lines = [_finding(facts, finding, width, palette)]
    lines[0].stylize("bold", 0, len(finding_sentence(finding, palette)))
    lines += [_how_to_measure(facts, palette, palette.muted), _missing(facts, palette)]
    return _Lead("Finding", lines, "-caution")


def _length_first(
    facts: VerdictFacts, figures: Figures, width: int, palette: Palette, large: bool
) -> _Lead:
    length = f"{figures.mean_accepted_length:.2f}"
    interval = figures.mean_accepted_length_interval
    weak = facts.health is not None and facts.health.verdict == "weak"
    ink = palette.yellow if weak else palette.text
    words = f"{figures.label}: accepted length {length}"
    if large:
        words = f"{figures.label} yields {length} tokens for each draft"
    headline = Text.assemble((one_line(words), f"bold {ink}"))
    if interval:
        headline.append(f" (95%: {span(interval)})", palette.muted)
    lines = [headline]
    if large or weak:
        lines.append(_diagnosis(facts, width - _FIGURE_COLUMNS, palette))
    elif facts.health and facts.health.verdict == "healthy":
        headline.append(" · looks healthy", palette.muted)
    lines += [_how_to_measure(facts, palette, ""), _missing(facts, palette)]
    if large:
        lines.append(_measured_before(facts, palette))
    title = "Accepted length, not a speed-up"
    if weak:
        return _Lead(title, lines, "-caution", length, palette.yellow)
    return _Lead(title, lines, "", length, palette.accent)


def _how_to_measure(facts: VerdictFacts, palette: Palette, style: str) -> Text:
    if facts.lacks:
        return prose(f"The speed-up is undecided: {facts.lacks}", style, palette)
    lack, remedy = facts.unmeasured
    if not lack:
        return prose(remedy, "", palette)
    return Text.assemble((one_line(lack), style), " ", prose(remedy, "", palette))


def _missing(facts: VerdictFacts, palette: Palette) -> Text:
    return prose(facts.missing, palette.muted, palette)


def _measured_before(facts: VerdictFacts, palette: Palette) -> Text:
    if facts.other is None:
        return Text()
    return Text.assemble((one_line(f"Before: {facts.other.sentence}"), palette.muted))


def _diagnosis(facts: VerdictFacts, width: int, palette: Palette) -> Text:
    """Gives this setting's finding, else the rounds that a diagnosis needs, else its health."""
    if facts.leading:
        return _finding(facts, facts.leading, width, palette)
    text = Text()
    if facts.progress:
        have, need = facts.progress
        text.append(f"{have:,} of {need:,} rounds towards a diagnosis.", palette.muted)
    elif facts.health:
        ink = palette.yellow if facts.health.verdict == "weak" else palette.muted
        text.append(one_line(facts.health.sentence), ink)
    if facts.findings:
        text.append(" An earlier setting has a finding (c).", palette.yellow)
    return text


def _finding(facts: VerdictFacts, finding: Finding, width: int, palette: Palette) -> Text:
    """Gives the finding, with its next step if both fit in a few rows."""
    text = finding_sentence(finding, palette)
    step = Text(" ") + finding_advice(finding, facts.offered, palette)
    if (text + step).cell_len < _FINDING_ROWS * (width - 12):
        text += step
    elif finding is facts.offered:
        text.append(" Press x to try its fix.", palette.accent)
    return text.append(_more_findings(facts), palette.muted)


def _more_findings(facts: VerdictFacts) -> str:
    more = len(facts.findings) - 1
    return f" (c: {more} more)" if more else " (c: more)"
