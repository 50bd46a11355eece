"""One record of a prompt file: a JSON value, or a row of a table."""

import unicodedata
from collections.abc import Iterable
from typing import Any, NamedTuple

from specview.sessions.text.escapes import one_line

# The first one present wins. Alpaca's `text` holds the answer too, so it comes last.
FIELDS = (
    *("messages", "body.messages", "request.messages", "conversations", "conversation", "turns"),
    *("prompt", "body.prompt", "question", "problem", "instruction", "text"),
)
TURN_FIELDS = FIELDS[:6]  # a list there is one conversation


class Record(NamedTuple):
    line: int
    value: Any


class BadRecord(Exception):
    def __init__(self, line: int, cause: str, next_step: str = "Fix or remove that line.") -> None:
        super().__init__(cause)
        self.line, self.cause, self.next_step = line, cause, next_step


def field_name(name: str) -> str:
    """As it is compared: people change case and spacing."""
    return "_".join(unicodedata.normalize("NFKC", name).casefold().replace("-", " ").split())


def keyword(text: str) -> str:
    """As a role or a category is compared."""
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
    """The fields that hold it, and its name among them. A dot in `name` goes one level down."""
    if name in fields:
        return fields, name
    above, _, rest = name.partition(".")
    inner = fields.get(above)
    return look_up(by_name(inner), rest) if rest and isinstance(inner, dict) else None


def prompt_field(fields: dict[str, Any], field: str | None) -> tuple[dict[str, Any], str] | None:
    """Where the prompt is. An empty field gives way to a later one."""
    names = (field_name(field),) if field else FIELDS
    present = [found for name in names if (found := look_up(fields, name))]
    # An empty `instruction` must not fall through to Alpaca's `text`, which has the answer.
    filled = (at for at in present if at[1] == "instruction" or at[0][at[1]] not in (None, "", []))
    return next(filled, present[0] if present else None)
