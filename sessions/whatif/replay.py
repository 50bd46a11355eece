"""Replays several families of drafters over a recording's answers, in one pass."""

import itertools
from collections.abc import Iterator, Sequence

from specview.sessions.whatif.answers import Progress, RecordedAnswer, RecordedAnswers
from specview.sessions.whatif.prompt_index import PromptIndex
from specview.sessions.whatif.rows import FamilyReplay, WhatIfRow
from specview.sessions.whatif.sample import TextSample
from specview.sessions.whatif.settings import USUAL_KS, DrafterFamily
from specview.sessions.whatif.text_index import TextIndex

_DRAFT_TOKENS_HELD = 8_000_000  # by a batch, in 32 MB
_NO_GAIN = 0.005  # tokens a round


def replayed_rows(
    answers: RecordedAnswers,
    families: Sequence[DrafterFamily],
    ks: Sequence[int],
    sample: TextSample,
    progress: Progress,
) -> list[WhatIfRow]:
    """The rows of each family at those ks or, with none given, at the usual ones that gain."""
    replays = []
    for family in families:
        if family_ks := _ks_to_replay(family, ks):
            replays.append(FamilyReplay(family, answers, family_ks, sample))
    _replay(replays, answers, sample, progress)
    rows = []
    for replay in replays:
        rows += replay.rows() if ks else _while_k_gains(replay.rows())
    return rows


def _replay(
    replays: list[FamilyReplay], answers: RecordedAnswers, sample: TextSample, progress: Progress
) -> None:
    """Searches a batch's prompts by conversation, and then drafts its answers in their order.

    A prompt is quick to search just after the turn before it, but on a server dozens of
    conversations take turns. Drafting cannot be reordered: suffix copies from earlier answers.
    """
    copying = [replay for replay in replays if replay.family.drafting.copies_from_text]
    drafts_a_token = sum(replay.widest_k + 1 for replay in copying)
    work = (len(copying) + len(replays)) * answers.tokens
    done = 0
    prompt_index = PromptIndex()
    for batch in _batches(answers.answers, _DRAFT_TOKENS_HELD // max(drafts_a_token, 1)):
        for answer in _by_conversation(batch):
            progress("replaying", done / work)
            if copying and answer.request.id in sample.spans:
                index = TextIndex(answer, prompt_index)
                for replay in copying:
                    replay.search_ahead(index)
            done += len(copying) * len(answer.tokens)
        for answer, replay in itertools.product(batch, replays):
            progress("replaying", done / work)
            replay.add(answer)
            done += len(answer.tokens)


def _batches(answers: list[RecordedAnswer], most_tokens: int) -> Iterator[list[RecordedAnswer]]:
    batch: list[RecordedAnswer] = []
    tokens = 0
    for answer in answers:
        if batch and tokens + len(answer.tokens) > most_tokens:
            yield batch
            batch = []
            tokens = 0
        batch.append(answer)
        tokens += len(answer.tokens)
    yield batch


def _by_conversation(answers: list[RecordedAnswer]) -> Iterator[RecordedAnswer]:
    """Yields each answer, followed by all those whose prompts build on its own.

    A file tells which beginning a prompt shares, even where no conversation could be told.
    """
    followers: dict[int, list[RecordedAnswer]] = {}
    first_turns = []
    for answer in answers:
        request = answer.request
        earlier = request.starts.builds_on(request.id)
        if earlier is None:
            earlier = request.conversation
        if earlier in followers:
            followers[earlier].append(answer)
        else:
            first_turns.append(answer)
        followers[request.id] = []
    first_turns.sort(key=lambda answer: answer.request.conversation)
    waiting = first_turns[::-1]
    while waiting:
        answer = waiting.pop()
        yield answer
        waiting += reversed(followers[answer.request.id])


def _ks_to_replay(family: DrafterFamily, ks: Sequence[int]) -> Sequence[int]:
    if family.raced is None:
        return ks or USUAL_KS
    launched = family.raced.race.k
    return [k for k in ks or sorted({*USUAL_KS, launched}) if k <= launched]


def _while_k_gains(rows: list[WhatIfRow]) -> list[WhatIfRow]:
    """Drops the rows of a family, given in order of k, whose larger k adds next to nothing."""
    pairs = itertools.pairwise(rows)
    return rows[:1] + [row for lower, row in pairs if row.per_round > lower.per_round + _NO_GAIN]
