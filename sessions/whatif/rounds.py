"""One answer's rounds under a what-if, to draw beside those that it really had."""

from collections.abc import Iterator
from itertools import groupby

from msgspec.structs import replace

from specview.sessions.model.events import Round, SegmentStarted
from specview.sessions.model.request import Request
from specview.sessions.model.session import Session
from specview.sessions.model.tokens import NO_TEXT, stream_of
from specview.sessions.model.traffic import SettingTraffic
from specview.sessions.whatif.answers import UNKNOWN_TOKEN, Answers
from specview.sessions.whatif.guesses import Replayed
from specview.sessions.whatif.rows import Row, lower_k_of
from specview.sessions.whatif.suffix import Suffix


def replayed_rounds(row: Row, found: Answers, request: Request) -> list[Replayed]:
    """After the prefill's token. Empty where the row says nothing of this answer."""
    k = row.drafting.k or 0
    if row.source:
        ran = row.source.served(request.segments)
        return list(_at_lower_k(row.source, k, request)) if ran else []
    assert row.family
    guesser = row.family.guesser()
    for answer in found.answers:
        if answer.request.id == request.id:
            return list(guesser(answer, [k])[k].rounds(k))
        if isinstance(guesser, Suffix):
            guesser.hear(answer)
    return []


def _at_lower_k(source: SettingTraffic, k: int, request: Request) -> Iterator[Replayed]:
    """What ran under another setting is left as plain tokens."""
    start = request.rounds[0].kept  # more than the prefill's token, if attached in mid-answer
    yield from (Replayed(at, "", 0) for at in range(1, start))
    for ours, run in groupby(
        request.rounds[1:], lambda r: r.segment in source.segments and not r.estimated
    ):
        rounds = list(run)
        end = start + sum(one.kept for one in rounds)
        outcomes = lower_k_of(source).outcomes(((r.verified, r.accepted) for r in rounds), k)
        while start < end:
            drafted, accepted = next(outcomes, (0, 0)) if ours else (0, 0)
            accepted = min(accepted, end - start - (end < request.tokens))
            yield Replayed(start, UNKNOWN_TOKEN * drafted, accepted)
            start += accepted + 1


def imagined(row: Row, found: Answers, request: Request) -> Session | None:
    """A session of that one answer, for whatever draws real ones. It is never recorded."""
    rounds = replayed_rounds(row, found, request)
    if not rounds:
        return None
    launch = [replace(found.launch.started, launch=0)] if found.launch else []
    start = [*launch, SegmentStarted(0, 0, 0, row.drafting), request.started]
    return Session([*start, *_as_events(rounds, request), *filter(None, [request.ended])])


def _as_events(replayed: list[Replayed], request: Request) -> Iterator[Round]:
    """A rejected token has its text only where the recording shows that token."""
    seen = [token for round_ in request.rounds for token in stream_of(round_)]
    kept = [token for token in seen if token.kept]
    words = {token.token_id: token.text for token in seen}
    for start, draft, accepted in (Replayed(0, "", 0), *replayed):
        right = kept[start : start + accepted + 1]
        head, own = right[:accepted], right[accepted:]
        wrong = list(map(ord, draft[len(head) :]))
        texts = [NO_TEXT if token.text is None else token.text for token in head]
        places = (*range(len(head)), len(draft))
        yield Round(
            0,
            request.id,
            0,
            drafted=len(draft),
            accepted=len(head),
            cut=0 if own else 1,
            draft_ids=(*(token.token_id or 0 for token in head), *wrong),
            draft_text=(*texts, *(words.get(token) or NO_TEXT for token in wrong)),
            token_id=own[0].token_id if own else None,
            token_text=own[0].text or "" if own else "",
            special=tuple(at for at, token in zip(places, right, strict=False) if token.special),
        )
