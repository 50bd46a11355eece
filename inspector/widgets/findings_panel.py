"""What is wrong with the run, and what to try next."""

from collections.abc import Sequence

from rich.text import Text

from specview.inspector.widgets.drawn import Shown
from specview.sessions.analysis.findings import Finding
from specview.sessions.drawing.lines import wrapped
from specview.sessions.drawing.palette import Palette
from specview.sessions.text import printable

_SHOWN = 12


class FindingsPanel(Shown[Sequence[Finding], Finding | None, bool]):
    def picture(
        self,
        width: int,
        palette: Palette,
        findings: Sequence[Finding],
        offered: Finding | None,
        has_rounds: bool,
    ) -> list[Text]:
        if not findings:
            words = "None: acceptance looks healthy." if has_rounds else "None yet."
            return [Text(words, palette.muted)]
        rows = []
        for finding in findings[:_SHOWN]:
            colour = palette.muted if finding.code == "too_few_rounds" else palette.yellow
            text = Text.assemble(
                (f"{finding.code} ", f"bold {colour}"),
                printable(finding.message),
                (f" {printable(finding.evidence)}", palette.muted),
                ("\n→ ", palette.accent),
                printable(finding.next_step),
                (" Press x to try it." if finding is offered else "", palette.accent),
            )
            rows += wrapped(text, width)
        return rows
