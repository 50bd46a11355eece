"""What page/blocks.html needs to draw a Document, beyond what a template says well."""

import re
from dataclasses import replace
from itertools import groupby

from markupsafe import Markup, escape

from specview.sessions.report.document import (
    BarChart,
    Cell,
    ShareBar,
    ShareShade,
    Table,
    phrases_of,
)
from specview.sessions.text.escapes import one_line

_TABLE_CHARACTERS = 112  # fit the page's full width
_CELL_PADDING = 2
_WRAPPED_WORDS = 16  # words can wrap, so a column of them needs no more than this
_LONGEST_WHISKER = 1.5  # of the longest bar


def prose(text: str) -> Markup:
    """Escapes the text, and then shows what stands in backticks as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(one_line(text)))))


def bar_scale(chart: BarChart) -> float:
    """The value at the full width. A very wide interval runs off the end, and shrinks no bar."""
    longest = max([chart.rule or 0, *(bar.value or 0 for bar in chart.bars)]) or 1
    ends = [bar.interval[1] for bar in chart.bars if bar.interval]
    return 1.02 * min(max([longest, *ends]), _LONGEST_WHISKER * longest)


def group_spans(table: Table) -> list[tuple[str, int]]:
    """The title above each run of columns, and the length of that run."""
    runs = groupby(column.group for column in table.columns)
    return [(title, len(list(run))) for title, run in runs]


def in_parts(table: Table) -> list[Table]:
    """A table that is wider than the page goes on below, with its first column repeated."""
    parts = [[0]]
    for at in range(1, len(table.columns)):
        if len(parts[-1]) > 1 and _width(table, [*parts[-1], at]) > _TABLE_CHARACTERS:
            parts.append([0])
        parts[-1].append(at)
    return [_with_columns(table, part) for part in parts]


def _with_columns(table: Table, chosen: list[int]) -> Table:
    rows = [
        replace(row, cells=[row.cells[at] for at in chosen if at < len(row.cells)])
        for row in table.rows
    ]
    return Table([table.columns[at] for at in chosen], rows)


def _width(table: Table, chosen: list[int]) -> int:
    total = 0
    for at in chosen:
        column = table.columns[at]
        cells = (row.cells[at] for row in table.rows if at < len(row.cells))
        width = max([len(column.title), *map(_length, cells)])
        total += _CELL_PADDING + (min(width, _WRAPPED_WORDS) if column.align == "<" else width)
    return total


def _length(cell: Cell) -> int:
    if isinstance(cell, ShareBar):
        return cell.width
    if isinstance(cell, ShareShade):
        return len("99%")
    return sum(len(phrase.text) for phrase in phrases_of(cell))
