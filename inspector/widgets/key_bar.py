"""The footer. Unlike Textual's, it leaves out keys that do not fit, and never help or quit."""

from collections.abc import Sequence

from rich.style import Style
from rich.text import Text
from textual import events
from textual.binding import Binding

from specview.inspector.widgets.drawn import Drawn
from specview.sessions.drawing.palette import Palette

Keys = Sequence[tuple[str, Binding]]


class KeyBar(Drawn):
    DEFAULT_CSS = "KeyBar { height: 1; padding: 0 1; background: $panel; overflow: hidden hidden; }"

    _keys: Keys = ()
    _always: Keys = ()

    def show(self, keys: Keys, always: Keys) -> None:
        """The most useful first."""
        self._keys, self._always = keys, always
        self.redraw()

    def draw(self, width: int, palette: Palette) -> list[Text]:
        def entry(key: str, binding: Binding) -> Text:
            text = Text.assemble((key, f"bold {palette.accent}"), f" {binding.description}")
            text.stylize(Style(meta={"key": binding.key.partition(",")[0]}))
            return text

        line, end = Text(), Text("  ").join(entry(*each) for each in self._always)
        room = max(width - end.cell_len, 0)
        for each in self._keys:
            text = entry(*each) + "  "
            if line.cell_len + text.cell_len > room:
                break
            line += text
        line.truncate(room, pad=True)
        return [line + end]

    def on_click(self, event: events.Click) -> None:
        if key := event.style.meta.get("key"):
            self.app.simulate_key(key)
