"""The screen that lists the saved and the bundled recordings, and plays the chosen one."""

import itertools
from datetime import datetime
from pathlib import Path

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding
from textual.widgets import DataTable

from specview.inspector.screens.watching.replay import ReplayScreen
from specview.inspector.widgets.frame import AppScreen, KeyBar, TitleBar, TitlePart
from specview.sessions.errors import SpecviewError
from specview.sessions.model.events import LaunchStarted, RequestStarted
from specview.sessions.store.examples import EXAMPLES, example
from specview.sessions.store.player import Player
from specview.sessions.store.reader import RecordingReader
from specview.sessions.store.writer import recordings_folder, saved_recordings
from specview.sessions.text.escapes import one_line, printable

_LISTED = 200
_EVENTS_SKIMMED = 200


class BrowserScreen(AppScreen[None]):
    DEFAULT_CSS = """
    BrowserScreen DataTable { height: 1fr; background: $background; overflow-x: hidden; }
    """
    BINDINGS = [
        Binding("enter", "play", "Play", priority=True),
        Binding("q,escape", "dismiss", "Quit"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self._saved = saved_recordings()[:_LISTED]
        self._table: DataTable[Text] = DataTable(cursor_type="row")

    def compose(self) -> ComposeResult:
        yield TitleBar(TitlePart("Recordings", "text"), TitlePart(str(recordings_folder())))
        yield self._table
        yield KeyBar()

    def on_mount(self) -> None:
        self._table.add_columns("when", "model", "setting", "first prompt")
        for path in self._saved:
            self._table.add_row(*(Text(cell) for cell in _skim(path)))
        for name, description in EXAMPLES.items():
            _, model, setting, _ = _skim(example(name))
            self._table.add_row(*map(Text, (f"example {name}", model, setting, description)))

    def action_play(self) -> None:
        path = [*self._saved, *map(example, EXAMPLES)][self._table.cursor_row]
        try:
            player = Player(path)
        except SpecviewError as error:
            self.notify(printable(error.message), severity="error", markup=False)
            return
        self.app.push_screen(ReplayScreen(player), lambda _: player.close())


def _skim(path: Path) -> tuple[str, str, str, str]:
    """Returns a recording's time, model, setting and first prompt, from its first events."""
    try:
        when = f"{datetime.fromtimestamp(path.stat().st_mtime):%Y-%m-%d %H:%M}"
        launch, request = _first_launch_and_request(path)
    except (SpecviewError, OSError):
        return "", one_line(path.name, 28), "", "cannot be read"
    model = setting = prompt = ""
    if launch:
        model = one_line(Path(launch.model).name, 28)
        setting = one_line(launch.drafting.label, 20)
    if request:
        prompt = one_line(request.prompt.text, 80)
    return when, model, setting, prompt


def _first_launch_and_request(path: Path) -> tuple[LaunchStarted | None, RequestStarted | None]:
    launch = None
    with RecordingReader(path) as reader:
        for event in itertools.islice(reader.stored_events(), _EVENTS_SKIMMED):
            if isinstance(event, RequestStarted):
                return launch, event
            if isinstance(event, LaunchStarted) and launch is None:
                launch = event
    return launch, None
