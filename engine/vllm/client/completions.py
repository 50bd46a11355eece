"""What a completion request holds, what comes back, and the rounds that its chunks suggest."""

from collections.abc import Collection, Sequence
from typing import Any

from msgspec import Raw, Struct

from specview.engine.live.requests import Ending
from specview.sessions.model.events import Round
from specview.sessions.model.settings import Sampling

_ENDINGS: dict[str | None, Ending] = {"length": "length", "abort": "cancelled", "error": "error"}


def request_body(sampling: Sampling, max_tokens: int | None, **more: Any) -> dict[str, Any]:
    """Every field is sent, since vLLM fills the others from the model's generation config."""
    return {
        "max_tokens": max_tokens,
        "temperature": sampling.temperature,
        "top_p": sampling.top_p,
        "top_k": sampling.top_k or -1,
        "min_p": 0.0,
        "repetition_penalty": sampling.repetition_penalty,
        "seed": sampling.seed,
        "return_token_ids": True,
        **more,
    }


def ending_for(finish_reason: str | None) -> Ending:
    return _ENDINGS.get(finish_reason, "stop")


class _ChatDelta(Struct):
    content: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None  # its older name


class _TokenLogprob(Struct):
    token: str = ""
    logprob: float | None = None


class _Logprobs(Struct):
    content: list[_TokenLogprob] | None = None  # chat
    tokens: list[str] | None = None  # completions
    top_logprobs: list[dict[str, float] | None] | None = None


class CompletionChoice(Struct):
    """A whole answer, or one chunk of a stream."""

    delta: _ChatDelta | None = None
    text: str | None = None
    token_ids: list[int] | None = None
    logprobs: _Logprobs | None = None
    prompt_logprobs: list[Raw] | None = None  # a long prompt's rows are never parsed
    finish_reason: str | None = None
    metrics: object = None  # the response's per-request metrics

    @property
    def words(self) -> str:
        """The text, with any reasoning first."""
        delta = self.delta
        if delta is None:
            return self.text or ""
        reasoning = delta.reasoning or delta.reasoning_content or ""
        return reasoning + (delta.content or "")

    @property
    def pieces(self) -> list[str]:
        """The text of each token, or "" for each where no log-probabilities spell them out."""
        logprobs = self.logprobs or _Logprobs()
        texts = logprobs.tokens or [entry.token for entry in logprobs.content or ()]
        if self.token_ids and len(self.token_ids) != len(texts):
            return [""] * len(self.token_ids)
        return texts

    @property
    def token_texts(self) -> list[str]:
        """The chunk's text, cut into a share for each token."""
        if self.token_ids and len(self.token_ids) == 1:
            return [self.words]
        return share_out(self.words, self.pieces)


def share_out(words: str, pieces: Sequence[str]) -> list[str]:
    """Cuts a chunk's text into a share for each token, by finding the tokens' pieces in it.

    A special token or half a character is not found, and gets an empty share.
    """
    if len(pieces) < 2:
        return [words]
    shares = []
    position = 0
    for piece in pieces:
        start = words.find(piece, position)
        end = position if start < 0 else start + len(piece)
        shares.append(words[position:end])
        position = end
    if position == 0:  # no piece was found
        shares[0] = words
    else:
        shares[-1] += words[position:]
    return shares


def estimate_rounds(
    t: float,
    request: int,
    segment: int,
    ids: Sequence[int],
    texts: Sequence[str],
    k: int,
    seconds: float | None,
    special: Collection[int] = (),
) -> list[Round]:
    """vLLM sends a chunk for each round unless it lags, so all but its last token were accepted.

    `seconds` is None for an answer's first chunk, which starts with the prefill's token.
    A chunk that no one round can have made gives its tokens singly, with no draft.
    `special` has the ids of the tokenizer's special tokens.
    """
    count = len(texts)
    if seconds is not None and 1 < count <= k + 1:
        whole_chunk = Round(
            t,
            request,
            segment,
            drafted=count - 1,
            accepted=count - 1,
            seconds=seconds,
            draft_ids=tuple(ids[:-1]),
            draft_text=tuple(texts[:-1]),
            token_id=ids[-1] if ids else None,
            token_text=texts[-1],
            special=tuple(at for at, token in enumerate(ids) if token in special),
            estimated=True,
        )
        return [whole_chunk]

    rounds = []
    for at, text in enumerate(texts):
        token = ids[at] if ids else None
        rounds.append(
            Round(
                t,
                request,
                segment,
                seconds=seconds,
                token_id=token,
                token_text=text,
                special=(0,) if token in special else (),
                estimated=True,
            )
        )
        if seconds:
            seconds = 0.0  # the chunk's time is counted once
    return rounds
