"""The requests, each with its own figures."""

from dataclasses import dataclass

from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.geometry import Region, Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip

from specview.inspector.widgets.drawn import palette_of, retitle
from specview.sessions.figures import number, percent, plural, speed
from specview.sessions.request import Request
from specview.sessions.session import Session
from specview.sessions.text import one_line

_HEADING = f"  {'#':>4} {'tokens':>6} {'accept':>6} {'length':>6} {'tok/s':>6}  prompt"
_STATES = {None: "●", "stop": "✓", "length": "✓", "cancelled": "■", "error": "✗"}


class RequestList(ScrollView, can_focus=False):
    """Draws only the rows in view."""

    DEFAULT_CSS = "RequestList { overflow: hidden auto; background: transparent; }"

    @dataclass
    class Picked(Message):
        request: int

    _session = Session()
    _followed: int | None = None

    def show(self, session: Session, followed: int | None) -> None:
        requests, moved = session.requests, followed != self._followed
        self._session, self._followed = session, followed
        self.virtual_size = Size(0, len(requests) + 1)
        title = f"{plural(len(requests), 'request')}, {len(requests.running)} running"
        retitle(self, f"{title} · [ ] or click to follow")
        if moved and followed is not None and followed in requests:
            self.scroll_to_region(Region(0, requests.place(followed), 1, 2), animate=False)
        self.refresh()

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        return self.virtual_size.height

    def on_click(self, event: events.Click) -> None:
        offset = event.get_content_offset(self)
        if offset and (request := self._request_at(offset.y)):
            self.post_message(self.Picked(request.id))

    def render_line(self, y: int) -> Strip:
        palette, style, request = palette_of(self), self.rich_style, self._request_at(y)
        width = self.size.width
        if request is None:
            line, style = _HEADING if y == 0 else "", style + Style(color=palette.muted)
        else:
            followed = request.id == self._followed
            line = ("▸" if followed else " ") + _row(request, width)
            style += Style(bgcolor=palette.panel, bold=True) if followed else Style()
        return Strip([Segment(line, style)]).adjust_cell_length(width, style)

    def _request_at(self, y: int) -> Request | None:
        requests, at = self._session.requests, y - 1 + self.scroll_offset.y
        return requests[requests.ids[at]] if y > 0 and at < len(requests) else None


def _row(request: Request, width: int) -> str:
    tally = request.tally
    prompt = one_line(request.prompt.text, width) or "(no text)"
    return (
        f"{_STATES[request.ended.reason if request.ended else None]}{request.id:>4}"
        f" {request.tokens:>6} {percent(tally.acceptance_rate):>6}"
        f" {number(tally.mean_accepted_length, 2):>6} {speed(request.speed.per_second):>6}"
        f"  {'⇠ ' * request.started.external}{prompt}"
    )
