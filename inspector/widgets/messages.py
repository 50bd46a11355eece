"""What is wrong with the run: the source's own notices, and our findings."""

from collections.abc import Sequence

from rich.text import Text

from specview.inspector.widgets.drawn import Drawn, Shown
from specview.sessions.analysis.findings import Finding
from specview.sessions.drawing.lines import wrapped
from specview.sessions.drawing.palette import Palette
from specview.sessions.events import Notice
from specview.sessions.session import Session
from specview.sessions.text import one_line, printable

_GRAVITY = {"info": 0, "warning": 1, "error": 2}
_MARKS = {"info": "ℹ", "warning": "⚠", "error": "✗"}
_CONSIDERED = 50
_SHOWN = 12


def notice_text(notice: Notice, palette: Palette) -> Text:
    return Text.assemble(
        (f"{_MARKS[notice.level]} {printable(notice.message)}", palette.level(notice.level)),
        f" {printable(notice.next_step)}",
    )


class NoticeBar(Drawn):
    """The gravest thing that the source has said since the user last cleared it."""

    DEFAULT_CSS = (
        "NoticeBar { display: none; max-height: 30%; padding: 0 1; background: $surface; }"
    )

    _open: list[Notice] = []
    _cleared = 0
    _total = 0

    def show(self, session: Session) -> None:
        if len(session.notices) != self._total:
            self._total = len(session.notices)
            self._open = session.notices[max(self._cleared, self._total - _CONSIDERED) :]
            self.display = bool(self._open)
            self.redraw()

    def clear(self) -> None:
        self._cleared, self._open, self.display = self._total, [], False

    def draw(self, width: int, palette: Palette) -> list[Text]:
        if not self._open:
            return []
        notice = max(reversed(self._open), key=lambda each: _GRAVITY[each.level])
        more = f"{len(self._open) - 1} more, " if len(self._open) > 1 else ""
        hint = Text(f" ({more}l: log, esc: clear)", palette.muted)
        rows = wrapped(notice_text(notice, palette) + hint, width)
        last_words = notice.detail.strip().rpartition("\n")[2]
        if last_words and last_words not in notice.message:
            rows += wrapped(Text(one_line(last_words, 2 * width - 20), palette.muted), width)
        return rows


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
