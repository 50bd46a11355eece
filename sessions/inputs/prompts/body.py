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
# What data sets and other APIs call some of those fields.
_OTHER_NAMES = {
    "function": "tools",
    "functions": "tools",
    "stop_sequences": "stop",
    "stop_tokens": "stop",
    "max_completion_tokens": "max_tokens",
    "max_output_tokens": "max_tokens",
    "max_new_tokens": "max_tokens",
    "output_tokens": "max_tokens",
}
# The value that changes nothing, for the fields where that is not zero, false or empty.
_NEUTRAL_VALUES = {
    "skip_special_tokens": True,
    "spaces_between_special_tokens": True,
    "add_generation_prompt": True,
    "parallel_tool_calls": True,
    "top_p": 1.0,
    "repetition_penalty": 1.0,
    "tool_choice": "auto",
    "seed": None,
    "thinking_token_budget": None,
}
_GUIDED = ("guided_json", "guided_regex", "guided_choice", "guided_grammar")  # vLLM's old names
_TOOL_CHOICES = {"auto": "auto", "any": "required", "none": "none"}  # by Anthropic's names
_THOUSANDS_POINT = re.compile(r"[1-9]\d{0,2}\.000")  # in much of Europe, 2.000 is two thousand
_JSON_TYPES = {"dict": "object", "float": "number", "tuple": "array", "any": "string"}  # BFCL's


def body_in(fields: Mapping[str, Any]) -> tuple[Json, list[str]]:
    """The fields that belong in a request, converted to their types, and the others' names."""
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
                key = "structured_outputs"
                value = {name.removeprefix("guided_"): value}
            body[key] = _converted(value, BODY_FIELDS[key])
        except KeyError:
            others.append(name)
        except (ValueError, TypeError, RecursionError, msgspec.ValidationError):
            others.append(f"{name} (its value is not valid)")
    if "tools" in body:
        body["tools"] = [_as_tool(tool) for tool in body["tools"]]
    if isinstance(body.get("tool_choice"), dict):
        body["tool_choice"] = _as_tool_choice(body["tool_choice"])
    if "top_k" in body:
        body["top_k"] = max(body["top_k"], 0)
    return body, others


def forces_a_tool(body: Json) -> bool:
    """Whether a tool must be called. That takes a grammar, which only the chat API builds."""
    return "tools" in body and body.get("tool_choice", "auto") not in ("auto", "none")


def is_neutral(key: str, value: Any) -> bool:
    """Whether the field has the value that changes nothing."""
    if key in _NEUTRAL_VALUES:
        return bool(value == _NEUTRAL_VALUES[key])
    return not value


def without(prompt: Prompt, keys: Iterable[str]) -> Prompt:
    """The prompt without these fields in its body."""
    unwanted = prompt.body.keys() & keys
    if not unwanted:
        return prompt
    body = {key: value for key, value in prompt.body.items() if key not in unwanted}
    return replace(prompt, body=body)


def with_sampling(prompts: list[Prompt], default: Sampling) -> tuple[list[Prompt], Sampling]:
    """The prompts, each with its sampling filled in, and the sampling that labels them all.

    Where they differ, the label is the highest temperature, so that none passes for greedy.
    """
    samplings = [prompt.sampling(default) for prompt in prompts]
    if all(sampling == default for sampling in samplings):
        return prompts, default
    hottest = max(samplings, key=lambda sampling: sampling.temperature)
    return [replace(prompt, body=asdict(default) | prompt.body) for prompt in prompts], hottest


def _converted(value: Any, kind: Any) -> Any:
    """The value as the type `kind`. A table's cell holds a list or an object as JSON text."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        try:
            return _converted(json.loads(value), kind)
        except ValueError:  # a stop string may well start with a bracket
            pass
    # By way of JSON, which refuses what could not be sent.
    return msgspec.json.decode(msgspec.json.encode(value), type=kind, strict=False)


def _as_tool(tool: Json) -> Json:
    """The tool in OpenAI's form. Data sets list bare functions, and Anthropic's has other keys."""
    if "function" in tool or "name" not in tool:
        return tool
    function: Json = {key: tool[key] for key in ("name", "description", "strict") if key in tool}
    if schema := tool.get("parameters", tool.get("input_schema")):
        function["parameters"] = _with_json_types(schema)
    return {"type": "function", "function": function}


def _as_tool_choice(choice: Json) -> Json | str:
    """The choice in the chat API's form. Anthropic's and the Responses API's have other keys."""
    if "name" in choice:
        return {"type": "function", "function": {"name": choice["name"]}}
    return _TOOL_CHOICES.get(str(choice.get("type")), choice)


def _with_json_types(schema: Any, depth: int = 0) -> Any:
    """The schema with Python's names of types replaced by those of JSON Schema."""
    if not isinstance(schema, dict) or depth > 100:
        return schema
    converted = {}
    for key, value in schema.items():
        if key == "type" and isinstance(value, str):
            converted[key] = _JSON_TYPES.get(value, value)
        else:
            converted[key] = _with_json_types(value, depth + 1)
    return converted
