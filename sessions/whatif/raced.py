"""A race's drafts, as the what-if takes them: as drafters to replay, and as rounds to draw."""

from collections import deque
from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from specview.sessions.model.events import RaceDrafts, Round, ScoredDraft, SegmentStarted
from specview.sessions.model.race import DrafterRace
from specview.sessions.model.request import Request
from specview.sessions.model.session import Launch, Session
from specview.sessions.model.tokens import NO_TEXT, Token, stream_of
from specview.sessions.whatif.answers import UNKNOWN_TOKEN, RecordedAnswer, RecordedAnswers
from specview.sessions.whatif.guesses import LONGEST_DRAFT, Guesser, Guesses
from specview.sessions.whatif.settings import DrafterFamily, RacePlace

_NO_DRAFT = ScoredDraft(0, 0)


def is_raced_whole(race: DrafterRace, request: Request) -> bool:
    return request.race == race.number and len(request.race_drafts) == request.tokens - 1


def raced_families(session: Session, answers: RecordedAnswers) -> list[DrafterFamily]:
    """The race's model drafters, if some answer was raced whole. Copying ones are replayed anew."""
    race = session.race
    if not (race and any(is_raced_whole(race, answer.request) for answer in answers.answers)):
        return []
    return [
        DrafterFamily(
            replace(drafting, k=None), partial(_guesser, drafter), raced=RacePlace(race, drafter)
        )
        for drafter, drafting in enumerate(race.drafters)
        if not drafting.copies
    ]


def _guesser(drafter: int) -> Guesser:
    def guess(answer: RecordedAnswer, ks: Sequence[int]) -> dict[int, Guesses]:
        drafts = [""] * len(answer.tokens)
        for event in answer.request.race_drafts:
            draft, at = event.drafts[drafter], event.position
            right = answer.tokens[at : at + draft.accepted]
            drafts[at] = right.ljust(draft.drafted, UNKNOWN_TOKEN)[:LONGEST_DRAFT]
        return dict.fromkeys(ks, Guesses(answer.tokens, drafts))

    return guess


class AnswerAsDrafted:
    """One answer with the rounds that a racing drafter would have made of it.

    `session` holds just that answer, for whatever draws real ones. It is never recorded.
    """

    def __init__(self, launch: Launch | None, place: RacePlace, k: int, request: Request) -> None:
        self._race_number, self._drafter, self._k = place.race.number, place.drafter, k
        drafting = replace(place.race.drafters[place.drafter], k=k)
        self.session = Session()
        if launch:
            self.session.apply(replace(launch.started, launch=0))
        self.session.apply(SegmentStarted(0, 0, 0, drafting))
        self.session.apply(request.started)
        self._position = 0  # where its next round starts
        self._tokens: deque[Token] = deque()  # of the answer, from there on
        self._rounds_read = 0
        self._drafts_read = 0
        self._last_token: Token | None = None

    def catch_up(self, request: Request, most_rounds: int | None = None) -> bool:
        """Adds the rounds that are known by now. Returns True if `most_rounds` left some out."""
        added = 0
        while round_ := self._next_round(request):
            self.session.apply(round_)
            added += 1
            if added == most_rounds:
                return True
        if request.ended:
            self.session.apply(request.ended)
        return False

    def _next_round(self, request: Request) -> Round | None:
        event = self._next_drafts(request)
        if event is None and self._position and not request.ended:
            return None  # the answer has yet to decide the drafts here
        draft = _NO_DRAFT  # the prefill's token, or one from while a drafter was in use
        if event and event.position == self._position:
            draft = event.drafts[self._drafter]
        drafted, accepted = min(draft.drafted, self._k), min(draft.accepted, self._k)
        self._read_tokens(request, accepted + 1)
        if not self._tokens or (len(self._tokens) <= accepted and not request.ended):
            return None
        kept = [self._tokens.popleft() for _ in range(min(accepted + 1, len(self._tokens)))]
        self._position += len(kept)
        draft = ScoredDraft(drafted, min(accepted, len(kept)), draft.wrong_text)
        before, self._last_token = self._last_token, kept[-1]
        return _round_of(request.id, draft, kept, before)

    def _next_drafts(self, request: Request) -> RaceDrafts | None:
        """The first drafts at or after the position."""
        while request.race == self._race_number and self._drafts_read < len(request.race_drafts):
            event = request.race_drafts[self._drafts_read]
            if event.position >= self._position:
                return event
            self._drafts_read += 1
        return None

    def _read_tokens(self, request: Request, count: int) -> None:
        while len(self._tokens) < count and self._rounds_read < len(request.rounds):
            round_ = request.rounds[self._rounds_read]
            self._tokens.extend(token for token in stream_of(round_) if token.kept)
            self._rounds_read += 1


def _round_of(request: int, draft: ScoredDraft, kept: list[Token], before: Token | None) -> Round:
    """`kept` are the round's tokens of the answer, and `before` is the one that precedes them."""
    drafted, accepted = draft.drafted, draft.accepted
    right = kept[:accepted]
    own = kept[accepted] if accepted < len(kept) else None  # the target's token
    texts = [NO_TEXT if token.text is None else token.text for token in right]
    ids = [token.token_id or 0 for token in right]
    for text in [*draft.wrong_text, *[NO_TEXT] * drafted][: drafted - accepted]:
        texts.append(text or NO_TEXT)
        # A wrong token's id is not recorded. It matters only in vLLM's filler, which repeats.
        repeated = before.token_id if before and before.text == text else None
        ids.append(ord(UNKNOWN_TOKEN) if repeated is None else repeated)
    places = (*range(accepted), drafted)
    return Round(
        0,
        request,
        0,
        drafted=drafted,
        accepted=accepted,
        cut=0 if own else 1,
        draft_ids=tuple(ids),
        draft_text=tuple(texts),
        token_id=own.token_id if own else None,
        token_text=own.text if own and own.text else "",
        special=tuple(at for at, token in zip(places, kept, strict=False) if token.special),
    )
