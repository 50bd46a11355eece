"""The top of the session screen: the speed-up, or else the best that is known in its place."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import TYPE_CHECKING, NamedTuple

from rich.text import Text

from specview.inspector.widgets.cards.trouble import advice, named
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
    def picture(
        self, width: int, palette: Palette, answer: VerdictFacts, large: bool
    ) -> list[Text]:
        lead = _lead(answer, width, palette, large)
        for tone in ("-faster", "-slower", "-caution"):
            self.set_class(lead.tone == tone, tone)
        retitle(self, lead.title)
        figure = []
        if large:
            glyphs = digits.large(lead.figure)
            figure = [Text(f" {row}   " if row else " ", lead.ink) for row in glyphs]
        indent = figure[0].cell_len if figure else 0
        rows = [row for line in lead.lines if line for row in wrapped(line, width - indent)]
        pairs = zip_longest(figure, rows, fillvalue=Text(" " * indent))
        return [Text.assemble(*pair) for pair in pairs]


def _lead(answer: VerdictFacts, width: int, palette: Palette, large: bool) -> _Lead:
    """Leads with the best that is known: a speed-up, a finding, or the accepted length."""
    if answer.race:
        return _race_first(answer.race, answer, palette, large)
    if answer.speedup:
        return _speedup_first(answer, answer.speedup, width, palette, large)
    if answer.leading:
        return _finding_first(answer, width, palette, large)
    if answer.figures and answer.figures.mean_accepted_length is not None:
        return _length_first(answer, answer.figures, width, palette, large)
    lines = [_how_to_measure(answer, palette, "bold"), _missing(answer, palette)]
    if large:
        lines += [_diagnosis(answer, width, palette), _measured_before(answer, palette)]
    return _Lead(QUESTION, lines)


def _race_first(race: RaceRanking, answer: VerdictFacts, palette: Palette, large: bool) -> _Lead:
    words, limit = race.headline
    ink = palette.nth(race.order[0]) if race.race.total.tokens else palette.text
    lines = [
        Text.assemble((one_line(words), f"bold {ink}")),
        Text.assemble((one_line(limit), palette.muted)),
    ]
    if large:
        lines.append(_how_to_measure(answer, palette, ""))
    figure = f"{race.rows[0].per_round:.2f}" if race.race.total.tokens else ""
    return _Lead("Which drafter suits this traffic?", lines, "", figure, ink)


def _speedup_first(
    answer: VerdictFacts, speedup: Speedup, width: int, palette: Palette, large: bool
) -> _Lead:
    from specview.sessions.speed.difference import VERDICT_MARKS

    if speedup.verdict in ("faster", "slower"):
        ink = palette.green if speedup.verdict == "faster" else palette.red
        tone, words, lacks = f"-{speedup.verdict}", speedup.sentence, ""
    else:
        ink = palette.yellow
        tone, words, lacks = "-caution", f"Undecided: {speedup.sentence}", answer.lacks
    headline = Text.assemble((one_line(f"{VERDICT_MARKS[speedup.verdict]} {words}"), f"bold {ink}"))
    lines = [headline, prose(lacks, "", palette)]
    if lacks and not large:  # one paragraph takes a row less
        lines = [Text(" ").join(lines)]
    if large:
        lines.append(Text.assemble((one_line(speedup.basis), palette.muted)))
        lines.append(_diagnosis(answer, width - _FIGURE_COLUMNS, palette))
    elif answer.findings:
        lines.append(_finding(answer, answer.findings[0], width, palette))
    return _Lead(QUESTION, lines, tone, f"{speedup.value:.2f}×", ink)


def _finding_first(answer: VerdictFacts, width: int, palette: Palette, large: bool) -> _Lead:
    finding = answer.leading
    assert finding
    if large:
        lines = [named(finding, palette), advice(finding, answer.offered, palette)]
        lines[1].append(_pointer(answer), palette.muted)
    else:
        lines = [_finding(answer, finding, width, palette)]
    lines[0].stylize("bold", 0, len(named(finding, palette)))
    lines += [_how_to_measure(answer, palette, palette.muted), _missing(answer, palette)]
    return _Lead("Finding", lines, "-caution")


def _length_first(
    answer: VerdictFacts, figures: Figures, width: int, palette: Palette, large: bool
) -> _Lead:
    length, interval = f"{figures.mean_accepted_length:.2f}", figures.mean_accepted_length_interval
    weak = answer.health is not None and answer.health.verdict == "weak"
    ink = palette.yellow if weak else palette.text
    words = f"{figures.label}: accepted length {length}"
    if large:
        words = f"{figures.label} yields {length} tokens for each draft"
    headline = Text.assemble((one_line(words), f"bold {ink}"))
    if interval:
        headline.append(f" (95%: {span(interval)})", palette.muted)
    lines = [headline]
    if large or weak:
        lines.append(_diagnosis(answer, width - _FIGURE_COLUMNS, palette))
    elif answer.health and answer.health.verdict == "healthy":
        headline.append(" · looks healthy", palette.muted)
    lines += [_how_to_measure(answer, palette, ""), _missing(answer, palette)]
    if large:
        lines.append(_measured_before(answer, palette))
    title = "Accepted length, not a speed-up"
    if weak:
        return _Lead(title, lines, "-caution", length, palette.yellow)
    return _Lead(title, lines, "", length, palette.accent)


def _how_to_measure(answer: VerdictFacts, palette: Palette, style: str) -> Text:
    if answer.lacks:
        return prose(f"The speed-up is undecided: {answer.lacks}", style, palette)
    lack, remedy = answer.unmeasured
    if not lack:
        return prose(remedy, "", palette)
    return Text.assemble((one_line(lack), style), " ", prose(remedy, "", palette))


def _missing(answer: VerdictFacts, palette: Palette) -> Text:
    return prose(answer.missing, palette.muted, palette)


def _measured_before(answer: VerdictFacts, palette: Palette) -> Text:
    if answer.other is None:
        return Text()
    return Text.assemble((one_line(f"Before: {answer.other.sentence}"), palette.muted))


def _diagnosis(answer: VerdictFacts, width: int, palette: Palette) -> Text:
    """Gives this setting's finding, else the rounds that a diagnosis needs, else its health."""
    if answer.leading:
        return _finding(answer, answer.leading, width, palette)
    text = Text()
    if answer.progress:
        have, need = answer.progress
        text.append(f"{have:,} of {need:,} rounds towards a diagnosis.", palette.muted)
    elif answer.health:
        ink = palette.yellow if answer.health.verdict == "weak" else palette.muted
        text.append(one_line(answer.health.sentence), ink)
    if answer.findings:
        text.append(" An earlier setting has a finding (c).", palette.yellow)
    return text


def _finding(answer: VerdictFacts, finding: Finding, width: int, palette: Palette) -> Text:
    """Gives the finding, with its next step if both fit in a few rows."""
    text = named(finding, palette)
    step = Text(" ") + advice(finding, answer.offered, palette)
    if (text + step).cell_len < _FINDING_ROWS * (width - 12):
        text += step
    elif finding is answer.offered:
        text.append(" Press x to try its fix.", palette.accent)
    return text.append(_pointer(answer), palette.muted)


def _pointer(answer: VerdictFacts) -> str:
    more = len(answer.findings) - 1
    return f" (c: {more} more)" if more else " (c: more)"
