"""The rest of a request, beside its messages: what is sent of it, and what cannot be."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any

import msgspec
from msgspec import Meta
from msgspec.structs import asdict, replace

from specview.sessions.model.settings import Count, Prompt, Sampling

Json = dict[str, Any]
_Penalty = Annotated[float, Meta(ge=-2, le=2)]
_Share = Annotated[float, Meta(ge=0, le=1)]

# What the chat template reads, and /tokenize takes.
TEMPLATE_FIELDS: dict[str, Any] = {
    "tools": list[Json],
    "documents": list[Json],
    "chat_template_kwargs": Json,
    "reasoning_effort": str,
    "add_generation_prompt": bool,
    "continue_final_message": bool,
}
CHAT_FIELDS = TEMPLATE_FIELDS | {"tool_choice": Json | str, "parallel_tool_calls": bool}
GRAMMAR_FIELDS = {"response_format": Json, "structured_outputs": Json}
# These mean something else to another tokenizer.
TOKEN_FIELDS = {
    "stop_token_ids": list[Count],
    "allowed_token_ids": list[Count],
    "logit_bias": dict[str, Annotated[float, Meta(ge=-100, le=100)]],
}
BODY_FIELDS = {
    **CHAT_FIELDS,
    **GRAMMAR_FIELDS,
    **TOKEN_FIELDS,
    "max_tokens": Annotated[int, Meta(ge=1, le=2**53)],
    "min_tokens": Count,
    "ignore_eos": bool,
    "stop": list[str] | str,
    "include_stop_str_in_output": bool,
    "skip_special_tokens": bool,
    "spaces_between_special_tokens": bool,
    "temperature": Annotated[float, Meta(ge=0, le=100)],
    "top_p": Annotated[float, Meta(gt=0, le=1)],
    "top_k": Annotated[int, Meta(ge=-1, le=2**53)],
    "min_p": _Share,
    "seed": int,
    "repetition_penalty": Annotated[float, Meta(gt=0, le=100)],
    "presence_penalty": _Penalty,
    "frequency_penalty": _Penalty,
    "bad_words": list[str],
    "thinking_token_budget": Count,
    "repetition_detection": Json,
    "vllm_xargs": Json,
}
_OTHER_NAMES = {
    **dict.fromkeys(("function", "functions"), "tools"),
    **dict.fromkeys(("stop_sequences", "stop_tokens"), "stop"),
    **dict.fromkeys(("max_completion_tokens", "max_output_tokens"), "max_tokens"),
    **dict.fromkeys(("max_new_tokens", "output_tokens"), "max_tokens"),
}
_USUAL = {
    **dict.fromkeys(("skip_special_tokens", "spaces_between_special_tokens"), True),
    **dict.fromkeys(("add_generation_prompt", "parallel_tool_calls"), True),
    **dict.fromkeys(("top_p", "repetition_penalty"), 1.0),
    "tool_choice": "auto",
    **dict.fromkeys(("seed", "thinking_token_budget")),
}
_GUIDED = ("guided_json", "guided_regex", "guided_choice", "guided_grammar")  # vLLM's old names
_THOUSANDS_POINT = re.compile(r"[1-9]\d{0,2}\.000")  # in much of Europe, 2.000 is two thousand
_JSON_TYPES = {"dict": "object", "float": "number", "tuple": "array", "any": "string"}  # BFCL's


def body_in(fields: Mapping[str, Any]) -> tuple[Json, list[str]]:
    """Those that belong to a request, and the names of the others. A cell's text is converted."""
    body: Json = {}
    others = []
    for name, value in fields.items():
        key = _OTHER_NAMES.get(name, name)
        if value is None or value in ("", [], {}):
            continue
        try:
            if key.endswith("_tokens") and _THOUSANDS_POINT.fullmatch(str(value)):
                raise ValueError("a count that reads two ways")
            if name in _GUIDED:
                key, value = "structured_outputs", {name.removeprefix("guided_"): value}
            body[key] = _converted(value, BODY_FIELDS[key])
        except KeyError:
            others.append(name)
        except (ValueError, TypeError, RecursionError, msgspec.ValidationError):
            others.append(f"{name} (its value is not valid)")
    if "tools" in body:
        body["tools"] = [_as_tool(tool) for tool in body["tools"]]
    if "top_k" in body:
        body["top_k"] = max(body["top_k"], 0)
    return body, others


def forces_a_tool(body: Json) -> bool:
    """The server then makes a grammar of the tools, and only its chat API does that."""
    return "tools" in body and body.get("tool_choice", "auto") not in ("auto", "none")


def is_idle(key: str, value: Any) -> bool:
    """Whether the field has the value that changes nothing."""
    return value == _USUAL[key] if key in _USUAL else not value


def without(prompt: Prompt, keys: Iterable[str]) -> Prompt:
    unwanted = prompt.body.keys() & keys
    body = {key: value for key, value in prompt.body.items() if key not in unwanted}
    return replace(prompt, body=body) if unwanted else prompt


def with_sampling(prompts: list[Prompt], usual: Sampling) -> tuple[list[Prompt], Sampling]:
    """A measurement has one sampling to its name: the hottest, so that none passes for greedy."""
    if all(prompt.sampling(usual) == usual for prompt in prompts):
        return prompts, usual
    hottest = max((prompt.sampling(usual) for prompt in prompts), key=lambda one: one.temperature)
    return [replace(prompt, body=asdict(usual) | prompt.body) for prompt in prompts], hottest


def _converted(value: Any, kind: Any) -> Any:
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        try:
            return _converted(json.loads(value), kind)
        except ValueError:  # a stop string may well start with a bracket
            pass
    # By way of JSON, which refuses what could not be sent.
    return msgspec.json.decode(msgspec.json.encode(value), type=kind, strict=False)


def _as_tool(tool: Json) -> Json:
    """Data sets list bare functions, and Anthropic's API has another name for their schema."""
    if "function" in tool or "name" not in tool:
        return tool
    function: Json = {key: tool[key] for key in ("name", "description", "strict") if key in tool}
    if schema := tool.get("parameters", tool.get("input_schema")):
        function["parameters"] = _with_json_types(schema)
    return {"type": "function", "function": function}


def _with_json_types(schema: Any, depth: int = 0) -> Any:
    if not isinstance(schema, dict) or depth > 100:
        return schema
    return {
        key: _JSON_TYPES.get(value, value)
        if key == "type" and isinstance(value, str)
        else _with_json_types(value, depth + 1)
        for key, value in schema.items()
    }
