"""A race's drafts, as the what-if takes them: as drafters to replay, and as rounds to draw.

Token ids are in strings here, one character each: see answers.py.
"""

from collections import deque
from collections.abc import Iterator, Sequence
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
    families = []
    for drafter, drafting in enumerate(race.drafters):
        if not drafting.copies_from_text:
            guesser = partial(_guesser, drafter)
            place = RacePlace(race, drafter)
            families.append(DrafterFamily(replace(drafting, k=None), guesser, raced=place))
    return families


def _guesser(drafter: int) -> Guesser:
    def guess(answer: RecordedAnswer, ks: Sequence[int]) -> dict[int, Guesses]:
        drafts = [""] * len(answer.tokens)
        for event in answer.request.race_drafts:
            draft = event.drafts[drafter]
            at = event.position
            right = answer.tokens[at : at + draft.accepted]
            drafts[at] = right.ljust(draft.drafted, UNKNOWN_TOKEN)[:LONGEST_DRAFT]
        return dict.fromkeys(ks, Guesses(answer.tokens, drafts))

    return guess


class AnswerAsDrafted:
    """One answer with the rounds that a racing drafter would have made of it.

    `session` holds just that answer, for whatever draws real ones. It is never recorded.
    """

    def __init__(self, launch: Launch | None, place: RacePlace, k: int, request: Request) -> None:
        self._race_number = place.race.number
        self._drafter = place.drafter
        self._k = k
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
        drafted = min(draft.drafted, self._k)
        accepted = min(draft.accepted, self._k)
        self._read_tokens(request, accepted + 1)
        if not self._tokens or (len(self._tokens) <= accepted and not request.ended):
            return None
        kept = [self._tokens.popleft() for _ in range(min(accepted + 1, len(self._tokens)))]
        self._position += len(kept)
        draft = ScoredDraft(drafted, min(accepted, len(kept)), draft.wrong_text)
        rejected = _rejected_tokens(draft, self._last_token)
        self._last_token = kept[-1]
        return round_event(request.id, kept, draft.accepted, rejected)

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


def raced_rounds(place: RacePlace, request: Request) -> Iterator[Round]:
    """The rounds that the race counts for that drafter in that answer, at the launched k."""
    answer = AnswerAsDrafted(None, place, place.race.k, request)
    answer.catch_up(request)
    raced_positions = {event.position for event in request.race_drafts}
    if 1 in raced_positions:
        raced_positions.add(0)  # the prefill
    position = 0
    for round_ in answer.session.requests[request.id].rounds:
        if position in raced_positions:
            yield round_
        position += round_.kept


def _rejected_tokens(draft: ScoredDraft, before: Token | None) -> list[tuple[int, str | None]]:
    """The id and the text of each rejected token. `before` is the token that precedes the round."""
    rejected: list[tuple[int, str | None]] = []
    for at in range(draft.drafted - draft.accepted):
        text = draft.wrong_text[at] if at < len(draft.wrong_text) else NO_TEXT
        # A wrong token's id is not recorded. It matters only in vLLM's filler, which repeats.
        token_id = ord(UNKNOWN_TOKEN)
        if before and before.text == text and before.token_id is not None:
            token_id = before.token_id
        rejected.append((token_id, text))
    return rejected


def round_event(
    request: int, kept: list[Token], accepted: int, rejected: Sequence[tuple[int, str | None]]
) -> Round:
    """A round that never ran. `kept` are its tokens of the answer: those accepted, and one more."""
    ids = []
    texts = []
    for token in kept[:accepted]:
        ids.append(token.token_id or 0)
        texts.append(NO_TEXT if token.text is None else token.text)
    for token_id, text in rejected:
        ids.append(token_id)
        texts.append(text or NO_TEXT)
    own = kept[accepted] if accepted < len(kept) else None  # the target's; None past the end
    places = (*range(accepted), len(ids))
    return Round(
        0,
        request,
        0,
        drafted=len(ids),
        accepted=accepted,
        cut=0 if own else 1,
        draft_ids=tuple(ids),
        draft_text=tuple(texts),
        token_id=own.token_id if own else None,
        token_text=own.text if own and own.text else "",
        special=tuple(at for at, token in zip(places, kept, strict=False) if token.special),
    )
