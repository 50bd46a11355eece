"""The shell around every screen: themes, help, the command palette and quitting."""

import asyncio
import gc
import os
import signal
import threading
from collections.abc import Iterable
from functools import partial
from typing import Any

from textual import events
from textual.app import SystemCommand
from textual.binding import Binding
from textual.geometry import Size
from textual.screen import Screen
from textual.theme import Theme

from specview.inspector.terminal.capabilities import (
    forgiving_output,
    is_interactive,
    preferred_palette,
)
from specview.inspector.widgets.frame import keys_of
from specview.inspector.widgets.key_order import OrderedApp
from specview.inspector.widgets.lists import CommandMenu
from specview.sessions.errors import SpecviewError
from specview.sessions.report.drawing.palette import DARK, LIGHT, Palette

_SECONDS_TO_END = 15
# Textual raises where a widget is left with no width. So a narrower window is laid out at this
# width, and the terminal cuts it off.
_FEWEST_COLUMNS = 30


def theme_of(palette: Palette) -> Theme:
    return Theme(
        name="specview-dark" if palette.dark else "specview-light",
        dark=palette.dark,
        primary=palette.accent,
        secondary=palette.blue,
        accent=palette.accent,
        success=palette.green,
        warning=palette.yellow,
        error=palette.red,
        foreground=palette.text,
        background=palette.background,
        surface=palette.surface,
        panel=palette.panel,
        variables={
            "border-blurred": palette.faint,
            "text-muted": palette.muted,
            "footer-background": palette.panel,
            "scrollbar": palette.faint,
            "scrollbar-background": palette.background,
        },
    )


class SpecviewApp(OrderedApp):
    """The Textual app. It shows one screen, and ends when that screen is dismissed."""

    TITLE = "specview"
    CSS = "* { scrollbar-size-vertical: 1; }"
    BINDINGS = [
        Binding("question_mark,f1", "help", "Help", key_display="?", tooltip="Keys and colours"),
        Binding("t", "toggle_theme", "Dark or light", show=False),
        Binding("ctrl+p", "command_palette", "Commands", show=False, priority=True),
        Binding("ctrl+z", "suspend_process", "Suspend", show=False, priority=True),
        Binding("ctrl+c,ctrl+q", "quit", "Quit", show=False, priority=True),
    ]

    def __init__(self, screen: Screen[Any]) -> None:
        super().__init__()
        self._first_screen = screen
        # A stuck screen must not keep the GPU's memory: engines end with this process.
        self.last_resort = threading.Timer(_SECONDS_TO_END, os._exit, [1])
        self.animation_level = "none"
        for palette in (DARK, LIGHT):
            self.register_theme(theme_of(palette))
        self.theme = theme_of(preferred_palette()).name

    def on_mount(self) -> None:
        self.push_screen(self._first_screen, self.exit)
        if not self.is_headless:
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                asyncio.get_running_loop().add_signal_handler(number, self._end_on_signal)

    @property
    def size(self) -> Size:
        return _wide_enough(super().size)

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.Resize):
            event.size = event.virtual_size = event.container_size = _wide_enough(event.size)
            self.refresh()  # what was cut off may be in view now, though the layout is the same
        await super().on_event(event)

    def action_command_palette(self) -> None:
        if not CommandMenu.is_open(self):
            self.push_screen(CommandMenu(id="--command-palette"))

    def get_key_display(self, binding: Binding) -> str:
        return super().get_key_display(binding).replace("⏎", "enter")

    def _end_on_signal(self) -> None:
        if self.last_resort.ident is None:
            self.last_resort.start()
        self.exit()

    def action_toggle_theme(self) -> None:
        self.theme = theme_of(LIGHT if self.current_theme.dark else DARK).name

    def action_help(self) -> None:
        from specview.inspector.screens.help import HelpScreen  # Markdown is slow to import

        if not isinstance(self.screen, HelpScreen):
            self.push_screen(HelpScreen(getattr(self.screen, "HELP", ""), keys_of(self.screen)))

    def get_system_commands(self, screen: Screen[Any]) -> Iterable[SystemCommand]:
        for key, binding in keys_of(screen):
            action_name = binding.action.partition("(")[0]
            owner = screen if hasattr(screen, f"action_{action_name}") else self
            run = partial(self.run_action, binding.action, owner)
            yield SystemCommand(binding.description, f"{key}  {binding.tooltip}", run)


def _wide_enough(size: Size) -> Size:
    return size.with_width(max(size.width, _FEWEST_COLUMNS))


def show(screen: Screen[Any]) -> Any:
    """Runs the app on that screen, and returns what the screen ends with."""
    if not is_interactive():
        raise SpecviewError(
            "This needs an interactive terminal.",
            "Run it in one (ssh -t, docker run -it), or use `specview report` or --headless.",
        )
    # A full collection over Textual's own objects stalls the screen for tens of milliseconds.
    gc.freeze()
    with forgiving_output():
        app = SpecviewApp(screen)
        try:
            result = app.run()
        finally:
            app.last_resort.cancel()
    if app.return_code:
        raise SpecviewError("The app stopped on the error above.", "Please report it.")
    return result
