"""What is running and in what state: the top line, and how far the engine's start has come."""

from pathlib import PurePath

from rich.text import Text

from specview.engine.backends import BACKENDS
from specview.inspector.widgets.drawn import Shown, retitle
from specview.sessions.drawing.bars import bar
from specview.sessions.drawing.lines import apart
from specview.sessions.drawing.palette import Palette
from specview.sessions.figures import clock, percent
from specview.sessions.session import Session
from specview.sessions.text import one_line, strip_colours

_ENGINES = {"attach": "attached"} | {name: backend.title for name, backend in BACKENDS.items()}
_GIB = 1 << 30
_SPINNER = "◐◓◑◒"
_BAR_WIDTH = 24


class StatusBar(Shown[Session, tuple[str, str], str]):
    DEFAULT_CSS = "StatusBar { height: 1; background: $panel; overflow: hidden hidden; }"

    def picture(
        self, width: int, palette: Palette, session: Session, state: tuple[str, str], sampling: str
    ) -> list[Text]:
        """`state` is its words and its level."""
        launch, (words, level) = session.launch, state
        right = Text(f" {words} ", palette.green if level == "info" else palette.level(level))
        drafting = session.drafting
        if drafting.method is None and session.current_segment:
            drafting = session.current_segment.drafting
        known = drafting.method or drafting.k is not None
        # Each part comes with its rank: the highest is the first to go when space is short.
        parts = [(3, Text("specview", f"bold {palette.accent}"))]
        if launch:
            engine = launch.started.engine
            parts.append((1, Text(_name(launch.started.model), "bold")))
            parts.append((2, Text(_ENGINES.get(engine) or one_line(engine), palette.muted)))
        if known:
            parts.append((0, Text(one_line(drafting.label, 30), f"bold {palette.yellow}")))
        parts.append((6, Text(_name(drafting.drafter or ""), palette.muted)))
        parts.append((4, Text(sampling, palette.muted)))
        parts.append((5, Text(_gpus(session), palette.muted)))
        parts = [(rank, text) for rank, text in parts if text]
        room = width - right.cell_len
        while len(parts) > 1 and sum(text.cell_len + 2 for _, text in parts) - 1 > room:
            parts.remove(max(parts, key=lambda part: part[0]))
        line = Text(" ") + Text("  ").join(text for _, text in parts)
        return [apart(line, right, width)]


def _name(model: str) -> str:
    return one_line(PurePath(model).name, 36)


def _gpus(session: Session) -> str:
    gpus = session.gpus.values()
    total = sum(gpu.total_bytes or 0 for gpu in gpus)
    if not total:
        return ""
    used = sum(gpu.used_bytes or 0 for gpu in gpus)
    loads = [gpu.load for gpu in gpus if gpu.load is not None]
    load = f" {sum(loads) / len(loads):.0%}" if loads else ""
    return f"GPU {used / _GIB:.0f}/{total / _GIB:.0f} GiB{load}"


class StartupPanel(Shown[Session, float, str]):
    DEFAULT_CSS = "StartupPanel { overflow: hidden hidden; }"

    def picture(
        self, width: int, palette: Palette, session: Session, now: float, hint: str
    ) -> list[Text]:
        stage, elapsed = session.stage, max(now - (session.loading_since or 0), 0)
        title = f"Starting {one_line(session.drafting.label)}" if session.launch else "Starting"
        if session.launch and session.launch.ready:
            title = "Loading the drafter"
        retitle(self, f"{title} · {clock(elapsed)}{hint}")
        current = stage.stage if stage else "start"
        backend = BACKENDS.get(session.launch.started.engine if session.launch else "")
        stages = backend.stages if backend else ()
        stages = stages if current in stages else (*stages, current)
        spinner, reached = _SPINNER[int(elapsed * 4) % len(_SPINNER)], stages.index(current)
        steps = [
            Text(f"{spinner} {one_line(name)}", f"bold {palette.accent}")
            if at == reached
            else Text(name, palette.text if at < reached else palette.muted)
            for at, name in enumerate(stages)
        ]
        detail = Text(one_line(stage.detail if stage else ""))
        if current == "compile" and not detail:
            detail = Text("Compiling kernels can be silent for minutes.")
        if stage and stage.fraction is not None:
            progress = bar(stage.fraction, _BAR_WIDTH, palette.accent, palette)
            detail = Text.assemble(progress, f" {percent(stage.fraction)} ", detail)
        room = min(max(self.size.height - 2, 0), len(session.log))
        log = [one_line(strip_colours(session.log[at]), width) for at in range(-room, 0)]
        return [Text(" › ").join(steps), detail, *(Text(line, palette.muted) for line in log)]
