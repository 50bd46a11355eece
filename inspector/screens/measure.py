"""The current setting against the baseline, each in a clean launch."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text
from textual.binding import Binding

from specview.engine.backends import create_source
from specview.engine.feed import Feed
from specview.engine.source import EngineOptions
from specview.engine.sweep.plan import SweepPlan
from specview.engine.sweep.record import batch_cautions
from specview.engine.sweep.runner import Build, Sweep
from specview.inspector.printing.sweep import words
from specview.inspector.printing.sweep.pictures import category_table
from specview.inspector.printing.sweep.tables import latency_table, verdict_colour
from specview.inspector.screens.sweep import SweepingScreen
from specview.sessions.analysis.speed.cautions import doubts, noise_words
from specview.sessions.analysis.speed.difference import Comparison
from specview.sessions.analysis.speed.results import SettingResult
from specview.sessions.drawing.bars import block
from specview.sessions.drawing.palette import Palette
from specview.sessions.figures import number, plural, speed
from specview.sessions.settings import Prompt, Sampling
from specview.sessions.text import one_line

_HEADLINES = {
    "faster": "faster than the baseline, beyond noise",
    "slower": "slower than the baseline, beyond noise",
    "within_noise": "the difference is within noise",
    "noise_unknown": "timed once so far",
}
_LAUNCHES_FOR_AN_INTERVAL = 3  # two give one so wide that it says nothing


class MeasureScreen(SweepingScreen):
    """Dismisses only once its engine has gone."""

    HELP = """
# Measure

The setting and the no-drafter baseline each start as you would deploy them, and answer the same
prompts several times. Warm-up and prefill are not timed.

A round gives more tokens than a plain step, and takes longer. Speculation pays when the accepted
length is above the break-even length. To try many settings, use `specview sweep`.
"""
    BINDINGS = [
        Binding("r", "relaunch", "Repeat launches"),
        Binding("escape,q", "leave", "Back", key_display="esc"),
    ]

    def __init__(
        self,
        options: EngineOptions,
        prompts: Sequence[Prompt],
        sampling: Sampling,
        max_tokens: int | None,
        feed: Feed,
        build: Build = create_source,
    ) -> None:
        drafts = options.drafting.method != "none" and options.drafting.k != 0
        draftings = [options.drafting] if drafts else []
        plan = SweepPlan(options, draftings, [options.concurrency], prompts, sampling, max_tokens)
        super().__init__(Sweep(plan, feed, build=build), "Measure")
        self._feed, self._build = feed, build

    @property
    def comparison(self) -> Comparison | None:
        return next(iter(self.sweep.outcome.comparisons), None)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        return action != "relaunch" or (self.sweep.finished and self.comparison is not None)

    def action_relaunch(self) -> None:
        plan = self.sweep.plan
        plan = replace(plan, launches=max(plan.launches + 1, _LAUNCHES_FOR_AN_INTERVAL))
        self.sweep = Sweep(plan, self._feed, self.sweep.session, self._build)
        self.sweep.start()
        self.tick()

    def results(self, width: int, palette: Palette) -> Iterator[RenderableType]:
        outcome, plan, comparison = self.sweep.outcome, self.sweep.plan, self.comparison
        if comparison:
            yield _headline(comparison, palette)
            yield from (Text(one_line(doubt), palette.yellow) for doubt in doubts(outcome))
            yield Text()
        yield self._bars(outcome.rows, width, palette)
        yield Text()
        if comparison:
            yield _facts(comparison, palette)
            yield Text()
            if table := latency_table(outcome, plan.loads, width, palette):
                yield from (table, Text())
            if tables := category_table(outcome, plan.loads[0], width, palette):
                yield Text("By category: speed-up, acceptance rate", palette.muted)
                yield from tables
                yield Text()
        yield from words.detail_lines(outcome, palette)
        if self.sweep.finished and comparison:
            yield from words.finding_lines(self.sweep.session, palette)
        work = f"{plural(len(plan.prompts), 'prompt')} at concurrency {plan.concurrencies[0]}"
        notes = [f"{work}, {plan.repeats} passes a launch; no warm-up or prefill."]
        if not plan.draftings:
            notes.append("Nothing drafts in this setting: go back and pick a method and a k.")
        if comparison and self.sweep.finished:
            notes.append(f"{noise_words(comparison)} Press r to repeat the launches.")
        for note in (*notes, *batch_cautions(plan)):
            yield Text(note, palette.muted)

    def _bars(self, rows: Sequence[SettingResult], width: int, palette: Palette) -> Table:
        rates = [row.measured.speed if row.measured else None for row in rows]
        top, room = max(rate or 0 for rate in rates), max(min(width - 40, 60), 5)
        grid = Table.grid(padding=(0, 2))
        for row, rate in zip(rows, rates, strict=True):
            colour = verdict_colour(row.comparison, palette) if row.comparison else palette.muted
            if rate:
                cell = block(rate / top, room, colour) + f" {speed(rate)} tokens/s"
            else:
                cell = Text("failed" if row.failure else "not measured yet", palette.muted)
            grid.add_row(Text(one_line(self.sweep.plan.name(row.setting), 20)), cell)
        return grid


def _headline(comparison: Comparison, palette: Palette) -> Text:
    style = f"bold {verdict_colour(comparison, palette)}"
    return Text.assemble(
        (f" {comparison.speedup:.2f}× ", f"{style} reverse"),
        (f" {_HEADLINES[comparison.verdict]}", style),
    )


def _facts(comparison: Comparison, palette: Palette) -> Table:
    interval = comparison.interval
    spread = "95% interval {:.2f} to {:.2f}".format(*interval) if interval else "no interval yet"
    grid = Table.grid(padding=(0, 2))
    for name, value, remark in (
        ("Speed-up", f"{comparison.speedup:.2f}×", spread),
        ("Round cost", number(comparison.round_cost, 2), "plain steps"),
        ("Break-even", number(comparison.break_even, 2), "accepted length needed for 1.00×"),
        ("Accepted length", number(comparison.measured.tally.mean_accepted_length, 2), "measured"),
    ):
        grid.add_row(Text(name), Text(value, "bold"), Text(remark, palette.muted))
    return grid
