"""Reads a Markdown table, as it is pasted from a wiki or a chat."""

import itertools
import re
from collections.abc import Iterable, Iterator

from specview.sessions.inputs.prompts.records import BadRecord, Record, field_name
from specview.sessions.inputs.prompts.table_records import TITLE_LINES, named_cells

_DASHES = re.compile(r":?-+:?")
_BAR = re.compile(r"(?<!\\)\|")
_LINE_BREAK = re.compile(r"<br ?/?>", re.I)


def markdown_header(first_lines: list[Record]) -> Record | None:
    """The line above the row of dashes, or None if the text is no Markdown table."""
    for header, below in itertools.pairwise(first_lines[: TITLE_LINES + 2]):
        if _is_row_of_dashes(below.value) and "|" in header.value:
            return header
    return None


def markdown_records(lines: Iterable[Record], header: Record) -> Iterator[Record]:
    names = [name.strip("*`") for name in _cells(header.value)]
    rows = _rows(lines, header)
    return named_cells(header.line, list(map(field_name, names)), rows, r"Write a bar as \|.")


def _rows(lines: Iterable[Record], header: Record) -> Iterator[tuple[int, list[str]]]:
    below = (record for record in lines if record.line > header.line)
    next(below)  # the row of dashes
    for line, content in below:
        if "|" not in content or _is_row_of_dashes(content):
            next_step = "Keep one table in the file, with each row on one line."
            raise BadRecord(line, "this is no row of the Markdown table above it", next_step)
        cells = _cells(content)
        if any(cells):
            yield line, cells


def _is_row_of_dashes(line: str) -> bool:
    return "|" in line and all(_DASHES.fullmatch(cell) for cell in _cells(line))


def _cells(line: str) -> list[str]:
    cells = _BAR.split(line.removeprefix("|"))
    if len(cells) > 1 and not cells[-1]:  # the bar that closes the row
        cells.pop()
    return [_LINE_BREAK.sub("\n", cell.strip().replace("\\|", "|")) for cell in cells]
