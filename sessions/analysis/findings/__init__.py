"""Diagnoses. Each rule looks at a bounded sample, so `find` can run live."""

from collections.abc import Callable, Iterable

from specview.sessions.analysis.findings.collapse import collapse
from specview.sessions.analysis.findings.context_decay import context_decay
from specview.sessions.analysis.findings.finding import Finding
from specview.sessions.analysis.findings.positions import cliff, dead_drafter, k_too_high
from specview.sessions.analysis.findings.repetitive_output import repetitive_output
from specview.sessions.analysis.findings.rivals import odd_replica, slower_than_baseline
from specview.sessions.analysis.findings.too_few_rounds import too_few_rounds
from specview.sessions.intervals import has_enough_rounds
from specview.sessions.segment import Segment
from specview.sessions.session import Session

__all__ = ["Finding", "find"]

# A segment gets only the first of these that fits: each would also set off the ones after it.
_SEGMENT_RULES: tuple[Callable[[Session, Segment], Finding | None], ...] = (
    collapse,
    dead_drafter,
    cliff,
    k_too_high,
)
_SESSION_RULES: tuple[Callable[[Session], Iterable[Finding]], ...] = (
    slower_than_baseline,
    odd_replica,
    context_decay,
    repetitive_output,
    too_few_rounds,
)


def find(session: Session) -> list[Finding]:
    """Nothing for a healthy run."""
    found = []
    for segment in filter(has_enough_rounds, session.segments.values()):
        if finding := next(filter(None, (rule(session, segment) for rule in _SEGMENT_RULES)), None):
            found.append(finding)
    return [*found, *(finding for rule in _SESSION_RULES for finding in rule(session))]
