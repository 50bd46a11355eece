"""The dialogs that open over a session: confirmation, search, sampling and the log."""

import argparse
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from msgspec.structs import replace
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal, Vertical
from textual.widgets import Input, Label

from specview.inspector import values
from specview.inspector.widgets.drawn import StatelessPanel
from specview.inspector.widgets.frame import Dialog
from specview.inspector.widgets.notice_bar import notice_text
from specview.sessions.model.session import Session
from specview.sessions.model.settings import Sampling
from specview.sessions.report.drawing.lines import wrapped
from specview.sessions.report.drawing.palette import Palette
from specview.sessions.text.escapes import printable, strip_colours
from specview.sessions.text.shell import shell_command

Result = TypeVar("Result")
_LOG_LINES = 400
_NOTICES = 100
_LINE_CHARACTERS = 2000


class _SmallDialog(Dialog[Result]):
    DEFAULT_CSS = """
    _SmallDialog { align: center middle; }
    _SmallDialog > Vertical {
        width: 64; max-width: 100%; height: auto; padding: 1 2;
        border: round $primary; background: $surface;
    }
    _SmallDialog Label { width: 100%; }
    _SmallDialog Horizontal { height: 1; }
    _SmallDialog Horizontal Label { width: 14; }
    _SmallDialog Input { width: 1fr; }
    _SmallDialog #problem { color: $error; }
    """
    BINDINGS = [Binding("escape", "dismiss", "Cancel")]

    def box(self, title: str, confirm: str) -> Vertical:
        box = Vertical()
        box.border_title, box.border_subtitle = title, f"enter: {confirm} · esc: cancel"
        return box


class Confirm(_SmallDialog[bool]):
    BINDINGS = [Binding("enter,y", "dismiss(True)", "Yes"), Binding("n", "dismiss", "No")]

    def __init__(self, title: str, question: str, confirm: str) -> None:
        super().__init__()
        self._box = self.box(title, confirm)
        self._question = printable(question)

    def compose(self) -> ComposeResult:
        with self._box:
            yield Label(self._question, markup=False)


class SearchDialog(_SmallDialog[str]):
    def compose(self) -> ComposeResult:
        with self.box("Search the answers", "find"):
            yield Input(compact=True, placeholder="text, or a request's id")

    def on_input_submitted(self, message: Input.Submitted) -> None:
        self.dismiss(message.value)


class SamplingDialog(_SmallDialog[tuple[Sampling, int | None]]):
    """Dismisses with the sampling and the token limit."""

    # For each field: its label, its parser, its value when left empty, and the hint shown then.
    _FIELDS: dict[str, tuple[str, Callable[[str], Any], object, str]] = {
        "temperature": ("Temperature", values.temperature, 0.0, "0: greedy"),
        "top_p": ("Top-p", values.top_p, 1.0, "1"),
        "seed": ("Seed", values.seed, None, "random"),
        "max_tokens": ("Max tokens", values.max_tokens, None, "512, or what the context leaves"),
    }

    def __init__(self, sampling: Sampling, max_tokens: int | None) -> None:
        super().__init__()
        self._sampling, self._max_tokens = sampling, max_tokens

    def compose(self) -> ComposeResult:
        with self.box("Sampling, from the next answer on", "apply"):
            for name, (title, _, _, hint) in self._FIELDS.items():
                value = self._max_tokens if name == "max_tokens" else getattr(self._sampling, name)
                with Horizontal():
                    yield Label(title)
                    yield Input("" if value is None else str(value), hint, id=name, compact=True)
            yield Label(id="problem", markup=False)

    def on_input_submitted(self) -> None:
        chosen: dict[str, Any] = {}
        for name, (title, parse, default, _) in self._FIELDS.items():
            field = self.query_one(f"#{name}", Input)
            try:
                chosen[name] = parse(field.value) if field.value.strip() else default
            except argparse.ArgumentTypeError as error:
                self.query_one("#problem", Label).update(printable(f"{title}: {error}."))
                field.focus()
                return
        max_tokens = chosen.pop("max_tokens")
        self.dismiss((replace(self._sampling, **chosen), max_tokens))


class _LogView(StatelessPanel[Session], can_focus=True):
    DEFAULT_CSS = """
    _LogView { height: 1fr; padding: 0 1; border: round $primary; background: $surface; }
    """
    BORDER_TITLE, BORDER_SUBTITLE = "Log", "↑↓ scroll · esc close"

    def picture(self, width: int, palette: Palette, session: Session) -> list[Text]:
        return [row for text in _lines(session, palette) for row in wrapped(text, width)]


class LogScreen(Dialog[None]):
    """Shows the engine's own log, the launch command and the notices."""

    BINDINGS = [Binding("escape,l,q", "dismiss", "Close")]

    def __init__(self, session: Callable[[], Session]) -> None:
        super().__init__()
        self._session = session
        self._view = _LogView()
        self._seen: object = None

    def compose(self) -> ComposeResult:
        yield self._view

    def on_mount(self) -> None:
        self.set_interval(0.5, self._catch_up)
        self.call_after_refresh(self._catch_up)

    def _catch_up(self) -> None:
        session = self._session()
        latest = (len(session.notices), session.log[-1] if session.log else "", session.launch)
        if latest != self._seen:
            at_end = self._seen is None or self._view.is_vertical_scroll_end
            self._seen = latest
            self._view.show(session)
            if at_end:
                self._view.scroll_end(animate=False)


def _lines(session: Session, palette: Palette) -> Iterator[Text]:
    for line in list(session.log)[-_LOG_LINES:]:
        yield Text(printable(strip_colours(line[:_LINE_CHARACTERS])), palette.muted)
    if launch := session.launch:
        yield Text("\nLaunch", "bold")
        yield Text(printable(shell_command(launch.started.env, launch.started.command)))
        if ready := launch.ready:
            facts = [f"{name} {value}" for name, value in (ready.versions | ready.details).items()]
            yield Text(printable(" · ".join([*facts, *ready.devices])), palette.muted)
    if session.notices:
        yield Text("\nMessages", "bold")
    for notice in session.notices[-_NOTICES:]:
        if notice.detail:
            yield Text(printable(notice.detail[-10 * _LINE_CHARACTERS :]), palette.muted)
        yield notice_text(notice, palette)
