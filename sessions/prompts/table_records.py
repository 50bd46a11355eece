"""Reads CSV and TSV, whatever the separator, and under whatever title."""

import contextlib
import csv
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from specview.sessions.prompts.records import (
    FIELDS,
    BadRecord,
    Record,
    field_name,
    no_such_field,
)

_ONE_COLUMN = "\0"  # no text has it, so a lone column keeps its commas
_SEPARATORS = _ONE_COLUMN + ",\t;|"
_TITLE_LINES = 8
_ROWS_SAMPLED = 20
_LONGEST_HEADER = 10_000
_COLUMN_NAME = re.compile(r"(?:[^\s?!]{1,40}(?: +[^\s?!]{1,40}){0,3})?")
_LINE = re.compile(r"[^\n]*\n|[^\n]+")


class Header(NamedTuple):
    line: int
    separator: str
    names: list[str]
    spaced: bool  # people put a space after a comma, and programs do not


def find_header(text: str, first_lines: list[Record], field: str | None) -> Header | None:
    """None for text that is no table. A table without a column of prompts is an error."""
    wanted = {field_name(field)} if field else set(FIELDS)
    headers = [header for line in first_lines[: _TITLE_LINES + 1] for header in _headers(line)]
    for header in headers:
        named = wanted.intersection(map(field_name, header.names))
        prose = header.spaced and any(" " in name or name.endswith(".") for name in header.names)
        if named and (not prose or _rows_fit(text, header)):
            return header
    for header in headers:
        if len(header.names) > 1 and not header.spaced and _rows_fit(text, header):
            raise no_such_field(header.line, field, header.names)
    return None


def table_records(text: str, header: Header) -> Iterator[Record]:
    names = [field_name(name) for name in header.names]
    for name in set(names).intersection(FIELDS):
        if names.count(name) > 1:
            raise BadRecord(header.line, f"two columns are named {name!r}", "Rename one of them.")
    for line, cells in _rows(text, header):
        if any(cells[len(names) :]):
            cause = f"the row has {len(cells)} cells, and the header {len(names)}"
            next_step = f"Put double quotes around text that contains {header.separator!r}."
            raise BadRecord(line, cause, next_step)
        if list(map(field_name, cells)) != names:  # joined files repeat the header
            yield Record(line, dict(itertools.zip_longest(names, cells[: len(names)])))


def _headers(first_line: Record) -> Iterator[Header]:
    """The ways to read the line as a header, those with the most columns first."""
    line, content = first_line.line, first_line.value.removeprefix("#")
    for separator in sorted(_SEPARATORS, key=content.count, reverse=True):
        reader = csv.reader([content[:_LONGEST_HEADER]], delimiter=separator, skipinitialspace=True)
        names = [cell.strip() for cell in next(reader)]
        divides = len(names) > 1 or separator == _ONE_COLUMN
        if divides and any(names) and all(map(_COLUMN_NAME.fullmatch, names)):
            yield Header(line, separator, names, separator != "\t" and f"{separator} " in content)


def _rows_fit(text: str, header: Header) -> bool:
    with contextlib.suppress(BadRecord):
        rows = itertools.islice(_rows(text, header), _ROWS_SAMPLED)
        return {len(cells) for _, cells in rows} == {len(header.names)}
    return False


def _rows(text: str, header: Header) -> Iterator[tuple[int, list[str]]]:
    """Those that are not empty, each with its line."""
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    lines = enumerate((found[0] for found in _LINE.finditer(text)), 1)
    for line, first in itertools.islice(lines, header.line, None):
        row = _cells(line, first, (later for _, later in lines), header.separator)
        if any(cells := [cell if "\n" in cell else cell.strip() for cell in row]):
            yield line, cells


def _cells(line: int, first: str, later: Iterable[str], separator: str) -> list[str]:
    """The row that starts with the line `first`. A quoted line break takes `later` ones too."""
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
