"""The what-if table as text. The app lays out the same cells."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress as Bar
from rich.text import Text

from specview.inspector.printing.page import Page
from specview.inspector.printing.streams import say, tell
from specview.sessions.analysis.segment_figures import Figures
from specview.sessions.events import Event, Notice, Stage
from specview.sessions.figures import UNKNOWN, number, plural
from specview.sessions.text import one_line, short_name
from specview.sessions.whatif.answers import Progress
from specview.sessions.whatif.rows import Row
from specview.sessions.whatif.table import WhatIf

_PICKED = "★"
TO_MEASURE = f"To measure the settings marked {_PICKED}:"
_SHORTEST_NAME, _FEWEST_POSITIONS = 16, 7
_RECORDED_SHOWN = 6
_QUIET_SECONDS = 10  # between two lines of progress, where there is no terminal


class Cells:
    """The table's columns, with as many positions as the width has room for."""

    def __init__(self, found: WhatIf, width: int) -> None:
        self._found, self._timed = found, found.has_speedups
        self._picks = found.picks if found.command(None) else []
        self.header = ["  setting", "k", *["speed-up"] * self._timed]
        self.header += ["tok/round", "length", "rounds", "basis"]
        self._align = "<" + ">" * (len(self.header) - 2) + "<<"
        busiest = sorted(found.recorded, key=lambda figures: -(figures.drafted or 0))
        recorded = sorted(busiest[:_RECORDED_SHOWN], key=lambda figures: figures.segment)
        self.what_ifs = [self._cells(row.figures, row) for row in found.rows]
        self.recorded = [self._cells(figures) for figures in recorded]
        rows = [*self.what_ifs, *self.recorded]
        used = sum(max(map(len, column)) + 2 for column in zip(self.header, *rows, strict=True))
        room, names = width - used - 2, max(len(cells[0]) for cells in rows)
        for cells in rows:
            cells[0] = short_name(cells[0], max(names + room - _FEWEST_POSITIONS, _SHORTEST_NAME))
        room = max(room, _FEWEST_POSITIONS)
        self.header.append("% by position" if room >= len("% by position") else "% at 1…")
        for cells, one in zip(rows, [*(row.figures for row in found.rows), *recorded], strict=True):
            cells.append(_positions(one, room))

    def lines(self) -> list[str]:
        """The heading and every row, in columns."""
        rows = [self.header, *self.what_ifs, *self.recorded]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        formats = [f"{side}{width}" for side, width in zip(self._align, widths, strict=True)]
        return ["  ".join(map(format, row, formats)).rstrip() for row in rows]

    def _cells(self, figures: Figures, row: Row | None = None) -> list[str]:
        mark = _PICKED if any(row is pick for pick in self._picks) else " "
        speedup = f"{row.speedup:.2f}×" if row and row.speedup else UNKNOWN
        error = f"±{row.error:.2f}" if row and row.error else ""
        return [
            one_line(f"{mark} {self._found.name(row or figures)}"),
            number(figures.k),
            *[speedup if row else ""] * self._timed,
            number(figures.tokens_per_round, 2),
            number(figures.mean_accepted_length, 2) + error,
            number(figures.rounds),
            "recorded" if row is None else "exact" if row.exact else "estimated",
        ]


def _positions(figures: Figures, width: int) -> str:
    text = " ".join(f"{100 * rate:2.0f}" for rate in figures.per_position or ())
    return text if len(text) <= width else text[: text.rindex(" ", 0, width)].rstrip() + "…"


def subject(found: WhatIf) -> str:
    answers, tokens = found.answers.answers, found.answers.tokens
    return f"{plural(len(answers), 'answer')}, {plural(tokens, 'token')}" if answers else ""


def print_what_if(console: Console, found: WhatIf, recording: str | None) -> None:
    page = Page(console)
    page.heading(f"What if, on {found.answers.model or 'this traffic'}", subject(found))
    page.gap()
    answer, limit = found.headline
    page.say(Text(one_line(answer), "bold"))
    page.say(limit)
    page.gap()
    for at, line in enumerate(Cells(found, page.width).lines()):
        style = "dim" if not 0 < at <= len(found.rows) else "bold" * line.startswith(_PICKED)
        console.print(Text(f"  {line}", style), soft_wrap=True)
    if found.notes:
        page.gap()
    for note in found.notes:
        page.say(note, "• ")
    if command := found.command(recording):
        page.gap()
        page.say(TO_MEASURE)
        console.print(Text(f"    {one_line(command)}", "bold"), soft_wrap=True)


@contextmanager
def progress_shown() -> Iterator[Progress]:
    """On standard error: a bar in a terminal, else a line now and then."""
    console, said = Console(stderr=True), time.monotonic()
    with Bar(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("replaying", total=1)

        def show(what: str, share: float) -> None:
            nonlocal said
            bar.update(task, description=what, completed=share)
            if bar.disable and time.monotonic() - said > _QUIET_SECONDS:
                said = time.monotonic()
                say(f"{what}: {share:.0%}")

        yield show


def loading_shown() -> Callable[[Event], None]:
    """A line for each model that is fetched or loaded, and now and then how far it is."""
    said: dict[str, float] = {}

    def show(event: Event) -> None:
        if isinstance(event, Notice):
            tell(event)
        elif isinstance(event, Stage):
            step = f"{event.stage}: {event.detail.partition(' ')[0]}"
            if step not in said or time.monotonic() - said[step] > _QUIET_SECONDS:
                said[step] = time.monotonic()
                say(f"  {event.stage}: {event.detail}")

    return show
