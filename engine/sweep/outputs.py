"""Same output? Greedy answers against the baseline's, token by token."""

from collections.abc import Collection, Iterator, Sequence

from msgspec.structs import replace

from specview.engine.live.source import Source
from specview.sessions.inputs.prompts.body import without
from specview.sessions.model.events import OutputCheck
from specview.sessions.model.request import Request
from specview.sessions.model.session import Session
from specview.sessions.model.settings import Prompt
from specview.sessions.speed.outputs import kept_text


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
            texts = (kept_text(reference, index, index + 1), kept_text(answer, index, index + 1))
            if index < shared:
                margin = source.margin(answer.id, index, theirs[index], ours[index])
        yield OutputCheck(source.feed.now(), answer.segments[-1], answer.id, index, *texts, margin)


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
