"""Rows of styled terminal text as SVG that keeps its grid in whatever monospaced font it meets."""

import re
from collections.abc import Iterable, Iterator
from html import escape
from typing import NamedTuple

from rich.cells import cell_len
from rich.color import Color
from rich.segment import Segment
from rich.style import Style

from specview.sessions.report.drawing.palette import Palette
from specview.sessions.text.escapes import one_line

CELL, ROW = 8.4, 18
FONT = 'font-family="ui-monospace,Menlo,Consolas,\'DejaVu Sans Mono\',monospace" font-size="14"'
_BASELINE = 13.5
# Fonts leave seams between blocks, so they are drawn as rectangles: (width, height) of a cell.
_BLOCKS = {
    **{chr(0x2580 + eighths): (1.0, eighths / 8) for eighths in range(1, 9)},
    **{chr(0x2590 - eighths): (eighths / 8, 1.0) for eighths in range(1, 8)},
}
# Fonts also break a frame between its rows, so these are paths from the middle of their cell.
_LINES = {
    "│": "m0-9v18",
    "┬": "v9m-4-9h8",
    "┴": "v-9m-4 9h8",
    "╭": "m0 9v-5q0-4 4.2-4",
    "╮": "m0 9v-5q0-4-4.2-4",
    "╰": "m0-9v5q0 4 4.2 4",
    "╯": "m0-9v5q0 4-4.2 4",
}
_ALONE = "▉-▏" + "".join(_LINES)
_LETTERS = f"[^▀-█─{_ALONE} ]+"
# One shape each: a row of like blocks or dashes, a lone block or line, some words, or spaces.
_RUNS = re.compile(rf"([▀-█─])\1*|[{_ALONE}]|{_LETTERS}(?: {_LETTERS})*| +")


class RowShapes(NamedTuple):
    paper: list[str]  # goes under all the ink
    ink: list[str]


def xml_text(text: str) -> str:
    """Escapes text, and replaces the control characters and non-characters that XML cannot hold."""
    return escape(one_line(text).replace("\ufffe", "\ufffd").replace("\uffff", "\ufffd"))


def row_svg(segments: Iterable[Segment], palette: Palette, top: float = 0) -> RowShapes:
    shapes = RowShapes([], [])
    column = 0
    for text, style, _ in Segment.simplify(segments):
        style = style or Style()
        ink = _hex(style.color, palette.text)
        paper = _hex(style.bgcolor, palette.background)
        if style.reverse:
            ink, paper = paper, ink
        if paper != palette.background:
            shapes.paper.append(_rectangle(column, top, cell_len(text), 1, paper))
        shapes.ink.extend(_runs(text, column, top, ink, style))
        column += cell_len(text)
    return shapes


def _runs(text: str, column: int, top: float, ink: str, style: Style) -> Iterator[str]:
    lines = [("underline", style.underline), ("line-through", style.strike)]
    decoration = " ".join(name for name, wanted in lines if wanted)
    looks = {
        "font-weight": "bold" if style.bold else "",
        "font-style": "italic" if style.italic else "",
        "opacity": ".65" if style.dim else "",
        "text-decoration": decoration,
    }
    attributes = "".join(f' {name}="{value}"' for name, value in looks.items() if value)
    for match in _RUNS.finditer(text):
        run = match[0]
        cells = cell_len(run)
        if run[0] == "─" or run in _LINES:
            path = _LINES.get(run, f"m{-CELL / 2:g} 0h{cells * CELL:g}")
            middle = f"M{(column + 0.5) * CELL:g} {top + ROW / 2:g}"
            yield f'<path d="{middle}{path}" fill="none" stroke="{ink}"/>'
        elif run[0] == "▀":
            yield _rectangle(column, top - ROW / 2, cells, 0.5, ink)
        elif run[0] in _BLOCKS:
            width, height = _BLOCKS[run[0]]
            yield _rectangle(column, top, cells * width, height, ink)
        elif run.strip() and cells:
            yield (
                f'<text x="{column * CELL:g}" y="{top + _BASELINE:g}" '
                f'textLength="{cells * CELL:g}" fill="{ink}"{attributes}>{xml_text(run)}</text>'
            )
        column += cells


def _rectangle(column: int, top: float, width: float, height: float, colour: str) -> str:
    return (
        f'<rect x="{column * CELL:g}" y="{top + ROW * (1 - height):g}" width="{width * CELL:g}" '
        f'height="{ROW * height:g}" fill="{colour}" shape-rendering="crispEdges"/>'
    )


def _hex(colour: Color | None, default: str) -> str:
    return default if colour is None or colour.is_default else colour.get_truecolor().hex
