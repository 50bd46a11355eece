"""Rounds side by side: a column for each, and a cell for each draft position, from the bottom."""

import math
from collections.abc import Mapping, Sequence

from rich.text import Text

from specview.sessions.model.events import Round
from specview.sessions.report.drawing.canvas import EIGHTHS, Canvas
from specview.sessions.report.drawing.palette import Palette

AXIS = 3
_FEWEST_ROWS = 3


def round_strip(
    rounds: Sequence[Round],
    changes: Mapping[int, str],
    selected: int | None,
    width: int,
    height: int,
    palette: Palette,
) -> list[Text]:
    """Draws the rounds. `changes` and `selected` index `rounds`. Positions may share a row."""
    depth = max((round_.drafted for round_ in rounds), default=0)
    cells = Canvas(width, max(height - 1, 1), palette)
    marks = Canvas(width, 1, palette)
    step = _positions_per_row(depth, cells.height)
    pitch = pitch_of(len(rounds), width)
    for y in range(min(math.ceil(depth / step), cells.height)):
        cells.write(0, y, f"{step * (y + 1):>2}", palette.muted)
    for index, round_ in enumerate(rounds):
        if not round_.drafted:
            cells.write(AXIS + index * pitch, 0, "_", palette.faint)
        elif step == 1:
            _draw_whole(cells, AXIS + index * pitch, round_, palette)
        else:
            _draw_shared(cells, AXIS + index * pitch, round_, step, palette)
    for index, label in changes.items():
        marks.write(AXIS + index * pitch, 0, f"◆ {label} ", palette.yellow)
    if selected is not None:
        marks.write(AXIS + selected * pitch, 0, "▲", f"bold {palette.accent}")
    return [*cells.rows(), *marks.rows()]


def pitch_of(rounds: int, width: int) -> int:
    """The cells from one round to the next: they stand apart while there is room."""
    return 2 if 2 * rounds <= width - AXIS else 1


def strip_rows(depth: int, most: int) -> int:
    """The height of a strip for drafts of that length, its row of marks included."""
    return 1 + min(max(math.ceil(depth / _positions_per_row(depth, most)), _FEWEST_ROWS), most)


def _positions_per_row(depth: int, rows: int) -> int:
    return next((step for step in (1, 2, 4) if depth <= step * rows), 8)


def _draw_whole(cells: Canvas, x: int, round_: Round, palette: Palette) -> None:
    for y in range(round_.drafted):
        if y < round_.accepted:
            cells.write(x, y, "■", palette.green)
        elif y == round_.accepted and round_.has_rejection:
            cells.write(x, y, "×", f"bold {palette.red}")
        else:
            cells.write(x, y, "·", palette.faint)


def _draw_shared(cells: Canvas, x: int, round_: Round, step: int, palette: Palette) -> None:
    """Draws a round with `step` positions in each row."""
    red = palette.faded(palette.red, 0.3)  # darker, so that it differs from green without colour
    for y in range(math.ceil(round_.drafted / step)):
        accepted = round_.accepted - y * step
        drafted = round_.drafted - y * step
        has_rejection = round_.has_rejection and 0 <= accepted < step
        background = f" on {palette.panel}" if drafted >= step else ""
        if accepted > 0:
            if has_rejection and step == 2:
                background = f" on {red}"
            count, style = accepted, palette.green + background
        elif has_rejection:
            count, style = 1, red + background
        else:
            count, style = drafted, palette.panel
        cells.write(x, y, EIGHTHS[min(count, step) * 8 // step], style)
