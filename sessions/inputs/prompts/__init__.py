"""Reads a file of prompts, in whatever format its content shows, and the bundled prompts.

Start at `read_prompts`. text_formats.py picks a reader (the *_records.py files), which cuts the
file into records, and request.py makes a prompt of each, with messages.py and body.py. envelopes.py
and the *_api.py files rewrite other APIs' requests. recorded.py takes the prompts out of a
recording, and other_formats.py refuses the files that hold none.
"""

import itertools
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec.structs import replace

from specview.sessions.errors import SpecviewError
from specview.sessions.inputs.prompts.json_records import each_prompt
from specview.sessions.inputs.prompts.other_formats import refuse_other_files
from specview.sessions.inputs.prompts.parquet_records import MAGIC, parquet_records
from specview.sessions.inputs.prompts.recorded import requests_served, traffic_of
from specview.sessions.inputs.prompts.records import BadRecord, Record, keyword
from specview.sessions.inputs.prompts.request import prompt_in
from specview.sessions.inputs.prompts.speed_bench import (
    FILL_THEM_IN,
    PLACEHOLDER_ROW,
    is_placeholder,
)
from specview.sessions.inputs.prompts.text_formats import Warn, suffix_of, text_records, unfenced
from specview.sessions.model.session import Session
from specview.sessions.model.settings import Prompt
from specview.sessions.store.reader import RecordingReader, is_recording
from specview.sessions.text.figures import plural
from specview.sessions.text.files import TextFile, decode_exactly, read_bytes

MAX_BYTES = 1 << 30  # the whole of ShareGPT is 670 MB
MAX_PROMPTS = 1_000_000
_NOTES_SHOWN = 12
_EMPTY = "no text from the user"
_NAME_THE_ENCODING = (
    "Save it as UTF-8, or name its encoding: --encoding cp1252 for a file from Excel in a Western "
    "language, and otherwise gbk, shift_jis, cp1251 or the like."
)

_Notes = dict[str, list[int]]  # each note on what is not sent, with the lines that it applies to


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
            text = unfenced(_text_of(path, content, encoding))
            records = text_records(text, field, warnings.append, suffix_of(path))
        prompts, notes = _prompts_in(records, field)
    except BadRecord as bad:
        where = f", {unit} {bad.line}" if bad.line else ""
        raise SpecviewError(f"{path}{where}: {bad.cause}.", bad.next_step) from None
    except json.JSONDecodeError as error:
        next_step = "Fix or remove that entry. If the file is cut short, copy it again."
        raise SpecviewError(f"{path}, line {error.lineno}: {error.msg}.", next_step) from None
    if not prompts:
        is_blank = not is_parquet and not text.strip()
        raise _no_prompts(path, notes, unit, is_blank)
    for warning in [*warnings, *_notes_in_words(notes, unit)]:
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


def _prompts_in(records: Iterable[Record], field: str | None) -> tuple[list[Prompt], _Notes]:
    """The records' prompts, and the notes on what is not sent."""
    prompts: list[Prompt] = []
    notes: _Notes = defaultdict(list)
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


def _no_prompts(path: Path, notes: _Notes, unit: str, is_blank: bool) -> SpecviewError:
    if PLACEHOLDER_ROW in notes:
        return SpecviewError(f"Each record of {path} has {PLACEHOLDER_ROW}.", FILL_THEM_IN)
    if is_blank:
        cause = "it is empty"
    elif _EMPTY in notes:
        cause = f"{unit} {notes[_EMPTY][0]} has {_EMPTY}"
    else:
        cause = "it has no entries"
    return SpecviewError(
        f"{path} holds no prompts: {cause}.", "Put one prompt on each line, or use --prompt."
    )


def _notes_in_words(notes: _Notes, unit: str) -> Iterator[str]:
    """The records that were skipped, and then what is not sent of the others."""
    unsent = dict(notes)
    if lines := unsent.pop(PLACEHOLDER_ROW, None):
        count = plural(len(lines), "record")
        yield f"skipped {count} with {PLACEHOLDER_ROW}, first on {unit} {lines[0]}. {FILL_THEM_IN}"
    if lines := unsent.pop(_EMPTY, None):
        count = plural(len(lines), "record")
        yield f"skipped {count} with {_EMPTY}, first on {unit} {lines[0]}."
    for note, lines in itertools.islice(unsent.items(), _NOTES_SHOWN):
        count = plural(len(set(lines)), "record")
        yield f"{note} ({count}, first on {unit} {lines[0]})."
    if len(unsent) > _NOTES_SHOWN:
        yield f"{plural(len(unsent) - _NOTES_SHOWN, 'more field')} went unsent too."


def _text_of(path: Path, content: bytes, encoding: str | None) -> str:
    refuse_other_files(path, content)
    text = decode_exactly(path, content, encoding, _NAME_THE_ENCODING)
    return text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")
