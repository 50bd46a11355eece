"""Reads CSV and TSV, whatever the separator, and under whatever title."""

import contextlib
import csv
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from specview.sessions.inputs.prompts.records import (
    FIELDS,
    BadRecord,
    Record,
    field_name,
    no_such_field,
)

_ONE_COLUMN = "\0"  # no text has it, so a lone column keeps its commas
_SEPARATORS = _ONE_COLUMN + ",\t;|"
TITLE_LINES = 8
_ROWS_SAMPLED = 20
_LONGEST_HEADER = 10_000
_COLUMN_NAME = re.compile(r"(?:[^\s?!]{1,40}(?: +[^\s?!]{1,40}){0,3})?")
_ID = re.compile(r"[A-Za-z_/-]{0,20}\d{1,20}")
_LABEL = re.compile(r"[\w-]{1,40}")
_LIKELY_HEADERS = {
    *("query", "queries", "input", "inputs", "prompts", "questions", "instructions", "request"),
    *("content", "message", "sentence", "task", "user", "user_input", "user_message", "0"),
    *("user_prompt", "user_query", "prompt_text", "question_text", "input_text"),
}
_LINE = re.compile(r"[^\n]*\n|[^\n]+")


class TableHeader(NamedTuple):
    """One way to read a line as a table's header."""

    line: int
    separator: str
    names: list[str]
    spaced: bool  # people put a space after a comma, and programs do not


def find_header(text: str, first_lines: list[Record], field: str | None) -> TableHeader | None:
    """The header, or None if the text is no table. One with no column of prompts is an error."""
    wanted = {field_name(field)} if field else set(FIELDS)
    headers: list[TableHeader] = []
    for line in first_lines[: TITLE_LINES + 1]:
        headers += _headers(line)
    for header in headers:
        named = wanted.intersection(map(field_name, header.names))
        prose = header.spaced and any(" " in name or name.endswith(".") for name in header.names)
        if named and (not prose or _rows_fit(text, header)):
            return header
    for header in headers:
        if len(header.names) > 1 and not header.spaced and _rows_fit(text, header):
            raise no_such_field(header.line, field, header.names)
    return None


def refuse_unnamed_columns(text: str, first_lines: list[Record]) -> None:
    """Refuses a table that, read as plain text, would send its header and ids as prompts."""
    first = first_lines[0]
    if len(first_lines) > 1 and field_name(first.value.strip('"')) in _LIKELY_HEADERS:
        raise no_such_field(first.line, None, [first.value.strip('"')])
    if _has_no_header(text, first_lines):
        raise BadRecord(
            first.line,
            "this looks like a table, and no header names a column of prompts",
            "Name the column with --prompt-field, or add a header that calls it `prompt`. For a "
            "prompt on each line, put the word `prompt` on a line above them.",
        )


def _has_no_header(text: str, first_lines: list[Record]) -> bool:
    """Whether the text is a table without a header, under any of the separators."""
    for separator in _SEPARATORS:
        rows = _sample(text, TableHeader(first_lines[0].line - 1, separator, [], False))
        if len(rows) < 2 or len(set(map(len, rows))) > 1:
            continue
        cells = list(itertools.chain.from_iterable(rows))
        if any("\n" in cell for cell in cells):
            return True
        if len(rows[0]) > 1 and _has_real_columns(rows, separator, first_lines):
            # A file of bare numbers is left alone.
            return not all(map(_ID.fullmatch, cells))
    return False


def _has_real_columns(rows: list[list[str]], separator: str, first_lines: list[Record]) -> bool:
    """Tells a table from prose that happens to have as many separators on each line."""
    columns = list(zip(*rows, strict=True))
    cells = itertools.chain.from_iterable(rows)
    if any(separator in cell for cell in cells):  # so that cell was quoted
        return True
    if separator == "\t":
        if all(columns[0]):  # the tabs are no indentation
            return True
    elif all(f"{separator} " in record.value for record in first_lines):
        return False  # people put a space after a comma, and programs do not
    for column in (columns[0], columns[-1]):
        has_ids = all(map(_ID.fullmatch, column))
        has_labels = len(rows) > 2 and all(map(_LABEL.fullmatch, column))
        if has_ids or has_labels:
            return True
    return False


def table_records(text: str, header: TableHeader) -> Iterator[Record]:
    names = [field_name(name) for name in header.names]
    next_step = f"Put double quotes around text that contains {header.separator!r}."
    return named_cells(header.line, names, _rows(text, header), next_step)


def named_cells(
    header_line: int, names: list[str], rows: Iterable[tuple[int, list[str]]], if_too_wide: str
) -> Iterator[Record]:
    """Each row as a record. `if_too_wide` is the next step for a row with too many cells."""
    for name in set(names).intersection(FIELDS):
        if names.count(name) > 1:
            raise BadRecord(header_line, f"two columns are named {name!r}", "Rename one of them.")
    for line, cells in rows:
        if any(cells[len(names) :]):
            cause = f"the row has {len(cells)} cells, and the header {len(names)}"
            raise BadRecord(line, cause, if_too_wide)
        if list(map(field_name, cells)) != names:  # joined files repeat the header
            yield Record(line, dict(itertools.zip_longest(names, cells[: len(names)])))


def lone_column(text: str) -> Iterator[Record]:
    """The rows of a table with no header, without the quotes that a spreadsheet adds."""
    rows = _rows(text, TableHeader(0, _ONE_COLUMN, [], False))
    return (Record(line, cells[0]) for line, cells in rows)


def _headers(first_line: Record) -> Iterator[TableHeader]:
    """The ways to read the line as a header, those with the most columns first."""
    content = first_line.value.removeprefix("#")
    for separator in sorted(_SEPARATORS, key=content.count, reverse=True):
        reader = csv.reader([content[:_LONGEST_HEADER]], delimiter=separator, skipinitialspace=True)
        names = [cell.strip() for cell in next(reader)]
        divides = len(names) > 1 or separator == _ONE_COLUMN
        if divides and any(names) and all(map(_COLUMN_NAME.fullmatch, names)):
            spaced = separator != "\t" and f"{separator} " in content
            yield TableHeader(first_line.line, separator, names, spaced)


def _rows_fit(text: str, header: TableHeader) -> bool:
    return {len(cells) for cells in _sample(text, header)} == {len(header.names)}


def _sample(text: str, header: TableHeader) -> list[list[str]]:
    with contextlib.suppress(BadRecord):
        return [cells for _, cells in itertools.islice(_rows(text, header), _ROWS_SAMPLED)]
    return []


def _rows(text: str, header: TableHeader) -> Iterator[tuple[int, list[str]]]:
    """The rows below the header that are not empty, each with its line number."""
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    lines = enumerate((match[0] for match in _LINE.finditer(text)), 1)
    for line, first in itertools.islice(lines, header.line, None):
        row = _cells(line, first, (later for _, later in lines), header.separator)
        cells = list(map(_trimmed, row))
        if any(cells):
            yield line, cells


def _trimmed(cell: str) -> str:
    """The cell without its padding. One of several lines keeps its indentation."""
    return cell if "\n" in cell else cell.strip()


def _cells(line: int, first: str, later: Iterable[str], separator: str) -> list[str]:
    """The row that starts with the line `first`. A quoted line break takes `later` ones too."""
    # If text follows a closing quote, a second try drops any spaces between it and the separator.
    unpadded = re.sub(rf'" +(?={re.escape(separator)}|$)', '"', first)
    for lines in (itertools.chain([first], later), [unpadded]):
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
        try:
            return next(reader)
        except csv.Error as error:
            text_after_quote = reader.line_num == 1 and "expected after" in str(error)
        if not text_after_quote:
            break
    if text_after_quote and separator in ("\t", _ONE_COLUMN):  # these often escape no quotes
        return first.rstrip("\n").split(separator)
    next_step = 'Put the whole cell in double quotes, and write each quote inside it as "".'
    raise BadRecord(line, "a double quote here is not closed, or has text after it", next_step)
