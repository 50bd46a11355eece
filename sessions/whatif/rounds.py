"""One answer's rounds under a what-if, to draw beside those that it really had."""

from collections.abc import Iterator
from itertools import chain, groupby

from msgspec.structs import replace

from specview.sessions.model.events import Event, Round, SegmentStarted
from specview.sessions.model.request import Request
from specview.sessions.model.session import Session
from specview.sessions.model.tokens import stream_of
from specview.sessions.model.traffic import SettingTraffic
from specview.sessions.whatif.answers import UNKNOWN_TOKEN, RecordedAnswers
from specview.sessions.whatif.guesses import ReplayedRound
from specview.sessions.whatif.raced import AnswerAsDrafted, round_event
from specview.sessions.whatif.rows import WhatIfRow, lower_k_of
from specview.sessions.whatif.suffix import Suffix


def replayed_rounds(
    row: WhatIfRow, answers: RecordedAnswers, request: Request
) -> list[ReplayedRound]:
    """The rounds after the prefill's token. Empty if the row does not cover this answer."""
    k = row.drafting.k or 0
    if row.source:
        if not row.source.served(request.segments):
            return []
        return list(_at_lower_k(row.source, k, request))
    assert row.family
    guesser = row.family.guesser()
    for answer in answers.answers:
        if answer.request.id == request.id:
            return list(guesser(answer, [k])[k].rounds(k))
        if isinstance(guesser, Suffix):
            guesser.hear(answer)  # an earlier answer enters its cache, once that answer has ended
    return []


def _at_lower_k(source: SettingTraffic, k: int, request: Request) -> Iterator[ReplayedRound]:
    """Estimates the rounds at that k. What ran under another setting is left as plain tokens."""

    def is_of_source(round_: Round) -> bool:
        return round_.segment in source.segments and not round_.estimated

    start = request.rounds[0].kept  # more than the prefill's token, if attached in mid-answer
    for position in range(1, start):
        yield ReplayedRound(position, "", 0)
    for of_source, group in groupby(request.rounds[1:], is_of_source):
        rounds = list(group)
        end = start + sum(round_.kept for round_ in rounds)
        recorded = ((round_.verified, round_.accepted) for round_ in rounds)
        outcomes = lower_k_of(source).outcomes(recorded, k)
        while start < end:
            drafted, accepted = next(outcomes, (0, 0)) if of_source else (0, 0)
            most_accepted = end - start
            if end < request.tokens:  # the round's own token must fit before the next group too
                most_accepted -= 1
            accepted = min(accepted, most_accepted)
            yield ReplayedRound(start, UNKNOWN_TOKEN * drafted, accepted)
            start += accepted + 1


def imagined(row: WhatIfRow, answers: RecordedAnswers, request: Request) -> Session | None:
    """A session of that one answer, for whatever draws real ones. It is never recorded."""
    if row.family and row.family.raced:
        drafted = AnswerAsDrafted(answers.launch, row.family.raced, row.drafting.k or 1, request)
        drafted.catch_up(request)
        return drafted.session
    rounds = replayed_rounds(row, answers, request)
    if not rounds:
        return None
    events: list[Event] = []
    if answers.launch:
        events.append(replace(answers.launch.started, launch=0))
    events += [SegmentStarted(0, 0, 0, row.drafting), request.started]
    events += _as_events(rounds, request)
    if request.ended:
        events.append(request.ended)
    return Session(events)


def _as_events(replayed: list[ReplayedRound], request: Request) -> Iterator[Round]:
    """Makes Round events. A rejected token has text only if the recording shows that token."""
    seen = list(chain.from_iterable(map(stream_of, request.rounds)))
    kept = [token for token in seen if token.kept]
    text_of = {token.token_id: token.text for token in seen}
    for start, draft, accepted in (ReplayedRound(0, "", 0), *replayed):
        emitted = kept[start : start + accepted + 1]
        accepted = min(accepted, len(emitted))
        rejected = [(token_id, text_of.get(token_id)) for token_id in map(ord, draft[accepted:])]
        yield round_event(request.id, emitted, accepted, rejected)
