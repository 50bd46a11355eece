"""Same output? Greedy answers against the baseline's, token by token."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from msgspec.structs import replace

from specview.engine.source import Source
from specview.sessions.events import OutputCheck
from specview.sessions.prompts.body import without
from specview.sessions.request import Request
from specview.sessions.session import Session
from specview.sessions.settings import Prompt
from specview.sessions.tokens import tokens_of

# In log-probability. A bfloat16 logit between 16 and 32 moves in steps of 0.125, and checking
# several tokens at once rounds differently from making them one by one.
NEAR_TIE = 0.3
NEAR_TIE_IN_FLOAT32 = 0.01
_CONTEXT_TOKENS = 8
_FLOAT32 = {"float32", "torch.float32", "--dtype=float32"}


@dataclass(frozen=True)
class Difference:
    prompt: Prompt
    before: str
    check: OutputCheck
    kind: Literal["near_tie", "fault", "unknown"]


@dataclass(frozen=True)
class OutputSummary:
    checked: int
    differences: tuple[Difference, ...]

    @property
    def has_fault(self) -> bool:
        return any(difference.kind == "fault" for difference in self.differences)


def check_outputs(
    source: Source, session: Session, baseline: Collection[int], answers: Sequence[Request]
) -> Iterator[OutputCheck]:
    """`baseline` holds the baseline's segments. The source must be idle."""
    expected = _whole_answers(session, baseline)
    for answer in answers:
        reference = expected.pop(_asked(answer), None)  # a prompt that fills a batch counts once
        theirs, ours = reference.token_ids if reference else [], answer.token_ids
        if not (reference and theirs and ours):
            continue
        index, texts, margin = None, ("", ""), None
        if theirs != ours:
            shared = min(len(theirs), len(ours))
            index = next((at for at in range(shared) if theirs[at] != ours[at]), shared)
            texts = (_text(reference, index, index + 1), _text(answer, index, index + 1))
            if index < shared:
                margin = source.margin(answer.id, index, theirs[index], ours[index])
        yield OutputCheck(source.feed.now(), answer.segments[-1], answer.id, index, *texts, margin)


def summarise_outputs(session: Session, segments: Collection[int]) -> OutputSummary | None:
    checks = [check for check in session.output_checks if check.segment in segments]
    differences = [_difference(session, check) for check in checks if check.index is not None]
    return OutputSummary(len(checks), tuple(differences)) if checks else None


def _difference(session: Session, check: OutputCheck) -> Difference:
    request, segment = session.requests.get(check.request), session.segments.get(check.segment)
    launch = session.launch_of(segment) if segment else None
    facts = (
        (*launch.started.command, *launch.ready.details.values()) if launch and launch.ready else ()
    )
    limit = NEAR_TIE_IN_FLOAT32 if _FLOAT32.intersection(facts) else NEAR_TIE
    index, margin = check.index or 0, check.margin
    return Difference(
        request.prompt if request else Prompt(),
        _text(request, max(index - _CONTEXT_TOKENS, 0), index) if request else "",
        check,
        "unknown" if margin is None else "near_tie" if abs(margin) <= limit else "fault",
    )


def _whole_answers(session: Session, segments: Collection[int]) -> dict[Prompt, Request]:
    """Those of the last timed pass. A warm-up stops early, and so may an interrupted pass."""
    answers: dict[Prompt, Request] = {}
    timed_until = max(t.t for number in segments for t in session.segments[number].trials)
    for request in session.requests.values():
        ended, ran_in = request.ended, request.segments
        if not (ended and ended.t <= timed_until and ran_in and ran_in[-1] in segments):
            continue
        if ended.reason in ("stop", "length"):
            answers[_asked(request)] = request
    return answers


def _asked(request: Request) -> Prompt:
    ids = () if request.prompt.messages else request.prompt_ids
    return replace(without(request.prompt, ["cache_salt"]), ids=ids)


def _text(request: Request, start: int, end: int) -> str:
    kept = [token for round_ in request.rounds for token in tokens_of(round_) if token.kept]
    return "".join(token.text or "" for token in kept[start:end])
