"""What a sweep's output checks found: where greedy answers left the baseline's, and why."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from specview.sessions.model.events import OutputCheck
from specview.sessions.model.request import Request
from specview.sessions.model.session import Session
from specview.sessions.model.settings import Prompt
from specview.sessions.model.tokens import tokens_of

# In log-probability. A bfloat16 logit between 16 and 32 moves in steps of 0.125, and checking
# several tokens at once rounds differently from making them one by one.
NEAR_TIE = 0.3
NEAR_TIE_IN_FLOAT32 = 0.01
_CONTEXT_TOKENS = 8
_FLOAT32 = {"float32", "torch.float32", "--dtype=float32"}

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

    @property
    def has_fault(self) -> bool:
        return any(difference.kind == "fault" for difference in self.differences)


def summarise_outputs(session: Session, segments: Collection[int]) -> OutputSummary | None:
    checks = [check for check in session.output_checks if check.segment in segments]
    differences = [_difference(session, check) for check in checks if check.index is not None]
    return OutputSummary(len(checks), tuple(differences)) if checks else None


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
    limit = NEAR_TIE_IN_FLOAT32 if _ran_in_float32(session, check) else NEAR_TIE
    return "near_tie" if abs(check.margin) <= limit else "fault"


def _ran_in_float32(session: Session, check: OutputCheck) -> bool:
    segment = session.segments.get(check.segment)
    launch = segment and session.launch_of(segment)
    if not launch or not launch.ready:
        return False
    return not _FLOAT32.isdisjoint([*launch.started.command, *launch.ready.details.values()])


def kept_text(request: Request, start: int, end: int) -> str:
    kept = [token for round_ in request.rounds for token in tokens_of(round_) if token.kept]
    return "".join(token.text or "" for token in kept[start:end])
