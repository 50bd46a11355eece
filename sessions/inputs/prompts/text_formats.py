"""Tells the format of a text of prompts from its content, and cuts it into records."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from specview.sessions.inputs.prompts.json_records import is_json, json_records
from specview.sessions.inputs.prompts.markdown_records import markdown_header, markdown_records
from specview.sessions.inputs.prompts.other_formats import (
    EXPORT,
    refuse_drawn_table,
    refuse_markup,
)
from specview.sessions.inputs.prompts.records import FIELDS, BadRecord, Record
from specview.sessions.inputs.prompts.table_records import (
    find_header,
    lone_column,
    refuse_unnamed_columns,
    table_records,
)
from specview.sessions.text.escapes import one_line
from specview.sessions.text.json_values import json_values

_LINES_SAMPLED = 20
_FILLED_LINE = re.compile(r"[^\s\ufeff][^\n]*")
_YAML_OPENING = re.compile(
    rf"""(?:\s*+\#.*+)*+\s*+  # comments
    (?: %YAML | ---\s*\n
      | -\ .*\n\s*-\  # a list
      | (?:-\s+)?(?:[a-z_]+:\ .*\n\s*(?:-\s+)?)*?  # fields, up to one that holds prompts
        (?:{"|".join(FIELDS)}|prompts|questions):\s
      | [\w-]+:\ *\n\s*?(?:-\s|\ +[\w-]+:\s)  # a key above a list or more keys
    )""",
    re.X,
)
_LABELLED_PROSE = re.compile(r"\s*(?:question|problem|instruction|text): +[^\s|>\"'\[]")

Warn = Callable[[str], None]


def text_records(text: str, field: str | None, warn: Warn, suffix: str) -> Iterable[Record]:
    """The text's records. `suffix` is the file's extension, and `field` names the prompt's."""
    nul = text.find("\0")
    if nul >= 0:
        next_step = f"{EXPORT} If it is UTF-16 text, pass --encoding utf-16-le."
        raise BadRecord(text.count("\n", 0, nul) + 1, "a NUL byte, so this is not text", next_step)
    first_lines = list(itertools.islice(_filled_lines(text), _LINES_SAMPLED))
    if not first_lines:
        return ()
    looks_like_json = is_json(text, [content for _, content in first_lines])
    if not looks_like_json and _is_yaml(text, suffix):
        from specview.sessions.inputs.prompts.yaml_records import yaml_values  # slow to import

        return json_records(yaml_values(text), field)
    above_dashes = None if looks_like_json else markdown_header(first_lines)
    if above_dashes:
        _warn_of_title(above_dashes.line, first_lines, warn)
        return markdown_records(_filled_lines(text), above_dashes)
    # A quoted header over quoted cells is also a row of JSON strings, and is a table.
    quoted = first_lines[0].value.startswith('"')
    header = None
    if quoted or not looks_like_json:
        header = find_header(text, first_lines, field)
    if header:
        refuse_drawn_table(first_lines, header.line)
        _warn_of_title(header.line, first_lines, warn)
        return table_records(text, header)
    if looks_like_json:
        return json_records(json_values(text), field)
    return _prompt_on_each_line(text, first_lines, field, warn, suffix)


def _prompt_on_each_line(
    text: str, first_lines: list[Record], field: str | None, warn: Warn, suffix: str
) -> Iterable[Record]:
    """Reads text of no other format, unless its lines are clearly no prompts."""
    refuse_markup(text, first_lines, suffix)
    if field:
        cause = f"this is plain text, with no field or column named {field!r}"
        raise BadRecord(first_lines[0].line, cause, "Leave out --prompt-field.")
    refuse_unnamed_columns(text, first_lines)
    first = first_lines[0].value
    if suffix in (".csv", ".tsv"):
        warn(
            f"no header names a column of prompts, so each whole row is one, starting with "
            f"`{one_line(first, 40)}`. If that is a header, name its column with --prompt-field."
        )
        return lone_column(text)
    if len(first_lines) > 1 and re.fullmatch(r"[a-z]+(_[a-z]+)+", first):
        warn(f"took `{first}` for a prompt. If it is a header, pass --prompt-field {first}.")
    return _filled_lines(text)


def _warn_of_title(header_line: int, first_lines: list[Record], warn: Warn) -> None:
    if header_line > first_lines[0].line:
        warn(f"took line {header_line} for the header, and skipped the lines above it.")


def _filled_lines(text: str) -> Iterator[Record]:
    """The lines that are not blank, each with its number."""
    line = 1
    counted_to = 0
    for match in _FILLED_LINE.finditer(text):
        line += text.count("\n", counted_to, match.start())
        counted_to = match.start()
        yield Record(line, match[0].rstrip())


def unfenced(text: str) -> str:
    """The text without the Markdown fence that a file pasted from a chat has around it."""
    opening = re.match(r"\s*```\w*(?=\n)", text)
    if not (opening and text.rstrip().endswith("\n```")):
        return text
    return "\n" * opening[0].count("\n") + text[opening.end() :].rstrip().removesuffix("```")


def suffix_of(path: Path) -> str:
    """The file's extension, which settles what the content cannot, such as one column or text."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _is_yaml(text: str, suffix: str) -> bool:
    if suffix in (".yaml", ".yml"):
        return True
    if suffix in (".csv", ".tsv") or _LABELLED_PROSE.match(text):  # as in "question: Why?"
        return False
    return bool(_YAML_OPENING.match(text[:10_000]))
