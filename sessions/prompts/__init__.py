"""Prompt files, recognised by their content, and the bundled prompts."""

import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from specview.sessions.errors import SpecviewError
from specview.sessions.figures import plural
from specview.sessions.prompts.json_records import is_json, json_records
from specview.sessions.prompts.records import BadRecord, Record, keyword, prompt_in
from specview.sessions.prompts.table_records import find_header, table_records
from specview.sessions.settings import Prompt
from specview.sessions.textfile import decode_exactly, encoding_of, read_bytes

MAX_BYTES = 1 << 30  # the whole of ShareGPT is 670 MB
MAX_PROMPTS = 1_000_000
_LINES_SAMPLED = 20
_FILLED_LINE = re.compile(r"[^\s\ufeff][^\n]*")
_EXPORT = "Save the prompts as JSON Lines, CSV or plain text."
_OTHER_FILES = (
    (r"PAR1", "a Parquet file", _EXPORT),
    (r"PK\x03\x04", "a zip archive or an Excel workbook", _EXPORT),
    (r"%PDF-", "a PDF document", _EXPORT),
    (r"\{\\rtf", "a rich text document", _EXPORT),
    (r"version https://git-lfs", "a Git LFS pointer", "Fetch the real file with `git lfs pull`."),
    (r"(?i)\s*<(?:!doctype html|html)", "a web page", "Download the raw file instead."),
    (r'\{"format": ?"specview"', "a specview recording", "Open it with `specview replay`."),
)

Warn = Callable[[str], None]


def read_prompts(
    path: Path, field: str | None = None, warn: Warn | None = None, encoding: str | None = None
) -> list[Prompt]:
    """`field` names the field or column that holds the prompt. `warn` hears what was skipped."""
    warn = warn or (lambda _: None)
    text = _text_of(path, encoding, warn)
    prompts, empty, warnings = list[Prompt](), list[int](), list[str]()
    spellings: dict[str, str] = {}  # of each category, the first that was seen
    try:
        for record in _records(_unfenced(text), field, warnings.append):
            if prompt := prompt_in(record, field):
                category = prompt.category
                category = category and spellings.setdefault(keyword(category), category)
                prompts.append(Prompt(prompt.messages, category))
            else:
                empty.append(record.line)
            if len(prompts) + len(empty) > MAX_PROMPTS:
                cause = f"more than {MAX_PROMPTS:,} prompts, which is the limit"
                raise BadRecord(record.line, cause, "Pass a part of the file.")
    except BadRecord as bad:
        raise SpecviewError(f"{path}, line {bad.line}: {bad.cause}.", bad.next_step) from None
    except json.JSONDecodeError as error:
        next_step = "Fix or remove that entry. If the file is cut short, copy it again."
        raise SpecviewError(f"{path}, line {error.lineno}: {error.msg}.", next_step) from None
    if not prompts:
        cause = f"line {empty[0]} has no text from the user" if empty else "it has no entries"
        cause = cause if text.strip() else "it is empty"
        raise SpecviewError(
            f"{path} holds no prompts: {cause}.", "Put one prompt on each line, or use --prompt."
        )
    if empty:
        count = plural(len(empty), "record")
        warnings.append(f"skipped {count} with no text from the user, first on line {empty[0]}.")
    for warning in warnings:
        warn(f"{path}: {warning}")
    return prompts


def bundled_prompts() -> list[Prompt]:
    """The first of each category is the shortest and easiest."""
    return read_prompts(Path(__file__).with_name("bundled.jsonl"))


def _text_of(path: Path, encoding: str | None, warn: Warn) -> str:
    content = read_bytes(path, MAX_BYTES)
    start = content[:1000].decode(encoding_of(content), "replace")
    for pattern, kind, next_step in _OTHER_FILES:
        if re.match(pattern, start):
            raise SpecviewError(f"{path} is {kind}, not a prompt file.", next_step)
    text = decode_exactly(path, content, encoding, warn)
    return text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")


def _unfenced(text: str) -> str:
    """Without the Markdown fence around a file that was pasted from a chat."""
    opening = re.match(r"\s*```\w*(?=\n)", text)
    if not (opening and text.rstrip().endswith("\n```")):
        return text
    return "\n" * opening[0].count("\n") + text[opening.end() :].rstrip().removesuffix("```")


def _records(text: str, field: str | None, warn: Warn) -> Iterable[Record]:
    if (zero := text.find("\0")) >= 0:
        next_step = f"{_EXPORT} If it is UTF-16 text, pass --encoding utf-16-le."
        raise BadRecord(text.count("\n", 0, zero) + 1, "a NUL byte, so this is not text", next_step)
    first_lines = list(itertools.islice(_filled_lines(text), _LINES_SAMPLED))
    if not first_lines:
        return ()
    looks_like_json = is_json(text, [content for _, content in first_lines])
    # A quoted header over quoted cells is also a row of JSON strings, and is a table.
    quoted = first_lines[0].value.startswith('"')
    header = find_header(text, first_lines, field) if quoted or not looks_like_json else None
    if header:
        if header.line > first_lines[0].line:
            warn(f"took line {header.line} for the header, and skipped the lines above it.")
        return table_records(text, header)
    if looks_like_json:
        return json_records(text, field)
    if field:
        cause = f"this is plain text, with no field or column named {field!r}"
        raise BadRecord(first_lines[0].line, cause, "Leave out --prompt-field.")
    return _filled_lines(text)


def _filled_lines(text: str) -> Iterator[Record]:
    line, counted = 1, 0
    for found in _FILLED_LINE.finditer(text):
        line += text.count("\n", counted, found.start())
        counted = found.start()
        yield Record(line, found[0].rstrip())
