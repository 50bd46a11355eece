"""What a completion request holds, what comes back, and the rounds that its chunks suggest."""

from collections.abc import Collection, Sequence
from typing import Any

from msgspec import Struct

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


class _Delta(Struct):
    content: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None  # its older name


class _Token(Struct):
    token: str = ""
    logprob: float | None = None


class _Logprobs(Struct):
    content: list[_Token] | None = None  # chat
    tokens: list[str] | None = None  # completions
    top_logprobs: list[dict[str, float] | None] | None = None


class Choice(Struct):
    """A whole answer, or one chunk of a stream."""

    delta: _Delta | None = None
    text: str | None = None
    token_ids: list[int] | None = None
    logprobs: _Logprobs | None = None
    prompt_logprobs: list[dict[str, _Token] | None] | None = None
    finish_reason: str | None = None
    metrics: object = None  # the response's per-request metrics

    @property
    def words(self) -> str:
        if (delta := self.delta) is None:
            return self.text or ""
        return (delta.reasoning or delta.reasoning_content or "") + (delta.content or "")

    @property
    def pieces(self) -> list[str]:
        """One for each token: its own text, where log-probabilities tell it."""
        logprobs = self.logprobs or _Logprobs()
        told = logprobs.tokens or [entry.token for entry in logprobs.content or ()]
        count = len(self.token_ids or told)
        return told if len(told) == count else [""] * count


def share_out(words: str, pieces: Sequence[str]) -> list[str]:
    """Cuts `words` at the pieces. A special token or half a character is not found in them."""
    if len(pieces) < 2:
        return [words]
    shares, done = [], 0
    for piece in pieces:
        at = words.find(piece, done)
        end = done if at < 0 else at + len(piece)
        shares.append(words[done:end])
        done = end
    shares[-1 if done else 0] += words[done:]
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
    """
    if len(texts) == 1:  # the commonest by far, and under load the dearest
        token = ids[0] if ids else None
        marks = (0,) if token in special else ()
        return [
            Round(
                t,
                request,
                segment,
                seconds=seconds,
                token_id=token,
                token_text=texts[0],
                special=marks,
                estimated=True,
            )
        ]
    merged = len(texts) > (1 if seconds is None else k + 1)
    size = 1 if merged else max(len(texts), 1)
    return [
        Round(
            t,
            request,
            segment,
            drafted=size - 1,
            accepted=size - 1,
            seconds=0.0 if seconds and start else seconds,
            draft_ids=tuple(ids[start : start + size - 1]),
            draft_text=tuple(texts[start : start + size - 1]),
            token_id=ids[start + size - 1] if ids else None,
            token_text=texts[start + size - 1],
            special=tuple(at for at, one in enumerate(ids[start : start + size]) if one in special),
            estimated=True,
        )
        for start in range(0, len(texts), size)
    ]
