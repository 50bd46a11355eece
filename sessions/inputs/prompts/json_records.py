"""Tells JSON from prose, and finds its records."""

import itertools
import re
from collections.abc import Iterator
from operator import itemgetter
from typing import Any

from specview.sessions.inputs.prompts.envelopes import holds_other_request
from specview.sessions.inputs.prompts.records import (
    FIELDS,
    TURN_FIELDS,
    Record,
    by_name,
    field_name,
    is_message,
    prompt_field,
)
from specview.sessions.inputs.prompts.request import is_token_ids
from specview.sessions.text.json_values import next_value

# These are lists in a single request, so a list there is not by itself a column.
_LISTS = ("stop", "stop_token_ids", "tools", "function", "functions", "choices", "options")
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


def json_records(
    values: Iterator[tuple[int, int | None, Any]], field: str | None
) -> Iterator[Record]:
    """The records among the values that `json_values` or `yaml_values` gives."""
    first_two = list(itertools.islice(values, 2))
    # The values of one top-level list share the offset at which it opens; others have None.
    for list_start, group in itertools.groupby(itertools.chain(first_two, values), itemgetter(1)):
        records = (Record(line, value) for line, _, value in group)
        for line, value in records:
            if list_start is None:
                entries = _unwrapped(value, field, alone=len(first_two) == 1)
                yield from (Record(line, entry) for entry in entries)
            elif is_message(value) and not _has_prompt(value, None):  # the list is one chat
                yield Record(line, [value, *(later.value for later in records)])
            else:
                yield Record(line, value)
                yield from records


def each_prompt(record: Record, field: str | None) -> Iterator[Record]:
    """A record for each prompt. A completion request may list several, which share its fields."""
    line, value = record
    fields = by_name(value) if isinstance(value, dict) else {}
    holder, name = prompt_field(fields, field) or ({}, "")
    several = holder.get(name) if name in ("prompt", "prompts") else None
    if not (isinstance(several, list) and several and all(map(_is_whole_prompt, several))):
        yield record
    elif holder is fields:
        yield from (Record(line, row) for row in _rows(fields, len(several), name))
    else:
        outer_key = field_name(field).partition(".")[0] if field else "body"
        for prompt in several:
            yield Record(line, fields | {outer_key: holder | {name: prompt}})


def _is_whole_prompt(value: Any) -> bool:
    return isinstance(value, str) or is_token_ids(value)


def _unwrapped(value: Any, field: str | None, *, alone: bool) -> list[Any]:
    """Takes the entries out of a wrapper such as {"data": [...]}, or out of a file's columns."""
    if not isinstance(value, dict):
        return [value]
    fields = by_name(value)
    if _has_prompt(value, field):
        rows = _columns(fields, field) if alone else None
        return rows or [value]
    lists = {name: item for name, item in fields.items() if isinstance(item, list)}
    # pandas' "split" form has the columns' names, and a list for each row.
    is_split = "columns" in lists and "data" in lists
    if is_split and _all_lists(lists["data"]):
        names = list(map(str, lists["columns"]))
        return [dict(zip(names, row, strict=False)) for row in lists["data"]]
    for name, items in lists.items():
        if name == "rows":
            items = list(map(_without_row_wrapper, items))
        if items and _has_prompt(items[0], field):
            return items
        if name in ("prompts", "questions"):
            if items and not field and all(isinstance(item, str) for item in items):
                others = {key: item for key, item in fields.items() if key != name}
                return _rows(others | {"prompt": items}, len(items), "prompt")
            return items
    return [value]


def _all_lists(values: list[Any]) -> bool:
    return all(isinstance(value, list) for value in values)


def _without_row_wrapper(entry: Any) -> Any:
    """The hub's viewer gives each row as {"row": ...}."""
    return entry.get("row", entry) if isinstance(entry, dict) else entry


def _columns(fields: dict[str, Any], field: str | None) -> list[dict[str, Any]] | None:
    """The rows of an object that has a list for each column or, from pandas, one by row number."""
    holder, name = prompt_field(fields, field) or ({}, "")
    column = holder.get(name) if holder is fields else None
    if isinstance(column, dict) and column and all(key.isdigit() for key in column):
        columns = {key: item for key, item in fields.items() if isinstance(item, dict)}
        rows = []
        for row_number in column:
            rows.append({key: cells.get(row_number) for key, cells in columns.items()})
        return rows
    if not isinstance(column, list) or not column or any(map(is_message, column)):
        return None
    of_lists = _all_lists(column)
    beside = [item for key, item in fields.items() if key != name and key not in _LISTS]
    if name in TURN_FIELDS:
        is_column = of_lists
    elif of_lists:  # BFCL's turns, unless all the other fields are columns too
        is_column = all(isinstance(item, list) and len(item) == len(column) for item in beside)
    else:
        is_column = not is_token_ids(column)
    return _rows(fields, len(column), name) if is_column else None


def _rows(fields: dict[str, Any], count: int, name: str) -> list[dict[str, Any]]:
    """Turns columns of `count` cells into rows. A field that is no column goes into every row."""

    def is_column(key: str, item: Any) -> bool:
        if not isinstance(item, list) or len(item) != count:
            return False
        return key == name or key not in _LISTS or _all_lists(item)

    columns = {key: item for key, item in fields.items() if is_column(key, item)}
    rows = []
    for index in range(count):
        rows.append(fields | {key: cells[index] for key, cells in columns.items()})
    return rows


def _has_prompt(value: Any, field: str | None) -> bool:
    if not isinstance(value, dict):
        return False
    if not field and holds_other_request(by_name(value)):
        return True
    paths = [field_name(field)] if field else FIELDS
    outer_names = {path.partition(".")[0] for path in paths}
    return any(field_name(key) in outer_names for key in value)
