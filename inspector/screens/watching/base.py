"""What the live view and the replay share: the keys that only look, and the help on reading."""

from textual.binding import Binding

from specview.inspector.screens.watching.contents import FRAME_SECONDS, FilledPanels
from specview.inspector.screens.watching.dialogs import LogScreen
from specview.inspector.widgets.cards.card import PlacePicked, RowPicked
from specview.inspector.widgets.frame import Keys
from specview.inspector.widgets.request_list import RequestList
from specview.inspector.widgets.tokens.layout import Spot
from specview.sessions.acceptance.rejections import Place
from specview.sessions.model.session import Session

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


class SessionScreen(FilledPanels):
    """The base of the live view and the replay. Its keys and clicks change only what is shown."""

    BEST_KEYS: tuple[str, ...] = ()  # the actions that lead the key bar
    BEST_RACE_KEYS: tuple[str, ...] = ()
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

    def bar_keys(self) -> tuple[Keys, Keys]:
        keys, always = super().bar_keys()
        best = self.BEST_RACE_KEYS if self.race.ranking else self.BEST_KEYS
        order = {action: index for index, action in enumerate(best)}
        return sorted(keys, key=lambda key: order.get(key[1].action, len(order))), always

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
            request_id, _ = place
            self.follow(request_id)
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
            self.rank_race_at(ranking.k - 1 if ranking.k > 1 else ranking.race.k)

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
            place = (requests.place(self.followed) + step) % len(requests)
            self.follow(requests.ids[place])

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

    def _draw_race_choice(self) -> None:
        self.tokens.select(None)
        self.draw(at_once=True)

    def _catch_up_with_a_key(self) -> None:
        """Puts off the slower panels until just after the repaint that answers the key."""
        self.pacer.give_way()
        self.set_timer(FRAME_SECONDS, self._draw_strip)
