"""The answer to the app's question, and then the finding that matters most."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

from rich.text import Text

from specview.inspector.widgets.cards.trouble import advice, named
from specview.inspector.widgets.drawn import Shown, retitle
from specview.sessions.analysis.findings import Finding
from specview.sessions.analysis.findings.health import Health
from specview.sessions.analysis.speed.difference import VERDICT_MARKS
from specview.sessions.analysis.speed.speedups import Speedup
from specview.sessions.drawing import digits
from specview.sessions.drawing.lines import prose, wrapped
from specview.sessions.drawing.palette import Palette
from specview.sessions.text import one_line

QUESTION = "Is this drafter making your model faster?"
_FINDING_ROWS = 2


@dataclass(frozen=True)
class Answer:
    speedup: Speedup | None
    unmeasured: tuple[str, str]  # where there is none: that, and how to get one
    other: Speedup | None  # the last one of another setting
    findings: Sequence[Finding]
    offered: Finding | None
    progress: tuple[int, int] | None  # the rounds so far, and those that a diagnosis takes
    health: Health | None  # of the current setting's acceptance
    missing: str  # how to get what this source does not give


class VerdictPanel(Shown[Answer, bool]):
    def picture(self, width: int, palette: Palette, answer: Answer, large: bool) -> list[Text]:
        speedup = answer.speedup
        verdict = speedup.verdict if speedup else ""
        inks = {"faster": palette.green, "slower": palette.red, "": palette.text}
        ink = inks.get(verdict, palette.yellow)
        self.set_class(verdict == "faster", "-faster")
        self.set_class(verdict == "slower", "-slower")
        lack, remedy = answer.unmeasured
        words = f"{VERDICT_MARKS[speedup.verdict]} {speedup.sentence}" if speedup else lack
        sentence = Text.assemble((one_line(words), f"bold {ink}"))
        if not speedup:
            sentence += " "
            sentence += prose(remedy, "", palette)
        missing = prose(answer.missing, palette.muted, palette)
        if not large:
            finding = _finding(answer, width, palette) if answer.findings else []
            return wrapped(sentence, width) + finding + wrapped(missing, width) * bool(missing)
        retitle(self, QUESTION)
        glyphs = digits.large(f"{speedup.value:.2f}×" if speedup else "?")
        figure = [Text(f" {row}   ", ink if speedup else palette.muted) for row in glyphs]
        indent = figure[0].cell_len
        aside = Text.assemble((one_line(_aside(answer)), palette.muted), missing)
        rows = wrapped(sentence, width - indent) + wrapped(aside, width - indent) * bool(aside)
        rows += _finding(answer, width - indent, palette)
        pairs = zip_longest(figure, rows, fillvalue=Text(" " * indent))
        return [Text.assemble(*pair) for pair in pairs]


def _aside(answer: Answer) -> str:
    if answer.speedup:
        undecided = answer.speedup.verdict == "within_noise"
        return f"{answer.speedup.basis} " + "More would narrow it. " * undecided
    return f"Before: {answer.other.sentence} " if answer.other else ""


def _finding(answer: Answer, width: int, palette: Palette) -> list[Text]:
    if answer.findings:
        first, more = answer.findings[0], len(answer.findings) - 1
        text = named(first, palette)
        step = Text(" ") + advice(first, answer.offered, palette)
        pointer = f" (c: {more} more)" if more else " (c: more)"
        if (text + step).cell_len < _FINDING_ROWS * (width - 12):
            text, pointer = text + step, pointer * bool(more)
        elif first is answer.offered:
            text.append(" Press x to try its fix.", palette.accent)
        return wrapped(text.append(pointer, palette.muted), width)[: _FINDING_ROWS + 1]
    if answer.progress:
        have, need = answer.progress
        return [Text(f"{have:,} of {need:,} rounds towards a diagnosis", palette.muted)]
    if answer.health is None:
        return [Text()]
    ink = palette.yellow if answer.health.verdict == "weak" else palette.muted
    return wrapped(Text(one_line(answer.health.sentence), ink), width)
