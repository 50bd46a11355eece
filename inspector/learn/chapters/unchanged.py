"""Why the output is the target's own, shown with recorded probabilities."""

from functools import cache
from typing import NamedTuple

from rich.text import Text

from specview.inspector.learn.drawing import label, spaced, text_before, word
from specview.inspector.learn.slide import Chapter, Slide, SlideArea, made_by, recorded
from specview.sessions.model.events import Round
from specview.sessions.model.tokens import Fate
from specview.sessions.report.drawing.bars import stacked
from specview.sessions.text.escapes import one_line
from specview.sessions.text.figures import percent

_NAME = 16
_MOMENTS_OFFERED = 6


class Candidate(NamedTuple):
    """A token, and the probability that each model gave it."""

    text: str
    drafter: float
    target: float

    @property
    def kept(self) -> float:
        """The chance of being drafted, times the chance min(1, target / drafter) of passing."""
        return min(self.drafter, self.target)

    @property
    def redrawn(self) -> float:
        return max(self.target - self.drafter, 0)


class Moment(NamedTuple):
    """One sampled position, with the tokens whose probability both models recorded."""

    before: str
    candidates: list[Candidate]
    drafted: Candidate
    correction: str | None  # None: accepted


@cache
def moments() -> list[Moment]:
    """Returns the best examples: first those where a token the drafter overrated was rejected."""
    rounds = list(next(iter(recorded("sampled").requests.values())).rounds)
    every_moment = []
    for index, round_ in enumerate(rounds):
        verified = min(round_.accepted + 1, len(round_.drafter_top))
        every_moment += [_moment(rounds, index, position) for position in range(verified)]

    def merit(moment: Moment) -> float:
        redrawn = any(candidate.text == moment.correction for candidate in moment.candidates)
        gaps = sum(abs(candidate.drafter - candidate.target) for candidate in moment.candidates)
        return redrawn + gaps + min(moment.drafted.target, 0.15) * 5 + len(moment.candidates) / 4

    return sorted(every_moment, key=merit, reverse=True)[:_MOMENTS_OFFERED]


def _moment(rounds: list[Round], index: int, position: int) -> Moment:
    round_ = rounds[index]
    drafted = Candidate(
        round_.draft_text[position],
        round_.drafter_probs[position] or 0,
        round_.target_probs[position] or 0,
    )
    guessed = {choice.text: choice.probability for choice in round_.drafter_top[position]}
    others = [
        Candidate(choice.text, guessed[choice.text], choice.probability)
        for choice in round_.target_top[position]
        if choice.text in guessed and choice.text != drafted.text
    ]
    candidates = sorted([drafted, *others[:4]], key=lambda candidate: -candidate.target)
    before = text_before(rounds, index, 44) + one_line("".join(round_.draft_text[:position]))
    correction = round_.token_text if position == round_.accepted else None
    return Moment(before, candidates, drafted, correction)


class Unchanged(Chapter):
    title = "Same output"
    steps = 4
    dials = ("another",)

    def slide(self, step: int, area: SlideArea) -> Slide:
        if step == 0:
            return _greedy(area)
        moment = moments()[self.turned["another"] % len(moments())]
        rows = _sum(moment, area) if step == 3 else _two_opinions(moment, area)
        picture = [
            label("so far", _NAME, area.palette.muted) + moment.before + " ___",
            Text(),
            rows[0],
            *spaced(rows[1:], area.height - 6),
            Text(),
            *(_verdict(moment, area) if step == 2 else [Text(), Text()]),
        ]
        headline, notes = _WORDS[step - 1]
        return Slide(headline, picture, notes, made_by(recorded("sampled")))


_WORDS = (
    (
        "With sampling, the two models disagree about the odds",
        "These are their real probabilities at one position, at temperature 1, for some of the "
        "likeliest tokens. Taking the drafter's draw as it is would give the drafter's text.",
    ),
    (
        "So a guess passes with chance target ÷ drafter, at most 100%",
        "A token that the drafter overrates is sometimes rejected, by just enough to cancel its "
        "excess. After a rejection the target draws again, from only the tokens that the "
        "drafter underrated, each in proportion to its shortfall.",
    ),
    (
        "The two routes add up to exactly the target's odds",
        "A token arrives either as an accepted guess or as a correction. For every token the "
        "sum is the target's own probability, whatever the drafter thinks. A poor drafter "
        "costs time, never quality.",
    ),
)


def _greedy(area: SlideArea) -> Slide:
    session = recorded("code-edit")
    palette = area.palette
    requests = list(session.requests.values())
    rows = []
    for request in requests:
        same = request.token_ids == requests[0].token_ids
        verdict = "✓ the same tokens" if same else "✗ other tokens"
        row = label(session.segments[request.segments[-1]].label, 18, "bold")
        row.append(f"{request.tokens} tokens in {len(request.rounds):>3} target passes   ")
        if request is not requests[0]:
            row.append(verdict, palette.green if same else palette.red)
        rows.append(row)
    code = [line for line in requests[0].text.splitlines() if not line.startswith("```")]
    shown = [Text(one_line(line), palette.muted) for line in code[: area.height - len(rows) - 1]]
    return Slide(
        "Greedy: every token kept is one that the target chose",
        [*rows, Text(), *shown],
        "One prompt, answered three ways. The drafter changes how many passes it takes, and not "
        "what is written. Only rounding can break that: in bfloat16 a near tie may fall the "
        "other way.",
        made_by(session),
    )


def _name(candidate: Candidate, moment: Moment, area: SlideArea) -> Text:
    if candidate is moment.drafted:
        return label(f"▸ {word(candidate.text)}", _NAME, f"bold {area.palette.accent}")
    return label(f"  {word(candidate.text)}", _NAME)


def _two_opinions(moment: Moment, area: SlideArea) -> list[Text]:
    palette = area.palette
    width = (area.width - _NAME) // 2 - 8
    top = max(max(candidate.drafter, candidate.target) for candidate in moment.candidates)
    rows = [Text(f"{'▸ drafted':{_NAME}}{'drafter':{width + 8}}target", palette.muted)]
    for candidate in moment.candidates:
        row = _name(candidate, moment, area)
        for chance, colour in (
            (candidate.drafter, palette.nth(0)),
            (candidate.target, palette.nth(1)),
        ):
            drawn = stacked(width, (chance / top, "▇", colour), (1, " ", ""))
            row += Text.assemble(f"{percent(chance, 1):>5} ", drawn, "  ")
        rows.append(row)
    return rows


def _verdict(moment: Moment, area: SlideArea) -> list[Text]:
    candidate = moment.drafted
    palette = area.palette
    ratio = f"{percent(candidate.target, 1)} ÷ {percent(candidate.drafter, 1)}"
    rule = Text.assemble(
        f"“{word(candidate.text)}” passes with chance min(100%, {ratio}) = ",
        (percent(candidate.kept / candidate.drafter), "bold"),
    )
    if moment.correction is None:
        return [rule, Text.assemble("In this run it was ", ("accepted", palette.green), ".")]
    redrawn = (word(moment.correction), palette.fate(Fate.CORRECTION))
    rejected = ("rejected", palette.red)
    return [
        rule,
        Text.assemble("In this run it was ", rejected, ". The target drew ", redrawn, "."),
    ]


def _sum(moment: Moment, area: SlideArea) -> list[Text]:
    palette = area.palette
    width = area.width - _NAME - 36
    top = max(candidate.target for candidate in moment.candidates)
    rows = [
        Text.assemble(
            " " * _NAME,
            ("▇ accepted", palette.green),
            "   ",
            ("▒ redrawn", palette.blue),
            ("   target's".ljust(width + 14), palette.muted),
        )
    ]
    for candidate in moment.candidates:
        routes = (
            (candidate.kept / top, "▇", palette.green),
            (candidate.target / top, "▒", palette.blue),
        )
        rows.append(
            Text.assemble(
                _name(candidate, moment, area),
                (f"{percent(candidate.kept, 1):>10}", palette.green),
                " + ",
                (f"{percent(candidate.redrawn, 1):>9}", palette.blue),
                " = ",
                (f"{percent(candidate.kept + candidate.redrawn, 1):>8}  ", "bold"),
                stacked(width, *routes),
            )
        )
    return rows
