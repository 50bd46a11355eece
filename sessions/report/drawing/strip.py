"""Rounds side by side: a column for each, and a cell for each draft position, from the bottom."""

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
    """`changes` and `selected` count in `rounds`. Where rows are short, positions share them."""
    depth = max((round_.drafted for round_ in rounds), default=0)
    cells, marks = Canvas(width, max(height - 1, 1), palette), Canvas(width, 1, palette)
    step, pitch = _step(depth, cells.height), pitch_of(len(rounds), width)
    for y in range(min(-(-depth // step), cells.height)):
        cells.write(0, y, f"{step * (y + 1):>2}", palette.muted)
    for at, round_ in enumerate(rounds):
        if not round_.drafted:
            cells.write(AXIS + at * pitch, 0, "_", palette.faint)
        elif step == 1:
            _draw_whole(cells, AXIS + at * pitch, round_, palette)
        else:
            _draw_shared(cells, AXIS + at * pitch, round_, step, palette)
    for at, label in changes.items():
        marks.write(AXIS + at * pitch, 0, f"◆ {label} ", palette.yellow)
    if selected is not None:
        marks.write(AXIS + selected * pitch, 0, "▲", f"bold {palette.accent}")
    return [*cells.rows(), *marks.rows()]


def pitch_of(rounds: int, width: int) -> int:
    """The cells from one round to the next: they stand apart while there is room."""
    return 2 if 2 * rounds <= width - AXIS else 1


def strip_rows(depth: int, most: int) -> int:
    """For drafts of that length, with the row of marks."""
    return 1 + min(max(-(-depth // _step(depth, most)), _FEWEST_ROWS), most)


def _step(depth: int, rows: int) -> int:
    """How many positions share a row."""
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
    """The red is darkened, so that it is told from the green without colour too."""
    red = palette.faded(palette.red, 0.3)
    for y in range(-(-round_.drafted // step)):
        accepted, drafted = round_.accepted - y * step, round_.drafted - y * step
        rejected = round_.has_rejection and 0 <= accepted < step
        rest = f" on {palette.panel}" if drafted >= step else ""
        if accepted > 0:
            rest = f" on {red}" if rejected and step == 2 else rest
            count, style = accepted, palette.green + rest
        else:
            count, style = (1, red + rest) if rejected else (drafted, palette.panel)
        cells.write(x, y, EIGHTHS[min(count, step) * 8 // step], style)
