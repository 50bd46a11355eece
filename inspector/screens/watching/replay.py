"""The session screen, fed from a recording, with a timeline to move through it."""

import asyncio
import math
import time
from collections.abc import Callable

from rich.text import Text
from textual import events, work
from textual.binding import Binding
from textual.widget import Widget

from specview.inspector.screens.background import error_to_show
from specview.inspector.screens.watching.base import READING_HELP, SessionScreen
from specview.inspector.screens.watching.contents import FRAME_SECONDS
from specview.inspector.screens.watching.dialogs import SearchDialog
from specview.inspector.widgets.drawn import TextPanel
from specview.inspector.widgets.tokens.layout import Spot
from specview.sessions.errors import SpecviewError
from specview.sessions.model.server_ids import requests_with_id
from specview.sessions.model.session import Session
from specview.sessions.report.drawing.bars import level
from specview.sessions.report.drawing.palette import Palette
from specview.sessions.store.player import CHUNK_EVENTS, Player
from specview.sessions.text.escapes import one_line, printable
from specview.sessions.text.figures import clock

SPEEDS = (0.01, 0.03, 0.1, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 64.0)
_GROWTH_SECONDS = 0.5  # how often to look whether the file has grown
_LONGEST_FRAME = 1.0  # seconds; a replay does not skip ahead after the app was suspended
_REQUESTS_A_SLICE = 200
_JUMPS = 20  # from end to end


class ReplayScreen(SessionScreen):
    HELP = f"""
The timeline shows acceptance from the first round to the last; click it to go there. All figures
are those of the moment shown. A file that is still being written is followed.
{READING_HELP}"""
    BEST_KEYS = ("open_token", "play", "rejection(False)", "where", "what_if", "next_chart")
    BEST_RACE_KEYS = ("next_drafter(1)", "lower_race_k", "play", "open_token", "what_if")
    KEYS_OF_OTHER_SCREENS = {
        "m,x": "A recording's drafter cannot change. Press v to see what others would have done.",
        "b": "A recording has no engine to time. Quit to get the command that measures it.",
        "enter,i,r,o,ctrl+n": "A recording takes no prompts. specview run starts an engine.",
        "s": "A recording has no answer to stop. Space pauses it.",
    }
    BINDINGS = [
        Binding("space", "play", "Play", tooltip="Or pause"),
        Binding("comma", "step(-1)", "Back", tooltip="One round"),
        Binding("full_stop", "step(1)", "Step", tooltip="One round"),
        Binding("n", "rejection(False)", "Rejection", tooltip="Go to the next one"),
        Binding("N", "rejection(True)", "Previous rejection", show=False),
        Binding("slash", "search", "Search", tooltip="In the answers, or a request's id"),
        Binding("f", "find_again", "Next match", show=False),
        Binding("plus,equals_sign", "speed(1)", "Faster", show=False),
        Binding("minus", "speed(-1)", "Slower", show=False),
        Binding("less_than_sign", "jump(-1)", "Jump back", show=False, tooltip="By 5%"),
        Binding("greater_than_sign", "jump(1)", "Jump ahead", show=False, tooltip="By 5%"),
        Binding("g", f"jump(-{_JUMPS})", "Go to the start", show=False),
        Binding("G", f"jump({_JUMPS})", "Go to the end", show=False),
    ]

    def __init__(
        self,
        player: Player,
        speed: float = 1.0,
        playing: bool = True,
        request: int | None = None,
        spot: Spot | None = None,
    ) -> None:
        """`request` is the one to open at, in an indexed file, and `spot` a token of its answer."""
        super().__init__()
        self.player = player
        self.speed = speed
        self.playing = playing
        self.timeline = ReplayTimeline(player, self._seek)
        self._query = ""
        self._first_request = request
        self._first_spot = spot
        self._moved = True  # since everything was last drawn
        self._warned: list[str] = []
        self._read_error: SpecviewError | None = None  # why the file is no longer being read
        self._frame_at = time.monotonic()
        player.index(CHUNK_EVENTS)
        player.seek(0)

    @property
    def session(self) -> Session:
        return self.player.session

    def controls(self) -> Widget:
        return self.timeline

    def on_mount(self) -> None:
        self.tokens.placeholder = "No answer has started at this point of the recording."
        self.tokens.focus()
        self.start_frames(self._frame)
        self.call_after_refresh(self._index)
        if self._first_request is not None:
            opening = self._stop_at_request(self._first_request, self._first_spot)
            self.run_worker(opening, group="search")

    def draw_status(self) -> None:
        player, session = self.player, self.session
        if not self.playing:
            mark = "❚❚"
        elif player.at_end:
            mark = "■"
        else:
            mark = "▶"
        more = "" if player.caught_up else "+"
        place = f"{player.step:,}/{player.steps:,}{more}  {clock(session.t)}"
        segment = session.current_segment
        sampling = session.traffic_of(segment.id).whole.started.sampling if segment else None
        state = f"{mark} replay {self.speed:g}×  {place}"
        self.show_state(state, "green", sampling.label if sampling else "")
        self.timeline.redraw()

    def unmeasured(self) -> tuple[str, str]:
        if self.session.is_racing:
            return "", "`↑` `↓` colour the answer by another drafter, and `k` ranks at another k."
        segments = self.player.whole.segments.values()
        was_timed = any(segment.stretches or segment.trials for segment in segments)
        if was_timed and not self.player.at_end:
            return "The speed-up is not measured yet at this point.", "`G` goes to the end."
        return "The speed-up was not measured in this run.", "`specview sweep` measures it."

    def _seek(self, fraction: float) -> None:
        self._go(round(fraction * self.player.steps))

    def action_play(self) -> None:
        if self.player.at_end:
            self._go(0)
            self.playing = False
        self._set_playing(not self.playing)

    def action_speed(self, step: int) -> None:
        faster = [speed for speed in SPEEDS if speed > self.speed]
        slower = [speed for speed in SPEEDS if speed < self.speed]
        if step > 0 and faster:
            self.speed = faster[0]
        elif step < 0 and slower:
            self.speed = slower[-1]
        else:
            self.explain(f"A recording plays at {SPEEDS[0]:g}× to {SPEEDS[-1]:g}×.")
        self.draw_status()

    def action_step(self, step: int) -> None:
        self.playing = False
        self._go(self.player.step + step)

    def action_jump(self, jumps: int) -> None:
        self._go(self.player.step + jumps * math.ceil(self.player.steps / _JUMPS))

    def action_rejection(self, backwards: bool) -> None:
        step = self.player.next_rejection(backwards)
        if step is None:
            self.explain(f"There is no {'earlier' if backwards else 'later'} rejection.")
        else:
            self._stop_at(step)

    def action_search(self) -> None:
        def search(query: str | None) -> None:
            if query:
                self._query = query
                self._search()

        self.app.push_screen(SearchDialog(), search)

    def action_find_again(self) -> None:
        if self._query:
            self._search()
        else:
            self.action_search()

    def action_where(self) -> None:
        self._set_playing(False)
        super().action_where()

    def action_what_if(self) -> None:
        """Opens the what-if screen on the whole recording, wherever the replay stands."""
        from specview.inspector.screens.whatif import WhatIfScreen

        player = self.player
        if self._read_error and not player.caught_up:
            self.show_error(self._read_error)
            return
        if not player.caught_up:
            self.explain("The recording is still being read. Try again in a moment.")
            return
        self._set_playing(False)
        path = str(player.reader.path)
        self.app.push_screen(WhatIfScreen(player.whole, self.followed, path, live=False))

    @work(exclusive=True, group="search")
    async def _search(self) -> None:
        self._set_playing(False)
        try:
            await self._stop_at_next_match()
        except Exception as error:  # Textual would end the app
            self.show_error(error_to_show(error))

    async def _stop_at_next_match(self) -> None:
        while not self.player.caught_up:
            if self._read_error:
                self.show_error(self._read_error)
                return
            await asyncio.sleep(FRAME_SECONDS)
        if numbers := await self._requests_with_id():
            later = (number for number in numbers if number > (self.followed or 0))
            await self._stop_at_request(next(later, numbers[0]))
            return
        for step in self.player.search(self._query):
            if step is not None:
                self._stop_at(step)
                return
            await asyncio.sleep(0)
        self.notify(f"No answer holds “{one_line(self._query, 40)}”.", markup=False)

    async def _requests_with_id(self) -> list[int]:
        """Looks in slices, since a capture of days has many requests."""
        requests = self.player.whole.requests
        matches = []
        for first in range(0, len(requests), _REQUESTS_A_SLICE):
            numbers = requests.ids[first : first + _REQUESTS_A_SLICE]
            matches += requests_with_id(map(requests.__getitem__, numbers), self._query)
            await asyncio.sleep(0)
        return [request.id for request in requests_with_id(matches, self._query)]

    async def _stop_at_request(self, number: int, spot: Spot | None = None) -> None:
        """Shows that request's whole answer, with the cursor on `spot`."""
        self._set_playing(False)
        for step in self.player.last_step_of(number):
            if step is None:
                await asyncio.sleep(0)
            else:
                self._go(step)
                # A race shows a racing drafter's rounds, in which the spot means nothing.
                self.follow(number, None if self.race.ranking else spot)

    @work(group="index")
    async def _index(self) -> None:
        try:
            await self._keep_indexing()
        except Exception as error:  # Textual would end the app
            self._read_error = error_to_show(error)
            self.show_error(self._read_error)

    async def _keep_indexing(self) -> None:
        """Reads the file in slices between frames, so that a large one plays at once."""
        player = self.player
        unfinished = True
        while True:
            grew = player.index(CHUNK_EVENTS // 2)
            if player.caught_up and (grew or unfinished):
                self._set_playing(self.playing)
            elif not player.caught_up and not self.playing:
                self.draw_status()
            if player.caught_up and not grew:
                self._warn()
            unfinished = not player.caught_up
            await asyncio.sleep(_GROWTH_SECONDS if player.caught_up else 0.001)

    def _warn(self) -> None:
        for warning in self.player.reader.warnings:
            if warning not in self._warned:
                self._warned.append(warning)
                self.notify(printable(warning), severity="warning", markup=False, timeout=15)

    def _frame(self) -> None:
        now = time.monotonic()
        passed = min(now - self._frame_at, _LONGEST_FRAME)
        self._frame_at = now
        if self.playing and not self.player.at_end:
            self.player.play(passed * self.speed)
            self._moved = True
            self.draw()
        elif self._moved:
            self._moved = False
            self.draw(at_once=True)
        elif self.pacer.behind:
            self.pacer.run_one()
        else:
            self._frames.pause()

    def _set_playing(self, playing: bool) -> None:
        self.playing = playing
        self._frame_at = time.monotonic()
        self._moved = True
        self._frames.resume()
        self.draw_status()

    def _go(self, step: int) -> None:
        self.player.seek(step)
        last = self.session.last_round
        if not self.pinned:
            self.followed = last.request if last else None
        self.tokens.select(None)
        self.draw(at_once=True)
        self._set_playing(self.playing)

    def _stop_at(self, step: int) -> None:
        """Opens that round, on its rejected token if it has one."""
        self.playing = False
        self._go(step)
        if last := self.session.last_round:
            rounds = self.session.requests[last.request].rounds
            self.open_place((last.request, len(rounds) - 1))
            self.pinned = False


class ReplayTimeline(TextPanel):
    """A recording from end to end: its acceptance, its segments, and where we are."""

    DEFAULT_CSS = "ReplayTimeline { height: 1; padding: 0 1; overflow: hidden hidden; }"

    def __init__(self, player: Player, seek: Callable[[float], None]) -> None:
        super().__init__()
        self._player = player
        self._seek = seek
        self._heights = ""  # acceptance from end to end, a character for each column
        self._heights_for = (-1, 0)  # the steps and the width that they were drawn for

    def draw(self, width: int, palette: Palette) -> list[Text]:
        player = self._player
        steps = max(player.steps, 1)
        if self._heights_for != (player.steps, width):
            self._heights_for = (player.steps, width)
            rates = player.acceptance(width)
            self._heights = "".join(" " if rate is None else level(rate) for rate in rates)
        head = min(player.step * width // steps, width - 1)
        heights = self._heights
        track = ["━"] * head + ["─"] * (width - head)
        for step in player.segment_starts:
            if step:
                track[min(step * width // steps, width - 1)] = "◆"
        track[head] = "●"
        rail = Text.assemble(
            ("".join(track[: head + 1]), palette.accent),
            ("".join(track[head + 1 :]), palette.faint),
        )
        rail.highlight_regex("◆", palette.yellow)
        played = (heights[: head + 1], palette.green)
        rows = [Text.assemble(played, (heights[head + 1 :], palette.faint)), rail]
        return rows[-self.size.height :]

    def on_click(self, event: events.Click) -> None:
        if offset := event.get_content_offset(self):
            self._seek(offset.x / max(self.size.width - 1, 1))
