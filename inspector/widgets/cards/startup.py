"""How far the engine's start has come, or where it ended."""

from rich.text import Text

from specview.engine.backends import BACKENDS
from specview.inspector.widgets.cards.card import Card, CardArea
from specview.sessions.model.session import Session
from specview.sessions.report.drawing.bars import bar
from specview.sessions.report.drawing.palette import Palette
from specview.sessions.report.drawing.stream import MEANINGS
from specview.sessions.text.escapes import one_line, strip_colours
from specview.sessions.text.figures import clock, percent

_SPINNER = "◐◓◑◒"
_ROOMY = 12  # rows: a taller card has a blank line above the log


def startup_card(session: Session, now: float, hint: str, race: str, area: CardArea) -> Card:
    """`race` names the race that the start is for, if there is one."""
    width, height, palette = area
    stage, elapsed = session.stage, max(now - (session.loading_since or 0), 0)
    title = f"Starting {one_line(session.drafting.label)}" if session.launch else "Starting"
    if race:
        title = f"Starting a {race}"
    elif session.launch and session.launch.ready:
        title = "Loading the drafter"
    current = stage.stage if stage else "start"
    steps = _steps(session, current, elapsed, palette)
    detail = Text(one_line(stage.detail if stage else ""))
    if current == "compile" and not detail:
        detail = Text("Compiling kernels can be silent for minutes.")
    rows = [Text(" › ").join(steps), detail]
    if stage and stage.fraction is not None:
        progress = bar(stage.fraction, width - len(" 100%"), palette.accent, palette)
        rows.append(progress + f" {percent(stage.fraction):>4}")
    if height > _ROOMY:
        rows.append(Text())
    rest = CardArea(width, height - len(rows), palette)
    rows += _log(session, rest) or _colours(rest)
    return Card(f"{title} · {clock(elapsed)}", rows, hint)


def _steps(session: Session, current: str, elapsed: float, palette: Palette) -> list[Text]:
    """Returns the names of the engine's start-up stages, with a spinner on the current one."""
    backend = BACKENDS.get(session.launch.started.engine) if session.launch else None
    stages = list(backend.stages) if backend else []
    if current not in stages:
        stages.append(current)
    reached = stages.index(current)
    spinner = _SPINNER[int(elapsed * 4) % len(_SPINNER)]
    return [
        *(Text(name, palette.text) for name in stages[:reached]),
        Text(f"{spinner} {one_line(current)}", f"bold {palette.accent}"),
        *(Text(name, palette.muted) for name in stages[reached + 1 :]),
    ]


def failed_start_card(session: Session, area: CardArea) -> Card:
    """Draws the end of the engine's log. The notice bar below it gives the cause."""
    rows = _log(session, area) or area.note("It wrote no log.")
    return Card(f"{one_line(session.drafting.label)} did not start", rows, "l: the whole log")


def _log(session: Session, area: CardArea) -> list[Text]:
    lines = min(max(area.height, 0), len(session.log))
    log = (one_line(strip_colours(session.log[at]), area.width) for at in range(-lines, 0))
    return [Text(line, area.palette.muted) for line in log]


def _colours(area: CardArea) -> list[Text]:
    """Returns the legend of token colours, to read while a quiet engine loads."""
    width, height, palette = area
    rows = [Text("Each token of the answer will be one of these:", palette.muted), Text()]
    for fate, meaning in MEANINGS.items():
        rows.append(Text.assemble((fate, palette.fate(fate)), " " * (12 - len(fate)), meaning))
    margin = (width - max(row.cell_len for row in rows)) // 2
    if margin < 0 or len(rows) > height:
        return []
    for row in rows:
        row.pad_left(margin)
    return [Text()] * ((height - len(rows)) // 3) + rows
