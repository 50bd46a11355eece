"""A race's ranking at one k, and whether its leader is clearly ahead."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean

from msgspec.structs import replace

from specview.sessions.acceptance.figures import figures_of
from specview.sessions.acceptance.intervals import student_t
from specview.sessions.model.race import DrafterRace, RaceCounts
from specview.sessions.model.segment import Segment
from specview.sessions.model.session import Session
from specview.sessions.model.settings import Sampling
from specview.sessions.speed.sweep_command import LiveStart, sweep_command
from specview.sessions.text.figures import plural
from specview.sessions.whatif.answers import RecordedAnswers
from specview.sessions.whatif.guesses import tally_of
from specview.sessions.whatif.rows import SAMPLED, WhatIfRow, doubts_of, segment_for
from specview.sessions.whatif.sample import FEWEST_TOKENS, TextSample
from specview.sessions.whatif.settings import RacePlace
from specview.sessions.whatif.verdict import (
    NOT_A_SPEEDUP,
    PLAIN_DECODING,
    WORTH_MEASURING,
    WhatIf,
    worth_measuring,
)

_FEWEST_CONVERSATIONS = 3
_NO_DRAFT = (0, 0)  # the outcome of a round that drafted nothing
_MOST_CONFIRMED = 3  # each costs a sweep several launches


@dataclass(frozen=True)
class RaceRanking:
    """The racing drafters at one k, the best first."""

    race: DrafterRace
    k: int
    order: list[int]  # for each row, its drafter's index in the race
    table: WhatIf
    close: list[WhatIfRow]  # those that the leader is not clearly ahead of

    @property
    def rows(self) -> list[WhatIfRow]:
        return self.table.rows

    @property
    def decided(self) -> bool:
        return not (self.table.why_undecided or self.close)

    @property
    def subject(self) -> str:
        return f"{plural(self.race.answers, 'answer')}, {plural(self.race.total.tokens, 'token')}"

    @property
    def headline(self) -> tuple[str, str]:
        """The answer, and what it does not say."""
        if not self.race.total.tokens:
            return "No answer has been raced yet.", "Every drafter is scored on the same answers."
        best = self.rows[0]
        name = self.table.name(best)
        about = "" if best.exact else "about "
        gives = f"{about}{best.per_round:.2f} tokens a round at k={self.k}"
        if self.table.why_undecided:
            return f"Undecided: {name} leads so far, with {gives}.", self.table.why_undecided
        if best.per_round < WORTH_MEASURING:
            return f"None would help: {name} gives only {gives}.", PLAIN_DECODING
        if self.close:
            *others, last = map(self.table.name, self.close)
            rivals = f"{', '.join(others)} and {last} are" if others else f"{last} is"
            return f"Undecided: {name} leads, with {gives}.", f"{rivals} too close to call."
        return f"{name} drafts best, with {gives}.", NOT_A_SPEEDUP

    @property
    def picks(self) -> list[WhatIfRow]:
        """The rows to measure: the runner-up too, since its rounds may cost less."""
        if self.race.total.tokens < FEWEST_TOKENS:
            return []
        count = min(max(1 + len(self.close), 2), _MOST_CONFIRMED)
        return worth_measuring(self.rows[:count])

    def command(self, recording: str | None, live: LiveStart | None = None) -> str | None:
        """The sweep that would confirm the picks. `recording` is a file that has the requests."""
        if not self.picks:
            return None
        draftings = [row.drafting for row in self.picks]
        ks = {self.k, (self.k + 1) // 2}
        launch = self.table.answers.launch
        return sweep_command(self.race.model, draftings, ks, launch, recording, live)


def race_ranking(
    session: Session, k: int | None = None, *, intervals: bool = True
) -> RaceRanking | None:
    """Ranks the session's race at that k, by default the launched one. None if there is no race.

    The figures' intervals take a pass over every answer. Without them the cost is constant.
    """
    race = session.race
    if race is None:
        return None
    k = min(k or race.k, race.k)
    sampling = None if race.sampled else Sampling()
    segments = [
        segment_for(replace(drafting, k=k), race.model, sampling) for drafting in race.drafters
    ]
    counted = _counts_by_answer(session, race) if intervals else [(0, 0, race.total)]
    for request, conversation, counts in counted:
        for drafter, segment in enumerate(segments):
            tally = tally_of(counts.outcomes(drafter, k))
            segment.add_answer(request, tally, counts.rounds(drafter, k), counts.tokens)
            segment.note_conversation(request, conversation)
    order = sorted(range(len(segments)), key=lambda drafter: race.total.rounds(drafter, k))
    rows = [_row(race, drafter, segments[drafter]) for drafter in order]
    close = []
    for rival, row in zip(order[1:], rows[1:], strict=True):
        if not _is_clearly_ahead(race, k, order[0], rival):
            close.append(row)
    notes = doubts_of(rows)
    if any(race.total.outcomes(drafter, k)[_NO_DRAFT] for drafter in order):
        notes.append("Only tok/round counts the rounds in which a drafter had no draft.")
    if race.number > 1:
        notes.append("The drafters or their k changed, so only the last race is shown.")
    answers = RecordedAnswers([], session.launches.get(race.launch), Counter(), race.model)
    table = WhatIf(
        rows, [], answers, notes, TextSample({}, frozenset()), _why_undecided(race), None
    )
    return RaceRanking(race, k, order, table, close)


def _counts_by_answer(session: Session, race: DrafterRace) -> Iterator[tuple[int, int, RaceCounts]]:
    """Yields the request, the conversation and the counts of each answer in the race."""
    for request in session.requests.values():
        if request.race == race.number:
            answer = race.new_answer()
            for event in request.race_drafts:
                answer.add(event)
            yield request.id, request.conversation, answer.counts


def _row(race: DrafterRace, drafter: int, segment: Segment) -> WhatIfRow:
    doubts = []
    if doubt := RacePlace(race, drafter).doubt_at(segment.drafting.k or 0):
        doubts.append(doubt)
    if race.sampled:
        doubts.append(SAMPLED)
    return WhatIfRow(segment.drafting, figures_of(Session(), segment), tuple(doubts))


def _why_undecided(race: DrafterRace) -> str:
    """Why the race is too short to choose by. Empty if it is long enough."""
    conversations = len(race.paired[0])
    if conversations < _FEWEST_CONVERSATIONS:
        unit = "different, finished answers"
        if race.distinct_answers > conversations:
            unit = "separate conversations"
        return f"A choice takes {_FEWEST_CONVERSATIONS} {unit}, and it has {conversations}."
    if race.distinct_tokens < FEWEST_TOKENS:
        return f"A choice takes {FEWEST_TOKENS} tokens, and it has {race.distinct_tokens}."
    return ""


def _is_clearly_ahead(race: DrafterRace, k: int, leader: int, rival: int) -> bool:
    """A paired t-test on the rounds of each conversation, at 95% for all the rivals together."""
    saved = race.paired[k - 1].rounds_saved(leader, rival)
    if len(saved) < _FEWEST_CONVERSATIONS:
        return False
    mean = fmean(saved)
    variance = sum((rounds - mean) ** 2 for rounds in saved) / (len(saved) - 1)
    variance = max(variance, 1.0)  # rounds are whole, so a few answers can agree by chance
    quantile = student_t(len(saved) - 1, checks=len(race.drafters) - 1)
    return mean > quantile * math.sqrt(variance / len(saved))
