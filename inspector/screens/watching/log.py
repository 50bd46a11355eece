"""Everything in words: the launch, the messages, and the engine's own log."""

import shlex
from collections.abc import Callable, Iterator

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding
from textual.screen import ModalScreen

from specview.inspector.widgets.drawn import Drawn
from specview.inspector.widgets.notice_bar import notice_text
from specview.sessions.drawing.lines import wrapped
from specview.sessions.drawing.palette import Palette
from specview.sessions.session import Session
from specview.sessions.text import printable, strip_colours

_LOG_LINES = 400
_NOTICES = 100
_LINE_CHARACTERS = 2000


class _LogView(Drawn, can_focus=True):
    def __init__(self, session: Callable[[], Session]) -> None:
        super().__init__()
        self._session = session
        self._seen: object = None

    def on_mount(self) -> None:
        self.border_title, self.border_subtitle = "Log", "↑↓ scroll · esc close"
        self.set_interval(0.5, self._catch_up)
        self.call_after_refresh(self._catch_up)

    def _catch_up(self) -> None:
        session = self._session()
        latest = (len(session.notices), session.log[-1] if session.log else "", session.launch)
        if latest != self._seen:
            at_end = self._seen is None or self.is_vertical_scroll_end
            self._seen = latest
            self.redraw()
            if at_end:
                self.scroll_end(animate=False)

    def draw(self, width: int, palette: Palette) -> list[Text]:
        return [row for text in _lines(self._session(), palette) for row in wrapped(text, width)]


def _lines(session: Session, palette: Palette) -> Iterator[Text]:
    for line in list(session.log)[-_LOG_LINES:]:
        yield Text(printable(strip_colours(line[:_LINE_CHARACTERS])), palette.muted)
    if launch := session.launch:
        yield Text("\nLaunch", "bold")
        variables = [f"{name}={value}" for name, value in launch.started.env.items()]
        yield Text(printable(shlex.join([*variables, *launch.started.command])))
        if ready := launch.ready:
            facts = [f"{name} {value}" for name, value in (ready.versions | ready.details).items()]
            yield Text(printable(" · ".join([*facts, *ready.devices])), palette.muted)
    if session.notices:
        yield Text("\nMessages", "bold")
    for notice in session.notices[-_NOTICES:]:
        if notice.detail:
            yield Text(printable(notice.detail[-10 * _LINE_CHARACTERS :]), palette.muted)
        yield notice_text(notice, palette)


class LogScreen(ModalScreen[None]):
    DEFAULT_CSS = """
    LogScreen _LogView { height: 1fr; padding: 0 1; border: round $primary; background: $surface; }
    """
    BINDINGS = [Binding("escape,l,q", "dismiss", "Close")]

    def __init__(self, session: Callable[[], Session]) -> None:
        super().__init__()
        self._session = session

    def compose(self) -> ComposeResult:
        yield _LogView(self._session)
