"""Tells JSON from prose, and finds its records."""

import itertools
import re
from collections.abc import Iterator
from operator import itemgetter
from typing import Any

from specview.sessions.json_values import json_values, next_value
from specview.sessions.prompts.records import FIELDS, Record, field_name, is_message

_OPENING = re.compile(r"""\{\s*(?:["'}]|\w+"?\s*:|\Z)|\[\s*(?:[{"\]]|\[\s*[{"\[]|\Z)""")
_PROSE_AFTER_LIST = re.compile(r"\[[^\n{]*\][ \t]*[^\W\d][^\n\]\"]*$", re.M)
_STRING_LINE = re.compile(r'"(?:[^"\\]|\\["\\/bfnrtu])*+"')
_RECORD_LINE = re.compile(rf'\{{\s*(?=.*"(?:{"|".join(FIELDS)})")".*\}},?')


def is_json(text: str, first_lines: list[str]) -> bool:
    start = next_value(text)
    if _OPENING.match(text, start):
        return not _PROSE_AFTER_LIST.match(text[start : start + 1000])
    # JSON Lines whose first line is damaged must not pass for plain text.
    records = list(filter(_RECORD_LINE.fullmatch, first_lines))
    return 2 * len(records) >= len(first_lines) or all(map(_STRING_LINE.fullmatch, first_lines))


def json_records(text: str, field: str | None) -> Iterator[Record]:
    for opened, values in itertools.groupby(json_values(text), itemgetter(1)):
        records = (Record(line, value) for line, _, value in values)
        for line, value in records:
            if opened is None:
                yield from (Record(line, entry) for entry in _unwrapped(value, field))
            elif is_message(value) and not _has_prompt(value, None):  # the list is one chat
                yield Record(line, [value, *(later.value for later in records)])
            else:
                yield Record(line, value)
                yield from records


def _unwrapped(value: Any, field: str | None) -> list[Any]:
    """Takes the entries out of a wrapper such as {"data": [...]}."""
    if isinstance(value, dict) and not _has_prompt(value, field):
        lists = {field_name(name): item for name, item in value.items() if isinstance(item, list)}
        for name, items in lists.items():
            if name in ("prompts", "questions") or any(_has_prompt(i, field) for i in items[:1]):
                return items
    return [value]


def _has_prompt(value: Any, field: str | None) -> bool:
    names = {name.partition(".")[0] for name in ([field_name(field)] if field else FIELDS)}
    return isinstance(value, dict) and any(field_name(key) in names for key in value)
