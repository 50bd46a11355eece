"""One round in slow motion."""

from enum import IntEnum
from functools import cache

from rich.style import Style
from rich.text import Text

from specview.inspector.learn.drawing import (
    beside,
    boxed,
    centred,
    is_whole_word,
    label,
    text_before,
    word,
)
from specview.inspector.learn.slide import Chapter, Slide, SlideArea, made_by, recorded
from specview.sessions.model.events import Round
from specview.sessions.model.tokens import Fate, tokens_of
from specview.sessions.text.figures import plural

_MARGIN = 9
_WIDEST_CELL = 17
_SECONDS_A_TOKEN = 0.7
_ROUNDS_OFFERED = 5
_SIGNS = {Fate.ACCEPTED: "✓ same", Fate.REJECTED: "✗ differs", Fate.DISCARDED: "discarded"}


class RoundPhase(IntEnum):
    DRAFT = 0
    VERIFY = 1
    ACCEPT = 2
    CORRECT = 3
    BONUS = 4


@cache
def _rounds() -> list[Round]:
    return list(next(iter(recorded("tour").requests.values())).rounds)


@cache
def _telling_rounds(rejection: bool) -> list[int]:
    """The model's drafts that read best: whole words, some accepted and some left over."""

    def merit(index: int) -> tuple[bool, int, float]:
        round_ = _rounds()[index]
        words = sum(map(is_whole_word, round_.draft_text))
        mixed = 0 < round_.accepted < round_.drafted - 1
        return mixed, round_.token_text.strip().isalpha(), words / round_.drafted

    fitting = [
        index
        for index, round_ in enumerate(_rounds())
        if round_.drafter_top and round_.has_rejection == rejection and not round_.cut
    ]
    return sorted(fitting, key=merit, reverse=True)[:_ROUNDS_OFFERED]


class OneRound(Chapter):
    title = "One round"
    steps = len(RoundPhase)
    dials = ("another",)

    def slide(self, step: int, area: SlideArea) -> Slide:
        offered = _telling_rounds(rejection=step != RoundPhase.BONUS)
        index = offered[self.turned["another"] % len(offered)]
        round_ = _rounds()[index]
        ticks = int(area.seconds / _SECONDS_A_TOKEN)
        drafted = min(ticks, round_.drafted) if step == RoundPhase.DRAFT else round_.drafted
        if step < RoundPhase.ACCEPT:
            judged = 0
        elif step == RoundPhase.ACCEPT:
            judged = ticks
        else:
            judged = round_.drafted
        before = text_before(_rounds(), index, min(area.width - _MARGIN - 36, 50))
        picture = _Picture(round_, RoundPhase(step), area, judged)
        headline, notes = _words(RoundPhase(step), round_)
        return Slide(
            headline,
            picture.lines(before, drafted),
            notes,
            made_by(recorded("tour")),
            moving=step in (RoundPhase.DRAFT, RoundPhase.ACCEPT) and ticks < round_.drafted,
        )


class _Picture:
    """The round at one phase: the drafter's guesses above, and the target's choices below."""

    def __init__(self, round_: Round, step: RoundPhase, area: SlideArea, judged: int) -> None:
        self.round = round_
        self.step = step
        self.palette = area.palette
        self.judged = judged  # how many draft tokens show their fate so far
        self.tokens = tokens_of(round_)
        self.cell = min((area.width - _MARGIN) // len(self.tokens), _WIDEST_CELL)

    def lines(self, before: str, drafted: int) -> list[Text]:
        drafts = [
            self._draft(position, position < drafted) for position in range(self.round.drafted)
        ]
        signs = (self._sign(position) for position in range(min(self.judged, self.round.drafted)))
        return [
            self._name("so far") + before,
            Text(),
            *beside(self._names("drafter"), *drafts),
            Text.assemble(self._name(""), *signs),
            *beside(self._names("target"), self._verification()),
            Text(),
            self._answer(before),
        ]

    def _draft(self, position: int, shown: bool) -> list[Text]:
        palette = self.palette
        style = Style(bold=True)
        if position < self.judged:
            style = palette.fate(self.tokens[position].fate)
        text = word(self.round.draft_text[position]) if shown else ""
        if style.color:
            edge = style.color.name
        elif shown:
            edge = palette.accent
        else:
            edge = palette.faint
        return boxed(centred(text, self.cell - 2, style), edge)

    def _sign(self, position: int) -> Text:
        fate = self.tokens[position].fate
        return centred(_SIGNS[fate], self.cell, self.palette.ink(fate))

    def _verification(self) -> list[Text]:
        """Draws the target's choices in one box, because they come from one pass."""
        palette = self.palette
        cells = []
        for position, choices in enumerate(self.round.target_top):
            style = Style(bold=True)
            if position == self.round.accepted and self.step >= RoundPhase.CORRECT:
                style = palette.fate(self.tokens[-1].fate)
            elif self.round.accepted < min(position, self.judged):
                style = palette.fate(Fate.DISCARDED)
            text = word(choices[0].text) if self.step >= RoundPhase.VERIFY else ""
            cells.append(centred(text, self.cell - 2, style))
        edge = {RoundPhase.DRAFT: palette.faint, RoundPhase.VERIFY: palette.accent}
        return boxed(Text("  ").join(cells), edge.get(self.step, palette.muted))

    def _answer(self, before: str) -> Text:
        kept = [token for token in self.tokens if token.kept]
        if self.step < RoundPhase.CORRECT:
            kept = kept[: min(self.judged, self.round.accepted)]
        line = self._name("answer") + before
        for token in kept:
            line.append((token.text or "").replace("\n", "↵"), self.palette.fate(token.fate))
        return line

    def _name(self, name: str) -> Text:
        return label(name, _MARGIN, self.palette.muted)

    def _names(self, name: str) -> list[Text]:
        return [self._name(""), self._name(name), self._name("")]


def _words(step: RoundPhase, round_: Round) -> tuple[str, str]:
    k = round_.drafted
    own = word(round_.token_text)  # the target's
    return {
        RoundPhase.DRAFT: (
            f"Draft: a small model guesses the next {k} tokens",
            "It is quick, and it may be wrong: nothing is part of the answer yet. How many "
            f"tokens it guesses in a round is called k. Here k is {k}.",
        ),
        RoundPhase.VERIFY: (
            "Verify: the target checks every guess in one pass",
            "At each position it says what it would write after the guesses before it. Under light "
            "load a pass spends most of its time reading the weights, so several positions cost "
            "little more than one.",
        ),
        RoundPhase.ACCEPT: (
            "Accept: keep the guesses up to the first that differs",
            "That one is rejected. Any after it are discarded, even where they match, because "
            "they follow a token that will not be in the answer.",
        ),
        RoundPhase.CORRECT: (
            f"Correct: the target's own “{own}” takes its place",
            f"The correction is free, since the pass already made it. This round gave "
            f"{plural(round_.kept, 'token')} for one pass of the target, and no round gives "
            "fewer than one.",
        ),
        RoundPhase.BONUS: (
            "When every guess holds, the target adds a bonus token",
            f"In this other round all {k} were accepted, and the pass had already looked one "
            f"position further: “{own}”. That is {round_.kept} tokens for one pass, the most "
            "that a round can give.",
        ),
    }[step]
