"""One moment of a race, as rows of text."""

from collections.abc import Sequence

from rich.text import Text

from specview.sessions.compare.race import Lane, Race
from specview.sessions.report.drawing.bars import bar
from specview.sessions.report.drawing.lines import wrapped
from specview.sessions.report.drawing.palette import Palette
from specview.sessions.report.drawing.stream import styled_answer

_NAME_WIDTH = 22
_FIGURES_WIDTH = 35


def race_rows(
    race: Race, names: Sequence[Text], seconds: float, width: int, height: int, palette: Palette
) -> list[Text]:
    """Each lane's progress, over as much of its newest text as there is room for."""
    under_bar = height // len(race.lanes) - 1
    text_rows = under_bar
    if text_rows > 4:
        text_rows -= 1  # for a blank row between lanes
    rows = []
    for lane, name in zip(race.lanes, names, strict=True):
        done = lane.rounds_at(seconds)
        rows.append(_progress(race, lane, name, done, width, palette))
        if text_rows > 0:
            newest = lane.request.rounds[max(done - text_rows * width // 2, 0) : done]
            text = wrapped(styled_answer(lane.side.session, newest, palette), width - 2)[
                -text_rows:
            ]
            text += [Text()] * (text_rows - len(text))
            rows += [Text.assemble(("│ ", palette.faint), row) for row in text]
            rows += [Text()] * (under_bar - text_rows)
    return rows


def _progress(race: Race, lane: Lane, name: Text, done: int, width: int, palette: Palette) -> Text:
    tokens = lane.tokens[done - 1] if done else 0
    longest = max(other.request.tokens for other in race.lanes)
    row = name.copy()
    row.truncate(_NAME_WIDTH, overflow="ellipsis", pad=True)
    row += bar(
        tokens / longest, max(width - _NAME_WIDTH - _FIGURES_WIDTH, 4), palette.accent, palette
    )
    row.append(f" {tokens:>4} tokens {done:>4} passes")
    if done == len(lane.times):
        first = lane.seconds == min(other.seconds for other in race.lanes)
        row.append(f" {'★' if first else ' '}{lane.seconds:6.2f} s", f"bold {palette.yellow}")
    return row
