"""One answer's rounds under a what-if, to draw beside those that it really had."""

from collections.abc import Iterator

from specview.sessions.events import Round
from specview.sessions.request import Request
from specview.sessions.tokens import NO_TEXT, stream_of
from specview.sessions.whatif.answers import UNKNOWN_TOKEN, Answers
from specview.sessions.whatif.guesses import Replayed
from specview.sessions.whatif.rows import Row, lower_k_of
from specview.sessions.whatif.suffix import Suffix


def replayed_rounds(row: Row, found: Answers, request: Request) -> list[Replayed]:
    """After the prefill's token. Empty where the row says nothing of this answer."""
    k = row.drafting.k or 0
    if row.source:
        recorded = [one for one in request.rounds if not one.estimated]
        if any(one.segment != row.source.id for one in recorded) or not recorded:
            return []
        outcomes = ((one.verified, one.accepted) for one in recorded[1:])
        rounds, start = [], 1
        for drafted, accepted in lower_k_of(row.source).outcomes(outcomes, k):
            rounds.append(Replayed(start, UNKNOWN_TOKEN * drafted, accepted))
            start += accepted + 1
        return [one for one in rounds if one.start < request.tokens]
    assert row.family
    guesser = row.family.guesser()
    for answer in found.answers:
        if answer.request.id == request.id:
            return list(guesser(answer, [k])[k].rounds(k))
        if isinstance(guesser, Suffix):
            guesser.hear(answer)
    return []


def as_events(replayed: list[Replayed], request: Request) -> Iterator[Round]:
    """A rejected token has its text only if the answer, or a recorded draft, has that token too."""
    seen = [token for round_ in request.rounds for token in stream_of(round_)]
    kept = [token for token in seen if token.kept]
    words = {token.token_id: token.text for token in seen}
    for start, draft, accepted in (Replayed(0, "", 0), *replayed):
        right = kept[start : start + accepted + 1]
        head, own = right[:accepted], right[accepted:]
        texts = [NO_TEXT if token.text is None else token.text for token in head]
        texts += [words.get(ord(token)) or NO_TEXT for token in draft[len(head) :]]
        places = (*range(len(head)), len(draft))
        yield Round(
            0,
            request.id,
            0,
            drafted=len(draft),
            accepted=len(head),
            cut=0 if own else 1,
            draft_text=tuple(texts),
            token_id=own[0].token_id if own else None,
            token_text=own[0].text or "" if own else "",
            special=tuple(at for at, token in zip(places, right, strict=False) if token.special),
        )
