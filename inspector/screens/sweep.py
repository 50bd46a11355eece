"""A sweep as it runs: the verdict so far, the tables, and the pictures."""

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
from specview.inspector.printing.sweep import pictures, words
from specview.inspector.printing.sweep.pictures import Section
from specview.inspector.printing.sweep.tables import latency_table, speed_table
from specview.inspector.widgets.drawn import palette_of
from specview.inspector.widgets.frame import AppScreen, Header, KeyBar, Part
from specview.sessions.drawing.bars import bar
from specview.sessions.drawing.lines import apart
from specview.sessions.drawing.palette import Palette
from specview.sessions.errors import SpecviewError
from specview.sessions.events import Notice
from specview.sessions.settings import LoadLevel
from specview.sessions.text import one_line

_REFRESH_SECONDS = 0.25  # slow on purpose: the screen shares the machine with what is being timed
_TABLE_WIDTH = 86
_NARROWEST_CHART = 40
_TOLD_ONCE_IN = 20  # notices: a prompt that is refused is refused in every pass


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
as the no-drafter baseline. The warm-up is not timed.

| column | meaning |
| --- | --- |
| % accepted | of the rounds with a draft, those that accepted that position |
| speed-up | output tokens per second against the baseline's |
| tok/s | output tokens a second while decoding. At a request rate it is that of one answer |
| total | output tokens a second of all answers, with prefill included |
| KV cache | the tokens that it has room for |
| goodput | requests a second that kept within the SLO |
| length | mean accepted length, which is not a speed-up |
| needs | the accepted length at which the setting would break even |
| cost | the time of a round, in plain steps |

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
        setting = None if self.sweep.finished else self.sweep.progress.setting
        return self._chosen or (setting.load if setting else self.sweep.plan.loads[0])

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        if action == "next_load":
            return len(self.sweep.plan.loads) > 1
        return action != "copy" or any(one.command for one in self.sweep.outcome.winners)

    def action_next_load(self) -> None:
        loads = self.sweep.plan.loads
        self._chosen = loads[(loads.index(self.view) + 1) % len(loads)]
        self._drawn = ()
        self.tick()

    def action_copy(self) -> None:
        outcome = self.sweep.outcome
        chosen = [one for one in outcome.winners if one.setting.load == self._chosen]
        winner = [*chosen, *outcome.busiest_within_slo, *outcome.winners][0]
        self.app.copy_to_clipboard(winner.command or "")
        self.notify("Sent to the clipboard, if this terminal allows. It is printed on exit too.")

    def tick(self) -> None:
        for event in self._feed.drain():
            if isinstance(event, Notice) and event.level != "info":
                if any(event.message == one.message for one in self.notices[-_TOLD_ONCE_IN:]):
                    continue
                self.notices.append(event)
                message = one_line(f"{event.message} {event.next_step}".strip())
                self.notify(message, severity=event.level, markup=False)
        super().tick()

    def leave(self) -> None:
        self.app.exit()

    def results(self, width: int, palette: Palette) -> Iterator[RenderableType]:
        outcome, finished = self.sweep.outcome, self.sweep.finished
        running = None if finished else self.sweep.progress.setting
        beside = width >= _TABLE_WIDTH + _NARROWEST_CHART
        left, right = (_TABLE_WIDTH, width - _TABLE_WIDTH - 2) if beside else (width, width)
        load, speeds = self.view, speed_table(outcome, left, palette, running)
        tables = [Section("Speed", "the fastest first", [speeds])]
        if latency := latency_table(outcome, [load], left, palette):
            tables.append(Section("Latency", load.label, [latency]))
        tables += pictures.heatmap(outcome, load, left, palette, running)
        tables += pictures.by_category(outcome, load, left, palette)
        charts = [*pictures.across_loads(outcome, load, right, palette)]
        charts += pictures.against_k(outcome, load, right, palette)
        evidence: RenderableType = _stacked([*tables, *charts], palette)
        if beside:
            evidence = Table.grid(Column(width=left + 2), Column(width=right))
            evidence.add_row(_stacked(tables, palette), _stacked(charts, palette))
        verdict = list(words.verdict_lines(outcome, palette))
        # The verdict leads once it is final. Until then the table must stay in view.
        if finished and verdict:
            yield from verdict if verdict[-1] == Text() else (*verdict, Text())
        yield evidence
        if details := list(words.detail_lines(outcome, palette)):
            yield from (*details, Text())
        if finished and (findings := list(words.finding_lines(self.sweep.session, palette))):
            yield _stacked([Section("Findings", "", findings)], palette)
        yield from words.limit_lines(outcome, palette) if finished else verdict


def _stacked(sections: Iterable[Section], palette: Palette) -> Group:
    parts: list[RenderableType] = []
    for title, aside, body in sections:
        heading = Text.assemble((title, f"bold {palette.accent}"), (f"  {aside}", palette.muted))
        parts += [heading, *body, Text()]
    return Group(*parts)
