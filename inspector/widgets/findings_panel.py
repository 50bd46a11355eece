"""What is wrong with the run, and what to try next."""

from collections.abc import Sequence

from rich.text import Text

from specview.inspector.widgets.drawn import Drawn
from specview.sessions.analysis.findings import Finding
from specview.sessions.drawing.lines import wrapped
from specview.sessions.drawing.palette import Palette
from specview.sessions.text import printable

_SHOWN = 12


class FindingsPanel(Drawn):
    _findings: Sequence[Finding] = ()
    _offered: Finding | None = None
    _has_rounds = False

    def show(self, findings: Sequence[Finding], offered: Finding | None, has_rounds: bool) -> None:
        self._findings, self._offered, self._has_rounds = findings, offered, has_rounds
        self.redraw()

    def draw(self, width: int, palette: Palette) -> list[Text]:
        if not self._findings:
            words = "None: acceptance looks healthy." if self._has_rounds else "None yet."
            return [Text(words, palette.muted)]
        rows = []
        for finding in self._findings[:_SHOWN]:
            colour = palette.muted if finding.code == "too_few_rounds" else palette.yellow
            text = Text.assemble(
                (f"{finding.code} ", f"bold {colour}"),
                printable(finding.message),
                (f" {printable(finding.evidence)}", palette.muted),
                ("\n→ ", palette.accent),
                printable(finding.next_step),
                (" Press x to try it." if finding is self._offered else "", palette.accent),
            )
            rows += wrapped(text, width)
        return rows
