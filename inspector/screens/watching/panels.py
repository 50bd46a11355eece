"""The session screen's panels, and which of them get the room."""

from textual import events
from textual.app import ComposeResult
from textual.containers import Container, Horizontal
from textual.widget import Widget

from specview.inspector.widgets.cards import over_time
from specview.inspector.widgets.cards.card import Box
from specview.inspector.widgets.frame import AppScreen, Header, KeyBar
from specview.inspector.widgets.notice_bar import NoticeBar
from specview.inspector.widgets.rounds import RoundStrip
from specview.inspector.widgets.tables import FleetTable, RequestList
from specview.inspector.widgets.tokens.view import AnswerBox, TokenView
from specview.inspector.widgets.verdict import VerdictPanel
from specview.sessions.model.session import Session
from specview.sessions.report.drawing.strip import strip_rows

_WIDE, _TALL = 116, 34
_BORDERS = 2
_STRIP_ROWS = 6
_ROWS_BESIDES_STRIP, _K_BESIDE_STRIP = 17, 10  # past these it would crowd the positions
_PAGES = ("positions", "counts", "rounds", "over time", "rejections", "findings")


class Area(Container):
    BLANK = True  # its widgets cover it, so Textual need not render it for each repaint


class Panels(AppScreen[None]):
    CSS_PATH = "panels.tcss"
    BLANK = True

    def __init__(self) -> None:
        super().__init__()
        self.header, self.verdict, self.notices = Header(), VerdictPanel(), NoticeBar()
        self.requests, self.fleet = RequestList(classes="box"), FleetTable(classes="box")
        self.tokens, self.strip = TokenView(), RoundStrip(classes="box")
        self.answer = AnswerBox(self.tokens, id="answer", classes="box")
        self.main, self.lower = Box(id="main", classes="box"), Box(id="lower", classes="box")
        self.charts = {trend: Box(classes="box") for trend in (over_time.LENGTH, over_time.SPEED)}
        self.trends = Horizontal(*self.charts.values(), id="trends")
        self.figures = Area(self.main, self.strip, self.trends, id="figures")
        self.page = _PAGES[0]
        self.counts_only = False  # the source gives no tokens
        self.opening = False  # the first engine is starting, or has failed to

    @property
    def roomy(self) -> bool:
        return self.has_class("-roomy")

    @property
    def shows_words(self) -> bool:
        return not (self.counts_only or self.opening)

    @property
    def has_lower(self) -> bool:
        """The box under the answer, for the rejections, an open round or a restart."""
        return self.roomy and self.shows_words

    @property
    def home(self) -> Widget | None:
        """Where the arrow keys belong."""
        if len(self.fleet.rows) > 1:
            return self.fleet
        return self.tokens if self.shows_words else None

    def controls(self) -> Widget:
        raise NotImplementedError

    def compose(self) -> ComposeResult:
        yield from (self.header, self.verdict, self.fleet)
        words = Area(self.requests, self.answer, self.lower, id="words")
        yield Area(words, self.figures, id="body")
        yield from (self.notices, self.controls(), KeyBar())

    def fit(self, event: events.Resize) -> None:
        wide = event.size.width >= _WIDE
        self.set_class(wide, "-wide")
        self.set_class(wide and event.size.height >= _TALL, "-roomy")

    def turn_page(self) -> None:
        if not (self.main.display and self.main.turn_page()):
            pages = self._pages()
            self.page = pages[(pages.index(self.page) + 1) % len(pages)]

    def share_room(self, session: Session, k: int, covered: bool) -> None:
        """To what the source has. `covered`: a round or a start is on show."""
        self._see_what_there_is(session)
        self.page = self.page if self.page in self._pages() else _PAGES[0]
        wide, roomy = self.has_class("-wide"), self.roomy and not self.opening
        page = "covered" if covered and not self.has_lower else self.page
        rows = strip_rows(k, _STRIP_ROWS) + _BORDERS
        spare = self.size.height - rows >= _ROWS_BESIDES_STRIP if wide else k <= _K_BESIDE_STRIP
        fits = roomy or (page == "positions" and spare)
        beside, charts = fits and self.shows_words, self.counts_only and page == "positions"
        self.lower.display = self.has_lower
        self.main.display = page not in ("rounds", "over time")
        self.strip.display = beside or page == "rounds"
        self.trends.display = roomy or page == "over time" or charts
        self.figures.set_class(beside, "-beside")
        self.figures.set_class(page not in ("positions", "over time"), "-reading")
        self.strip.styles.height = rows if wide and beside else "1fr"
        self.figures.styles.min_width = min(3 * k + 4, self.size.width * 3 // 5)
        self.requests.display = len(session.requests) > 1 and (roomy or page == "positions")
        self.figures.set_class(self.requests.display, "-squeezed")
        self.fleet.display = len(self.fleet.rows) > 1

    def _see_what_there_is(self, session: Session) -> None:
        launch = session.launch
        observed = bool(launch and launch.started.kind == "observe")
        ran = session.segments or any(one.ready for one in session.launches.values())
        now = observed and not session.requests, bool(launch) and not (observed or ran)
        if now != (self.counts_only, self.opening):
            self.counts_only, self.opening = now
            self.set_class(not self.shows_words, "-no-words")
            self.refresh_bindings()

    def _pages(self) -> list[str]:
        """What `c` turns to: whatever is not on the screen already."""
        if self.roomy or self.counts_only:
            return ["positions", "counts", "findings"]
        return list(_PAGES)
