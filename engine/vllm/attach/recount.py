"""Corrects the rounds that a stream suggested, by the per-request metrics at its end."""

from collections import Counter, deque
from collections.abc import Iterator, Sequence
from itertools import accumulate, chain, groupby, islice, takewhile
from typing import NamedTuple

import msgspec

from specview.sessions.model.events import Round
from specview.sessions.model.settings import Count, DraftLength


class _SpeculativeMetrics(msgspec.Struct):
    """The lists have an entry for each round with a draft, and only at the `detailed` level."""

    acceptance_histogram: list[Count]
    per_step_accepted: list[DraftLength] | None = None
    per_step_drafted: list[DraftLength] | None = None
    per_step_verified: list[DraftLength] | None = None


class _RequestMetrics(msgspec.Struct):
    speculative_decoding: _SpeculativeMetrics


class _RoundCounts(NamedTuple):
    accepted: int
    drafted: int
    verified: int
    known: bool = True


_NO_DRAFT = _RoundCounts(0, 0, 0)
_NOT_KNOWN = _RoundCounts(0, 0, 0, known=False)


def recount(estimates: Sequence[Round], metrics: object) -> tuple[Round, ...] | None:
    """Returns the corrected rounds, or None if the metrics are missing or change nothing."""
    try:
        reported = msgspec.convert(metrics, _RequestMetrics).speculative_decoding
        counts = _counts_of_every_round(_listed_counts(reported), _chunk_sizes(estimates))
        if counts:
            rounds = tuple(_exact_rounds(estimates, counts))
        else:
            rounds = tuple(_split_merged_chunks(estimates, reported.acceptance_histogram))
    except (msgspec.ValidationError, ValueError):
        return None
    return None if rounds == tuple(estimates) else rounds


def _listed_counts(reported: _SpeculativeMetrics) -> list[_RoundCounts]:
    accepted = reported.per_step_accepted or []
    drafted = reported.per_step_drafted or []
    verified = reported.per_step_verified or drafted
    return [_RoundCounts(*counts) for counts in zip(accepted, drafted, verified, strict=True)]


def _chunk_sizes(estimates: Sequence[Round]) -> list[int]:
    """The tokens in each chunk of the stream. Estimates from one chunk have the same time."""
    sizes = []
    for _, same_chunk in groupby(estimates, lambda estimate: estimate.t):
        sizes.append(sum(estimate.kept for estimate in same_chunk))
    return sizes


def _counts_of_every_round(
    listed: list[_RoundCounts], chunk_sizes: list[int]
) -> list[_RoundCounts] | None:
    """Adds the rounds that vLLM does not list. Returns None if the chunks do not fit them."""
    if not listed:
        return None
    counts = [_NO_DRAFT, *listed]  # the prefill's token comes first
    if _fits(counts, chunk_sizes):
        return counts
    counts = _with_draftless_rounds(listed, chunk_sizes)
    return counts if _fits(counts, chunk_sizes) else None


def _fits(counts: list[_RoundCounts], chunk_sizes: list[int]) -> bool:
    """A chunk holds whole rounds, and only the last round can be cut short."""
    round_ends = [0, *accumulate(round_.accepted + 1 for round_ in counts)]
    chunk_ends = set(accumulate(chunk_sizes[:-1]))
    ends_in_last_round = round_ends[-2] < sum(chunk_sizes) <= round_ends[-1]
    return ends_in_last_round and chunk_ends.issubset(round_ends)


def _with_draftless_rounds(
    listed: list[_RoundCounts], chunk_sizes: list[int]
) -> list[_RoundCounts]:
    """vLLM lists no round without a draft, and n-gram drafting has many.

    Such a round and a rejected draft both give one token, so where they mix, neither is known.
    """
    long_chunks = sum(size > 1 for size in chunk_sizes)
    accepting_rounds = sum(round_.accepted > 0 for round_ in listed)
    if chunk_sizes[-1:] == [1] and long_chunks < accepting_rounds:
        chunk_sizes = [*chunk_sizes[:-1], 2]  # an accepted draft, cut by the answer's end

    counts = [_NO_DRAFT]
    remaining = deque(listed)
    for has_one_token, group in groupby(chunk_sizes[1:], lambda size: size == 1):
        chunks = len(list(group))
        matched = list(islice(remaining, chunks))
        if has_one_token:
            matched = list(takewhile(lambda round_: not round_.accepted, matched))
        if not has_one_token or len(matched) == chunks:
            counts += matched
        elif matched:
            counts += [_NOT_KNOWN] * chunks
        else:
            counts += [_NO_DRAFT] * chunks
        for _ in matched:
            remaining.popleft()
    if remaining:  # some listed rounds match no chunk
        return [_NO_DRAFT]
    return counts


def _exact_rounds(estimates: Sequence[Round], counts: list[_RoundCounts]) -> Iterator[Round]:
    """Regroups the streamed tokens into the rounds that vLLM counted."""
    tokens = chain.from_iterable(map(_single_tokens, estimates))
    for round_ in counts:
        kept = list(islice(tokens, round_.accepted + 1))
        draft = kept[: round_.accepted]
        last = kept[-1]
        has_target_token = len(kept) > round_.accepted  # the answer's end can cut it off
        times = [token.seconds for token in kept if token.seconds is not None]
        yield Round(
            last.t,
            last.request,
            last.segment,
            drafted=round_.drafted,
            accepted=round_.accepted,
            unverified=max(round_.drafted - round_.verified, 0),
            cut=round_.accepted + 1 - len(kept),
            seconds=sum(times) if times else None,
            draft_ids=tuple(token.token_id for token in draft if token.token_id is not None),
            draft_text=tuple(token.token_text for token in draft),
            token_id=last.token_id if has_target_token else None,
            token_text=last.token_text if has_target_token else "",
            estimated=not round_.known,
        )


def _split_merged_chunks(estimates: Sequence[Round], histogram: list[int]) -> Iterator[Round]:
    """Splits up the chunks of any length that occurs more often than vLLM's histogram allows.

    Some of those hold several rounds. Which ones is not known, so none is shown as accepted.
    """
    counted = Counter({accepted: rounds for accepted, rounds in enumerate(histogram) if rounds})
    estimated = Counter(estimate.accepted for estimate in estimates[:-1])  # the last may be cut
    doubtful = set(estimated - counted)
    if estimates and estimates[-1].accepted > max(counted, default=0):
        doubtful.add(estimates[-1].accepted)
    for estimate in estimates:
        if estimate.accepted in doubtful:
            yield from _single_tokens(estimate)
        else:
            yield estimate


def _single_tokens(estimate: Round) -> Iterator[Round]:
    """Yields each token of a round as a round with no draft. The first takes all of its time."""
    ids = estimate.kept_ids or [None] * estimate.kept
    texts = (*estimate.draft_text, estimate.token_text)
    seconds = estimate.seconds
    for token_id, text in zip(ids, texts, strict=True):
        yield Round(
            estimate.t,
            estimate.request,
            estimate.segment,
            seconds=seconds,
            token_id=token_id,
            token_text=text,
            estimated=True,
        )
        if seconds:
            seconds = 0.0
