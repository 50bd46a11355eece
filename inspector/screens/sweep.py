"""A sweep as it runs: the verdict so far, the heatmap, and speed-up against k."""

import asyncio
from collections.abc import Iterable, Iterator

from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import VerticalScroll
from textual.widgets import Static

from specview.engine.feed import Feed
from specview.engine.sweep.runner import Sweep
from specview.inspector.printing import sweep_pictures as pictures
from specview.inspector.printing import sweep_words as words
from specview.inspector.widgets.drawn import palette_of
from specview.inspector.widgets.frame import AppScreen, Header, KeyBar, Part
from specview.sessions.drawing.bars import bar
from specview.sessions.drawing.lines import apart
from specview.sessions.drawing.palette import Palette
from specview.sessions.errors import SpecviewError
from specview.sessions.events import Notice
from specview.sessions.text import one_line

_REFRESH_SECONDS = 0.25  # slow on purpose: the screen shares the machine with what is being timed
_HEATMAP_WIDTH = 86
_NARROWEST_CHART = 40


class SweepingScreen(AppScreen[None]):
    """What the sweep and measure screens share: progress, and no engine left behind."""

    DEFAULT_CSS = """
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
        yield Header(*self._title())
        yield Static(id="progress")
        with VerticalScroll(id="body"):
            yield Static(id="results")
        yield KeyBar()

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
        state = (sweep.outcome, sweep.progress.setting, finished, palette, self.size)
        if state != self._drawn:
            self._drawn = state
            parts = (*self._error_lines(palette), *self.results(width - 1, palette))
            self.query_one("#results", Static).update(Group(*parts))
            self.refresh_bindings()

    def results(self, width: int, palette: Palette) -> Iterator[RenderableType]:
        raise NotImplementedError

    def leave(self) -> None:
        """Called once the engine has gone."""
        self.dismiss()

    def _error_lines(self, palette: Palette) -> Iterator[Text]:
        if isinstance(error := self.sweep.error, SpecviewError):
            yield Text(one_line(error.message), f"bold {palette.red}")
            yield Text(one_line(error.next_step))
        elif error:
            yield Text(one_line(f"specview failed: {error!r}"), f"bold {palette.red}")

    def _title(self) -> list[Part]:
        plan = self.sweep.plan
        engine = Part(f"{plan.backend.title} · measure: fair speed", rank=1, right=True)
        return [Part(self._heading, "text"), Part(plan.options.model), engine]

    def _progress(self, width: int, palette: Palette) -> Text:
        sweep, progress = self.sweep, self.sweep.progress
        step, aside = words.progress_words(sweep.plan, progress)
        fraction, colour = progress.fraction, palette.accent
        if sweep.finished:
            failed = sweep.outcome.failures
            step, aside = f"Done, but {failed} failed" if failed else "Done", ""
            fraction, colour = 1.0, palette.yellow if failed else palette.green
            if sweep.error:
                step, colour = "Stopped", palette.red
        elif sweep.stopped:
            step, aside = "Stopping the engine…", ""
        heading = apart(Text(step), Text(f" {aside}", palette.muted), width)
        return Text.assemble(heading, "\n", bar(fraction, width, colour, palette))


class SweepScreen(SweepingScreen):
    HELP = """
# Sweep

Each setting starts in a clean launch, exactly as you would deploy it, and answers the same prompts
as the no-drafter baseline. Warm-up and prefill are not timed.

| column | meaning |
| --- | --- |
| % accepted | of the rounds with a draft, those that accepted that position |
| speed-up | output tokens per second against the baseline's |
| length | mean accepted length, which is not a speed-up |
| needs | the accepted length at which the setting would break even |
| cost | the time of a round, in plain steps |

Leaving early loses only the pass in progress: add `--resume` to the same command to go on. The
results are printed again when you leave.
"""
    BINDINGS = [
        Binding("n", "next_concurrency", "Next concurrency"),
        Binding("c", "copy", "Copy command"),
        Binding("q,escape", "leave", "Quit", key_display="q"),
    ]

    def __init__(self, sweep: Sweep, feed: Feed) -> None:
        super().__init__(sweep, "Sweep")
        self.notices: list[Notice] = []
        self._feed = feed
        self._chosen: int | None = None

    @property
    def view(self) -> int:
        """The concurrency on show: the one being measured, until the user picks one."""
        setting = None if self.sweep.finished else self.sweep.progress.setting
        return self._chosen or (
            setting.concurrency if setting else self.sweep.plan.concurrencies[0]
        )

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        if action == "next_concurrency":
            return len(self.sweep.plan.concurrencies) > 1
        return action != "copy" or bool(self.sweep.outcome.winners)

    def action_next_concurrency(self) -> None:
        all_of_them = self.sweep.plan.concurrencies
        self._chosen = all_of_them[(all_of_them.index(self.view) + 1) % len(all_of_them)]
        self._drawn = ()
        self.tick()

    def action_copy(self) -> None:
        winners = self.sweep.outcome.winners
        winner = next((one for one in winners if one.best.concurrency == self.view), winners[0])
        self.app.copy_to_clipboard(winner.command)
        self.notify("Sent to the clipboard, if this terminal allows. It is printed on exit too.")

    def tick(self) -> None:
        for event in self._feed.drain():
            if isinstance(event, Notice) and event.level != "info":
                self.notices.append(event)
                message = one_line(f"{event.message} {event.next_step}".strip())
                self.notify(message, severity=event.level, markup=False)
        super().tick()

    def leave(self) -> None:
        self.app.exit()

    def results(self, width: int, palette: Palette) -> Iterator[RenderableType]:
        outcome, finished = self.sweep.outcome, self.sweep.finished
        running = None if finished else self.sweep.progress.setting
        beside = width >= _HEATMAP_WIDTH + _NARROWEST_CHART
        widths = (_HEATMAP_WIDTH, width - _HEATMAP_WIDTH - 2) if beside else (width, width)
        sections = pictures.sections(outcome, self.view, widths, palette, running)
        blocks: list[RenderableType] = [_titled(*one, palette) for one in sections]
        if beside and len(blocks) > 1:
            grid = Table.grid(Column(width=widths[0] + 2), Column(width=widths[1]))
            grid.add_row(*blocks[:2])
            blocks[:2] = [grid]
        if details := list(words.detail_lines(outcome, palette)):
            blocks.append(Group(*details))
        if finished and (findings := list(words.finding_lines(self.sweep.session, palette))):
            blocks.append(_titled("Findings", "", findings, palette))
        if verdict := list(words.verdict_lines(outcome, palette)):
            # The verdict leads once it is final. Until then the heatmap must stay in view.
            blocks.insert(0 if finished else len(blocks), Group(*verdict))
        for block in blocks:
            yield from (block, Text())


def _titled(title: str, aside: str, body: Iterable[RenderableType], palette: Palette) -> Group:
    heading = Text.assemble((title, f"bold {palette.accent}"), (f"  {aside}", palette.muted))
    return Group(heading, *body)
