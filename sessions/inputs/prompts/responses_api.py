"""Rewrites a request of OpenAI's Responses API as the chat request that vLLM makes of it."""

from collections.abc import Callable
from typing import Any

from specview.sessions.inputs.prompts.records import BadRecord, by_name, prompt_field
from specview.sessions.text.escapes import one_line

Json = dict[str, Any]
# Without one of these, `input` may be any column of a data set.
_REQUEST_KEYS = {"model", "instructions", "max_output_tokens", "tools", "previous_response_id"}
_ON_THE_SERVER = ("previous_response_id", "conversation", "prompt")


def is_responses_request(request: Json, url: Any = None) -> bool:
    asked = request.get("input")
    if not isinstance(asked, str | list):
        return False
    if isinstance(url, str) and url.startswith("/v1/"):
        return url.endswith("/responses")
    # This API has fields of its own named `text` and `prompt`, which hold objects.
    others = {key: value for key, value in request.items() if not isinstance(value, dict)}
    if prompt_field(others, None):
        return False
    has_items = isinstance(asked, list) and any(isinstance(item, dict) for item in asked)
    return has_items or request.keys() == {"input"} or bool(_REQUEST_KEYS & request.keys())


def as_chat_request(line: int, request: Json, note: Callable[[str], None]) -> Json:
    chat = dict(request)
    asked = chat.pop("input")
    messages: list[Json] = []
    if instructions := chat.pop("instructions", None):
        messages.append({"role": "system", "content": instructions})
    for item in asked if isinstance(asked, list) else [asked]:
        _add_item(line, item, messages, note)
    for key in _ON_THE_SERVER:
        if chat.pop(key, None):
            note(f"what `{key}` refers to is stored on a server, and is not sent")
    text = chat.pop("text", None)
    if isinstance(text, dict) and isinstance(text.get("format"), dict):
        chat["response_format"] = _response_format(text["format"])
    if isinstance(chat.get("reasoning"), dict):
        chat["reasoning_effort"] = chat.pop("reasoning").get("effort")
    if isinstance(tools := chat.get("tools"), list):
        chat["tools"] = [tool for tool in tools if _is_function(tool)]
        if len(chat["tools"]) < len(tools):
            note("a tool that is not a function is not sent")
    return chat | {"messages": messages}


def _add_item(line: int, item: Any, messages: list[Json], note: Callable[[str], None]) -> None:
    if isinstance(item, str):
        item = {"role": "user", "content": item}
    if not isinstance(item, dict):
        raise BadRecord(line, "`input` is neither text nor a list of items")
    item = by_name(item)
    kind = item.get("type") or "message"
    if kind == "message":
        message = {key: item[key] for key in item.keys() - {"type", "id", "status"}}
        if item.get("role") == "assistant" and not _last_answer(messages).get("content"):
            messages[-1] |= message
        else:
            messages.append({"role": None} | message)
    elif kind == "function_call":
        call = item | {"id": item.get("call_id")}
        answer = _last_answer(messages)
        earlier = answer.get("tool_calls")
        answer["tool_calls"] = [*earlier, call] if isinstance(earlier, list) else [call]
    elif kind == "function_call_output":
        result = {"content": item.get("output"), "tool_call_id": item.get("call_id")}
        messages.append({"role": "tool"} | result)
    elif kind == "reasoning":
        parts = item.get("content") or item.get("summary")
        if isinstance(parts, list) and parts:
            texts = [str(part.get("text", "")) for part in parts if isinstance(part, dict)]
            _last_answer(messages)["reasoning"] = "\n".join(texts)
    else:
        note(f"an item of type `{one_line(str(kind), 40)}` is not sent")


def _last_answer(messages: list[Json]) -> Json:
    """The assistant's message at the end, added if there is none. Several items make up one."""
    if not messages or messages[-1]["role"] != "assistant":
        messages.append({"role": "assistant", "content": ""})
    return messages[-1]


def _is_function(tool: Any) -> bool:
    return isinstance(tool, dict) and tool.get("type", "function") == "function"


def _response_format(wanted: Json) -> Json | None:
    if wanted.get("type") == "json_schema":
        schema = {key: value for key, value in wanted.items() if key != "type"}
        return {"type": "json_schema", "json_schema": schema}
    return None if wanted.get("type") == "text" else wanted
