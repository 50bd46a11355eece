"""Asks a vLLM for the target's log-probabilities of a text that already exists."""

import math
import re
import secrets
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from specview.engine.vllm.client.api import Client, Refused
from specview.engine.vllm.client.completions import CompletionChoice, request_body
from specview.sessions.audit.scores import TokenScore
from specview.sessions.errors import SpecviewError
from specview.sessions.model.settings import Sampling

_MOST_ALLOWED = re.compile(r"greater than max allowed: (\d{1,9})")
_FEWEST_LOGPROBS = 2
_LOWEST_LOGPROB = -9999.0  # vLLM's stand-in for minus infinity
_MOST_MASS = 1.01
_LAUNCH_ONE = "Leave out --url, and specview launches a server that gives them."


class _PromptLogprob(msgspec.Struct):
    logprob: float | None = None
    decoded_token: str | None = None


_PromptRow = dict[int, _PromptLogprob]


async def score(api: Client, ids: Sequence[int], start: int, top: int) -> list[TokenScore]:
    """Scores the tokens from `start` on. One token is asked for, so no draft is verified."""
    reply, top = await _complete(api, ids, 1, "prompt_logprobs", top)
    rows = reply.prompt_logprobs or []
    if len(rows) != len(ids):
        raise SpecviewError(f"{api.name} does not give prompt_logprobs.", _LAUNCH_ONE)
    scores = []
    for token, raw_row in zip(ids[start:], rows[start:], strict=True):
        row = api.decode(bytes(raw_row), _PromptRow)
        logprobs = {row_id: entry.logprob for row_id, entry in row.items()}
        texts = {row_id: entry.decoded_token or "" for row_id, entry in row.items()}
        scores.append(_score_of(api, token, logprobs, top, texts))
    return scores


async def decode_greedily(
    api: Client, ids: Sequence[int], count: int, top: int
) -> list[TokenScore]:
    """Has the server write `count` tokens, and returns their scores from its decode steps."""
    fields = {"ignore_eos": True, "return_tokens_as_token_ids": True}
    reply, top = await _complete(api, ids, count, "logprobs", top, **fields)
    rows = reply.logprobs.top_logprobs if reply.logprobs else None
    scores = []
    for token, row in zip(reply.token_ids or (), rows or (), strict=False):
        by_id = {key.removeprefix("token_id:"): logprob for key, logprob in (row or {}).items()}
        logprobs = {int(key): logprob for key, logprob in by_id.items() if key.isdecimal()}
        scores.append(_score_of(api, token, logprobs, top, {}))
    return scores


async def _complete(
    api: Client, ids: Sequence[int], max_tokens: int, field: str, top: int, **fields: Any
) -> tuple[CompletionChoice, int]:
    """Returns the reply, and how many log-probabilities the server agreed to give a position."""
    # The salt keeps a prefix cache that may be corrupt out of the scores.
    fields |= {"prompt": list(ids), "cache_salt": secrets.token_hex(16), field: top}
    try:
        return await api.complete(**request_body(Sampling(), max_tokens, **fields)), top
    except Refused as refusal:
        allowed = _MOST_ALLOWED.search(refusal.detail)
        if allowed and _FEWEST_LOGPROBS <= int(allowed[1]) < top:
            return await _complete(api, ids, max_tokens, field, int(allowed[1]), **fields)
        if "logprobs" in refusal.detail:
            message = f"{api.name} refuses {field}, which an audit needs."
            raise SpecviewError(message, _LAUNCH_ONE, refusal.detail) from None
        if refusal.status == 400:
            message = f"{api.name} refuses to score a text of {len(ids):,} tokens."
            next_step = "It needs the recorded model and tokenizer, and as long a --max-model-len."
            raise SpecviewError(message, next_step, refusal.detail) from None
        raise


def _score_of(
    api: Client, token: int, row: Mapping[int, float | None], top: int, texts: dict[int, str]
) -> TokenScore:
    logprobs = {}
    for row_id, logprob in row.items():
        if logprob is None:  # JSON has null for a NaN
            raise SpecviewError(
                f"{api.name} gave a log-probability that is not a number.",
                "That is a fault in itself. Restart it, or try another attention back end.",
            )
        logprobs[row_id] = max(logprob, _LOWEST_LOGPROB)
    if token not in logprobs:
        raise SpecviewError(f"{api.name} left a token out of its log-probabilities.", _LAUNCH_ONE)
    if max(logprobs.values()) > 1 or sum(map(math.exp, logprobs.values())) > _MOST_MASS:
        message = f"{api.name} gives logits for log-probabilities, as under --logprobs-mode."
        raise SpecviewError(message, _LAUNCH_ONE)
    own = logprobs[token]
    if len(logprobs) > top:  # the token was added to the likeliest, and is not one of them
        del logprobs[token]
    return TokenScore.of(token, own, logprobs, texts)
