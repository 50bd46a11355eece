"""What every screen has: the title bar, the key bar, and the reason why a key cannot work."""

import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from rich.style import Style
from rich.text import Text
from textual import events
from textual.actions import parse
from textual.await_complete import AwaitComplete
from textual.binding import Binding
from textual.screen import ModalScreen, Screen

from specview.inspector.widgets.drawn import StatelessPanel, TextPanel
from specview.inspector.widgets.key_order import key_order_of
from specview.sessions.errors import SpecviewError
from specview.sessions.report.drawing.lines import apart
from specview.sessions.report.drawing.palette import Palette
from specview.sessions.text.escapes import one_line, printable

Result = TypeVar("Result")
Keys = Sequence[tuple[str, Binding]]
_LEAVING = ("dismiss", "dismiss(None)", "leave", "app.quit")
_EXPLAINS_SECONDS = 6


class AppScreen(Screen[Result]):
    """The base of every screen. A key that cannot work on it says why."""

    # Keys that work on other screens, written as in a Binding, and why they do not on this one.
    KEYS_OF_OTHER_SCREENS: dict[str, str] = {}
    _explained = ("", 0.0)  # the last reason given, and until when it shows

    def why_not(self, action: str) -> str:
        """Why that action cannot work here, or "" if it can. Its key says so when pressed."""
        return ""

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        return not self.why_not(action)

    def on_key(self, event: events.Key) -> None:
        reason = self.why_not_key(event.key)
        if reason and event.key not in self.active_bindings:  # the focused widget may use it
            self.explain(reason)

    def why_not_key(self, key: str) -> str:
        """Returns why that key cannot work here, or "" if there is nothing to say."""
        for binding in _bindings_of(self):
            if binding.key == key:
                return self.why_not(parse(binding.action)[1])
        for keys, reason in self.KEYS_OF_OTHER_SCREENS.items():
            if key in keys.split(","):
                return reason
        return ""

    def explain(self, reason: str) -> None:
        """Says why a key did nothing. A held key says it once."""
        last_reason, shown_until = self._explained
        if reason != last_reason or time.monotonic() > shown_until:
            self._explained = reason, time.monotonic() + _EXPLAINS_SECONDS
            self.notify(printable(reason), markup=False, timeout=_EXPLAINS_SECONDS)

    def bar_keys(self) -> tuple[Keys, Keys]:
        """The keys to show while there is room, the best first, and those that always show."""
        optional, always = [], []
        for key, binding in keys_of(self):
            if not binding.show:
                continue
            if binding.action in ("help", *_LEAVING):
                always.append((key, binding))
            else:
                optional.append((key, binding))
        return optional, always[::-1]

    def show_error(self, error: SpecviewError) -> None:
        words = printable(f"{error.message} {error.next_step}".strip())
        self.notify(words, severity="error", markup=False, timeout=10)

    def on_idle(self, event: events.Idle) -> None:
        """Keeps `call_after_refresh` callbacks from running before a held repaint's layout."""
        if key_order_of(self).holds_repaints:
            event.prevent_default()

    def dismiss(self, result: Result | None = None) -> AwaitComplete:
        """Closes this screen once. In Textual a second call would close the screen below it."""
        return super().dismiss(result) if self.is_active else AwaitComplete()


class Dialog(AppScreen[Result], ModalScreen[Result]):
    DEFAULT_CSS = "Dialog { background: $background 60%; }"  # styles come from the first base alone


def keys_of(screen: Screen[Any]) -> list[tuple[str, Binding]]:
    """The screen's actions and the app's, the main ones first, with how each key is written."""
    by_action: dict[str, tuple[str, Binding]] = {}
    for binding in _bindings_of(screen):
        _, name, parameters = parse(binding.action)
        if binding.description and screen.check_action(name, parameters) is not False:
            by_action.setdefault(binding.action, (screen.app.get_key_display(binding), binding))
    return sorted(by_action.values(), key=lambda pair: not pair[1].show)


def _bindings_of(screen: Screen[Any]) -> Iterator[Binding]:
    """Yields those that the screen and the app declare, one for each key."""
    for owner in (*type(screen).__mro__, type(screen.app)):
        if owner is not Screen:
            yield from Binding.make_bindings(vars(owner).get("BINDINGS", []))


class TitlePart(NamedTuple):
    """One item of the title bar."""

    text: str
    ink: str = "muted"  # a colour of the palette
    rank: int = 0  # the highest is the first to go when space is short
    right: bool = False


class TitleBar(StatelessPanel[Sequence[TitlePart]]):
    DEFAULT_CSS = "TitleBar { dock: top; height: 1; background: $panel; overflow: hidden hidden; }"

    def __init__(self, *parts: TitlePart) -> None:
        super().__init__()
        self._facts = (parts,)

    def picture(self, width: int, palette: Palette, parts: Sequence[TitlePart]) -> list[Text]:
        shown = [(part, _styled(part, palette)) for part in (_BRAND, *parts) if part.text]
        while sum(text.cell_len + 2 for _, text in shown) > width:
            part, text = max(shown, key=lambda pair: pair[0].rank)
            if part.rank == 0:  # these always stay
                break
            shown.remove((part, text))
        left = Text("  ").join(text for part, text in shown if not part.right)
        right = Text("  ").join(text for part, text in shown if part.right)
        return [apart(Text.assemble(" ", left), Text.assemble(" ", right, " "), width)]


_BRAND = TitlePart("specview", "accent", 4)


def _styled(part: TitlePart, palette: Palette) -> Text:
    bold = part.ink != "muted" and not part.right
    return Text(one_line(part.text), Style(color=getattr(palette, part.ink), bold=bold))


class KeyBar(TextPanel):
    """The bottom row of keys. It leaves out those that do not fit, but never help or quit."""

    DEFAULT_CSS = """
    KeyBar { dock: bottom; height: 1; padding: 0 1; background: $panel; overflow: hidden hidden; }
    """

    def on_mount(self) -> None:
        self.screen.bindings_updated_signal.subscribe(self, lambda _: self.redraw())

    def draw(self, width: int, palette: Palette) -> list[Text]:
        def entry(key: str, binding: Binding) -> Text:
            text = Text.assemble((key, f"bold {palette.accent}"), f" {binding.description}")
            text.stylize(Style(meta={"key": binding.key.partition(",")[0]}))
            return text

        assert isinstance(self.screen, AppScreen)
        keys, always = self.screen.bar_keys()
        line = Text()
        end = Text("  ").join(entry(key, binding) for key, binding in always)
        room = max(width - end.cell_len, 0)
        for key, binding in keys:
            text = entry(key, binding) + "  "
            if line.cell_len + text.cell_len > room:
                break
            line += text
        line.truncate(room, pad=True)
        return [line + end]

    def on_click(self, event: events.Click) -> None:
        if key := event.style.meta.get("key"):
            self.app.simulate_key(key)
