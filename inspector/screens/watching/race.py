"""What the session screen shows of a race: its ranking, and the answer as one drafter had it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from specview.inspector.widgets.cards.card import Card, CardArea
from specview.sessions.model.request import Request
from specview.sessions.model.session import Session
from specview.sessions.model.settings import Drafting

# The what-if package is slow to import, so it waits until there is a race.
if TYPE_CHECKING:
    from specview.sessions.whatif.race import RaceRanking
    from specview.sessions.whatif.raced import AnswerAsDrafted

_ROUNDS_A_FRAME = 300


class RaceChoice:
    """The k and the row that the user has picked. Until a row is picked, the leader's is."""

    def __init__(self) -> None:
        self.ranking: RaceRanking | None = None  # None while no race is running
        self.behind = False  # the answer has rounds that are yet to be worked out
        self._k: int | None = None
        self._picked: int | None = None  # a drafter's index in the race
        self._answer: AnswerAsDrafted | None = None
        self._answer_of: tuple[object, ...] = ()

    @property
    def row(self) -> int:
        if self.ranking and self._picked in self.ranking.order:
            return self.ranking.order.index(self._picked)
        return 0

    @property
    def drafting(self) -> Drafting | None:
        return self.ranking.rows[self.row].drafting if self.ranking else None

    @property
    def label(self) -> str:
        """The drafter whose drafts colour the answer, if one's do."""
        if self.ranking is None or self._answer is None:
            return ""
        return f"{self.ranking.table.name(self.ranking.rows[self.row])} k={self.ranking.k}"

    def card(self, page: str) -> Callable[[CardArea], Card]:
        """The card that fills that page of the session screen during a race."""
        from specview.inspector.widgets.cards import race

        assert self.ranking
        cards = {
            "standings": race.standings_card,
            "counts": race.race_counts_card,
            "rejections": race.every_k_card,
        }
        return partial(cards.get(page, race.race_chart_card), self.ranking, self.row)

    def rank(self, session: Session) -> None:
        self.ranking = None
        if session.is_racing:
            from specview.sessions.whatif.race import race_ranking

            self.ranking = race_ranking(session, self._k, intervals=False)

    def pick(self, row: int) -> None:
        if self.ranking and 0 <= row < len(self.ranking.order):
            self._picked = self.ranking.order[row]

    def set_k(self, k: int, session: Session) -> None:
        self._k = k
        self.rank(session)

    def as_drafted(self, session: Session, request: Request | None) -> Session:
        """A session with that answer as the picked drafter would have drafted it.

        With no race, no answer, or one that ended outside the race, it is the real session.
        """
        if session.is_racing != (self.ranking is not None):
            self.rank(session)
        ranking = self.ranking
        self.behind = False
        if ranking is None or request is None or (request.ended and not request.race_drafts):
            self._answer = None
            return session
        from specview.sessions.whatif.raced import AnswerAsDrafted
        from specview.sessions.whatif.settings import RacePlace

        place = RacePlace(ranking.race, ranking.order[self.row])
        # A seek gives another session, in which the same answer may be shorter.
        answer_of = (session, request.id, ranking.race.number, place.drafter, ranking.k)
        if self._answer is None or answer_of != self._answer_of:
            self._answer = AnswerAsDrafted(session.launch, place, ranking.k, request)
            self._answer_of = answer_of
        self.behind = self._answer.catch_up(request, _ROUNDS_A_FRAME)
        return self._answer.session
