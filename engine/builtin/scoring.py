"""The target's log-probabilities of a text that already exists."""

from collections.abc import Sequence

from torch import Tensor

from specview.engine.builtin.decoding.text import TextCodec
from specview.engine.builtin.models.reader import LoadedModel
from specview.sessions.audit.scores import TokenScore
from specview.sessions.errors import SpecviewError

_ROWS_AT_ONCE = 128  # each row is a whole vocabulary in float32


def score(
    target: LoadedModel, codec: TextCodec, ids: Sequence[int], start: int, top: int
) -> list[TokenScore]:
    _check_text(target, ids)
    reader = target.reader()
    scores = []
    for first in range(start, len(ids), _ROWS_AT_ONCE):
        tokens = ids[first : first + _ROWS_AT_ONCE]
        logits = reader.logits(list(ids[: first + len(tokens) - 1]), len(tokens))
        scores += _scores_of(logits, tokens, codec, top)
    return scores


def decode_greedily(
    target: LoadedModel, codec: TextCodec, ids: Sequence[int], count: int, top: int
) -> list[TokenScore]:
    _check_text(target, ids)
    reader = target.reader()
    tokens = list(ids)
    scores = []
    for _ in range(count):
        logits = reader.logits(tokens, 1)
        tokens.append(int(logits.argmax()))
        scores += _scores_of(logits, tokens[-1:], codec, top)
    return scores


def _check_text(target: LoadedModel, ids: Sequence[int]) -> None:
    if max(ids) >= target.vocabulary or len(ids) > target.context_length:
        raise SpecviewError(
            f"A recorded text does not fit the vocabulary or the context of {target.name}.",
            "Score it with the model that wrote it.",
        )


def _scores_of(
    logits: Tensor, tokens: Sequence[int], codec: TextCodec, top: int
) -> list[TokenScore]:
    logprobs = logits.log_softmax(-1)
    best = logprobs.topk(min(top, logprobs.shape[-1]))
    own = logprobs[range(len(tokens)), list(tokens)].tolist()
    rows = zip(tokens, own, best.indices.tolist(), best.values.tolist(), strict=True)
    scores = []
    for token, logprob, top_ids, top_logprobs in rows:
        texts = {shown: codec.word(shown) for shown in (token, *top_ids)}
        likeliest = dict(zip(top_ids, top_logprobs, strict=True))
        scores.append(TokenScore.of(token, logprob, likeliest, texts))
    return scores
