"""Where a drafter fails: acceptance split by prompt, place and kind of text.

It takes one pass over the rounds, which can be done a little at a time.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import StrEnum

from specview.sessions.acceptance.intervals import Estimate, proportion
from specview.sessions.acceptance.rejections import (
    Kind,
    Miss,
    Place,
    Ranking,
    Reader,
    kind_of,
    miss_of,
)
from specview.sessions.model.events import Round
from specview.sessions.model.request import Request
from specview.sessions.model.segment import Segment
from specview.sessions.model.session import Session
from specview.sessions.model.settings import MIXED_SAMPLING, Sampling
from specview.sessions.model.tally import ratio
from specview.sessions.model.traffic import SettingTraffic

_OPENS_THINKING = ("<think>", "<thinking>", "[THINK]", "<|channel>", "<|channel|>analysis")
_ENDS_THINKING = ("</think>", "</thinking>", "[/THINK]", "<channel|>", "<|channel|>final")
_FENCE = "```"
_MARKS = (*_OPENS_THINKING, *_ENDS_THINKING, _FENCE)
_MARK = re.compile("|".join(map(re.escape, _MARKS)))
_LONGEST_MARK = max(map(len, _MARKS))
# The rounds of one answer that fall in the same row of every split.
_Stretches = dict[tuple[int, int, bool, bool], "Row"]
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
                self.thinking, self.code = mark[0] in _OPENS_THINKING, False
        self._tail = text[end:][-_LONGEST_MARK:]


class Split(StrEnum):
    PROMPT = "prompt"
    CATEGORY = "category"
    SAMPLING = "sampling"
    POSITION = "position in the answer"
    CONTEXT = "context length"
    THINKING = "thinking or answer"
    CODE = "code or prose"


@dataclass(slots=True)
class Row:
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
            self.place, self.rejected = rejection, True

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
class Group:
    """The rejections of one kind of wanted token, or of one kind of miss."""

    label: str
    place: Place  # the first
    count: int = 0
    misses: Counter[Miss | None] = field(default_factory=Counter)

    def share(self, miss: Miss) -> float | None:
        """Of those whose probabilities were recorded."""
        return ratio(self.misses[miss], self.count - self.misses[None])


class Breakdown:
    """Of one setting's traffic, since acceptance under different settings does not add up."""

    def __init__(self, session: Session, traffic: SettingTraffic) -> None:
        self.rounds = 0  # read so far, with or without a draft
        self.ranking = Ranking(session, _PAIRS_KEPT)
        self.offered: Counter[str] = Counter()  # by kind: the tokens that met a guess
        self.traffic = traffic
        self._session = session
        self._rows: dict[Split, dict[object, Row]] = defaultdict(dict)
        self._groups: dict[Kind | Miss, Group] = {}

    def steps(self) -> Iterator[None]:
        """Reads the session as it stands, pausing every few milliseconds of work."""
        timed = self.traffic.whole.timed
        for request_id in sorted(timed.answers if timed else ()) or self._session.requests.ids[:]:
            request = self._session.requests[request_id]
            ours = [number for number in request.segments if number in self.traffic.segments]
            if ours:
                yield from self._read(request, self.traffic.segments[ours[0]])

    def rows(self, split: Split) -> list[Row]:
        """Lengths in their order; anything else with the lowest acceptance first."""
        rows = self._rows[split]
        if split in (Split.POSITION, Split.CONTEXT):
            return sorted(rows.values(), key=lambda row: (len(row.label), row.label))
        return sorted(rows.values(), key=lambda row: row.rate)

    def groups(self, by: type[Kind] | type[Miss]) -> list[Group]:
        """Misses from the nearest to the farthest, and kinds with the most rejections first."""
        found = [self._groups[key] for key in by if key in self._groups]
        return found if by is Miss else sorted(found, key=lambda group: -group.count)

    def _read(self, request: Request, segment: Segment) -> Iterator[None]:
        kind, position, reader = TextKind(request.started.thinking), 0, Reader(request.id)
        prompt_tokens = request.started.prompt_tokens or 0
        stretches: _Stretches = {}
        has_text = False
        for index, round_ in enumerate(request.rounds):
            if round_.segment in self.traffic.segments:
                self.rounds += 1
                if round_.drafted and not round_.estimated:
                    bands = _band(position), _band(prompt_tokens + position)
                    key, place = (*bands, kind.thinking, kind.code), (request.id, index)
                    stretch = stretches.get(key) or stretches.setdefault(key, Row("", place))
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
        self._add_answer(request, _sampling_label(request, segment), stretches, has_text)

    def _group(self, reader: Reader, round_: Round, rejection: Place | None) -> None:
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
                group = self._groups.setdefault(key, Group(key.value, rejection))
                group.count += 1
                group.misses[miss] += 1

    def _add_answer(
        self, request: Request, sampling: str | None, stretches: _Stretches, text: bool
    ) -> None:
        prompt = request.prompt
        for (position, context, thinking, code), stretch in stretches.items():
            labels = {
                Split.PROMPT: prompt.text or f"request {request.id}",
                Split.CATEGORY: prompt.category,
                Split.SAMPLING: sampling,
                Split.POSITION: _band_label(position),
                Split.CONTEXT: request.started.prompt_tokens is not None and _band_label(context),
                Split.THINKING: text and ("thinking" if thinking else "answer"),
                Split.CODE: text and ("code" if code else "prose"),
            }
            rejection = stretch.place if stretch.rejected else None
            for split, label in labels.items():
                if isinstance(label, str):
                    row = self._rows[split].setdefault(label, Row(label, stretch.place))
                    row.add(stretch.rounds, stretch.drafted, stretch.accepted, rejection)
                    if request.id in row.answers or len(row.answers) < _ANSWERS_KEPT:
                        hits, tries = row.answers.get(request.id, (0, 0))
                        row.answers[request.id] = hits + stretch.accepted, tries + stretch.drafted


def breakdown(session: Session, traffic: SettingTraffic) -> Breakdown:
    found = Breakdown(session, traffic)
    for _ in found.steps():
        pass
    return found


def traffic_with_drafts(session: Session) -> list[SettingTraffic]:
    """The settings that drafted, and whose single rounds are known."""
    return [
        traffic for traffic in session.traffic if traffic.whole.all_rounds and traffic.tally.drafted
    ]


def _sampling_label(request: Request, segment: Segment) -> str | None:
    """A sweep's segment can hold several samplings, and then each prompt states its own."""
    if segment.started.sampling:
        return segment.sampling_label
    stated = isinstance(request.prompt.body.get("temperature"), int | float)
    if segment.sampling_label == MIXED_SAMPLING and stated:
        return request.prompt.sampling(Sampling()).label
    return None


def _band(tokens: int) -> int:
    return max(tokens.bit_length(), _FIRST_BAND)


def _band_label(band: int) -> str:
    return f"{0 if band == _FIRST_BAND else 1 << (band - 1):,}–{(1 << band) - 1:,}"
