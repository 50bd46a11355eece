"""Compares greedy answers with the baseline's, token by token."""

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
    """Yields a check for each answer. `baseline` holds segment ids. The source must be idle."""
    expected = _whole_answers(session, baseline)
    for answer in answers:
        reference = expected.pop(_asked(answer), None)  # a prompt that fills a batch counts once
        if reference and reference.token_ids and answer.token_ids:
            yield _compare(source, reference, answer)


def _compare(source: Source, reference: Request, answer: Request) -> OutputCheck:
    expected = reference.token_ids
    actual = answer.token_ids
    index = None  # of the first token that differs
    texts = ("", "")
    margin = None
    if expected != actual:
        shared = min(len(expected), len(actual))
        index = next((at for at in range(shared) if expected[at] != actual[at]), shared)
        texts = (kept_text(reference, index, index + 1), kept_text(answer, index, index + 1))
        if index < shared:
            margin = source.margin(answer.id, index, expected[index], actual[index])
    return OutputCheck(source.feed.now(), answer.segments[-1], answer.id, index, *texts, margin)


def _whole_answers(session: Session, segments: Collection[int]) -> dict[Prompt, Request]:
    """Returns the last timed pass's answers. A warm-up or an interrupted pass stops early."""
    answers: dict[Prompt, Request] = {}
    timed_until = max(trial.t for number in segments for trial in session.segments[number].trials)
    for request in session.requests.values():
        ended = request.ended
        ran_in = request.segments
        if not (ended and ended.t <= timed_until and ran_in and ran_in[-1] in segments):
            continue
        if ended.reason in ("stop", "length"):
            answers[_asked(request)] = request
    return answers


def _asked(request: Request) -> Prompt:
    """Returns the prompt without what differs from launch to launch."""
    ids = () if request.prompt.messages else request.prompt_ids
    return replace(without(request.prompt, ["cache_salt"]), ids=ids)
