"""Where prompts are typed."""

from collections.abc import Iterable
from dataclasses import dataclass

from textual import events
from textual.binding import Binding
from textual.message import Message
from textual.widgets import TextArea

from specview.sessions.text.escapes import printable


class PromptBox(TextArea):
    DEFAULT_CSS = """
    PromptBox, PromptBox:focus {
        height: auto; max-height: 6; padding: 0 1; background: $surface;
        border: none; border-left: outer $border-blurred;
    }
    PromptBox:focus { border-left: outer $primary; }
    """
    BINDINGS = [
        Binding("ctrl+j,shift+enter", "line_break", "New line"),
        Binding("up", "recall(-1)", "History"),
        Binding("down", "recall(1)", show=False),
    ]

    @dataclass
    class Sent(Message):
        text: str

    def __init__(self, history: Iterable[str] = ()) -> None:
        super().__init__(highlight_cursor_line=False)
        self.cursor_blink = False  # a blinking cursor keeps an idle app awake
        self._sent = [printable(text) for text in history]
        self._recalled = len(self._sent)  # the place in the history; past its end for new text
        self._unsent = ""  # that new text, while an earlier prompt is shown

    def on_paste(self, event: events.Paste) -> None:
        lines = event.text.replace("\r\n", "\n").replace("\r", "\n")
        event.text = "\t".join(map(printable, lines.split("\t")))

    def on_key(self, event: events.Key) -> None:
        if event.key == "enter":  # a priority binding would overtake keys still in the queue
            event.stop()
            event.prevent_default()
            self._send()

    def _send(self) -> None:
        if text := self.text.strip():
            self._sent.append(text)
            self._recalled = len(self._sent)
            self._unsent = ""
            self.clear()
            self.post_message(self.Sent(text))

    def action_line_break(self) -> None:
        self.insert("\n")

    def action_recall(self, step: int) -> None:
        """Moves within the text first, and through the history from its first or last line."""
        if step < 0 and not self.cursor_at_first_line:
            self.action_cursor_up()
            return
        if step > 0 and not self.cursor_at_last_line:
            self.action_cursor_down()
            return
        if self._recalled == len(self._sent):
            self._unsent = self.text
        self._recalled = min(max(self._recalled + step, 0), len(self._sent))
        self.text = [*self._sent, self._unsent][self._recalled]
        self.move_cursor(self.document.end)
