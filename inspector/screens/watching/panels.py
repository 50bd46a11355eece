"""The session screen's panels, and which of them show at each window size."""

from textual.app import ComposeResult
from textual.containers import Container, Horizontal
from textual.geometry import Size
from textual.widget import Widget

from specview.inspector.widgets.cards import over_time
from specview.inspector.widgets.cards.card import Box
from specview.inspector.widgets.fleet_table import FleetTable
from specview.inspector.widgets.frame import AppScreen, KeyBar, TitleBar
from specview.inspector.widgets.notice_bar import NoticeBar
from specview.inspector.widgets.request_list import RequestList
from specview.inspector.widgets.rounds import RoundStrip
from specview.inspector.widgets.tokens.view import AnswerBox, TokenView
from specview.inspector.widgets.verdict import VerdictPanel
from specview.sessions.model.session import Session
from specview.sessions.report.drawing.strip import strip_rows

_WIDE = 116  # columns from which the figures stand beside the answer
_TALL = 34  # rows from which a wide window has room for every panel
_BORDERS = 2
_STRIP_ROWS = 6
# With fewer rows or a larger k than these, the strip of rounds would crowd the position chart.
_ROWS_BESIDES_STRIP = 17
_K_BESIDE_STRIP = 10
_PAGES = ("positions", "counts", "rounds", "over time", "rejections", "findings")


class Area(Container):
    BLANK = True  # its widgets cover it, so Textual need not render it for each repaint


class Panels(AppScreen[None]):
    """Lays out the session screen. A wide window has two columns, and a roomy one every panel."""

    CSS_PATH = "panels.tcss"
    BLANK = True

    def __init__(self) -> None:
        super().__init__()
        self.header = TitleBar()
        self.verdict = VerdictPanel()
        self.notices = NoticeBar()
        self.requests = RequestList(classes="box")
        self.fleet = FleetTable(classes="box")
        self.tokens = TokenView()
        self.strip = RoundStrip(classes="box")
        self.answer = AnswerBox(self.tokens, id="answer", classes="box")
        self.main = Box(id="main", classes="box")  # the pages of figures
        self.standings = Box(id="standings", classes="box")
        self.lower = Box(id="lower", classes="box")  # under the answer
        self.charts = {trend: Box(classes="box") for trend in (over_time.LENGTH, over_time.SPEED)}
        self.trends = Horizontal(*self.charts.values(), id="trends")
        self.figures = Area(self.standings, self.main, self.strip, self.trends, id="figures")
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
        """Whether there is a box under the answer, for rejections, an open round or a restart."""
        return self.roomy and self.shows_words

    @property
    def home(self) -> Widget | None:
        """The widget that gets the arrow keys by default."""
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

    def fit(self, window: Size) -> None:
        wide = window.width >= _WIDE
        self.set_class(wide, "-wide")
        self.set_class(wide and window.height >= _TALL, "-roomy")

    def turn_page(self) -> None:
        """Scrolls the main box on, or shows the next page once it has reached its end."""
        if self.main.display and self.main.turn_page():
            return
        pages = self._pages()
        self.page = pages[(pages.index(self.page) + 1) % len(pages)]

    def share_room(self, session: Session, k: int, covered: bool) -> None:
        """Shows the panels that fit and have data. `covered`: a round or a start is on show."""
        self.see_what_there_is(session)
        racers = 0
        if session.race and session.is_racing:
            racers = len(session.race.drafters)
        self.set_class(racers > 0, "-racing")
        if self.page not in self._pages():
            self.page = _PAGES[0]
        wide = self.has_class("-wide")
        roomy = self.roomy and not self.opening
        page = "covered" if covered and not self.has_lower else self.page
        strip_height = strip_rows(k, _STRIP_ROWS) + _BORDERS
        table_rows = racers + 1 + _BORDERS if racers else 0
        if wide:
            has_spare_room = self.size.height - strip_height - table_rows >= _ROWS_BESIDES_STRIP
        else:
            has_spare_room = k <= _K_BESIDE_STRIP and not racers
        strip_fits = roomy or (page == "positions" and has_spare_room)
        beside = strip_fits and self.shows_words  # the strip shows along with the position chart
        only_charts = self.counts_only and page == "positions"
        self.lower.display = self.has_lower
        self.lower.styles.height = table_rows if racers and not covered else None
        self.standings.display = racers > 0 and (wide or page == "positions")
        self.standings.styles.height = table_rows if wide else "1fr"
        self.main.display = page not in ("rounds", "over time")
        self.strip.display = beside or page == "rounds"
        self.trends.display = (roomy and not racers) or page == "over time" or only_charts
        self.figures.set_class(beside, "-beside")
        self.figures.set_class(page not in ("positions", "over time"), "-reading")
        self.strip.styles.height = strip_height if wide and beside else "1fr"
        self.figures.styles.min_width = min(3 * k + 4, self.size.width * 3 // 5)
        fits_requests = roomy or (page == "positions" and (wide or not racers))
        self.requests.display = len(session.requests) > 1 and fits_requests
        self.figures.set_class(self.requests.display, "-squeezed")
        self.fleet.display = len(self.fleet.rows) > 1

    def see_what_there_is(self, session: Session) -> None:
        """Notes whether the session has answers to show, which decides the main layout."""
        observed = bool(session.launch and session.launch.started.kind == "observe")
        ran = session.segments or any(launch.ready for launch in session.launches.values())
        counts_only = observed and not session.requests
        opening = session.launch is not None and not (observed or ran)
        if (counts_only, opening) != (self.counts_only, self.opening):
            self.counts_only = counts_only
            self.opening = opening
            self.set_class(not self.shows_words, "-no-words")
            self.refresh_bindings()

    def _pages(self) -> list[str]:
        """Returns the pages that `c` turns through: those that are not on the screen already."""
        if self.has_class("-racing"):
            return ["positions", "counts"] if self.roomy else ["positions", "counts", "rejections"]
        if self.roomy or self.counts_only:
            return ["positions", "counts", "findings"]
        return list(_PAGES)
