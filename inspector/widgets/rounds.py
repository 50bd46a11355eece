"""The followed answer's rounds, as they happen."""

from collections.abc import Sequence

from rich.text import Text
from textual import events

from specview.inspector.widgets.cards.card import CardArea, PlacePicked
from specview.inspector.widgets.drawn import TextPanel, retitle
from specview.sessions.model.events import Round
from specview.sessions.model.request import Request
from specview.sessions.model.session import Session
from specview.sessions.report.drawing.palette import Palette
from specview.sessions.report.drawing.strip import AXIS, pitch_of, round_strip
from specview.sessions.text.escapes import one_line


class RoundStrip(TextPanel):
    """Draws a column for each round. A click on one opens it."""

    _session = Session()
    _request: Request | None = None
    _selected: int | None = None
    _shown = range(0)
    _state: object = None

    def show(
        self,
        session: Session,
        request: Request | None,
        selected: int | None,
        progress: tuple[int, int] | None,
    ) -> None:
        """`progress` is the rounds so far and those a diagnosis needs, if no other panel has it."""
        hint = "click to open" if request else ""
        if progress:
            so_far, needed = progress
            hint = f"{so_far}/{needed} to diagnose"
        retitle(self, "Rounds", hint)
        state = (request, len(request.rounds) if request else 0, selected)
        if state != self._state:
            self._state = state
            self._session = session
            self._request = request
            self._selected = selected
            self.redraw()

    def draw(self, width: int, palette: Palette) -> list[Text]:
        request = self._request
        height = self.size.height
        if not (request and request.rounds):
            self._shown = range(0)
            return CardArea(width, height, palette).note("Each round will be a column here.")
        self._shown = self._window(len(request.rounds), columns=max(width - AXIS, 1))
        first = self._shown.start
        rounds = request.rounds[first : self._shown.stop]
        selected = None if self._selected is None else self._selected - first
        return round_strip(rounds, self._changes_in(rounds), selected, width, height, palette)

    def _window(self, round_count: int, columns: int) -> range:
        """The rounds to show: the newest, or those around the selected one."""
        first = round_count - columns
        if self._selected in self._shown:  # the view holds still while the round is in it
            first = min(first, self._shown.start)
        elif self._selected is not None:
            first = min(first, self._selected - columns // 2)
        first = max(first, 0)
        return range(first, min(first + columns, round_count))

    def _changes_in(self, rounds: Sequence[Round]) -> dict[int, str]:
        """Labels each round that starts a new setting, in ASCII so that a letter takes one cell."""
        segments = self._session.segments
        changes = {}
        for index in range(1, len(rounds)):
            old = segments[rounds[index - 1].segment].drafting
            new = segments[rounds[index].segment].drafting
            if old != new:
                label = f"k={new.k}" if old.method == new.method else new.label
                changes[index] = one_line(label, 20).encode("ascii", "replace").decode()
        return changes

    def on_click(self, event: events.Click) -> None:
        offset = event.get_content_offset(self)
        if offset is None:
            return
        column = (offset.x - AXIS) // pitch_of(len(self._shown), self.size.width)
        if self._request and 0 <= column < len(self._shown):
            self.post_message(PlacePicked((self._request.id, self._shown[column])))
