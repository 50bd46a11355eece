"""Finds the whole request in one record."""

import re
import string
from typing import Any

from msgspec.structs import replace

from specview.sessions.inputs.prompts.body import body_in
from specview.sessions.inputs.prompts.envelopes import as_chat_record
from specview.sessions.inputs.prompts.messages import (
    LATER_TURNS,
    Note,
    checked_text,
    content_of,
    from_cell,
    messages_in,
)
from specview.sessions.inputs.prompts.records import (
    TURN_FIELDS,
    Record,
    by_name,
    no_such_field,
    prompt_field,
)
from specview.sessions.inputs.prompts.speed_bench import without_later_turns
from specview.sessions.model.settings import Message, Prompt
from specview.sessions.text.escapes import one_line

_NESTED = ("extra_body", "sampling_params")
_PASSAGES = ("context", "passage")
_CHOICES = ("choices", "options")
# Labels, reference answers and the HTTP envelope: leaving them out changes no request.
_OF_NO_EFFECT = re.compile(
    r"(.*_)?(ids?|idx|index|answers?|solutions?|references?|outputs?|responses?|labels?)|unnamed.*"
    r"|category|title|source|subject|topic|type|level|difficulty|metadata|text|answerkey|"
    r"|method|url|user|store|stream|stream_options"
)


def prompt_in(record: Record, field: str | None, note: Note) -> Prompt | None:
    """The record's prompt, or None if it asks nothing. `note` is told what is not sent."""
    line, value = record
    if isinstance(value, dict):
        prompt = _prompt_in_fields(line, value, field, note)
    elif field:
        raise no_such_field(line, field, ())
    else:
        prompt = Prompt(tuple(messages_in(line, value, "the entry", note)))
    messages = list(prompt.messages)
    if not prompt.body.get("continue_final_message"):
        while messages and messages[-1].role == "assistant":
            messages.pop()
    asks = any(message.role == "user" and message.content.strip() for message in messages)
    if not (prompt.ids or asks):
        return None
    return replace(prompt, messages=tuple(messages))


def _prompt_in_fields(line: int, value: dict[str, Any], field: str | None, note: Note) -> Prompt:
    fields = by_name(value)
    if not field:
        fields = as_chat_record(line, fields, note)
    place = prompt_field(fields, field)
    if not place:
        raise no_such_field(line, field, value)
    holder, name = place
    asked = from_cell(line, name, holder[name], is_list=name in TURN_FIELDS)
    rest = _other_fields(fields, holder, name)
    ids: tuple[int, ...] = ()
    messages: list[Message] = []
    if is_token_ids(asked):
        ids = tuple(asked)
    else:
        if isinstance(asked, str) and asked.strip():
            asked = _with_its_parts(asked, name, rest)
        listed = messages_in(line, asked, f"`{name}`", note)
        messages = without_later_turns(listed, fields)
        if len(messages) < len(listed):
            note(LATER_TURNS)
        if not any(message.role == "system" for message in messages):
            messages = _take_system_messages(line, rest) + messages
    if rest.get("url") == "/v1/completions" and not ids:
        note("a request to /v1/completions gets the chat template, unless you add --raw")
    category = None
    label = rest.get("category")
    if isinstance(label, str | int | float):
        category = " ".join(checked_text(line, str(label)).split()) or None
    body, others = body_in(rest)
    for other in others:
        asks_for_one_answer = other == "n" and rest.get("n") == 1
        if not (_OF_NO_EFFECT.fullmatch(other) or asks_for_one_answer):
            note(f"`{one_line(other, 60)}` is not sent")
    return Prompt(tuple(messages), category, body, ids)


def _take_system_messages(line: int, fields: dict[str, Any]) -> list[Message]:
    """Removes the fields that hold a system prompt, and returns them as messages."""
    messages = []
    for key in ("system", "system_prompt"):
        if text := fields.pop(key, None):
            messages.append(Message("system", content_of(line, text)))
    return messages


def is_token_ids(value: Any) -> bool:
    if not isinstance(value, list) or not value:
        return False
    return all(type(token) is int and 0 <= token < 2**31 for token in value)


def _other_fields(fields: dict[str, Any], holder: dict[str, Any], name: str) -> dict[str, Any]:
    """Every field but the prompt: of the record, of the request inside it, and of its extras."""
    outer = {key: item for key, item in fields.items() if not _holds(item, holder)}
    rest = outer | holder
    del rest[name]
    for key in _NESTED:
        if isinstance(rest.get(key), dict):
            rest |= by_name(rest.pop(key))
    return rest


def _holds(item: Any, holder: dict[str, Any]) -> bool:
    return isinstance(item, dict) and by_name(item).keys() == holder.keys()


def _with_its_parts(text: str, name: str, rest: dict[str, Any]) -> str:
    """Takes from `rest` what belongs to the question: its passage, its input and its choices."""

    def take(*keys: str) -> list[str]:
        filled = [key for key in keys if isinstance(rest.get(key), str) and rest[key].strip()]
        return [rest.pop(key) for key in filled]

    if name == "instruction":
        parts = [text, *take("input", *_PASSAGES)]
    else:
        parts = [*take(*_PASSAGES), text]
    for key in _CHOICES:
        if choices := _lettered(rest.get(key)):
            parts.append(choices)
            del rest[key]
    return "\n\n".join(parts)


def _lettered(choices: Any) -> str:
    """A question's choices as lines "A. …", or "" if the value is no list of choices."""
    if isinstance(choices, dict):  # ARC's and CommonsenseQA's
        choices = choices.get("text")
    if not (isinstance(choices, list) and all(isinstance(choice, str) for choice in choices)):
        return ""
    if len(choices) > len(string.ascii_uppercase):
        return ""
    pairs = zip(string.ascii_uppercase, choices, strict=False)
    return "\n".join(f"{letter}. {choice}" for letter, choice in pairs)
