"""The screen that times the current setting against the baseline, each in a clean launch."""

from collections.abc import Sequence
from dataclasses import replace

from textual.binding import Binding

from specview.engine.backends import create_source
from specview.engine.live.feed import Feed
from specview.engine.live.source import EngineOptions
from specview.engine.sweep.plan import SweepPlan
from specview.engine.sweep.runner import Build, Sweep
from specview.inspector.screens.sweep import SweepingScreen
from specview.sessions.model.settings import Prompt, Sampling
from specview.sessions.report.document import Block, Sentence
from specview.sessions.speed.difference import Comparison
from specview.sessions.text.figures import plural

_LAUNCHES_FOR_AN_INTERVAL = 3  # two give one so wide that it says nothing


class MeasureScreen(SweepingScreen):
    """A sweep of one setting. The screen is dismissed only once its engine has stopped."""

    HELP = """
# Measure

The setting and the no-drafter baseline each start as you would deploy them, and answer the same
prompts several times. Warm-up and prefill are not timed.

A round gives more tokens than a decode step, and takes longer. Speculation pays when the accepted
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

    def why_not(self, action: str) -> str:
        if action == "relaunch" and not self.sweep.finished:
            return "The launches can be repeated once these have ended."
        if action == "relaunch" and self.comparison is None:
            return "No speed-up was measured, so there is nothing to repeat."
        return ""

    def action_relaunch(self) -> None:
        plan = self.sweep.plan
        plan = replace(plan, launches=max(plan.launches + 1, _LAUNCHES_FOR_AN_INTERVAL))
        self.sweep = Sweep(plan, self._feed, self.sweep.session, self._build)
        self.sweep.start()
        self.tick()

    def closing_blocks(self) -> list[Block]:
        plan = self.sweep.plan
        work = f"{plural(len(plan.prompts), 'prompt')} at concurrency {plan.concurrencies[0]}"
        notes = [f"{work}, {plan.repeats} passes a launch; no warm-up or prefill."]
        if not plan.draftings:
            notes.append("Nothing drafts in this setting: go back and pick a method and a k.")
        if self.comparison and self.sweep.finished:
            notes.append("Press r to repeat the launches.")
        return [*super().closing_blocks(), *(Sentence(note, bullet=True) for note in notes)]
