"""Reads a file of prompts, in whatever format its content shows, and the bundled prompts.

Start at `read_prompts`. A reader (the *_records.py files) cuts the file into records, and
request.py makes a prompt of each, with messages.py and body.py. envelopes.py and the *_api.py
files rewrite other APIs' requests. recorded.py takes the prompts out of a recording, and
other_formats.py refuses the files that hold none.
"""

import itertools
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from msgspec.structs import replace

from specview.sessions.errors import SpecviewError
from specview.sessions.inputs.prompts.json_records import each_prompt, is_json, json_records
from specview.sessions.inputs.prompts.markdown_records import markdown_header, markdown_records
from specview.sessions.inputs.prompts.other_formats import (
    EXPORT,
    refuse_drawn_table,
    refuse_markup,
    refuse_other_files,
)
from specview.sessions.inputs.prompts.parquet_records import MAGIC, parquet_records
from specview.sessions.inputs.prompts.recorded import requests_served, traffic_of
from specview.sessions.inputs.prompts.records import FIELDS, BadRecord, Record, keyword
from specview.sessions.inputs.prompts.request import prompt_in
from specview.sessions.inputs.prompts.speed_bench import (
    FILL_THEM_IN,
    PLACEHOLDER_ROW,
    is_placeholder,
)
from specview.sessions.inputs.prompts.table_records import (
    find_header,
    lone_column,
    refuse_unnamed_columns,
    table_records,
)
from specview.sessions.model.session import Session
from specview.sessions.model.settings import Prompt
from specview.sessions.store.reader import RecordingReader, is_recording
from specview.sessions.text.escapes import one_line
from specview.sessions.text.figures import plural
from specview.sessions.text.files import TextFile, decode_exactly, read_bytes
from specview.sessions.text.json_values import json_values

MAX_BYTES = 1 << 30  # the whole of ShareGPT is 670 MB
MAX_PROMPTS = 1_000_000
_LINES_SAMPLED = 20
_NOTES_SHOWN = 12
_EMPTY = "no text from the user"
_FILLED_LINE = re.compile(r"[^\s\ufeff][^\n]*")
_NAME_THE_ENCODING = (
    "Save it as UTF-8, or name its encoding: --encoding cp1252 for a file from Excel in a Western "
    "language, and otherwise gbk, shift_jis, cp1251 or the like."
)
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


def read_prompts(
    path: Path,
    field: str | None = None,
    warn: Warn | None = None,
    encoding: str | None = None,
    model: str | None = None,
    limit: int | None = None,
) -> list[Prompt]:
    """The prompts of a file. `warn` is told what of the file is not sent.

    `field` names the field or column that holds the prompt. A recording's token ids are used only
    if they are for `model`, where one is named. With a `limit`, a recording gives no more than
    that of each category.
    """
    warn = warn or (lambda _: None)
    if holds_recording(path, encoding):
        if field:
            message = f"{path} is a recording, with no fields."
            raise SpecviewError(message, "Leave out --prompt-field.")
        return recorded_prompts(path, read_recording(path, encoding, warn), warn, model, limit)
    content = read_bytes(path, MAX_BYTES)
    warnings: list[str] = []
    is_parquet = content.startswith(MAGIC)
    unit = "row" if is_parquet else "line"
    try:
        if is_parquet:
            records: Iterable[Record] = parquet_records(content, MAX_BYTES)
        else:
            text = _unfenced(_text_of(path, content, encoding))
            records = _records(text, field, warnings.append, _suffix(path))
        prompts, notes = _prompts_in(records, field)
    except BadRecord as bad:
        where = f", {unit} {bad.line}" if bad.line else ""
        raise SpecviewError(f"{path}{where}: {bad.cause}.", bad.next_step) from None
    except json.JSONDecodeError as error:
        next_step = "Fix or remove that entry. If the file is cut short, copy it again."
        raise SpecviewError(f"{path}, line {error.lineno}: {error.msg}.", next_step) from None
    empty = notes.pop(_EMPTY, [])
    if placeholders := notes.pop(PLACEHOLDER_ROW, []):
        if not prompts:
            raise SpecviewError(f"Each record of {path} has {PLACEHOLDER_ROW}.", FILL_THEM_IN)
        count = plural(len(placeholders), "record")
        warnings.append(
            f"skipped {count} with {PLACEHOLDER_ROW}, first on {unit} {placeholders[0]}. "
            f"{FILL_THEM_IN}"
        )
    if not prompts:
        if not is_parquet and not text.strip():
            cause = "it is empty"
        elif empty:
            cause = f"{unit} {empty[0]} has no text from the user"
        else:
            cause = "it has no entries"
        raise SpecviewError(
            f"{path} holds no prompts: {cause}.", "Put one prompt on each line, or use --prompt."
        )
    if empty:
        count = plural(len(empty), "record")
        warnings.append(f"skipped {count} with no text from the user, first on {unit} {empty[0]}.")
    for note, lines in itertools.islice(notes.items(), _NOTES_SHOWN):
        warnings.append(
            f"{note} ({plural(len(set(lines)), 'record')}, first on {unit} {lines[0]})."
        )
    if len(notes) > _NOTES_SHOWN:
        warnings.append(f"{plural(len(notes) - _NOTES_SHOWN, 'more field')} went unsent too.")
    for warning in warnings:
        warn(f"{path}: {warning}")
    return prompts


def bundled_prompts() -> list[Prompt]:
    """The prompts that ship with specview. Each category starts with its shortest and easiest."""
    return read_prompts(Path(__file__).with_name("bundled.jsonl"))


def holds_recording(path: Path, encoding: str | None) -> bool:
    if not path.is_file():  # a pipe can be read only once
        return False
    with TextFile(path, encoding) as file:
        head = next(file.blocks(), b"")
    return b'"specview"' in head and is_recording(head)


def read_recording(path: Path, encoding: str | None, warn: Warn) -> Session:
    """Reads a recording whose requests are to be sent again, so no character may be lost."""
    with RecordingReader(path, encoding) as reader:
        session = Session(reader.stored_events())
    if reader.first_garbled_line:
        message = f"{path}, line {reader.first_garbled_line}: this is not UTF-8 text."
        raise SpecviewError(message, _NAME_THE_ENCODING)
    for warning in reader.warnings:
        warn(warning)
    return session


def recorded_prompts(
    path: Path, session: Session, warn: Warn, model: str | None, limit: int | None
) -> list[Prompt]:
    """The requests of the recording at `path`. With a `limit`, at most so many of each category."""
    traffic = traffic_of(session, requests_served(session), model, limit)
    if not traffic.prompts:
        with RecordingReader(path) as reader:
            is_redacted = reader.header.redacted
        if is_redacted:
            raise SpecviewError(
                f"{path} was saved without its text, so it holds no prompts.",
                "Use a recording made without --no-text or --redact, or give other --prompts.",
            )
        next_step = "Record some with `specview run --port N`, or give other --prompts."
        raise SpecviewError(f"{path}: {' '.join(traffic.notes)}", next_step)
    if traffic.left_out or traffic.changed or traffic.unread:
        for note in traffic.notes:
            warn(f"{path}: {note}")
    return traffic.prompts


def _prompts_in(
    records: Iterable[Record], field: str | None
) -> tuple[list[Prompt], dict[str, list[int]]]:
    """The prompts, and each note on what is not sent with the lines that it applies to."""
    prompts: list[Prompt] = []
    notes: dict[str, list[int]] = defaultdict(list)
    spellings: dict[str, str] = {}  # the first spelling of each category
    singles = itertools.chain.from_iterable(each_prompt(record, field) for record in records)
    for count, record in enumerate(singles, 1):
        if count > MAX_PROMPTS:
            cause = f"more than {MAX_PROMPTS:,} prompts, which is the limit"
            raise BadRecord(record.line, cause, "Pass a part of the file.")
        record_notes: list[str] = []
        prompt = prompt_in(record, field, record_notes.append)
        if not prompt:
            notes[_EMPTY].append(record.line)
            continue
        if is_placeholder(prompt):
            notes[PLACEHOLDER_ROW].append(record.line)
            continue
        if prompt.category:
            spelling = spellings.setdefault(keyword(prompt.category), prompt.category)
            prompt = replace(prompt, category=spelling)
        prompts.append(prompt)
        for note in record_notes:
            notes[note].append(record.line)
    return prompts, notes


def _text_of(path: Path, content: bytes, encoding: str | None) -> str:
    refuse_other_files(path, content)
    text = decode_exactly(path, content, encoding, _NAME_THE_ENCODING)
    return text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")


def _unfenced(text: str) -> str:
    """The text without the Markdown fence that a file pasted from a chat has around it."""
    opening = re.match(r"\s*```\w*(?=\n)", text)
    if not (opening and text.rstrip().endswith("\n```")):
        return text
    return "\n" * opening[0].count("\n") + text[opening.end() :].rstrip().removesuffix("```")


def _suffix(path: Path) -> str:
    """The file's extension, which settles what the content cannot, such as one column or text."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _is_yaml(text: str, suffix: str) -> bool:
    if suffix in (".yaml", ".yml"):
        return True
    if suffix in (".csv", ".tsv") or _LABELLED_PROSE.match(text):  # as in "question: Why?"
        return False
    return bool(_YAML_OPENING.match(text[:10_000]))


def _records(text: str, field: str | None, warn: Warn, suffix: str) -> Iterable[Record]:
    """Tells the format of the text, and cuts it into records."""
    zero = text.find("\0")
    if zero >= 0:
        next_step = f"{EXPORT} If it is UTF-16 text, pass --encoding utf-16-le."
        raise BadRecord(text.count("\n", 0, zero) + 1, "a NUL byte, so this is not text", next_step)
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
