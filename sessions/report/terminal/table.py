"""Fits a table to a terminal's width. A figure is never cut.

A table that is too wide first loses its optional columns, then wraps its words, and at last
goes on in further parts, each of which repeats the first column.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, zip_longest

from rich.cells import cell_len
from rich.text import Text

from specview.sessions.report.document import (
    Cell,
    ShareBar,
    ShareShade,
    Table,
    TableColumn,
    TableRow,
)
from specview.sessions.report.drawing.bars import bar
from specview.sessions.report.drawing.lines import wrapped
from specview.sessions.report.drawing.palette import Palette
from specview.sessions.report.terminal.words import colour_of, text_of
from specview.sessions.text.escapes import one_line

_GAP = 2
_NARROWEST_WORDS = 16


@dataclass
class _SizedColumn:
    column: TableColumn
    cells: list[Text | None]  # one for each row; None where the row has no such cell
    gap: int  # before it
    width: int
    least_width: int


def table_lines(table: Table, width: int, palette: Palette) -> list[Text]:
    columns = [_sized(table, index, width, palette) for index in range(len(table.columns))]
    _make_room_for_group_titles(columns)
    optional = [sized for sized in columns if sized.column.optional]
    while optional and _least_width(columns) > width:
        dropped = optional.pop()
        columns = [sized for sized in columns if sized is not dropped]
    lines: list[Text] = []
    for part in _parts(columns, width):
        if lines:
            lines.append(Text())
        lines += _part_lines(table.rows, part, width, palette)
    for sentence in table.key:
        lines += wrapped(text_of(sentence, palette, "quiet"), width)
    return lines


def _sized(table: Table, index: int, table_width: int, palette: Palette) -> _SizedColumn:
    column = table.columns[index]
    values: list[Cell] = []
    cells: list[Text | None] = []
    for row in table.rows:
        if index < len(row.cells):
            values.append(row.cells[index])
            cells.append(_cell_text(row.cells[index], palette))
        else:
            cells.append(None)
    title_width = cell_len(one_line(column.title))
    width = max([title_width, *(cell.cell_len for cell in cells if cell)])
    least_width = width
    if column.align == "<" and not any(isinstance(value, ShareBar) for value in values):
        share_of_table = table_width // 3 if index == 0 else 0
        least_width = min(width, max(_NARROWEST_WORDS, share_of_table, title_width))
    gap = _GAP if index else 0
    if index and column.group and column.group == table.columns[index - 1].group:
        gap = 0 if any(isinstance(value, ShareShade) for value in values) else 1
    return _SizedColumn(column, cells, gap, width, least_width)


def _cell_text(cell: Cell, palette: Palette) -> Text:
    if isinstance(cell, ShareBar):
        return bar(cell.share, cell.width, colour_of(cell.tone, palette), palette)
    if isinstance(cell, ShareShade):
        share = min(cell.share, 1.0)
        strong_shade = 0.5 if palette.dark else 0.65  # past this shade, the text changes colour
        ink = palette.background if share > strong_shade else palette.text
        return Text.assemble((f"{round(share * 100):>3} ", f"{ink} on {palette.heat(share)}"))
    return text_of(cell, palette)


def _groups(columns: Sequence[_SizedColumn]) -> list[list[_SizedColumn]]:
    """Neighbours that share a title. A column with none is a group by itself."""
    groups: list[list[_SizedColumn]] = []
    for title, members in groupby(columns, lambda sized: sized.column.group):
        if title:
            groups.append(list(members))
        else:
            groups += [[member] for member in members]
    return groups


def _make_room_for_group_titles(columns: Sequence[_SizedColumn]) -> None:
    for first, *others in _groups(columns):
        group_width = first.width + sum(sized.gap + sized.width for sized in others)
        first.gap += max(cell_len(one_line(first.column.group)) - group_width, 0)


def _least_width(columns: Sequence[_SizedColumn]) -> int:
    return sum(sized.gap + sized.least_width for sized in columns)


def _parts(columns: Sequence[_SizedColumn], width: int) -> list[list[_SizedColumn]]:
    """Cuts the columns into tables that fit, keeping each group together where it can."""
    names, *figures = columns
    parts = [[names]]
    for group in _groups(figures):
        fits_whole = _least_width([names, *group]) <= width
        pieces = [group] if fits_whole else [[sized] for sized in group]
        for piece in pieces:
            if len(parts[-1]) > 1 and _least_width(parts[-1] + piece) > width:
                parts.append([names])
            parts[-1] += piece
    return parts


def _widths(columns: Sequence[_SizedColumn], width: int) -> list[int]:
    """The width of each column. If they do not fit, the widest column of words shrinks first."""
    widths = [sized.width for sized in columns]
    excess = sum(widths) + sum(sized.gap for sized in columns) - width
    for _ in range(excess):
        shrinkable = [
            index for index, sized in enumerate(columns) if widths[index] > sized.least_width
        ]
        if not shrinkable:
            break
        widths[max(shrinkable, key=lambda index: widths[index])] -= 1
    return widths


def _part_lines(
    rows: Sequence[TableRow], columns: Sequence[_SizedColumn], width: int, palette: Palette
) -> Iterator[Text]:
    widths = _widths(columns, width)
    if any(sized.column.group for sized in columns):
        yield _group_titles(columns, widths, palette)
    if any(sized.column.title for sized in columns):
        titles = [text_of(sized.column.title, palette, "quiet") for sized in columns]
        yield from _row_lines(titles, columns, widths)
    for index, row in enumerate(rows):
        if not row.cells:
            yield from wrapped(text_of(row.note, palette, "strong"), width)
            continue
        in_row = [sized.cells[index] for sized in columns]
        cells = [cell for cell in in_row if cell is not None]
        lines = list(_row_lines(cells, columns, widths))
        if row.note:
            lines[0].append(" " * _GAP).append_text(text_of(row.note, palette))
            lines[0].truncate(width, overflow="ellipsis")
        for line in lines:
            if row.strong:
                line.stylize("bold")
            yield line


def _group_titles(columns: Sequence[_SizedColumn], widths: Sequence[int], palette: Palette) -> Text:
    line = Text()
    remaining = iter(widths)
    for group in _groups(columns):
        group_width = sum(sized.gap + next(remaining) for sized in group)
        title = text_of(group[0].column.group, palette, "quiet")
        title.align("right", group_width)
        line.append_text(title)
    return line


def _row_lines(
    cells: Sequence[Text], columns: Sequence[_SizedColumn], widths: Sequence[int]
) -> Iterator[Text]:
    stacks = []  # each cell's lines
    for cell, sized, width in zip(cells, columns, widths, strict=False):
        if cell.cell_len > width and not sized.column.clip:
            stacks.append(wrapped(cell, width))
        else:
            stacks.append([cell.copy()])
    for pieces in zip_longest(*stacks):
        line = Text()
        for piece, sized, width in zip(pieces, columns, widths, strict=False):
            text = piece or Text()
            if text.cell_len > width:
                text.rstrip()
                text.truncate(width, overflow="ellipsis")
            text.align("left" if sized.column.align == "<" else "right", width)
            line.append(" " * sized.gap).append_text(text)
        yield line
