"""What kind of request something was: a tool call, structured output, or text.

vLLM's scheduler never sees `tools` or `tool_choice`. It sees the prompt that they were written
into, and the grammar that a forced call became. Any other call shows only in the answer.
"""

import json
import re
from contextlib import suppress
from typing import Any

from specview.sessions.model.events import RequestKind
from specview.sessions.model.settings import Prompt

# How an answer opens a call, in the formats that vLLM's tool parsers read.
_CALL_MARK = re.compile(
    r"<[\w|｜:]{0,12}(?:tool|function)[_▁]calls?(?:[\w▁]{0,16})[|｜]?>"
    r"|<｜DSML｜|<\|python_tag\|>|\[TOOL_CALLS\]|<function=| to=functions\."
)
_BARE_CALL = re.compile(
    r"""\s*(?:functools)?(?:\[?\s*\{\s*"name":\s*"[^"]+",\s*"(?:parameters|arguments)":"""
    r"|\[[\w.]+\((?:\w+=|\)))"
)
_SCHEMA_FIELDS = ("structured_outputs", "guided_json", "guided_regex", "guided_choice")
_SPACE = re.compile(r"\s")


def kind_asked(prompt: Prompt) -> RequestKind | None:
    """The kind that a request forces. None where only its answer can tell."""
    body = prompt.body
    choice = body.get("tool_choice")
    if choice == "required" or isinstance(choice, dict):
        return "tool_call"
    grammar = body.get("structured_outputs")
    if isinstance(grammar, dict):
        if "structural_tag" in grammar:  # it may allow a call and plain text alike
            return None
        if _is_schema_of_a_tool(grammar.get("json"), prompt):
            return "tool_call"
    response_format = body.get("response_format")
    if isinstance(response_format, dict) and response_format.get("type") != "text":
        return "structured"
    return "structured" if any(body.get(name) for name in _SCHEMA_FIELDS) else None


def kind_answered(prompt: Prompt, answer: str) -> RequestKind:
    """The kind of a request that forced none. `answer` includes its special tokens."""
    after_thinking = answer.rpartition("</think>")[2]
    if _CALL_MARK.search(after_thinking) or _BARE_CALL.match(after_thinking):
        return "tool_call"
    grammar = prompt.body.get("structured_outputs")
    # A grammar that names no call is there for the answer's own structure.
    if grammar and not _CALL_MARK.search(str(grammar)):
        return "structured"
    return "text"


def _is_schema_of_a_tool(schema: Any, prompt: Prompt) -> bool:
    """Whether vLLM made this schema from a `tool_choice`.

    For "required" it is a list of calls. For a named tool it is that tool's parameters, which the
    chat template has also written into the prompt.
    """
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        if isinstance(schema, str):
            schema = json.loads(schema)
        if not isinstance(schema, dict):
            return False
        if schema.get("type") == "array":
            calls = schema["items"]["anyOf"]
            return all(call["required"] == ["name", "parameters"] for call in calls)
        parameters = '"parameters":' + json.dumps(schema, ensure_ascii=False)
        wanted = _SPACE.sub("", parameters)
        return any(
            wanted in _SPACE.sub("", message.content)
            for message in prompt.messages
            if '"parameters"' in message.content
        )
    return False
