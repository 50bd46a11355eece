"""The table of a session's requests, from which one is picked to follow."""

from dataclasses import dataclass

from rich.text import Text
from textual.geometry import Size
from textual.message import Message

from specview.inspector.widgets.drawn import ScrollingTable, retitle, set_rows
from specview.sessions.model.request import Request
from specview.sessions.model.session import Session
from specview.sessions.report.drawing.palette import Palette
from specview.sessions.text.escapes import one_line
from specview.sessions.text.figures import number, percent, plural, speed

_HEADING = f"  {'#':>4} {'tokens':>6} {'accept':>6} {'length':>6} {'tok/s':>6}  prompt"
_RACE_HEADING = f"  {'#':>4} {'tokens':>6} {'tok/s':>6}  prompt"
_MARKS = {None: "●", "stop": "✓", "length": "✓", "cancelled": "■", "error": "✗"}  # by how it ended


class RequestList(ScrollingTable):
    @dataclass
    class Picked(Message):
        request: int

    _session = Session()
    _followed: int | None = None

    def show(self, session: Session, followed: int | None) -> None:
        requests = session.requests
        moved = followed != self._followed
        self._session, self._followed = session, followed
        is_full = min(len(requests), self.virtual_size.height) > self.app.size.height
        if is_full:  # it can grow no taller, so the screen needs no new layout
            set_rows(self, len(requests) + 1)
        else:
            self.virtual_size = Size(0, len(requests) + 1)
        title = f"{plural(len(requests), 'request')}, {len(requests.running)} running"
        retitle(self, f"{title} · [ ] to follow")
        if moved:
            self.on_resize()
        self.refresh()

    def follow(self, session: Session, followed: int) -> None:
        """Moves the highlight alone, so that a key does not wait for the other rows' figures."""
        requests = session.requests
        rows = []
        for request_id in (self._followed, followed):
            if request_id is not None and request_id in requests:
                rows.append(requests.place(request_id) + 1)  # the heading is row 0
        if session is not self._session or max(rows, default=0) >= self.virtual_size.height:
            self.show(session, followed)
            return
        self._followed = followed
        self.on_resize()
        for row in rows:
            self.refresh_line(row)

    def on_resize(self) -> None:
        """Keeps the followed request in view."""
        if self._followed is not None and self._followed in self._session.requests:
            self.reveal(self._session.requests.place(self._followed))

    def pick(self, index: int) -> None:
        self.post_message(self.Picked(self._session.requests.ids[index]))

    def row(self, index: int | None, width: int, palette: Palette) -> Text:
        racing = self._session.is_racing  # then no request has an acceptance of its own
        if index is None:
            return Text(_RACE_HEADING if racing else _HEADING, palette.muted)
        request = self._session.requests[self._session.requests.ids[index]]
        if request.id == self._followed:
            return Text(f"▸{_row(request, width, racing)}", f"bold on {palette.panel}")
        return Text(f" {_row(request, width, racing)}")


def _row(request: Request, width: int, racing: bool) -> str:
    tally = request.tally
    prompt = one_line(request.prompt.text, width) or "(no text)"
    if request.outline.external:
        prompt = f"⇠ {prompt}"
    cells = [str(request.tokens)]
    if not racing:
        cells += [percent(tally.acceptance_rate), number(tally.mean_accepted_length, 2)]
    cells.append(speed(request.speed.per_second))
    figures = " ".join(f"{cell:>6}" for cell in cells)
    mark = _MARKS[request.ended.reason if request.ended else None]
    return f"{mark}{request.id:>4} {figures}  {prompt}"
