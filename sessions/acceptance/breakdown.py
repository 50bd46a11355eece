"""Where a drafter fails: acceptance split by request, place and kind of text.

It takes one pass over the rounds, which can be done a little at a time.
"""

import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property

from specview.sessions.acceptance.groups import group_of, sampling_of
from specview.sessions.acceptance.intervals import Estimate, proportion
from specview.sessions.acceptance.rejections import (
    AnswerCursor,
    MissKind,
    Place,
    RejectionRanking,
    TokenKind,
    kind_of,
    miss_of,
)
from specview.sessions.model.events import Round
from specview.sessions.model.request import Request
from specview.sessions.model.segment import Segment
from specview.sessions.model.session import Session
from specview.sessions.model.tally import Tally, ratio
from specview.sessions.model.traffic import SettingTraffic

_OPENS_THINKING = ("<think>", "<thinking>", "[THINK]", "<|channel>", "<|channel|>analysis")
_ENDS_THINKING = ("</think>", "</thinking>", "[/THINK]", "<channel|>", "<|channel|>final")
_FENCE = "```"
_MARKS = (*_OPENS_THINKING, *_ENDS_THINKING, _FENCE)
_MARK = re.compile("|".join(map(re.escape, _MARKS)))
_LONGEST_MARK = max(map(len, _MARKS))
# The rounds of one answer that fall in the same row of every split.
_Stretches = dict[tuple[int, int, bool, bool], "BreakdownRow"]
_ROUNDS_A_STEP = 500
_FIRST_BAND = 5  # the first 2**5 tokens share a row; each later row is twice as wide
_PAIRS_KEPT = 200_000
_ANSWERS_KEPT = 400


class TextKind:
    """Follows an answer to tell thinking from answer, and code from prose."""

    def __init__(self, thinking: bool) -> None:
        self.thinking = thinking
        self.code = False  # inside a Markdown fence
        self._tail = ""  # a mark can be split over tokens

    def read(self, text: str) -> None:
        text, end = self._tail + text, 0
        for mark in _MARK.finditer(text):
            end = mark.end()
            if mark[0] == _FENCE:
                self.code = not self.code
            elif not self.code or (self.thinking and mark[0] in _ENDS_THINKING):
                self.thinking = mark[0] in _OPENS_THINKING
                self.code = False
        self._tail = text[end:][-_LONGEST_MARK:]


class Split(StrEnum):
    """The ways in which a setting's rounds can be divided."""

    PROMPT = "prompt"
    CATEGORY = "category"
    SAMPLING = "sampling"
    KIND = "kind"
    TEMPERATURE = "temperature"
    TURN = "turn"
    POSITION = "position in the answer"
    CONTEXT = "context length"
    THINKING = "thinking or answer"
    CODE = "code or prose"


@dataclass(slots=True)
class BreakdownRow:
    """The acceptance of one part of a split, such as one prompt or one range of positions."""

    label: str
    place: Place  # its first rejection, else its first round
    rejected: bool = False
    rounds: int = 0
    drafted: int = 0
    accepted: int = 0
    answers: dict[int, tuple[int, int]] = field(default_factory=dict)  # accepted and drafted

    def add(self, rounds: int, drafted: int, accepted: int, rejection: Place | None) -> None:
        self.rounds += rounds
        self.drafted += drafted
        self.accepted += accepted
        if rejection and not self.rejected:
            self.place = rejection
            self.rejected = True

    @property
    def rate(self) -> float:
        return self.accepted / self.drafted

    @property
    def estimate(self) -> Estimate | None:
        answers = list(self.answers.values())
        return proportion(self.accepted, self.drafted, answers, self.drafted / self.rounds)

    @property
    def length(self) -> float:
        return 1 + self.accepted / self.rounds


@dataclass(slots=True)
class RejectionGroup:
    """The rejections of one kind of wanted token, or of one kind of miss."""

    label: str
    place: Place  # the first
    count: int = 0
    misses: Counter[MissKind | None] = field(default_factory=Counter)

    def share(self, miss: MissKind) -> float | None:
        """That miss's share of the rejections whose probabilities were recorded."""
        return ratio(self.misses[miss], self.count - self.misses[None])


class Breakdown:
    """The splits of one setting's traffic. Acceptance does not add up across settings."""

    def __init__(self, session: Session, traffic: SettingTraffic, in_full: bool = True) -> None:
        """Without `in_full` it reads only totals, which split by whole requests alone."""
        self._in_full = in_full
        self.rounds = 0  # read so far, with or without a draft
        self.ranking = RejectionRanking(session, _PAIRS_KEPT)
        self.offered: Counter[str] = Counter()  # by kind: the tokens that met a guess
        self.traffic = traffic
        self._session = session
        self._rows: dict[Split, dict[object, BreakdownRow]] = defaultdict(dict)
        self._groups: dict[TokenKind | MissKind, RejectionGroup] = {}

    def steps(self, shuffled: bool = False) -> Iterator[None]:
        """Reads the session as it stands, pausing every few milliseconds of work.

        A reader that may stop early wants the requests `shuffled`, so that it has a fair sample.
        """
        timed = self.traffic.whole.timed
        if timed and timed.answers:
            request_ids = sorted(timed.answers)
        else:
            request_ids = self._session.requests.ids[:]
        if shuffled:
            random.Random(0).shuffle(request_ids)
        for request_id in request_ids:
            request = self._session.requests[request_id]
            segment = self.traffic.first_segment_of(request.segments)
            if segment is None:
                continue
            if self._in_full and not request.outline.totals_only:
                yield from self._read(request, segment)
            else:
                self._read_totals(request, segment)
                yield

    def rows(self, split: Split) -> list[BreakdownRow]:
        """The rows of a split: ranges of length in order, others the lowest acceptance first."""
        rows = self._rows[split]
        if split in (Split.POSITION, Split.CONTEXT):
            return sorted(rows.values(), key=lambda row: (len(row.label), row.label))
        return sorted(rows.values(), key=lambda row: row.rate)

    def groups(self, by: type[TokenKind] | type[MissKind]) -> list[RejectionGroup]:
        """Misses from the nearest to the farthest, and kinds with the most rejections first."""
        groups = [self._groups[key] for key in by if key in self._groups]
        if by is TokenKind:
            groups.sort(key=lambda group: -group.count)
        return groups

    @cached_property
    def _answers(self) -> dict[int, Tally]:
        return self.traffic.whole.counted_answers()

    def _read_totals(self, request: Request, segment: Segment) -> None:
        tally = request.tally
        if not self.traffic.segments.keys() >= set(request.segments):  # k changed in mid-answer
            tally = self._answers.get(request.id, Tally())
        self.rounds += tally.rounds
        if tally.drafted:
            whole = BreakdownRow("", (request.id, 0))
            whole.add(tally.rounds, tally.drafted, tally.accepted, None)
            self._add_to_rows(request.id, _request_labels(request, segment), whole)

    def _read(self, request: Request, segment: Segment) -> Iterator[None]:
        kind = TextKind(request.outline.thinking)
        reader = AnswerCursor(request.id)
        position = 0  # in the answer
        prompt_tokens = request.outline.prompt_tokens or 0
        stretches: _Stretches = {}
        has_text = False
        for index, round_ in enumerate(request.rounds):
            if round_.segment in self.traffic.segments:
                self.rounds += 1
                if round_.drafted and not round_.estimated:
                    place = request.id, index
                    key = _band(position), _band(prompt_tokens + position), kind.thinking, kind.code
                    if key not in stretches:
                        stretches[key] = BreakdownRow("", place)
                    stretch = stretches[key]
                    rejection = place if self.ranking.add(reader, round_) else None
                    stretch.add(1, round_.drafted, round_.accepted, rejection)
                    self._group(reader, round_, rejection)
            if round_.token_text or round_.draft_text:
                has_text = True
                kind.read("".join(round_.draft_text[: round_.accepted]) + round_.token_text)
            position += round_.kept
            reader.move_past(round_)
            if index % _ROUNDS_A_STEP == 0:
                yield
        if stretches:
            self._add_answer(request, segment, stretches, has_text)

    def _group(self, reader: AnswerCursor, round_: Round, rejection: Place | None) -> None:
        before = reader.lead_in
        for at, text in enumerate(round_.draft_text[: round_.accepted]):
            self.offered[kind_of(text, before[-1:], at in round_.special)] += 1
            before = text
        if rejection is None:
            return
        if wanted := reader.wanted_kind(round_):
            self.offered[wanted] += 1
        miss = miss_of(round_)
        for key in (wanted, miss):
            if key:
                group = self._groups.get(key)
                if group is None:
                    group = self._groups[key] = RejectionGroup(key.value, rejection)
                group.count += 1
                group.misses[miss] += 1

    def _add_answer(
        self, request: Request, segment: Segment, stretches: _Stretches, has_text: bool
    ) -> None:
        of_request = _request_labels(request, segment)
        of_request[Split.PROMPT] = request.prompt.text or f"request {request.id}"
        for (position, context, thinking, code), stretch in stretches.items():
            labels = of_request | {Split.POSITION: _band_label(position)}
            if request.outline.prompt_tokens is not None:
                labels[Split.CONTEXT] = _band_label(context)
            if has_text:
                labels[Split.THINKING] = "thinking" if thinking else "answer"
                labels[Split.CODE] = "code" if code else "prose"
            self._add_to_rows(request.id, labels, stretch)

    def _add_to_rows(
        self, request: int, labels: dict[Split, str | None], stretch: BreakdownRow
    ) -> None:
        rejection = stretch.place if stretch.rejected else None
        for split, label in labels.items():
            if label is not None:
                row = self._rows[split].get(label)
                if row is None:
                    row = self._rows[split][label] = BreakdownRow(label, stretch.place)
                row.add(stretch.rounds, stretch.drafted, stretch.accepted, rejection)
                if request in row.answers or len(row.answers) < _ANSWERS_KEPT:
                    hits, tries = row.answers.get(request, (0, 0))
                    row.answers[request] = hits + stretch.accepted, tries + stretch.drafted


def breakdown(session: Session, traffic: SettingTraffic) -> Breakdown:
    """Reads the whole breakdown at once."""
    result = Breakdown(session, traffic)
    for _ in result.steps():
        pass
    return result


def traffic_with_drafts(session: Session) -> list[SettingTraffic]:
    """The settings that drafted, and whose single rounds are known."""
    return [
        traffic for traffic in session.traffic if traffic.whole.all_rounds and traffic.tally.drafted
    ]


def _request_labels(request: Request, segment: Segment) -> dict[Split, str | None]:
    """The rows that a whole request falls in, even one that was kept as totals."""
    sampling = sampling_of(request, segment)
    group = group_of(request, segment)
    return {
        Split.CATEGORY: request.outline.prompt.category,
        Split.SAMPLING: sampling.label if sampling else None,
        Split.KIND: group.kind,
        Split.TEMPERATURE: group.temperature,
        Split.TURN: group.turn,
    }


def _band(tokens: int) -> int:
    """The row that a length falls in. Band n ends just below 2**n tokens."""
    return max(tokens.bit_length(), _FIRST_BAND)


def _band_label(band: int) -> str:
    first = 0 if band == _FIRST_BAND else 2 ** (band - 1)
    return f"{first:,}–{2**band - 1:,}"
