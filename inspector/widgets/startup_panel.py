"""How far the engine's start has come."""

from rich.text import Text

from specview.engine.backends import BACKENDS
from specview.inspector.widgets.drawn import Drawn, retitle
from specview.sessions.drawing.bars import bar
from specview.sessions.drawing.palette import Palette
from specview.sessions.figures import clock, percent
from specview.sessions.session import Session
from specview.sessions.text import one_line, strip_colours

_SPINNER = "◐◓◑◒"
_BAR_WIDTH = 24


class StartupPanel(Drawn):
    DEFAULT_CSS = "StartupPanel { overflow: hidden hidden; }"

    _session = Session()
    _elapsed = 0.0

    def show(self, session: Session, now: float, hint: str = "") -> None:
        self._session, self._elapsed = session, now - (session.loading_since or 0)
        title = f"Starting {one_line(session.drafting.label)}" if session.launch else "Starting"
        if session.launch and session.launch.ready:
            title = "Loading the drafter"
        retitle(self, f"{title} · {clock(max(self._elapsed, 0))}{hint}")
        self.redraw()

    def draw(self, width: int, palette: Palette) -> list[Text]:
        session, stage = self._session, self._session.stage
        current = stage.stage if stage else "start"
        backend = BACKENDS.get(session.launch.started.engine if session.launch else "")
        stages = backend.stages if backend else ()
        stages = stages if current in stages else (*stages, current)
        spinner, reached = _SPINNER[int(self._elapsed * 4) % len(_SPINNER)], stages.index(current)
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
