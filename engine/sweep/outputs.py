"""--check-output: audits a setting's answers, and compares greedy ones with the baseline's."""

from collections.abc import Callable, Collection, Sequence
from itertools import islice

from msgspec.structs import replace

from specview.engine.audit.runner import AuditRun
from specview.engine.live.source import Source
from specview.sessions.audit.answers import AnswerSelection
from specview.sessions.audit.noise import least_near_tie
from specview.sessions.errors import SpecviewError
from specview.sessions.inputs.prompts.body import without
from specview.sessions.model.events import Audited, OutputCheck
from specview.sessions.model.request import Request
from specview.sessions.model.session import Session
from specview.sessions.model.settings import Prompt, Sampling
from specview.sessions.speed.outputs import kept_text

_TOKENS_AUDITED = 3000
_BASELINE_ANSWERS_SCORED = 4
_LOGPROBS = 2


def check_outputs(
    source: Source,
    session: Session,
    baseline: Collection[int],
    answers: Sequence[Request],
    between_steps: Callable[[], None] = lambda: None,
) -> list[Audited | OutputCheck]:
    """Audits the answers, and compares each greedy one with the baseline's to the same prompt.

    `baseline` holds segment ids. The source must be idle. `between_steps` may raise to stop.
    """
    answers = [answer for answer in answers if answer.segments]
    if not answers:
        return []
    expected = _whole_answers(session, baseline)
    audited, near_tie = _audit(source, session, expected.values(), answers, between_steps)
    events: list[Audited | OutputCheck] = [audited]
    for answer in answers:
        reference = expected.pop(_asked(answer), None)  # a prompt that fills a batch counts once
        sampling_of_run = session.segments[answer.segments[-1]].started.sampling or Sampling()
        is_greedy = answer.prompt.sampling(sampling_of_run).temperature == 0
        if is_greedy and reference and reference.token_ids and answer.token_ids:
            between_steps()
            events.append(replace(_compare(source, reference, answer), near_tie=near_tie))
    return events


def _audit(
    source: Source,
    session: Session,
    references: Collection[Request],
    answers: Sequence[Request],
    between_steps: Callable[[], None],
) -> tuple[Audited, float]:
    """Returns the verdict, and the near-tie that the audit found."""
    segment = session.segments[answers[-1].segments[-1]]
    selection = AnswerSelection(session, sorted(answer.id for answer in answers), _TOKENS_AUDITED)
    audit = AuditRun(source, selection, least_near_tie(session.launch_of(segment)))
    baseline_answers = AnswerSelection(
        session, [request.id for request in references], _TOKENS_AUDITED
    )
    failure = ""
    try:
        for answer in islice(baseline_answers, _BASELINE_ANSWERS_SCORED):
            between_steps()
            audit.learn_from_baseline(answer)
        audit.run(lambda tokens: between_steps())
    except SpecviewError as error:
        failure = f"The answers could not be scored. {error.message}"
    result = audit.result
    if failure and not result.faults:
        verdict = Audited(source.feed.now(), segment.id, "undecided", result.tokens, failure)
    else:
        verdict = Audited(
            source.feed.now(), segment.id, result.verdict, result.tokens, result.reason
        )
    return verdict, result.near_tie


def _compare(source: Source, reference: Request, answer: Request) -> OutputCheck:
    expected = reference.token_ids
    actual = answer.token_ids
    index = None  # of the first token that differs
    texts = ("", "")
    margin = None
    if expected != actual:
        shared = min(len(expected), len(actual))
        index = next((i for i in range(shared) if expected[i] != actual[i]), shared)
        texts = (kept_text(reference, index, index + 1), kept_text(answer, index, index + 1))
        if index < shared and answer.prompt_ids:
            before = [*answer.prompt_ids, *actual[:index]]
            margin = _margin(source, before, expected[index], actual[index])
    return OutputCheck(source.feed.now(), answer.segments[-1], answer.id, index, *texts, margin)


def _margin(source: Source, before: list[int], expected: int, actual: int) -> float | None:
    """The log-probability of the expected token less that of the actual one."""
    try:
        [score] = source.score([*before, actual], len(before), _LOGPROBS)
        logprob = score.logprob_of(expected)
        if logprob is None:
            logprob = source.score([*before, expected], len(before), _LOGPROBS)[0].logprob
    except SpecviewError:
        return None
    return logprob - score.logprob


def _whole_answers(session: Session, segments: Collection[int]) -> dict[Prompt, Request]:
    """Returns the last timed pass's answers. A warm-up or an interrupted pass stops early."""
    answers: dict[Prompt, Request] = {}
    trial_times: list[float] = []
    for number in segments:
        trial_times += [trial.t for trial in session.segments[number].trials]
    timed_until = max(trial_times)
    for request in session.requests.values():
        if not request.segments or request.segments[-1] not in segments:
            continue
        ended = request.ended
        if ended and ended.t <= timed_until and ended.reason in ("stop", "length"):
            answers[_asked(request)] = request
    return answers


def _asked(request: Request) -> Prompt:
    """Returns the prompt without what differs from launch to launch."""
    ids = () if request.prompt.messages else request.prompt_ids
    return replace(without(request.prompt, ["cache_salt"]), ids=ids)
