"""What the sweep and measure screens share: progress, and no engine left behind."""

import asyncio
from collections.abc import Iterable
from typing import TypeVar

from rich.console import RenderableType
from rich.text import Text
from textual.app import ComposeResult
from textual.containers import VerticalScroll
from textual.screen import Screen
from textual.widgets import Footer, Static

from specview.engine.sweep.runner import Sweep
from specview.inspector.printing.sweep_words import progress_words, time_left_words
from specview.inspector.widgets.drawn import palette_of
from specview.sessions.drawing.bars import bar
from specview.sessions.drawing.lines import apart
from specview.sessions.drawing.palette import Palette
from specview.sessions.errors import SpecviewError
from specview.sessions.text import one_line

Result = TypeVar("Result")
_REFRESH_SECONDS = 0.25  # slow on purpose: the screen shares the machine with what is being timed


class SweepingScreen(Screen[Result]):
    DEFAULT_CSS = """
    SweepingScreen #title { height: 1; padding: 0 1; background: $panel; }
    SweepingScreen #progress { height: auto; padding: 0 1; }
    SweepingScreen #body { padding: 1 0 0 1; scrollbar-size-vertical: 1; scrollbar-gutter: stable; }
    """

    def __init__(self, sweep: Sweep, heading: str) -> None:
        super().__init__()
        self.sweep = sweep
        self._heading = heading
        self._leaving = False
        self._drawn: tuple[object, ...] = ()

    def compose(self) -> ComposeResult:
        yield Static(id="title")
        yield Static(id="progress")
        with VerticalScroll(id="body"):
            yield Static(id="results")
        yield Footer()

    def on_mount(self) -> None:
        self.sweep.start()
        self.set_interval(_REFRESH_SECONDS, self.tick)
        self.call_after_refresh(self.tick)

    async def on_unmount(self) -> None:
        await asyncio.to_thread(self.sweep.close)

    def action_leave(self) -> None:
        self._leaving = True
        self.sweep.stop()
        self.tick()

    def tick(self) -> None:
        sweep, palette, width = self.sweep, palette_of(self), max(self.size.width - 2, 20)
        finished = sweep.finished  # before the snapshots, so that they are the last ones
        if self._leaving and finished and self.is_active:
            self._leaving = False
            self.leave()
            return
        self.query_one("#progress", Static).update(self._progress(width, palette))
        state = (sweep.outcome, sweep.progress.setting, finished, palette, self.size, self.view)
        if state != self._drawn:
            self._drawn = state
            self.query_one("#title", Static).update(self._title(width, palette))
            self.query_one("#results", Static).update(self.results(width - 1, palette))
            self.refresh_bindings()

    @property
    def view(self) -> object:
        """Whatever else `results` depends on."""
        return None

    def results(self, width: int, palette: Palette) -> RenderableType:
        raise NotImplementedError

    def leave(self) -> None:
        """Called once the engine has gone."""
        raise NotImplementedError

    def error_lines(self, palette: Palette) -> Iterable[Text]:
        if isinstance(error := self.sweep.error, SpecviewError):
            yield Text(one_line(error.message), f"bold {palette.red}")
            yield Text(one_line(error.next_step))
        elif error:
            yield Text(one_line(f"specview failed: {error!r}"), f"bold {palette.red}")

    def _title(self, width: int, palette: Palette) -> Text:
        options, engine = self.sweep.plan.options, self.sweep.plan.backend.title
        left = Text.assemble(
            (self._heading, f"bold {palette.accent}"), "  ", one_line(options.model)
        )
        return apart(left, Text(f" {engine} · measure: fair speed", palette.muted), width)

    def _progress(self, width: int, palette: Palette) -> Text:
        sweep, progress = self.sweep, self.sweep.progress
        words, aside = progress_words(sweep.plan, progress), time_left_words(progress)
        fraction, colour = progress.fraction, palette.accent
        if sweep.finished:
            failed = len(sweep.outcome.failures)
            words, aside = f"Done, but {failed} failed" if failed else "Done", ""
            fraction, colour = 1.0, palette.yellow if failed else palette.green
            if sweep.error:
                words, colour = "Stopped", palette.red
        elif sweep.stopped:
            words, aside = "Stopping the engine…", ""
        heading = apart(Text(words), Text(f" {aside}", palette.muted), width)
        return Text.assemble(heading, "\n", bar(fraction, width, colour, palette))
