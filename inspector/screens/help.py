"""The help dialog: the token colours, every key, and the screen's own explanation."""

from rich.table import Table
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import VerticalScroll
from textual.widgets import Markdown, Static

from specview.inspector.widgets.drawn import palette_of
from specview.inspector.widgets.frame import Dialog
from specview.sessions.report.drawing.stream import MEANINGS


class HelpScreen(Dialog[None]):
    DEFAULT_CSS = """
    HelpScreen { align: center middle; }
    HelpScreen VerticalScroll {
        width: 96; max-width: 100%; height: auto; max-height: 100%;
        background: $surface; border: round $primary; padding: 0 1;
    }
    HelpScreen Static { margin-bottom: 1; }
    HelpScreen Markdown { padding: 0; background: $surface; }
    """
    BINDINGS = [Binding("escape,q,question_mark,f1", "dismiss", "Close")]

    def __init__(self, text: str, keys: list[tuple[str, Binding]]) -> None:
        super().__init__()
        self._text, self._keys = text, keys

    def compose(self) -> ComposeResult:
        palette = palette_of(self)
        colours, keys = Table.grid(padding=(0, 2)), Table.grid(padding=(0, 2))
        for fate, meaning in MEANINGS.items():
            colours.add_row(Text.assemble((fate.value, palette.fate(fate))), meaning)
        for key, binding in self._keys:
            tooltip = Text(binding.tooltip, palette.muted)
            keys.add_row(Text(key, f"bold {palette.accent}"), Text(binding.description), tooltip)
        with VerticalScroll() as box:
            box.border_title, box.border_subtitle = "Help", "↑↓ scroll · esc close"
            yield Static(colours)
            yield Static(keys)
            yield Markdown(self._text or "", open_links=False)
