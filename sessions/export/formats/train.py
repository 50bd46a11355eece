"""Requests and answers as token ids, in the rows that `speculators prepare-data` reads."""

import json
import math
from array import array
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

from specview.sessions.acceptance.catalogue import same_model
from specview.sessions.errors import SpecviewError
from specview.sessions.export.source import ExportSource
from specview.sessions.inputs.prompts.recorded import launch_of
from specview.sessions.model.request import Request
from specview.sessions.model.session import Session
from specview.sessions.text.escapes import one_line
from specview.sessions.text.figures import plural

SUMMARY = "requests and answers as input_ids and loss_mask, to train a drafter on"
PICKS_ANSWERS = True
_USUAL_ROUNDS = 5  # are added to each answer, so that one bad round does not make it the worst
_RECORD_AGAIN = (
    "Record the traffic with `specview run` or `specview attach --probe`, without --no-text."
)


def write(source: ExportSource) -> Iterator[str]:
    left_out: Counter[str] = Counter()
    answers = _whole_answers(source, left_out)
    if source.worst:
        answers = _worst(source.session, answers, left_out)
    answers = _distinct(answers, left_out)
    if source.worst:
        by_share = math.ceil(round(source.worst.share * len(answers), 9))
        answers = answers[: source.worst.number or by_share]
    causes = [f"Left out {plural(count, 'request')} {why}." for why, count in left_out.items()]
    if not answers:
        message = " ".join([f"{source.path} has no answer to train on.", *causes])
        raise SpecviewError(message, _RECORD_AGAIN)
    if any("damaged line" in warning for warning in source.warnings):
        causes.append("An answer whose round was on a damaged line lacks those tokens.")
    source.warnings += causes
    return map(_row, answers)


def _row(request: Request) -> str:
    prompt, answer = request.prompt_ids, request.token_ids
    mask = [0] * len(prompt) + [1] * len(answer)
    row = {"input_ids": [*prompt, *answer], "loss_mask": mask, "request": request.id}
    return json.dumps(row, separators=(",", ":")) + "\n"


def _whole_answers(source: ExportSource, left_out: Counter[str]) -> list[Request]:
    """The usable answers of the most common target. Token ids mean nothing to another model."""
    session = source.session
    whole = []
    for request in source.wanted:
        if why := _why_not(request):
            left_out[why] += 1
        else:
            whole.append((request, _target(session, request)))
    targets = Counter(target for _, target in whole)
    usual = max(targets, key=lambda target: targets[target], default="")
    for target, count in targets.items():
        if not same_model(target, usual):
            left_out[f"answered by another model, {one_line(target, 200)}"] = count
    return [request for request, target in whole if same_model(target, usual)]


def _why_not(request: Request) -> str | None:
    if request.outline.totals_only:
        return "that --sample or --max-size kept without text"
    if lacks := request.started.lacks:
        return f"with {one_line(' and '.join(lacks), 200)}, which token ids do not hold"
    if not request.tokens or (request.ended and request.ended.reason == "error"):
        return "that failed or got no answer"
    if not request.prompt_ids or len(request.token_ids) != request.tokens:
        return "recorded without token ids"
    return None


def _target(session: Session, request: Request) -> str:
    launch = launch_of(session, request)
    return launch.started.model if launch else ""


def _worst(session: Session, answers: list[Request], left_out: Counter[str]) -> list[Request]:
    """Sorts by accepted tokens over what is usual for the setting, so that k does not decide."""

    def against_usual(request: Request) -> float:
        tallies = (
            session.segments[round_.segment].tally for round_ in request.rounds if round_.drafted
        )
        usual = [tally.accepted / tally.rounds for tally in tallies if tally.rounds]
        prior = _USUAL_ROUNDS * sum(usual) / max(len(usual), 1)
        return (request.tally.accepted + prior) / (sum(usual) + prior) if prior else 0.0

    drafted = [request for request in answers if request.tally.drafted]
    if len(drafted) < len(answers):
        left_out["with no draft, which --worst cannot rank"] = len(answers) - len(drafted)
    return sorted(drafted, key=against_usual)


def _distinct(answers: list[Request], left_out: Counter[str]) -> list[Request]:
    """Drops repeated answers, and those that only begin another, as a sweep's warm-up does."""
    first: dict[tuple[int, bytes], Request] = {}
    for request in answers:
        answer = array("q", request.token_ids).tobytes()
        first.setdefault((hash(request.prompt_ids), answer), request)
    # In sorted order, an answer comes directly before one that it begins.
    for (prompt, answer), (next_prompt, next_answer) in pairwise(sorted(first)):
        if prompt == next_prompt and next_answer.startswith(answer):
            del first[prompt, answer]
    if len(first) < len(answers):
        left_out["whose prompt and answer another row has"] = len(answers) - len(first)
    return list(first.values())
