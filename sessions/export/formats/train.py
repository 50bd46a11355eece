"""Requests and answers as token ids, in the rows that `speculators prepare-data` reads."""

import math
from array import array
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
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
_BLOCK_IDS = 512
_BLOCKS_KEPT = 4096  # two million tokens of beginnings, in 30 MB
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
    """The row as JSON. It is joined from parts, since most of a long prompt is in earlier rows."""
    prompt, answer = request.packed_prompt_ids, request.token_ids
    ids = prompt + array("Q", answer)
    blocks = (ids[at : at + _BLOCK_IDS].tobytes() for at in range(0, len(ids), _BLOCK_IDS))
    input_ids = ",".join(map(_with_commas, blocks))
    mask = "0," * len(prompt) + ",".join("1" * len(answer))
    return f'{{"input_ids":[{input_ids}],"loss_mask":[{mask}],"request":{request.id}}}\n'


@lru_cache(maxsize=_BLOCKS_KEPT)
def _with_commas(packed_ids: bytes) -> str:
    return ",".join(map(str, array("Q", packed_ids)))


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
    if lacks := request.outline.lacks:
        return f"with {one_line(' and '.join(lacks), 200)}, which token ids do not hold"
    if not request.tokens or (request.ended and request.ended.reason == "error"):
        return "that failed or got no answer"
    if not request.has_prompt_ids or len(request.token_ids) != request.tokens:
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
        first.setdefault((hash(request.packed_prompt_ids.tobytes()), answer), request)
    # In sorted order, an answer comes directly before one that it begins.
    for (prompt, answer), (next_prompt, next_answer) in pairwise(sorted(first)):
        if prompt == next_prompt and next_answer.startswith(answer):
            del first[prompt, answer]
    if len(first) < len(answers):
        left_out["whose prompt and answer another row has"] = len(answers) - len(first)
    return list(first.values())
