"""What the live view and the replay share: every panel, and the keys that only look."""

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Container, Vertical
from textual.screen import Screen
from textual.widget import Widget

from specview.inspector.screens.watching.dialogs import LogScreen
from specview.inspector.screens.watching.pacer import Pacer
from specview.inspector.widgets.drawn import retitle
from specview.inspector.widgets.figures import EARLIER_SHOWN, Headline, PositionChart, TimeCharts
from specview.inspector.widgets.key_bar import KeyBar, keys_of
from specview.inspector.widgets.messages import FindingsPanel, NoticeBar
from specview.inspector.widgets.status import StartupPanel, StatusBar
from specview.inspector.widgets.tables import FleetTable, RequestList
from specview.inspector.widgets.tokens.layout import Spot
from specview.inspector.widgets.tokens.round_detail import RoundDetail
from specview.inspector.widgets.tokens.view import Legend, TokenView
from specview.sessions.analysis.findings import Finding, find
from specview.sessions.analysis.segment_figures import figures_of
from specview.sessions.events import Capabilities
from specview.sessions.segment import Segment
from specview.sessions.session import Session
from specview.sessions.text import one_line

FRAME_SECONDS = 1 / 30
_SIDE_BY_SIDE_WIDTH = 126
_ALL_PANELS_HEIGHT = 34

READING_HELP = """
**Acceptance by position** is how often the first, second, … draft token was accepted, with its
95% interval (shaded on the bar) and count. *Conditional* counts only the rounds that got that
far. A **segment** is the rounds made under one setting; ◆ marks a change, and earlier segments
stand beside the current one as #1, #2, …

**Accepted length** is tokens gained by a round that had a draft. It is not a speed-up: a round
costs more than a plain step. Speed is *indicative* while inspecting, and *fair* when timed in
clean launches.

The arrow keys or a click select a token and open its round.
"""


class Body(Container):
    BLANK = True


class SessionScreen(Screen[None]):
    CSS_PATH = "base.tcss"
    BLANK = True  # its widgets cover it, so Textual need not render it for each repaint
    BINDINGS = [
        Binding("d", "toggle_drafts", "Drafts", tooltip="Hide or show them, for the plain answer"),
        Binding("c", "next_chart", "Charts", tooltip="Positions, over time, findings"),
        Binding("w", "where", "Where it fails", show=False, tooltip="By prompt, position, token"),
        Binding("left_square_bracket", "follow(-1)", "Previous request", show=False),
        Binding("right_square_bracket", "follow(1)", "Next request", show=False),
        Binding("l", "log", "Log", show=False, tooltip="Messages, the launch, the engine's log"),
        Binding("escape", "back", "Close", show=False, tooltip="Close the round or the message"),
        Binding("q", "dismiss", "Quit"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self.status, self.notices, self.key_bar = StatusBar(), NoticeBar(), KeyBar()
        self.tokens, self.detail = TokenView(), RoundDetail(classes="panel")
        self.requests, self.fleet = RequestList(classes="panel"), FleetTable(classes="panel")
        self.startup, self.headline = StartupPanel(classes="panel"), Headline()
        self.positions = PositionChart(classes="panel chart -current")
        self.over_time = TimeCharts(classes="panel chart")
        self.findings_panel = FindingsPanel(classes="panel chart")
        self.legend, self.figures = Legend(), Vertical(id="figures")
        self.findings: list[Finding] = []
        self.followed: int | None = None
        self.pinned = False  # the user chose the request
        self.pacer = Pacer({self._find: 1.0, self._draw_trend: 0.5, self._draw_figures: 0.25})

    @property
    def session(self) -> Session:
        raise NotImplementedError

    @property
    def capabilities(self) -> Capabilities | None:
        """Those of the newest launch that got ready, so that they last through a restart."""
        launches = reversed(self.session.launches.values())
        return next((launch.capabilities for launch in launches if launch.ready), None)

    def controls(self) -> Widget:
        raise NotImplementedError

    def draw_status(self) -> None:
        raise NotImplementedError

    def offered_finding(self) -> Finding | None:
        return None

    def compose(self) -> ComposeResult:
        yield self.status
        with Body(id="body"):
            with Vertical(id="stream"):
                yield from (self.fleet, self.requests, self.tokens, self.legend)
                yield from (self.detail, self.startup)
            with self.figures:
                yield from (self.positions, self.over_time, self.findings_panel, self.headline)
        yield self.notices
        yield self.controls()
        yield self.key_bar

    def draw(self, at_once: bool = False) -> None:
        """The tokens on every call, and the figures a few times a second."""
        self._keep_following()
        self.tokens.show(self.session, self.followed)
        self.notices.show(self.session)
        self.pacer.invalidate()
        (self.pacer.run_all if at_once else self.pacer.run_one)()

    def draw_keys(self) -> None:
        keys = keys_of(self)
        always = [key for key in keys if key[1].action in ("help", "dismiss")]
        others = [key for key in keys if key not in always and key[1].action != "quit"]
        self.key_bar.show(others, always[::-1])

    def follow(self, request: int, spot: Spot | None = None) -> None:
        self.followed, self.pinned = request, True
        self.tokens.show(self.session, request)
        self.tokens.select(spot)
        self.requests.show(self.session, request)
        self.detail.open(self.session, request, spot)
        self.pacer.give_way()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        return not (action == "next_chart" and self.has_class("-all-panels"))

    def action_toggle_drafts(self) -> None:
        self.tokens.show_drafts(not self.tokens.drafts)

    def action_next_chart(self) -> None:
        charts = [self.positions, self.over_time, self.findings_panel]
        at = next(at for at, chart in enumerate(charts) if chart.has_class("-current"))
        charts[at].remove_class("-current")
        charts[(at + 1) % len(charts)].add_class("-current")
        self.tokens.select(None)
        self.call_after_refresh(self.draw, True)

    def action_follow(self, step: int) -> None:
        requests = self.session.requests
        if self.followed is not None and self.followed in requests:
            self.follow(requests.ids[(requests.place(self.followed) + step) % len(requests)])

    def action_where(self) -> None:
        from specview.inspector.screens.breakdown import BreakdownScreen

        def jump(place: tuple[int, int] | None) -> None:
            if place and (request := self.session.requests.get(place[0])):
                round_ = request.rounds[place[1]]
                self.follow(request.id, Spot(place[1], min(round_.accepted, round_.kept - 1)))
                self.tokens.focus()

        self.app.push_screen(BreakdownScreen(self.session), jump)

    def action_log(self) -> None:
        self.app.push_screen(LogScreen(lambda: self.session))

    def action_back(self) -> None:
        if self.tokens.selected and self.focused is self.tokens:
            self.tokens.select(None)
        elif self.focused is not self._home:
            self._home.focus()
        else:
            self.notices.clear()

    def on_resize(self, event: events.Resize) -> None:
        wide = event.size.width >= _SIDE_BY_SIDE_WIDTH
        self.set_class(wide, "-wide")
        self.set_class(wide and event.size.height >= _ALL_PANELS_HEIGHT, "-all-panels")
        self.draw_keys()
        self.call_after_refresh(self.draw, True)

    def on_token_view_selected(self, message: TokenView.Selected) -> None:
        self._arrange()
        self.detail.open(self.session, self.followed, message.spot)
        self.pacer.give_way()

    def on_request_list_picked(self, message: RequestList.Picked) -> None:
        self.follow(message.request)

    def on_fleet_table_picked(self) -> None:
        self._draw_figures()
        self._draw_trend()

    @property
    def _home(self) -> Widget:
        """Where the arrow keys belong."""
        return self.fleet if len(self.fleet.rows) > 1 else self.tokens

    def _keep_following(self) -> None:
        """Stays with an answer to its end, then moves to one that is running."""
        requests = self.session.requests
        current = None if self.followed is None else requests.get(self.followed)
        if current is None:
            self.pinned = False
            self.followed = next(iter(requests.running), requests.ids[-1] if requests else None)
        elif current.ended and not (self.pinned or self.tokens.selected):
            self.followed = next(reversed(requests.running), requests.ids[-1])

    def _charted(self) -> list[Segment]:
        """The segments to show, the current one last."""
        session = self.session
        picked = session.segments.get(self.fleet.segment_id or -1) if self.fleet.rows else None
        current = picked or session.current_segment
        if current is None:
            return []
        replica = current.started.replica
        others = (s for s in session.segments.values() if s is not current)
        return [*(s for s in others if s.started.replica == replica), current]

    def _arrange(self) -> None:
        """On a narrow screen, an open round or a start takes the charts' place."""
        self.detail.display = self.tokens.selected is not None
        taken = self.detail.display or self.startup.display
        self.figures.display = self.has_class("-wide") or not taken

    def _find(self) -> None:
        self.findings = find(self.session)
        self.pacer.behind.add(self._draw_figures)

    def _draw_trend(self) -> None:
        self.over_time.show(self._charted())

    def _draw_figures(self) -> None:
        session, launch = self.session, self.session.launch
        attached = bool(launch and launch.started.kind == "observe")
        if attached:
            home = self._home
            self.fleet.show(session)
            if self._home is not home:
                self.call_after_refresh(self._home.focus)
        segments = self._charted()
        current = segments[-1] if segments else None
        several = len(session.requests) > 1 and (
            self.has_class("-all-panels") or bool(current and current.started.concurrency != 1)
        )
        self.fleet.display = attached
        self.set_class(attached and not session.requests, "-counts-only")
        self.requests.display = several and not attached
        self.startup.display = session.loading_since is not None and not attached
        self._arrange()
        self.draw_status()
        drafts_known = self.capabilities.draft_text if self.capabilities else not attached
        estimated = bool(session.last_round and session.last_round.estimated)
        self.legend.show(estimated or not drafts_known)
        self.requests.show(session, self.followed)
        figures = figures_of(session, current) if current else None
        earlier = [s for s in segments[:-1] if s.tally.drafted or s.all_rounds][-EARLIER_SHOWN:]
        self.headline.show(figures, session.dropped)
        self.positions.show(figures, [figures_of(session, s) for s in reversed(earlier)])
        charted = {None, *(segment.id for segment in segments)}
        findings = [f for f in self.findings if f.segment in charted or f.code == "odd_replica"]
        self.findings_panel.show(findings, self.offered_finding(), bool(current))
        self._title_charts(current, sum(f.code != "too_few_rounds" for f in findings))

    def _title_charts(self, current: Segment | None, problems: int) -> None:
        findings = f"⚠ Findings ({problems})" if problems else "Findings"
        segment = f" · #{current.id} {one_line(current.label, 30)}" if current else ""
        titles = (f"Acceptance by position{segment}", "Over time", findings)
        charts = (self.positions, self.over_time, self.findings_panel)
        for chart, title in zip(charts, titles, strict=True):
            alert = problems and chart is not self.findings_panel
            hidden = alert and not self.has_class("-all-panels")
            retitle(chart, f"{title} · c: {findings}" if hidden else title)
