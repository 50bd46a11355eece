"""The followed answer's rounds, as they happen."""

from rich.text import Text
from textual import events

from specview.inspector.widgets.cards.card import CardArea, PlacePicked
from specview.inspector.widgets.drawn import TextPanel, retitle
from specview.sessions.model.request import Request
from specview.sessions.model.session import Session
from specview.sessions.report.drawing.palette import Palette
from specview.sessions.report.drawing.strip import AXIS, pitch_of, round_strip
from specview.sessions.text.escapes import one_line


class RoundStrip(TextPanel):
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
            hint = f"{progress[0]}/{progress[1]} to diagnose"
        retitle(self, "Rounds", hint)
        state = (request, request and len(request.rounds), selected)
        if state != self._state:
            self._state, self._session = state, session
            self._request, self._selected = request, selected
            self.redraw()

    def draw(self, width: int, palette: Palette) -> list[Text]:
        request, height, room = self._request, self.size.height, max(width - AXIS, 1)
        if not (request and request.rounds):
            self._shown = range(0)
            return CardArea(width, height, palette).note("Each round will be a column here.")
        first = max(len(request.rounds) - room, 0)
        if self._selected is not None:
            wanted = self._selected - room // 2
            if self._selected in self._shown:  # the view holds still while the round is in it
                wanted = self._shown.start
            first = min(max(wanted, 0), first)
        self._shown = range(first, min(first + room, len(request.rounds)))
        rounds, segments = request.rounds[first : first + room], self._session.segments
        changes = {}
        for at in range(1, len(rounds)):
            old = segments[rounds[at - 1].segment].drafting
            new = segments[rounds[at].segment].drafting
            if old != new:
                label = f"k={new.k}" if old.method == new.method else new.label
                changes[at] = one_line(label, 20).encode("ascii", "replace").decode()
        selected = None if self._selected is None else self._selected - first
        return round_strip(rounds, changes, selected, width, height, palette)

    def on_click(self, event: events.Click) -> None:
        offset = event.get_content_offset(self)
        if offset is None:
            return
        at = (offset.x - AXIS) // pitch_of(len(self._shown), self.size.width)
        if self._request and 0 <= at < len(self._shown):
            self.post_message(PlacePicked((self._request.id, self._shown[at])))
