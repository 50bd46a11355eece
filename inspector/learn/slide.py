"""What a chapter of the tour is, and what it gives the screen."""

from abc import ABC, abstractmethod
from functools import cache
from typing import ClassVar, NamedTuple

from rich.text import Text

from specview.engine.drafters import bundled
from specview.inspector.learn.question import Question
from specview.sessions.inputs import load_file
from specview.sessions.model.session import Session
from specview.sessions.report.drawing.palette import Palette
from specview.sessions.store.examples import example


class SlideArea(NamedTuple):
    """The room for a slide's picture, and how long the slide has been showing."""

    width: int
    height: int
    palette: Palette
    seconds: float


class Slide(NamedTuple):
    headline: str  # stands alone, since presentation mode hides the notes
    picture: list[Text]
    notes: str
    credit: str  # where the figures come from; always shown
    moving: bool = False  # a later moment will look different


class Chapter(ABC):
    """A few pages on one idea. A step is the number of a page in its chapter, from 0."""

    title: ClassVar[str]
    steps = 1
    dials: ClassVar[tuple[str, ...]] = ()  # what the learner can move: another, k, cost

    def __init__(self) -> None:
        self.turned = dict.fromkeys(self.dials, 0)

    @abstractmethod
    def slide(self, step: int, area: SlideArea) -> Slide: ...

    def dials_at(self, step: int) -> tuple[str, ...]:
        return self.dials

    def question_at(self, step: int) -> Question | None:
        return None

    def turn(self, dial: str, by: int) -> None:
        self.turned[dial] += by


@cache
def recorded(name: str) -> Session:
    return load_file(example(name)).session


def made_by(session: Session) -> str:
    """Credits a recording from its own launch, so that a remade one stays truly labelled."""
    launch = session.launch
    assert launch and launch.ready
    drafters = (segment.drafting.drafter for segment in session.segments.values())
    drafter = next(filter(None, drafters), "no drafter")
    target = _short_name(launch.started.model)
    drafter = _short_name(drafter)
    if drafter == bundled.NAME:
        drafter = "the bundled drafters"
    device = launch.ready.devices[0].partition(" (")[0]
    return f"A real run: {target} drafted by {drafter}, built-in engine, {device}."


def _short_name(model: str) -> str:
    return model.rpartition("/")[2].removesuffix("-Instruct")
