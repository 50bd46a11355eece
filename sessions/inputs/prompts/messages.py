"""Reads a record's text or conversation as messages."""

import ast
import json
import re
from collections.abc import Callable
from typing import Any

import msgspec

from specview.sessions.inputs.prompts.anthropic_api import as_chat_turns
from specview.sessions.inputs.prompts.records import BadRecord, by_name, is_message, keyword
from specview.sessions.model.settings import Message
from specview.sessions.text.escapes import one_line

MAX_PROMPT_CHARACTERS = 16_000_000
LATER_TURNS = "only the first turn is sent, since later ones need the model's own answer"
_MAX_PYTHON_CHARACTERS = 1_000_000  # Python's parser takes a hundred times that in memory
_ROLES = {
    "human": "user",
    "gpt": "assistant",
    "chatgpt": "assistant",
    "bing": "assistant",
    "bard": "assistant",
    "model": "assistant",
    "developer": "system",
}
_KEYS = {"role", "from", "content", "value", "reasoning_content", *Message.__struct_fields__}
_SURROGATE = re.compile("[\ud800-\udfff]")
_MESSAGES_AS_TEXT = re.compile(r"""\s*\[\s*\[?\s*\{\s*["'](?:role|content|from|value)["']\s*:""")

Note = Callable[[str], None]


def from_cell(line: int, name: str, value: Any, *, is_list: bool) -> Any:
    """Parses a list that a table holds as text: in JSON, or from pandas as Python writes it."""
    if not isinstance(value, str):
        return value
    if not (_MESSAGES_AS_TEXT.match(value) or (is_list and value.lstrip().startswith("["))):
        return value
    try:
        return json.loads(value, strict=False)
    except (ValueError, RecursionError):
        if not (is_list or value.rstrip().endswith("]")):
            return value  # a question about such a list
    try:
        # NumPy puts a line break where the comma belongs.
        text = re.sub(r"""(?<=[}'"])\n (?=[{'"])""", ",", value.strip())
        if len(text) > _MAX_PYTHON_CHARACTERS:
            raise ValueError("too long to parse as Python")
        return msgspec.json.decode(msgspec.json.encode(ast.literal_eval(text)))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError, OverflowError):
        next_step = "Save the data as JSON Lines instead."
        raise BadRecord(line, f"`{name}` is not a JSON list", next_step) from None


def messages_in(line: int, value: Any, what: str, note: Note) -> list[Message]:
    """The messages in a text, a conversation or a list of turns. An error calls it `what`."""
    if value is None or value in ("", []):
        return []
    if isinstance(value, str):
        return [Message("user", checked_text(line, value))]
    if isinstance(value, list) and all(map(is_message, value)):
        turns = []
        for turn in value:
            turns += as_chat_turns(by_name(turn))
        return _conversation(line, turns, note)
    if isinstance(value, list) and _is_turn(value[0]):
        if len(value) > 1:
            note(LATER_TURNS)
        return messages_in(line, value[0], what, note)
    raise BadRecord(line, f"{what} is neither text nor a list of messages with roles")


def checked_text(line: int, text: str) -> str:
    if len(text) > MAX_PROMPT_CHARACTERS:
        limit = f"{MAX_PROMPT_CHARACTERS:,}"
        raise BadRecord(line, f"the prompt has more than {limit} characters, which is the limit")
    return _SURROGATE.sub("\ufffd", text)  # JSON can spell half a character, which nothing can send


def content_of(line: int, content: Any) -> str:
    """A message's content as one text. It may be given as a list of parts."""
    parts = content if isinstance(content, list) else [content or ""]
    texts = []
    for part in parts:
        text = part.get("text") if isinstance(part, dict) else part
        if not isinstance(text, str):
            raise BadRecord(
                line,
                "a message holds something other than text, such as an image",
                "specview sends text only: remove that entry.",
            )
        texts.append(text)
    return checked_text(line, "\n".join(texts))


def _is_turn(value: Any) -> bool:
    """Whether the value is a turn: a text, as in MT-Bench, or a list of messages, as in BFCL."""
    return isinstance(value, str) or (isinstance(value, list) and all(map(is_message, value)))


def _conversation(line: int, turns: list[dict[str, Any]], note: Note) -> list[Message]:
    messages = []
    for number, turn in enumerate(turns, 1):
        messages.append(_message(line, turn))
        for key in turn.keys() - _KEYS:
            if turn[key]:
                note(f"a message's `{one_line(key, 40)}` is not sent")
        if messages[-1].role == "user" and "from" in turn:  # ShareGPT: up to the first human turn
            if len(turns) > number + 1:
                note(LATER_TURNS)
            break
    return messages


def _message(line: int, turn: dict[str, Any]) -> Message:
    speaker = turn.get("role", turn.get("from"))
    if not isinstance(speaker, str):
        raise BadRecord(line, "a message's role is not text")
    name = keyword(checked_text(line, speaker))
    role = _ROLES.get(name, name)
    if role not in ("user", "assistant", "system", "tool", "function"):
        cause = f"the role {one_line(speaker, 40)!r} is not user, assistant, system or tool"
        raise BadRecord(line, cause)
    if role == "user" and not turn.keys() & {"content", "value"}:
        raise BadRecord(line, "a user message has neither `content` nor `value`")
    content = content_of(line, turn.get("content", turn.get("value")))
    try:
        message = {
            "role": role,
            "content": content,
            "name": turn.get("name"),
            "tool_calls": [_tool_call(call) for call in turn.get("tool_calls") or ()],
            "tool_call_id": turn.get("tool_call_id"),
            "reasoning": turn.get("reasoning") or turn.get("reasoning_content"),
        }
        return msgspec.json.decode(msgspec.json.encode(message), type=Message)
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        RecursionError,
        msgspec.ValidationError,
    ):
        cause = "a message's `name`, `tool_calls` or `tool_call_id` is not as the chat API takes it"
        raise BadRecord(line, cause) from None


def _tool_call(call: Any) -> dict[str, Any]:
    """The call as the chat API takes it. Data sets often give arguments as an object, and no id."""
    function = call.get("function", call)
    arguments = function.get("arguments", {})
    if not isinstance(arguments, str):
        arguments = json.dumps(arguments)
    return {
        "id": call.get("id") or "call00000",
        "type": "function",
        "function": {"name": function["name"], "arguments": arguments},
    }
