"""What --check-output found: the audit's verdict, and where greedy answers left the baseline."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from specview.sessions.audit.noise import least_near_tie
from specview.sessions.model.events import Audited, OutputCheck
from specview.sessions.model.request import Request
from specview.sessions.model.session import Session
from specview.sessions.model.settings import Prompt
from specview.sessions.model.tokens import tokens_of

_CONTEXT_TOKENS = 8

DifferenceKind = Literal["near_tie", "fault", "unknown"]


@dataclass(frozen=True)
class OutputDifference:
    """Where an answer left the baseline's. `before` is the text that leads up to it."""

    prompt: Prompt
    before: str
    check: OutputCheck
    kind: DifferenceKind


@dataclass(frozen=True)
class OutputSummary:
    checked: int
    differences: tuple[OutputDifference, ...]
    audit: Audited | None = None

    @property
    def has_fault(self) -> bool:
        if self.audit and self.audit.verdict == "faulty":
            return True
        return any(difference.kind == "fault" for difference in self.differences)


def summarise_outputs(session: Session, segments: Collection[int]) -> OutputSummary | None:
    """What the checks of these segments found, or None if their output was not checked."""
    checks = [check for check in session.output_checks if check.segment in segments]
    audit = next((session.audits[number] for number in segments if number in session.audits), None)
    if not checks and audit is None:
        return None
    differences = [_difference(session, check) for check in checks if check.index is not None]
    return OutputSummary(len(checks), tuple(differences), audit)


def _difference(session: Session, check: OutputCheck) -> OutputDifference:
    index = check.index or 0
    kind = _kind_of(session, check)
    request = session.requests.get(check.request)
    if request is None:
        return OutputDifference(Prompt(), "", check, kind)
    before = kept_text(request, max(index - _CONTEXT_TOKENS, 0), index)
    return OutputDifference(request.prompt, before, check, kind)


def _kind_of(session: Session, check: OutputCheck) -> DifferenceKind:
    if check.margin is None:
        return "unknown"
    segment = session.segments.get(check.segment)
    launch = session.launch_of(segment) if segment else None
    near_tie = check.near_tie or least_near_tie(launch)
    return "near_tie" if abs(check.margin) <= near_tie else "fault"


def kept_text(request: Request, start: int, end: int) -> str:
    """The text of an answer's tokens from `start` up to `end`, without its rejected drafts."""
    answer = []
    for round_ in request.rounds:
        answer += [token for token in tokens_of(round_) if token.kept]
    return "".join(token.text or "" for token in answer[start:end])
