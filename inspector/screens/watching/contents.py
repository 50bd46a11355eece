"""Fills the session screen's panels: the tokens in every frame, and the figures less often."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from textual import events
from textual.app import ComposeResult
from textual.timer import Timer

from specview.inspector.screens.watching.facts import ScreenFacts
from specview.inspector.screens.watching.pacer import Pacer
from specview.inspector.screens.watching.panels import Panels
from specview.inspector.screens.watching.race import RaceChoice
from specview.inspector.widgets.cards import over_time
from specview.inspector.widgets.cards.acceptance import counts_card, positions_card
from specview.inspector.widgets.cards.card import Card, CardArea
from specview.inspector.widgets.cards.one_round import round_card
from specview.inspector.widgets.cards.startup import failed_start_card, startup_card
from specview.inspector.widgets.cards.trouble import findings_card, rejections_card
from specview.inspector.widgets.frame import TitlePart
from specview.inspector.widgets.key_order import key_order_of
from specview.inspector.widgets.status import status_of
from specview.sessions.model.events import Capabilities
from specview.sessions.model.request import Request
from specview.sessions.model.session import Session

if TYPE_CHECKING:
    from specview.sessions.findings import Finding

FRAME_SECONDS = 1 / 30


class FilledPanels(Panels):
    """Draws a session. A subclass supplies the session and moves it on, frame by frame."""

    _frames: Timer  # paused while there is nothing to draw

    def __init__(self) -> None:
        super().__init__()
        self.facts = ScreenFacts()
        self.race = RaceChoice()
        self._drawn = Session()  # whose rounds are on show: the real one's, or a racing drafter's
        self.followed: int | None = None  # the id of the request on show
        self.pinned = False  # the user chose the request
        # Each of the slower jobs, with the least seconds between two runs of it.
        self.pacer = Pacer(
            {
                self._judge: 1.0,
                self._draw_figures: 0.25,
                self._draw_trends: 0.5,
                self._draw_strip: 0.15,
                self._draw_rest_of_answer: 0.0,
                self._draw_rejections: 0.3,
            }
        )

    @property
    def session(self) -> Session:
        raise NotImplementedError

    @property
    def capabilities(self) -> Capabilities | None:
        """The capabilities of the newest launch that got ready, so that they outlast a restart."""
        for launch in reversed(self.session.launches.values()):
            if launch.ready:
                return launch.capabilities
        return None

    def draw_status(self) -> None:
        """Draws the title bar, and the prompt box or the timeline."""
        raise NotImplementedError

    def unmeasured(self) -> tuple[str, str]:
        """Returns the verdict to show while there is no measurement, and how to get one."""
        raise NotImplementedError

    def starting(self) -> tuple[float, str]:
        """Returns what the start-up card needs: the time now, and a hint of the keys that work."""
        return self.session.t, ""

    def about_to_race(self) -> str:
        """Returns a name for the race that a first start will run, if it will run one."""
        return ""

    def offered_finding(self) -> Finding | None:
        """Returns the finding whose experiment the key x would run."""
        return None

    def show_state(self, state: str, ink: str, sampling: str) -> None:
        parts = status_of(self.session, sampling, self.about_to_race())
        self.header.show([*parts, TitlePart(state, ink, right=True)])

    def start_frames(self, frame: Callable[[], None]) -> None:
        """Starts the frame timer. A pending key skips a frame, but never two in a row."""
        key_order = key_order_of(self)
        skipped_last = False

        def unless_a_key_waits() -> None:
            nonlocal skipped_last
            key_waits = self.pacer.giving_way or not key_order.idle
            if key_waits and not skipped_last:
                skipped_last = True
                return
            skipped_last = False
            frame()

        self._frames = self.set_interval(FRAME_SECONDS, unless_a_key_waits)

    def draw(self, at_once: bool = False) -> None:
        """Draws the tokens now. The figures follow a few times a second, unless `at_once`."""
        self._keep_following()
        self._draw_tokens()
        self.notices.show(self.session)
        self.facts.changed()
        self.pacer.invalidate()
        if at_once:
            self.pacer.run_all()
        else:
            self.pacer.run_one()
        if self.pacer.behind:
            self._frames.resume()

    def compose(self) -> ComposeResult:
        # Classes are set before the panels are mounted, since each change restyles them all.
        self.fit(self.app.size)
        self._arrange()
        return super().compose()

    def on_mount(self) -> None:
        self.app.theme_changed_signal.subscribe(self, lambda _: self._draw_strip())

    def on_resize(self, event: events.Resize) -> None:
        self.fit(event.size)
        self.draw(at_once=True)

    @property
    def _request(self) -> Request | None:
        return None if self.followed is None else self.session.requests.get(self.followed)

    @property
    def _drawn_request(self) -> Request | None:
        return None if self.followed is None else self._drawn.requests.get(self.followed)

    def _draw_tokens(self) -> None:
        was_racing = self.race.ranking is not None
        self._drawn = self.race.as_drafted(self.session, self._request)
        self.tokens.show(self._drawn, self.followed)
        if was_racing != (self.race.ranking is not None):
            self.refresh_bindings()

    def _draw_rest_of_answer(self) -> None:
        """Goes on with a racing drafter's rounds of an answer that is too long for one frame."""
        if self.race.behind:
            self._draw_tokens()
            self.pacer.behind.update((self._draw_rest_of_answer, self._draw_strip))

    def _keep_following(self) -> None:
        """Stays with an answer to its end, then moves to one that is running."""
        requests = self.session.requests
        current = self._request
        if current and (not current.ended or self.pinned or self.tokens.selected):
            return
        running = [
            request.id for request in requests.running.values() if not request.outline.totals_only
        ]
        ids = requests.in_full or requests.ids
        newest = ids[-1] if ids else None
        if current is None:
            self.pinned = False
        if not running:
            self.followed = newest
        elif current is None:
            self.followed = running[0]
        else:
            self.followed = running[-1]

    def _arrange(self) -> None:
        k = self.race.ranking.k if self.race.ranking else self.facts.deepest
        self.share_room(self.session, k, self._covering_card() is not None)

    def _covering_card(self) -> Callable[[CardArea], Card] | None:
        """Returns the card of an open round or of a start, which takes another card's place."""
        request, spot = self._drawn_request, self.tokens.selected
        if request and spot and spot.round < len(request.rounds):
            return partial(round_card, self._drawn, request, spot)
        launch = self.session.launch
        if launch and launch.started.kind == "observe":
            return None
        if self.session.loading_since is not None:
            return partial(startup_card, self.session, *self.starting(), self.about_to_race())
        if launch and not (self.session.segments or self.capabilities):
            return partial(failed_start_card, self.session)
        return None

    def _draw_open_round(self) -> None:
        if self.has_lower:
            box, page = self.lower, "rejections"
        else:
            box, page = self.main, self.page
        cover = self._covering_card()
        box.set_class(cover is not None, "-open")
        box.show(cover or self._card(page))

    def _card(self, page: str) -> Callable[[CardArea], Card]:
        facts = self.facts
        if self.race.ranking:
            return self.race.card(page)
        if page == "rejections":
            return partial(rejections_card, facts.ranking)
        if page == "findings":
            return partial(findings_card, facts.findings, self.offered_finding())
        if page == "counts":
            return partial(counts_card, facts.settings)
        return partial(positions_card, facts.settings)

    def _judge(self) -> None:
        self.facts.judge(self.session)
        self.pacer.behind.add(self._draw_figures)

    def _draw_figures(self) -> Iterator[None]:
        """Updates the figures over three frames: each `yield` ends a frame's share."""
        session = self.session
        launch = session.launch
        home = self.home
        if launch and launch.started.kind == "observe":
            self.fleet.show(session)
        picked = None  # the segment of the replica that is picked in a fleet's table
        if self.fleet.rows and self.fleet.segment_id is not None:
            picked = session.segments.get(self.fleet.segment_id)
        self.facts.gather(session, picked or session.current_segment)
        if self.race.ranking:
            self.race.rank(session)
            self._draw_tokens()  # there may be a new leader
        self.pacer.behind.update((self._draw_trends, self._draw_rejections, self._draw_strip))
        self._arrange()
        if self.home is not home and self.focused in (home, None):
            self.set_focus(self.home)
        yield
        session = self.session
        self.draw_status()
        verdict = self.facts.for_verdict(session, self.unmeasured(), self.offered_finding())
        self.verdict.show(replace(verdict, race=self.race.ranking), self.roomy)
        if self.race.ranking:
            self.standings.show(self.race.card("standings"))
        if self.has_lower:
            self.main.remove_class("-open")
            self.main.show(self._card(self.page))
        if not self.has_lower or session.loading_since is not None:
            self._draw_open_round()
        yield
        self.requests.show(self.session, self.followed)

    def _draw_trends(self) -> None:
        moments = self.facts.moments() if self.trends.display else []
        for trend, box in self.charts.items():
            box.show(partial(over_time.trend_card, trend, moments, self.facts.deepest))

    def _draw_rejections(self) -> Iterator[None]:
        """Ranks up to two more slices of rounds, each in a frame of its own, and draws them."""
        if not self.has_lower and self.page != "rejections":
            return
        has_more = self.facts.rank(self.session)
        yield
        if has_more:
            has_more = self.facts.rank(self.session)
            if has_more:
                self.pacer.behind.add(self._draw_rejections)
            yield
        self._draw_open_round()

    def _draw_strip(self) -> None:
        spot = self.tokens.selected
        progress = None if self.roomy else self.facts.progress  # else the verdict shows it
        self.strip.show(self._drawn, self._drawn_request, spot.round if spot else None, progress)
        last_round = self.session.last_round
        estimated = last_round is not None and last_round.estimated
        if self.capabilities and not self.capabilities.draft_text:
            estimated = True
        self.answer.show(self._request, estimated, self.race.label)
