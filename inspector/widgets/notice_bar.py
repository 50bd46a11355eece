"""The bar that shows the most severe notice, while it holds and the user has not cleared it."""

from rich.text import Text

from specview.inspector.widgets.drawn import TextPanel
from specview.sessions.model.events import Notice
from specview.sessions.model.notices import still_true
from specview.sessions.model.session import Session
from specview.sessions.report.drawing.lines import apart, prose, wrapped
from specview.sessions.report.drawing.palette import Palette
from specview.sessions.text.escapes import one_line, printable

_SEVERITY = {"info": 0, "warning": 1, "error": 2}
_MARKS = {"info": "ℹ", "warning": "⚠", "error": "✗"}
_NEWEST_CONSIDERED = 50


def notice_text(notice: Notice, palette: Palette) -> Text:
    return Text.assemble(
        (f"{_MARKS[notice.level]} {printable(notice.message)}", palette.level(notice.level)),
        prose(f" {notice.next_step}", "", palette),
    )


class NoticeBar(TextPanel):
    DEFAULT_CSS = (
        "NoticeBar { display: none; max-height: 30%; padding: 0 1; background: $surface; }"
    )

    _open: list[Notice] = []  # those that still hold
    _forgotten: list[Notice] = []
    _cleared = 0  # how many of the session's notices there were when the user cleared the bar
    _total = 0  # how many there are now

    def show(self, session: Session) -> None:
        self._total = len(session.notices)
        recent = session.notices[max(self._cleared, self._total - _NEWEST_CONSIDERED) :]
        standing = [
            notice for notice in still_true(recent, session) if notice not in self._forgotten
        ]
        if standing != self._open:
            self._open = standing
            self.display = bool(standing)
            self.redraw()

    def forget_errors(self) -> None:
        """Hides the errors of the last setting, once the user has moved on to another."""
        failures = [notice for notice in self._open if notice.level == "error" and not notice.topic]
        self._forgotten = self._forgotten + failures

    def clear(self) -> None:
        self._cleared = self._total
        self._open = []
        self.display = False

    def draw(self, width: int, palette: Palette) -> list[Text]:
        if not self._open:
            return []
        notice = max(reversed(self._open), key=lambda notice: _SEVERITY[notice.level])
        more = f"{len(self._open) - 1} more, " if len(self._open) > 1 else ""
        hint = Text(f" ({more}l: log, esc: clear)", palette.muted)
        if notice.level == "info":  # the log has all of it
            return [apart(notice_text(notice, palette), hint, width)]
        rows = wrapped(notice_text(notice, palette) + hint, width)
        last_words = notice.detail.strip().rpartition("\n")[2]
        if last_words and last_words not in notice.message:
            rows += wrapped(Text(one_line(last_words, 2 * width - 20), palette.muted), width)
        return rows
