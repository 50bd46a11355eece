"""A list under a line that filters it. The line keeps the focus, so no key needs another first."""

from dataclasses import dataclass
from typing import Generic, TypeVar

from rich.table import Table
from rich.text import Text
from textual import on
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Vertical
from textual.message import Message
from textual.widgets import Input, OptionList, Static
from textual.widgets.option_list import Option

from specview.inspector.widgets.drawn import palette_of
from specview.inspector.widgets.frame import Dialog
from specview.inspector.widgets.lists import ChoiceList
from specview.sessions.errors import SpecviewError, UsageError
from specview.sessions.text.escapes import one_line

Value = TypeVar("Value")
_MAX_TYPED = 1000


@dataclass(frozen=True)
class PickerRow(Generic[Value]):
    value: Value
    group: str
    title: str
    typed: str  # what to type to get it
    subject: str = ""
    note: str = ""
    detail: str = ""


class Picker(Dialog[Value | None], Generic[Value]):
    DEFAULT_CSS = """
    Picker { align: center middle; }
    Picker > Vertical {
        width: 100; max-width: 100%; height: 24; max-height: 96%;
        padding: 0 1; background: $surface; border: round $primary;
        border-title-style: bold; border-subtitle-color: $text-muted;
    }
    Picker Input, Picker Input:focus {
        height: 1; margin-bottom: 1; padding: 0 1; border: none; background: $panel;
    }
    Picker OptionList {
        height: 1fr; max-height: 100%; padding: 0; border: none; background: $surface;
        scrollbar-size-vertical: 1;
    }
    Picker OptionList > .option-list--option-highlighted { background: $primary 25%; }
    Picker #detail {
        height: auto; min-height: 5; max-height: 7; padding: 0 1; border-top: solid $panel;
    }
    """
    BINDINGS = [
        Binding("escape", "dismiss(None)", "Cancel"),
        Binding("up", "move('cursor_up')", "Previous", show=False),
        Binding("down", "move('cursor_down')", "Next", show=False),
        Binding("pageup", "move('page_up')", "Page up", show=False),
        Binding("pagedown", "move('page_down')", "Page down", show=False),
        Binding("tab", "edit", "Edit this one", priority=True),
    ]
    AUTO_FOCUS = "Input"

    def __init__(self, heading: str, placeholder: str) -> None:
        super().__init__()
        self.local: list[Value] = []  # what the Hugging Face cache holds, once that is known
        self._heading = heading
        self._line = Input(placeholder=placeholder, max_length=_MAX_TYPED, select_on_focus=False)
        self._list = ChoiceList()
        self._list.can_focus = False
        self._detail = Static(id="detail", markup=False)
        # Each row by its position in the list, which has headings too.
        self._rows: dict[int, PickerRow[Value]] = {}
        self._listed_for = ""  # the typed text that those rows match

    def rows(self, typed: str) -> list[PickerRow[Value]]:
        """Returns the rows that match the typed text, or raises UsageError to say why none do."""
        raise NotImplementedError

    def choose(self, value: Value) -> None:
        self.dismiss(value)

    def compose(self) -> ComposeResult:
        with Vertical() as box:
            box.border_title = Text(one_line(self._heading, 200))
            box.border_subtitle = "↑↓ choose · enter use · tab edit · esc cancel"
            yield from (self._line, self._list, self._detail)

    def relist(self, start_at: Value | None = None) -> None:
        """Lists the rows anew. The highlight keeps its row, so that late rows move nothing."""
        highlighted = self._row
        if start_at is None and highlighted and self._listed_for == self._line.value:
            start_at = highlighted.value
        self._listed_for = self._line.value
        try:
            rows = self.rows(self._line.value.strip())
        except UsageError as error:
            rows = []
            self.say(error.message, palette_of(self).yellow)
        options: list[Option] = []
        self._rows = {}
        width = max((len(row.title) for row in rows), default=0)
        group = None
        for row in rows:
            if row.group != group:
                group = row.group
                heading = Text(f" {row.group}", f"bold {palette_of(self).accent}")
                options.append(Option(heading, disabled=True))
            self._rows[len(options)] = row
            options.append(Option(self._draw(row, width)))
        self._list.clear_options().add_options(options)
        wanted = (position for position, row in self._rows.items() if row.value == start_at)
        self._list.highlighted = next(wanted, next(iter(self._rows), None))

    def add_local(self, values: list[Value]) -> None:
        self.local = values
        self.relist()

    def show_error(self, error: SpecviewError) -> None:
        super().show_error(error)
        self.say(self._row.detail if self._row else "", palette_of(self).muted)

    def say(self, words: str, colour: str) -> None:
        self._detail.update(Text(one_line(words), colour))

    async def action_move(self, how: str) -> None:
        await self._list.run_action(how)

    def action_edit(self) -> None:
        if row := self._row:
            self._line.value = one_line(row.typed)
            self._line.cursor_position = len(self._line.value)

    def on_input_changed(self, event: Input.Changed) -> None:
        event.stop()
        self.relist()

    @on(Input.Submitted)
    @on(OptionList.OptionSelected)
    def _submitted(self, event: Message) -> None:
        event.stop()
        if self._listed_for != self._line.value:
            self.relist()
        if row := self._row:
            self.choose(row.value)

    def on_option_list_option_highlighted(self, event: OptionList.OptionHighlighted) -> None:
        event.stop()
        if row := self._row:
            self.say(row.detail, palette_of(self).muted)

    @property
    def _row(self) -> PickerRow[Value] | None:
        return self._rows.get(self._list.highlighted or 0)

    def _draw(self, row: PickerRow[Value], width: int) -> Table:
        palette = palette_of(self)
        line = Table.grid(expand=True)
        line.add_column(ratio=1, no_wrap=True, overflow="ellipsis")
        line.add_column(no_wrap=True)
        title = (f"   {one_line(row.title):<{width}}  ", palette.text)
        note = Text(f" {row.note} ", palette.blue) if row.note else ""
        line.add_row(Text.assemble(title, (one_line(row.subject), palette.muted)), note)
        return line
