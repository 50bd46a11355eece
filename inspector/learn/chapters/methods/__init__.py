"""How the five methods differ: each one's design and real drafts, what they cost, and a race."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from specview.inspector.learn.chapters.methods import contests, designs, recording, rounds
from specview.inspector.learn.question import Question
from specview.inspector.learn.slide import Chapter, Slide, SlideArea


class _Page(NamedTuple):
    slide: Callable[[SlideArea], Slide]
    dials: tuple[str, ...] = ()
    question: Question | None = None


class Methods(Chapter):
    title = "Five methods"
    dials = ("another",)

    def __init__(self) -> None:
        super().__init__()
        cost = Question(contests.GROWTHS)
        winner = Question(tuple(contests.RUNNERS.values()))
        self._pages = (
            self._with_rounds(partial(designs.with_round, designs.MTP)),
            _Page(partial(designs.alone, designs.GEMMA)),
            self._with_rounds(partial(designs.with_round, designs.EAGLE3)),
            _Page(partial(contests.ask_cost, cost), question=cost),
            _Page(partial(contests.reveal_cost, cost)),
            self._with_rounds(partial(designs.with_round, designs.DFLASH)),
            self._with_rounds(partial(designs.with_round, designs.DSPARK)),
            _Page(designs.overview),
            self._with_rounds(rounds.side_by_side),
            _Page(partial(contests.ask_winner, winner), question=winner),
            _Page(partial(contests.race, winner)),
            _Page(contests.results),
        )
        self.steps = len(self._pages)

    def slide(self, step: int, area: SlideArea) -> Slide:
        return self._pages[step].slide(area)

    def dials_at(self, step: int) -> tuple[str, ...]:
        return self._pages[step].dials

    def question_at(self, step: int) -> Question | None:
        return self._pages[step].question

    def _with_rounds(self, draw: Callable[[recording.Meeting, SlideArea], Slide]) -> _Page:
        def slide(area: SlideArea) -> Slide:
            offered = recording.meetings()
            return draw(offered[self.turned["another"] % len(offered)], area)

        return _Page(slide, self.dials)
