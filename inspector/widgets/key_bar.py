"""The footer. Unlike Textual's, it leaves out keys that do not fit, and never help or quit."""

from collections.abc import Sequence
from typing import Any

from rich.style import Style
from rich.text import Text
from textual import events
from textual.binding import Binding
from textual.screen import Screen

from specview.inspector.widgets.drawn import Shown
from specview.sessions.drawing.palette import Palette

Keys = Sequence[tuple[str, Binding]]


def keys_of(screen: Screen[Any]) -> list[tuple[str, Binding]]:
    """The screen's actions and the app's, the main ones first, with how each key is written."""
    found: dict[str, tuple[str, Binding]] = {}
    for owner in (*type(screen).__mro__, type(screen.app)):
        declared = vars(owner).get("BINDINGS", []) if owner is not Screen else []
        for binding in Binding.make_bindings(declared):
            name = binding.action.partition("(")[0]
            if binding.description and screen.check_action(name, ()) is not False:
                found.setdefault(binding.action, (screen.app.get_key_display(binding), binding))
    return sorted(found.values(), key=lambda pair: not pair[1].show)


class KeyBar(Shown[Keys, Keys]):
    DEFAULT_CSS = "KeyBar { height: 1; padding: 0 1; background: $panel; overflow: hidden hidden; }"

    def picture(self, width: int, palette: Palette, keys: Keys, always: Keys) -> list[Text]:
        """The most useful first."""

        def entry(key: str, binding: Binding) -> Text:
            text = Text.assemble((key, f"bold {palette.accent}"), f" {binding.description}")
            text.stylize(Style(meta={"key": binding.key.partition(",")[0]}))
            return text

        line, end = Text(), Text("  ").join(entry(*each) for each in always)
        room = max(width - end.cell_len, 0)
        for each in keys:
            text = entry(*each) + "  "
            if line.cell_len + text.cell_len > room:
                break
            line += text
        line.truncate(room, pad=True)
        return [line + end]

    def on_click(self, event: events.Click) -> None:
        if key := event.style.meta.get("key"):
            self.app.simulate_key(key)
