"""A sweep as it runs: the verdict so far, the heatmap, and speed-up against k."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text
from textual.binding import Binding

from specview.engine.feed import Feed
from specview.engine.sweep.runner import Sweep
from specview.inspector.printing import sweep_pictures as pictures
from specview.inspector.printing.sweep_words import detail_lines, finding_lines, verdict_lines
from specview.inspector.screens.sweep_base import SweepingScreen
from specview.sessions.drawing.palette import Palette
from specview.sessions.events import Notice
from specview.sessions.text import one_line

_HEATMAP_WIDTH = 86
_NARROWEST_CHART = 40


class SweepScreen(SweepingScreen[None]):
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
        self.tick()

    def action_copy(self) -> None:
        winners = self.sweep.outcome.winners
        winner = next((one for one in winners if one.concurrency == self.view), winners[0])
        self.app.copy_to_clipboard(winner.command)
        self.notify("Sent to the clipboard, if this terminal allows. It is printed on exit too.")

    def tick(self) -> None:
        for event in self._feed.drain():
            if isinstance(event, Notice) and event.level != "info":
                self.notices.append(event)
                words = one_line(f"{event.message} {event.next_step}".strip())
                self.notify(words, severity=event.level, markup=False)
        super().tick()

    def leave(self) -> None:
        self.app.exit()

    def results(self, width: int, palette: Palette) -> RenderableType:
        return Group(*self._parts(width, palette))

    def _parts(self, width: int, palette: Palette) -> Iterator[RenderableType]:
        outcome, concurrency, finished = self.sweep.outcome, self.view, self.sweep.finished
        # The verdict leads once it is final. Until then the heatmap must stay in view.
        verdict = [*self.error_lines(palette), *verdict_lines(outcome, palette)]
        if finished and verdict:
            yield from (*verdict, Text())
        yield from self._pictures(width, palette)
        if tables := pictures.category_table(outcome, concurrency, width, palette):
            yield from (Text(), _heading("By category", "speed-up, acceptance rate", palette))
            yield from tables
        if details := list(detail_lines(outcome, palette)):
            yield from (Text(), *details)
        if finished and (findings := list(finding_lines(self.sweep.session, palette))):
            yield from (Text(), _heading("Findings", "", palette), *findings)
        if not finished and verdict:
            yield from (Text(), *verdict)

    def _pictures(self, width: int, palette: Palette) -> Iterator[RenderableType]:
        outcome, concurrency = self.sweep.outcome, self.view
        running = None if self.sweep.finished else self.sweep.progress.setting
        beside = width >= _HEATMAP_WIDTH + _NARROWEST_CHART
        left = _HEATMAP_WIDTH if beside else width
        heatmap = Group(
            _heading("Acceptance and speed-up", f"concurrency {concurrency}", palette),
            pictures.heatmap(outcome, concurrency, left, palette, running),
            pictures.heatmap_key(palette),
        )
        room = width - left - 2 if beside else width
        chart = pictures.speedup_chart(outcome, concurrency, room, 14, palette)
        if chart is None:
            yield heatmap
            return
        titled = Group(_heading("Speed-up against k", "", palette), chart)
        if beside:
            grid = Table.grid()
            grid.add_column(width=left + 2)
            grid.add_column(width=room)
            grid.add_row(heatmap, titled)
            yield grid
        else:
            yield from (heatmap, Text(), titled)


def _heading(title: str, aside: str, palette: Palette) -> Text:
    return Text.assemble((title, f"bold {palette.accent}"), (f"  {aside}", palette.muted))
