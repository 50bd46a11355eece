"""What the live view and the replay share: what the panels show, and the keys that only look."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding
from textual.timer import Timer

from specview.inspector.screens.watching.dialogs import LogScreen
from specview.inspector.screens.watching.facts import ScreenFacts
from specview.inspector.screens.watching.pacer import Pacer
from specview.inspector.screens.watching.panels import Panels
from specview.inspector.screens.watching.race import RaceChoice
from specview.inspector.widgets.cards import over_time
from specview.inspector.widgets.cards.acceptance import counts_card, positions_card
from specview.inspector.widgets.cards.card import Card, CardArea, PlacePicked, RowPicked
from specview.inspector.widgets.cards.one_round import round_card
from specview.inspector.widgets.cards.startup import failed_start_card, startup_card
from specview.inspector.widgets.cards.trouble import findings_card, rejections_card
from specview.inspector.widgets.frame import Keys, TitlePart
from specview.inspector.widgets.key_order import key_order_of
from specview.inspector.widgets.status import status_of
from specview.inspector.widgets.tables import RequestList
from specview.inspector.widgets.tokens.layout import Spot
from specview.sessions.acceptance.rejections import Place
from specview.sessions.model.events import Capabilities
from specview.sessions.model.request import Request
from specview.sessions.model.session import Session

if TYPE_CHECKING:
    from specview.sessions.findings import Finding

FRAME_SECONDS = 1 / 30

READING_HELP = """
A **speed-up** on top is always a measurement against no drafter. Until there is one, a finding or
the **accepted length** stands there. That is the tokens gained by a round that had a draft, and no
speed-up: a round costs more than a decode step. Speed is *indicative* while inspecting, and *fair*
when timed in clean launches.

**Acceptance by position** is how often the first, second, … draft token was accepted, over all
the traffic of this drafter and k. A whisker is the 95% interval, and thin columns are earlier
settings. `c` gives the counts, and the *conditional* rate: that of the rounds which got so far.

**Rounds** has a column for each round of the answer, with position 1 at the bottom. ◆ marks a new
setting. The arrow keys, or a click on a token, a column or a rejection, open a round.

In a **race**, no drafter is in use, and all are scored on the same answers. **tok/round** is what
each would give at that k, and ~ marks an estimate. ↑ and ↓ pick whose drafts colour the answer.
"""
_RACE_ACTIONS = ("next_drafter", "lower_race_k", "use_drafter")


class SessionScreen(Panels):
    """Draws a session. A subclass supplies the session and moves it on, frame by frame."""

    BEST_KEYS: tuple[str, ...] = ()  # the actions that lead the key bar
    BEST_RACE_KEYS: tuple[str, ...] = ()
    _frames: Timer  # paused while there is nothing to draw
    BINDINGS = [
        Binding(
            "down",
            "next_drafter(1)",
            "Drafter",
            key_display="↑↓",
            priority=True,
            tooltip="Colour the answer as that one would draft it",
        ),
        Binding("up", "next_drafter(-1)", "Previous drafter", show=False, priority=True),
        Binding("k", "lower_race_k", "Lower k", tooltip="Rank the race at another k"),
        Binding("left", "open_token", "Open token", tooltip="Then the arrows move; or click one"),
        Binding("w", "where", "Where it fails", tooltip="By prompt, position, token"),
        Binding("v", "what_if", "What if", tooltip="Other drafters and ks, on these answers"),
        Binding("c", "next_chart", "Counts", tooltip="Then the other charts, and the findings"),
        Binding("d", "toggle_drafts", "Drafts", tooltip="Hide or show them, for the plain answer"),
        Binding("left_square_bracket", "follow(-1)", "Previous request", show=False),
        Binding("right_square_bracket", "follow(1)", "Next request", show=False),
        Binding("l", "log", "Log", tooltip="Messages, the launch, the engine's log"),
        Binding("escape", "back", "Close", show=False, tooltip="Close the round or the message"),
        Binding("q", "dismiss", "Quit"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self.facts = ScreenFacts()
        self.race = RaceChoice()
        self._drawn = Session()  # whose rounds are on show: the real one's, or a racing drafter's
        self.followed: int | None = None
        self.pinned = False  # the user chose the request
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
        raise NotImplementedError

    def unmeasured(self) -> tuple[str, str]:
        """Returns the verdict to show while there is no measurement, and how to get one."""
        raise NotImplementedError

    def starting(self) -> tuple[float, str]:
        """Returns what the start-up card needs: the time now, and a hint of the keys that work."""
        return self.session.t, ""

    def offered_finding(self) -> Finding | None:
        return None

    def bar_keys(self) -> tuple[Keys, Keys]:
        keys, always = super().bar_keys()
        best = self.BEST_RACE_KEYS if self.race.ranking else self.BEST_KEYS
        order = {action: index for index, action in enumerate(best)}
        return sorted(keys, key=lambda key: order.get(key[1].action, len(order))), always

    def show_state(self, state: str, ink: str, sampling: str) -> None:
        self.header.show([*status_of(self.session, sampling), TitlePart(state, ink, right=True)])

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

    def follow(self, request: int, spot: Spot | None = None) -> None:
        self.followed, self.pinned = request, True
        self._draw_tokens()
        self.tokens.select(spot)
        self.requests.follow(self.session, request)
        self._catch_up_with_a_key()

    def open_place(self, place: Place | None) -> None:
        """Opens that round, with the cursor on its rejected token if it has one."""
        if place is None:
            return
        if self.race.ranking:  # the rounds on show are a racing drafter's, and not the real ones
            self.follow(place[0])
        else:
            self._open_round(self.session, place)

    def _open_round(self, session: Session, place: Place) -> None:
        request_id, index = place
        request = session.requests.get(request_id)
        if request and request.outline.totals_only:
            self.follow(request.id)
        elif request and index < len(request.rounds):
            round_ = request.rounds[index]
            token = max(min(round_.accepted, round_.kept - 1), 0)
            self.follow(request.id, Spot(index, token))
            self.tokens.focus()

    def why_not(self, action: str) -> str:
        if action in ("open_token", "where", "toggle_drafts") and self.counts_only:
            return "This source gives counts, and no tokens. On vLLM, specview probe adds them."
        if action in ("where", "rejection") and self.race.ranking:
            return "A race verifies no draft. The arrow keys open the picked drafter's rounds."
        return ""

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        """A race's keys exist only while it runs, and leave an open token or a prompt theirs."""
        if action not in _RACE_ACTIONS:
            return super().check_action(action, parameters)
        if action == "next_drafter" and (self.tokens.selected or self.focused is self.controls()):
            return False
        return self.race.ranking is not None

    def action_next_drafter(self, step: int) -> None:
        self.race.pick(self.race.row + step)
        self._draw_race_choice()

    def action_lower_race_k(self) -> None:
        if ranking := self.race.ranking:
            self.rank_race_at(ranking.k - 1 or ranking.race.k)

    def rank_race_at(self, k: int) -> None:
        self.race.set_k(k, self.session)
        self._draw_race_choice()

    def on_row_picked(self, message: RowPicked) -> None:
        self.race.pick(message.row)
        self._draw_race_choice()

    def action_open_token(self) -> None:
        self.tokens.focus()
        self.tokens.action_move(-1)

    def action_toggle_drafts(self) -> None:
        self.tokens.show_drafts(not self.tokens.drafts)

    def action_next_chart(self) -> None:
        if self.tokens.selected and not self.has_lower:
            self.tokens.select(None)
        else:
            self.turn_page()
        self.draw(at_once=True)

    def action_follow(self, step: int) -> None:
        requests = self.session.requests
        if len(requests) < 2:
            self.explain("There is no other request to follow.")
        elif self.followed is not None and self.followed in requests:
            self.follow(requests.ids[(requests.place(self.followed) + step) % len(requests)])

    def action_where(self) -> None:
        from specview.inspector.screens.breakdown import BreakdownScreen

        self.app.push_screen(BreakdownScreen(self.session), self.open_place)

    def action_log(self) -> None:
        self.app.push_screen(LogScreen(lambda: self.session))

    def action_back(self) -> None:
        if self.tokens.selected and self.focused is self.tokens:
            self.tokens.select(None)
        elif self.focused is not self.home:
            self.set_focus(self.home)
        else:
            self.notices.clear()

    def compose(self) -> ComposeResult:
        # The screen's classes are set before it has panels, since each change restyles them all.
        self.fit(self.app.size)
        self.see_what_there_is(self.session)
        return super().compose()

    def on_mount(self) -> None:
        self.app.theme_changed_signal.subscribe(self, lambda _: self._draw_strip())

    def on_resize(self, event: events.Resize) -> None:
        self.fit(event.size)
        self.draw(at_once=True)

    def on_token_view_selected(self) -> None:
        if self.race.ranking:
            self.race.pick(self.race.row)  # a new leader must not take the open round away
            self.refresh_bindings()
        self._arrange()
        self._draw_open_round()
        self._catch_up_with_a_key()

    def on_place_picked(self, message: PlacePicked) -> None:
        self._open_round(self._drawn if self.race.ranking else self.session, message.place)

    def on_request_list_picked(self, message: RequestList.Picked) -> None:
        self.follow(message.request)

    def on_fleet_table_picked(self) -> None:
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

    def _draw_race_choice(self) -> None:
        self.tokens.select(None)
        self.draw(at_once=True)

    def _catch_up_with_a_key(self) -> None:
        """Puts off the slower panels until just after the repaint that answers the key."""
        self.pacer.give_way()
        self.set_timer(FRAME_SECONDS, self._draw_strip)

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
            self.followed = next(iter(running), newest)
        else:
            self.followed = next(reversed(running), newest)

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
            return partial(startup_card, self.session, *self.starting())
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
        picked = session.segments.get(self.fleet.segment_id or -1) if self.fleet.rows else None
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
        answer = self.facts.answer(session, self.unmeasured(), self.offered_finding())
        self.verdict.show(replace(answer, race=self.race.ranking), self.roomy)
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
        if self.has_lower or self.page == "rejections":
            more = self.facts.rank(self.session)
            yield
            if more:
                if self.facts.rank(self.session):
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
