"""A sweep as it runs: the verdict so far, the tables, and the pictures."""

import asyncio
from collections.abc import Iterator, Sequence

from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import VerticalScroll
from textual.widgets import Static

from specview.engine.live.feed import Feed
from specview.engine.sweep.runner import Sweep
from specview.inspector.terminal.sweep.progress import progress_words
from specview.inspector.widgets.drawn import palette_of
from specview.inspector.widgets.frame import AppScreen, KeyBar, TitleBar, TitlePart
from specview.sessions.errors import SpecviewError
from specview.sessions.findings import find
from specview.sessions.model.events import Notice
from specview.sessions.model.settings import LoadLevel
from specview.sessions.report.document import Block, Document, section
from specview.sessions.report.drawing.bars import bar
from specview.sessions.report.drawing.lines import apart
from specview.sessions.report.drawing.palette import Palette
from specview.sessions.report.recording import sweep_findings
from specview.sessions.report.sweep import answer_blocks, chart_blocks, limit_blocks, table_blocks
from specview.sessions.report.sweep.details import detail_blocks
from specview.sessions.report.terminal import document_text
from specview.sessions.text.escapes import one_line

_REFRESH_SECONDS = 0.25  # slow on purpose: the screen shares the machine with what is being timed
_TABLE_WIDTH = 86
_NARROWEST_CHART = 40
_TOLD_ONCE_IN = 20  # notices: a prompt that is refused is refused in every pass


class SweepingScreen(AppScreen[None]):
    """The base of the sweep and measure screens. It shows progress, and stops the engine."""

    DEFAULT_CSS = """
    SweepingScreen #progress { height: auto; padding: 0 1; }
    SweepingScreen #body { padding: 1 0 0 1; scrollbar-size-vertical: 1; scrollbar-gutter: stable; }
    """

    KEYS_OF_OTHER_SCREENS = {
        "plus,equals_sign,minus,m,x,o,i,b": "What is timed here is fixed from the start.",
        "space,full_stop,s": "A timed pass cannot pause. Press q to leave it.",
        "w,v,d": "Timed launches show no tokens, since watching them would slow the engine.",
    }

    def __init__(self, sweep: Sweep, heading: str) -> None:
        super().__init__()
        self.sweep = sweep
        self._heading = heading
        self._leaving = False
        self._drawn: tuple[object, ...] = ()

    def compose(self) -> ComposeResult:
        yield TitleBar(*self._title())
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
        sweep = self.sweep
        palette = palette_of(self)
        width = max(self.size.width - 2, 20)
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

    @property
    def view(self) -> LoadLevel:
        """The load whose tables and charts are on show."""
        return self.sweep.plan.loads[0]

    def closing_blocks(self) -> list[Block]:
        """Returns the blocks that follow the tables and charts."""
        return limit_blocks(self.sweep.outcome) if self.sweep.finished else []

    def results(self, width: int, palette: Palette) -> Iterator[RenderableType]:
        """Yields the blocks that are printed on exit. A wide window has the charts at the side."""
        finished, outcome = self.sweep.finished, self.sweep.outcome
        running = None if finished else self.sweep.progress.setting
        tables = table_blocks(outcome, self.view, running)
        charts = chart_blocks(outcome, self.view)
        answer = answer_blocks(outcome) if outcome.comparisons or finished else []
        rest = detail_blocks(outcome)

        def drawn(blocks: Sequence[Block], room: int = width) -> Text:
            return document_text(Document(blocks), room, palette)

        # The answer leads once it is final. Until then the table must stay in view.
        if finished:
            rest += sweep_findings(outcome, find(self.sweep.session))
            yield from (drawn(answer), Text())
        else:
            rest += section("So far", answer)
        if charts and width >= _TABLE_WIDTH + _NARROWEST_CHART:
            chart_width = width - _TABLE_WIDTH - 2
            side_by_side = Table.grid(Column(width=_TABLE_WIDTH + 2), Column(width=chart_width))
            side_by_side.add_row(drawn(tables, _TABLE_WIDTH), drawn(charts, chart_width))
            yield side_by_side
        else:
            yield drawn(tables + charts)
        yield from (Text(), drawn(rest + self.closing_blocks()))

    def leave(self) -> None:
        """Called once the engine has gone."""
        self.dismiss()

    def _error_lines(self, palette: Palette) -> Iterator[Text]:
        if isinstance(error := self.sweep.error, SpecviewError):
            yield Text(one_line(error.message), f"bold {palette.red}")
            yield Text(one_line(error.next_step))
        elif error:
            yield Text(one_line(f"specview failed: {error!r}"), f"bold {palette.red}")

    def _title(self) -> list[TitlePart]:
        plan = self.sweep.plan
        engine = TitlePart(f"{plan.backend.title} · measure: fair speed", rank=1, right=True)
        return [TitlePart(self._heading, "text"), TitlePart(plan.options.model), engine]

    def _progress(self, width: int, palette: Palette) -> Text:
        sweep, progress = self.sweep, self.sweep.progress
        step, aside = progress_words(sweep.plan, progress)
        fraction, colour = progress.fraction, palette.accent
        if sweep.finished:
            fraction, aside = 1.0, ""
            if sweep.error:
                step, colour = "Stopped", palette.red
            elif sweep.outcome.failures:
                step, colour = f"Done, but {sweep.outcome.failures} failed", palette.yellow
            else:
                step, colour = "Done", palette.green
        elif sweep.stopped:
            step, aside = "Stopping the engine…", ""
        heading = apart(Text(step), Text(f" {aside}", palette.muted), width)
        return Text.assemble(heading, "\n", bar(fraction, width, colour, palette))


class SweepScreen(SweepingScreen):
    HELP = """
# Sweep

Each setting starts in a clean launch, exactly as you would deploy it, and answers the same prompts
as the no-drafter baseline. The warm-up is not timed.

| column | meaning |
| --- | --- |
| speed-up | output tokens per second against the baseline's |
| decoding | output tokens a second, without prefill. At a request rate it is that of one answer |
| overall | output tokens a second of all answers, with prefill included |
| KV cache | the tokens that it has room for |
| goodput | requests a second that kept within the SLO |
| accepted length | tokens in a round with a draft, which is not a speed-up |
| break-even | the accepted length at which the setting would be as fast as the baseline |
| round cost | the time of a round, in decode steps |
| % at position | of the rounds with a draft, those that accepted that position |

Leaving early loses only the pass in progress: add `--resume` to the same command to go on. The
results are printed again when you leave.
"""
    BINDINGS = [
        Binding("n", "next_load", "Next load"),
        Binding("c", "copy", "Copy command"),
        Binding("q,escape", "leave", "Quit", key_display="q"),
    ]

    def __init__(self, sweep: Sweep, feed: Feed) -> None:
        super().__init__(sweep, "Sweep")
        self.notices: list[Notice] = []
        self._feed = feed
        self._chosen: LoadLevel | None = None

    @property
    def view(self) -> LoadLevel:
        """The load on show: the one being measured, until the user picks one."""
        if self._chosen:
            return self._chosen
        setting = self.sweep.progress.setting
        if setting and not self.sweep.finished:
            return setting.load
        return self.sweep.plan.loads[0]

    def why_not(self, action: str) -> str:
        if action == "next_load" and len(self.sweep.plan.loads) < 2:
            return "This sweep has only one load."
        if action == "copy" and not any(row.command for row in self.sweep.outcome.to_deploy):
            return "There is no command to copy until a launched setting has won."
        return ""

    def action_next_load(self) -> None:
        loads = self.sweep.plan.loads
        self._chosen = loads[(loads.index(self.view) + 1) % len(loads)]
        self._drawn = ()
        self.tick()

    def action_copy(self) -> None:
        outcome = self.sweep.outcome
        chosen = [row for row in outcome.to_deploy if row.setting.load == self._chosen]
        busiest = [row for row in outcome.busiest_within_slo if row in outcome.to_deploy]
        winners = [*chosen, *busiest, *outcome.to_deploy]
        self.app.copy_to_clipboard(next(row.command for row in winners if row.command))
        self.notify("Sent to the clipboard, if this terminal allows. It is printed on exit too.")

    def tick(self) -> None:
        for event in self._feed.drain():
            if isinstance(event, Notice) and event.level != "info":
                if any(event.message == told.message for told in self.notices[-_TOLD_ONCE_IN:]):
                    continue
                self.notices.append(event)
                message = one_line(f"{event.message} {event.next_step}".strip())
                self.notify(message, severity=event.level, markup=False)
        super().tick()

    def leave(self) -> None:
        self.app.exit()
