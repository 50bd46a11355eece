"""What a sweep's page opens with."""

from specview.sessions.analysis.speed.cautions import doubts, limits
from specview.sessions.analysis.speed.conclusion import statements, where_it_pays
from specview.sessions.analysis.speed.outcome import outcome_of
from specview.sessions.events import Conclusion, Recommendation
from specview.sessions.session import Session


def conclusion_of(session: Session) -> Conclusion | None:
    outcome = outcome_of(session)
    told = tuple(Recommendation(s.headline, s.reason, s.command) for s in statements(outcome))
    notes = (*where_it_pays(outcome), *doubts(outcome), *limits(outcome))
    return Conclusion(0, told, notes) if told else None
