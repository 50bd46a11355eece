"""Reads the summary.csv of `vllm bench sweep`, which has a row for each saved result."""

import ast
import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from specview.sessions.errors import SpecviewError
from specview.sessions.inputs.bench import result_events
from specview.sessions.model.events import Event
from specview.sessions.text.files import decode, join_blocks

_MAX_BYTES = 16 << 20
_LONGEST_VALUE = 1 << 14  # of a list or an object that is parsed
_HEADER = re.compile(rb'^(?=[^\n{]*run_number)[^\n{]*?([,;\t]) ?"?output_throughput\b', re.M | re.I)
_AS_WRITTEN = "Pass the summary.json files, or summary.csv as `vllm bench sweep` wrote it."


def is_bench_csv(head: bytes) -> bool:
    return _HEADER.search(head, 0, 1 << 13) is not None


def bench_csv_events(path: Path, blocks: Iterator[bytes], warnings: list[str]) -> Iterator[Event]:
    content = join_blocks(path, blocks, _MAX_BYTES, _AS_WRITTEN)
    header = _HEADER.search(content)
    assert header
    lines = io.StringIO(decode(content[header.start() :]), newline="")
    try:
        table = list(csv.reader(lines, delimiter=header[1].decode(), skipinitialspace=True))
    except csv.Error as error:
        raise SpecviewError(f"{path} is not a usable table: {error}.", _AS_WRITTEN) from None
    names = [name.strip().lower() for name in table[0]]
    rows = [row for row in table[1:] if "".join(row).strip()]
    if not rows or any(len(row) != len(names) for row in rows):
        raise SpecviewError(f"{path} has no rows, or one that is cut or edited.", _AS_WRITTEN)
    return result_events(path, (_result(names, row) for row in rows), warnings)


def _result(names: list[str], row: list[str]) -> dict[str, Any]:
    """A row as the saved result that it stands for. An empty cell is a key that it lacks."""
    fields = {}
    for name, cell in zip(names, row, strict=True):
        if text := cell.strip():
            fields[name] = _value(text)
    return fields


def _value(cell: str) -> Any:
    """pandas writes a list or an object as Python does. Numbers are converted with the result."""
    if cell[0] not in "[{" or len(cell) > _LONGEST_VALUE:
        return cell
    try:
        return ast.literal_eval(cell)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return cell
