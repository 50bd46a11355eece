"""Small questions."""

import argparse
from collections.abc import Callable
from typing import Any, TypeVar

from msgspec.structs import replace
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal, Vertical
from textual.screen import ModalScreen
from textual.widgets import Input, Label

from specview.inspector import values
from specview.sessions.settings import Sampling
from specview.sessions.text import printable

Answer = TypeVar("Answer")


class _Dialog(ModalScreen[Answer]):
    DEFAULT_CSS = """
    _Dialog { align: center middle; }
    _Dialog > Vertical {
        width: 64; max-width: 100%; height: auto; padding: 1 2;
        border: round $primary; background: $surface;
    }
    _Dialog Label { width: 100%; }
    _Dialog Horizontal { height: 1; }
    _Dialog Horizontal Label { width: 14; }
    _Dialog Input { width: 1fr; }
    _Dialog #problem { color: $error; }
    """
    BINDINGS = [Binding("escape", "dismiss", "Cancel")]

    def box(self, title: str, confirm: str) -> Vertical:
        box = Vertical()
        box.border_title, box.border_subtitle = title, f"enter: {confirm} · esc: cancel"
        return box


class Confirm(_Dialog[bool]):
    BINDINGS = [Binding("enter,y", "dismiss(True)", "Yes"), Binding("n", "dismiss", "No")]

    def __init__(self, title: str, question: str, confirm: str) -> None:
        super().__init__()
        self._words = title, printable(question), confirm

    def compose(self) -> ComposeResult:
        title, question, confirm = self._words
        with self.box(title, confirm):
            yield Label(question, markup=False)


class SearchDialog(_Dialog[str]):
    def compose(self) -> ComposeResult:
        with self.box("Search the answers", "find"):
            yield Input(compact=True, placeholder="text, in any letter case")

    def on_input_submitted(self, message: Input.Submitted) -> None:
        self.dismiss(message.value)


class SamplingDialog(_Dialog[tuple[Sampling, int | None]]):
    """Dismisses with the sampling and the token limit."""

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
                value = getattr(self._sampling, name, self._max_tokens)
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
