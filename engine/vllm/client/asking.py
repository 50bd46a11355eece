"""The request that sends a prompt, with the whole of its body."""

from typing import Any

import msgspec

from specview.engine.vllm.client.api import CHAT, COMPLETIONS
from specview.engine.vllm.client.completions import request_body
from specview.sessions.inputs.prompts.body import CHAT_FIELDS, forces_a_tool
from specview.sessions.model.settings import Prompt, Sampling

_FROM_ARGUMENTS = {"max_tokens", *Sampling.__struct_fields__}


def request_for(
    prompt: Prompt, sampling: Sampling, max_tokens: int | None, *, chat: bool = True
) -> tuple[str, dict[str, Any]]:
    """Returns the path and the body. With no `max_tokens`, the server's own limit holds."""
    body = request_body(prompt.sampling(sampling), max_tokens)
    for field, value in prompt.body.items():
        if field not in _FROM_ARGUMENTS:
            body[field] = value
    if chat and prompt.messages and (forces_a_tool(body) or not prompt.ids):
        return CHAT, body | {"messages": msgspec.to_builtins(prompt.messages)}
    body = {key: value for key, value in body.items() if key not in CHAT_FIELDS}
    return COMPLETIONS, body | {"prompt": list(prompt.ids) or prompt.untemplated}
