"""Corrects the rounds that a stream suggested, by the per-request metrics at its end."""

from collections import Counter, deque
from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby, islice, takewhile
from typing import NamedTuple

import msgspec

from specview.sessions.model.events import Round
from specview.sessions.model.settings import Count, DraftLength


class _Steps(msgspec.Struct):
    """One for each round that had a draft. Only the `detailed` level lists them."""

    acceptance_histogram: list[Count]
    per_step_accepted: list[DraftLength] | None = None
    per_step_drafted: list[DraftLength] | None = None
    per_step_verified: list[DraftLength] | None = None


class _Metrics(msgspec.Struct):
    speculative_decoding: _Steps


class _Step(NamedTuple):
    accepted: int
    drafted: int
    verified: int
    known: bool = True


_NO_DRAFT, _NOT_KNOWN = _Step(0, 0, 0), _Step(0, 0, 0, known=False)


def recount(estimates: Sequence[Round], metrics: object) -> tuple[Round, ...] | None:
    """None where the server sent no such metrics, or they change nothing."""
    try:
        told = msgspec.convert(metrics, _Metrics).speculative_decoding
        drafted = told.per_step_drafted or []
        lists = (told.per_step_accepted or [], drafted, told.per_step_verified or drafted)
        steps = [_Step(*counts) for counts in zip(*lists, strict=True)]
        # The pieces of a chunk that was seen to be merged have the same time.
        chunks = [sum(one.kept for one in some) for _, some in groupby(estimates, lambda r: r.t)]
        plans = ([_NO_DRAFT, *steps], _with_draftless(chunks, steps)) if steps else ()
        plan = next((plan for plan in plans if _lines_up(plan, chunks)), None)
        rounds = tuple(_exact(estimates, plan) if plan else _without_merged(estimates, told))
    except (msgspec.ValidationError, ValueError):
        return None
    return None if rounds == tuple(estimates) else rounds


def _lines_up(plan: list[_Step], chunks: list[int]) -> bool:
    """A chunk holds whole rounds, and only the last round can be cut short."""
    ends = [0, *accumulate(step.accepted + 1 for step in plan)]
    return ends[-2] < sum(chunks) <= ends[-1] and set(accumulate(chunks[:-1])) <= set(ends)


def _with_draftless(chunks: list[int], steps: list[_Step]) -> list[_Step]:
    """vLLM lists no round without a draft, of which n-gram has many.

    Such a round and a refused draft both give one token, so where they mix, neither is known.
    """
    plan, waiting = [_NO_DRAFT], deque(steps)
    if chunks[-1:] == [1] and sum(size > 1 for size in chunks) < sum(s.accepted > 0 for s in steps):
        chunks = [*chunks[:-1], 2]  # an accepted draft, cut by the answer's end
    for single, run in groupby(chunks[1:], lambda size: size == 1):
        count = len(list(run))
        if single:
            refused = list(takewhile(lambda step: not step.accepted, waiting))[:count]
            plan += (
                refused if len(refused) == count else [_NOT_KNOWN if refused else _NO_DRAFT] * count
            )
            count = len(refused)
        else:
            plan += islice(waiting, count)
        for _ in range(min(count, len(waiting))):
            waiting.popleft()
    return [_NO_DRAFT] if waiting else plan


def _exact(estimates: Sequence[Round], plan: list[_Step]) -> Iterator[Round]:
    tokens = (token for estimate in estimates for token in _tokens(estimate))
    for step in plan:
        kept = list(islice(tokens, step.accepted + 1))
        draft, target = kept[: step.accepted], kept[step.accepted :]
        times = [one.seconds for one in kept if one.seconds is not None]
        yield Round(
            kept[-1].t,
            kept[-1].request,
            kept[-1].segment,
            drafted=step.drafted,
            accepted=step.accepted,
            unverified=max(step.drafted - step.verified, 0),
            cut=step.accepted + 1 - len(kept),
            seconds=sum(times) if times else None,
            draft_ids=tuple(one.token_id for one in draft if one.token_id is not None),
            draft_text=tuple(one.token_text for one in draft),
            token_id=target[0].token_id if target else None,
            token_text=target[0].token_text if target else "",
            estimated=not step.known,
        )


def _without_merged(estimates: Sequence[Round], told: _Steps) -> Iterator[Round]:
    """Where more chunks had a length than rounds did, some were merged, and none keeps a colour."""
    counted = Counter(dict(enumerate(told.acceptance_histogram)))
    excess = Counter(one.accepted for one in estimates[:-1]) - counted  # the last may be cut
    if estimates and estimates[-1].accepted > max(+counted, default=0):
        excess[estimates[-1].accepted] += 1
    for estimate in estimates:
        yield from _tokens(estimate) if estimate.accepted in excess else [estimate]


def _tokens(estimate: Round) -> Iterator[Round]:
    """Each of its tokens as a round with no draft."""
    ids = estimate.kept_ids or [None] * estimate.kept
    texts = (*estimate.draft_text, estimate.token_text)
    for at, (token_id, text) in enumerate(zip(ids, texts, strict=True)):
        yield Round(
            estimate.t,
            estimate.request,
            estimate.segment,
            seconds=0.0 if estimate.seconds and at else estimate.seconds,
            token_id=token_id,
            token_text=text,
            estimated=True,
        )
