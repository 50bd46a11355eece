"""The draft tokens that the target refused: the commonest, their kinds, and how near they came."""

from dataclasses import dataclass, field
from enum import StrEnum
from functools import lru_cache
from heapq import nlargest

from specview.sessions.acceptance.configuration import runs_on_transformers
from specview.sessions.model.events import Round
from specview.sessions.model.session import Session
from specview.sessions.model.traffic import SettingTraffic

Place = tuple[int, int]  # a request's id, and the index of one of its rounds
_NEAR_TIE, _FAR_OFF = 1 / 2, 1 / 10  # the draft's probability, over that of the target's favourite
_SURE = 0.5
_LEAD_IN = 24  # characters: the same rejection after the same ones is a loop come round again
_ANSWERS_FOLLOWED = 200
_PAIRS_KEPT_LIVE = 4000


class TokenKind(StrEnum):
    """What sort of text a token is."""

    WORD = "start of a word"
    PIECE = "rest of a word"
    NUMBER = "number"
    PUNCTUATION = "punctuation"
    SPACE = "space or line break"
    SPECIAL = "special token"
    BYTES = "part of a character"


class MissKind(StrEnum):
    """How near a rejected token came, from the nearest to the farthest."""

    NEAR_TIE = "near-tie"
    UNSURE = "target unsure"
    RUNNER_UP = "runner-up"
    BLUNDER = "blunder"


@lru_cache(maxsize=1 << 14)
def kind_of(text: str, before: str, special: bool) -> TokenKind:
    """Classifies a token's text. `before` is the character before it."""
    if special:
        return TokenKind.SPECIAL
    if not text or "\ufffd" in text:
        return TokenKind.BYTES
    if text.isspace():
        return TokenKind.SPACE
    if any(map(str.isalpha, text)):
        in_word = before.isupper() or before.islower()  # not in scripts that have no spaces
        return TokenKind.PIECE if in_word and text[0].isalpha() else TokenKind.WORD
    return TokenKind.NUMBER if any(map(str.isdigit, text)) else TokenKind.PUNCTUATION


def miss_of(round_: Round) -> MissKind | None:
    """How near a round's rejected token came. None without the target's probabilities."""
    at = round_.accepted
    drafted = round_.target_probs[at] if at < len(round_.target_probs) else None
    top = round_.target_top[at] if at < len(round_.target_top) else ()
    # Under sampling, the token that the target drew need not be its favourite.
    favourite = top[0].probability if top else round_.token_prob
    if drafted is None or favourite is None:
        return None
    if drafted >= _NEAR_TIE * favourite:
        return MissKind.NEAR_TIE
    if favourite < _SURE:
        return MissKind.UNSURE
    return MissKind.BLUNDER if drafted < _FAR_OFF * favourite else MissKind.RUNNER_UP


def is_filler(session: Session, round_: Round, previous: Round | None) -> bool:
    """Whether the rejected token was no guess. `previous` is the same request's round before.

    Where n-gram or suffix has no match, or its match runs out, vLLM fills the rest of the draft
    with the last token, and counts that as drafted. The built-in engine leaves it short.
    """
    segment, at = session.segments[round_.segment], round_.accepted
    if not (segment.drafting.copies_from_text and previous and round_.has_rejection):
        return False
    tail = round_.draft_ids[at:]
    if set(tail) != {previous.token_id} or runs_on_transformers(session.launch_of(segment)):
        return False
    # An n-gram match that runs out ends in the last token itself, and that one is a guess.
    repeats = at == 0 or round_.draft_ids[at - 1] == previous.token_id
    return repeats or (segment.drafting.method == "suffix" and len(tail) > 1)


@dataclass(slots=True)
class Rejection:
    """A drafted token and the one that the target wanted instead, with how often."""

    drafted: str
    wanted: str
    place: Place  # the first
    count: int = 0
    answers: int = 0
    fresh: int = 0  # the count without a loop's repeats


@dataclass(slots=True)
class AnswerCursor:
    """A position in one answer, with what was met on the way there."""

    request: int
    index: int = 0
    previous: Round | None = None
    lead_in: str = ""
    pairs: set[tuple[str, str]] = field(default_factory=set)
    situations: set[int] = field(default_factory=set)

    def text_before_verdict(self, round_: Round) -> str:
        """The last characters of the answer before the target's token of this round."""
        return (self.lead_in + "".join(round_.draft_text[: round_.accepted]))[-_LEAD_IN:]

    def wanted_kind(self, round_: Round) -> TokenKind | None:
        if round_.token_id is None and not round_.token_text:
            return None
        before = self.text_before_verdict(round_)[-1:]
        return kind_of(round_.token_text, before, round_.drafted in round_.special)

    def move_past(self, round_: Round) -> None:
        self.lead_in = self.text_before_verdict(round_) + round_.token_text
        self.index += 1
        self.previous = round_


class RejectionRanking:
    """Counts pairs of a drafted and a wanted token. Those in the most answers rank first."""

    def __init__(self, session: Session, pairs_kept: int) -> None:
        self.rounds = 0  # those with a draft
        self.rejected = 0  # without filler
        self.no_match = 0  # rounds whose whole draft was filler
        self._session, self._pairs_kept = session, pairs_kept
        self._pairs: dict[tuple[str, str], Rejection] = {}

    def top(self, count: int) -> list[Rejection]:
        return nlargest(count, self._pairs.values(), key=lambda pair: (pair.answers, pair.fresh))

    def add(self, reader: AnswerCursor, round_: Round) -> bool:
        """Takes the round that the reader stands before. True if a guess was rejected in it."""
        self.rounds += 1
        if not round_.has_rejection:
            return False
        if is_filler(self._session, round_, reader.previous):
            if round_.accepted == 0:
                self.no_match += 1
            return False
        self.rejected += 1
        if len(round_.draft_text) > round_.accepted:
            self._count(reader, round_)
        return True

    def _count(self, reader: AnswerCursor, round_: Round) -> None:
        pair = (round_.draft_text[round_.accepted], round_.token_text)
        if pair not in self._pairs:
            if len(self._pairs) >= self._pairs_kept:
                commonest = self.top(self._pairs_kept // 2)
                self._pairs = {
                    (rejection.drafted, rejection.wanted): rejection for rejection in commonest
                }
            self._pairs[pair] = Rejection(*pair, (reader.request, reader.index))
        rejection = self._pairs[pair]
        situation = hash((pair, reader.text_before_verdict(round_)))
        rejection.count += 1
        if pair not in reader.pairs or not rejection.answers:
            rejection.answers += 1
        if situation not in reader.situations:
            rejection.fresh += 1
        reader.pairs.add(pair)
        reader.situations.add(situation)


class LiveRanking:
    """Follows a session at a bounded cost a call. Far behind, it leaves older answers out."""

    def __init__(self) -> None:
        self._ranking: RejectionRanking | None = None
        self._following: tuple[Session, SettingTraffic | None] | None = None
        self._readers: dict[int, AnswerCursor] = {}
        self._requests_met = 0

    @property
    def behind(self) -> bool:
        """Whether there are rounds that `catch_up` has yet to read."""
        if self._following is None:
            return False
        session, _ = self._following
        return any(
            reader.index < len(session.requests[reader.request].rounds)
            for reader in self._readers.values()
        )

    def catch_up(
        self, session: Session, traffic: SettingTraffic | None, rounds: int = 150
    ) -> RejectionRanking:
        """Reads at most that many new rounds.

        It starts again for another session, as after a seek, and for another setting.
        """
        if self._ranking is None or self._following != (session, traffic):
            self._ranking = RejectionRanking(session, _PAIRS_KEPT_LIVE)
            self._following = session, traffic
            self._readers = {}
            self._requests_met = 0
        self._follow_newest_answers(session)
        for reader in list(self._readers.values()):
            request = session.requests[reader.request]
            if traffic and traffic.served(request.segments):
                for round_ in request.rounds[reader.index : reader.index + rounds]:
                    if (
                        round_.segment in traffic.segments
                        and round_.drafted
                        and not round_.estimated
                    ):
                        self._ranking.add(reader, round_)
                    reader.move_past(round_)
                    rounds -= 1
            elif reader.index < len(request.rounds):  # another setting's rounds are skipped
                reader.index = len(request.rounds)
                reader.previous = request.rounds[-1]
            if request.ended and reader.index == len(request.rounds):
                del self._readers[reader.request]
        return self._ranking

    def _follow_newest_answers(self, session: Session) -> None:
        ids = session.requests.ids
        for number in ids[max(self._requests_met, len(ids) - _ANSWERS_FOLLOWED) :]:
            self._readers[number] = AnswerCursor(number)
        self._requests_met = len(ids)
        for number in list(self._readers)[:-_ANSWERS_FOLLOWED]:
            del self._readers[number]
