"""One record of a prompt file: a JSON value, or a row of a table."""

import unicodedata
from collections.abc import Iterable
from typing import Any, NamedTuple

from specview.sessions.text.escapes import one_line

# The fields that may hold a prompt. The first one present wins, and Alpaca's `text` comes last,
# since it holds the answer too.
TURN_FIELDS = (  # a list in one of these is one conversation
    "messages",
    "body.messages",
    "request.messages",
    "conversations",
    "conversation",
    "turns",
)
FIELDS = (*TURN_FIELDS, "prompt", "body.prompt", "question", "problem", "instruction", "text")


class Record(NamedTuple):
    line: int
    value: Any


class BadRecord(Exception):
    """A fault in a prompt file. `line` is 0 if it concerns the whole file."""

    def __init__(self, line: int, cause: str, next_step: str = "Fix or remove that line.") -> None:
        super().__init__(cause)
        self.line = line
        self.cause = cause
        self.next_step = next_step


def field_name(name: str) -> str:
    """The name in the form in which names are compared, since people change case and spacing."""
    return "_".join(unicodedata.normalize("NFKC", name).casefold().replace("-", " ").split())


def keyword(text: str) -> str:
    """A role or a category in the form in which those are compared."""
    return field_name(text).rstrip(".:")


def no_such_field(line: int, field: str | None, names: Iterable[str]) -> BadRecord:
    has = one_line(", ".join(name for name in names if name), 200) or "no fields"
    if field:
        cause = f"there is no field named {one_line(field, 60)!r} (it has: {has})"
        return BadRecord(line, cause, "Give --prompt-field one of those names.")
    return BadRecord(
        line,
        f"no field holds a prompt (it has: {has})",
        "Name the field with --prompt-field, or call it `prompt`.",
    )


def is_message(value: Any) -> bool:
    return isinstance(value, dict) and any(field_name(key) in ("role", "from") for key in value)


def by_name(value: dict[str, Any]) -> dict[str, Any]:
    return {field_name(key): item for key, item in value.items()}


def look_up(fields: dict[str, Any], name: str) -> tuple[dict[str, Any], str] | None:
    """The object that holds the field, and its key there. A dot in `name` goes one level down."""
    if name in fields:
        return fields, name
    outer_key, _, rest = name.partition(".")
    inner = fields.get(outer_key)
    if rest and isinstance(inner, dict):
        return look_up(by_name(inner), rest)
    return None


def prompt_field(fields: dict[str, Any], field: str | None) -> tuple[dict[str, Any], str] | None:
    """The object that holds the prompt, and its key. An empty field gives way to a later one."""
    names = (field_name(field),) if field else FIELDS
    first_empty = None
    for name in names:
        place = look_up(fields, name)
        if place is None:
            continue
        holder, key = place
        # An empty `instruction` must not fall through to Alpaca's `text`, which has the answer.
        if key == "instruction" or holder[key] not in (None, "", []):
            return place
        first_empty = first_empty or place
    return first_empty
