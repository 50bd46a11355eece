"""Reads the draft counts in a server's API responses: whole, streamed, or cut out with jq."""

import json
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from specview.sessions.errors import SpecviewError
from specview.sessions.model import events as ev
from specview.sessions.model.settings import MAX_K, Count, Drafting
from specview.sessions.model.tally import Tally, drafted_k
from specview.sessions.text.figures import plural
from specview.sessions.text.files import decode, join_blocks

MAX_BYTES = 256 << 20
MAX_MODELS = 200


class _ResponseKeys(NamedTuple):
    """What one kind of server calls each count in a response."""

    server: str
    drafted: str
    accepted: str
    rounds: str = ""
    histogram: str = ""  # rounds, by the number of tokens that they accepted
    verified: str = ""
    running: bool = False  # each chunk of a stream may repeat the totals so far


_SERVERS = (
    _ResponseKeys(
        "vLLM",
        "num_draft_tokens",
        "num_accepted_draft_tokens",
        "num_spec_steps",
        "acceptance_histogram",
        "num_verified_draft_tokens",
    ),
    _ResponseKeys("llama.cpp", "draft_n", "draft_n_accepted", running=True),
    _ResponseKeys(
        "SGLang",
        "spec_num_proposed_drafts",
        "spec_num_correct_drafts",
        "spec_verify_ct",
        "spec_correct_drafts_histogram",
    ),
)
# The key of the accepted count marks a response's counts in the text, and tells the server.
_BY_ACCEPTED_KEY = {keys.accepted: keys for keys in _SERVERS}
_ACCEPTED_KEY = rf"""(?<!\\)["']({"|".join(_BY_ACCEPTED_KEY)})["']\s*:"""
_ACCEPTED_KEY_OR_NAME = re.compile(
    rf"""{_ACCEPTED_KEY}|["'](?P<key>id|model)["']\s*:\s*["'](?P<value>[^"'\n]{{1,300}})"""
)
_FIELD = re.compile(
    r"""["'](\w{1,40})["']\s*:\s*("?\d{1,15}(?:\.0)?"?(?=\s*[,}])|\[[\d\s,."]*+\])"""
)
_BRACE = re.compile(r"[{}]")
_FARTHEST_FIELD = 1 << 12  # characters from the accepted count


class _ResponseCounts(msgspec.Struct):
    """The counts of one response, under our own names."""

    drafted: Count
    accepted: Count
    rounds: Count | None = None
    histogram: list[Count] = []
    verified: Count | None = None


def is_responses(head: bytes) -> bool:
    if not any(key.encode() in head for key in _BY_ACCEPTED_KEY):
        return False
    return bool(re.search(_ACCEPTED_KEY.encode(), head))


def response_events(path: Path, blocks: Iterator[bytes], warnings: list[str]) -> Iterator[ev.Event]:
    text = decode(join_blocks(path, blocks, MAX_BYTES, "Pass a part of it."))
    # By server, model and launched k; then by response.
    groups: dict[tuple[str, str, int], dict[object, ev.Counts]] = {}
    latest = {"id": "", "model": ""}
    damaged = 0
    for match in _ACCEPTED_KEY_OR_NAME.finditer(text):
        if match["key"]:
            latest[match["key"]] = match["value"]
            continue
        keys = _BY_ACCEPTED_KEY[match[1]]
        try:
            counts = _counts(keys, _fields_around(text, match.start()))
        except (msgspec.ValidationError, ValueError):
            damaged += 1
            continue
        # Only vLLM's histogram tells k. SGLang's ends at the longest draft that was accepted.
        launched_k = 0
        if keys.server == "vLLM":
            launched_k = len(counts.accepted_at or ())
        answers = groups.setdefault((keys.server, latest["model"], launched_k), {})
        if keys.running and latest["id"]:
            answers[latest["id"]] = counts  # a later chunk's totals replace the earlier ones
        else:
            answers[match.start()] = counts
    if not groups:
        message = f"{path} holds responses, but their draft counts are cut or do not add up."
        raise SpecviewError(message, "Save the whole response.")
    if len(groups) > MAX_MODELS:
        message = f"{path} holds responses of more than {MAX_MODELS} models, the limit."
        raise SpecviewError(message, "Pass a part of it.")
    if damaged:
        count = plural(damaged, "response")
        warnings.append(f"{path}: skipped {count} whose draft counts are cut or do not add up.")
    for number, ((server, model, launched_k), answers) in enumerate(groups.items(), 1):
        yield from _launch_events(number, server, model, launched_k, answers.values())


def _launch_events(
    number: int, server: str, model: str, launched_k: int, answers: Collection[ev.Counts]
) -> Iterator[ev.Event]:
    """One launch with one segment, both of that number. `launched_k` is 0 if it is not known."""
    total = Tally.total(map(Tally.of_counts, answers))
    k = drafted_k(total.rounds, total.drafted, total.accepted_at) or launched_k or None
    yield ev.LaunchStarted(0, number, "responses", model, "observe", Drafting(k=k))
    yield ev.LaunchReady(0, number, details={"server": server})
    yield ev.SegmentStarted(0, number, number, Drafting(k=k))
    for counts in answers:
        accepted_at = counts.accepted_at
        if k and accepted_at is not None:
            accepted_at = (accepted_at + (0,) * k)[:k]  # exactly k positions
        yield msgspec.structs.replace(counts, segment=number, accepted_at=accepted_at)
    yield ev.LaunchEnded(0, number)


def _fields_around(text: str, at: int) -> dict[str, Any]:
    """The whole numbers between the nearest braces. Python's own spelling of a dict reads too."""
    earliest = max(at - _FARTHEST_FIELD, 0)
    start = max(earliest, text.rfind("{", earliest, at), text.rfind("}", earliest, at))
    brace = _BRACE.search(text, at, at + _FARTHEST_FIELD)
    end = brace.end() if brace else at + _FARTHEST_FIELD
    return {name: json.loads(value) for name, value in _FIELD.findall(text, start, end)}


def _counts(keys: _ResponseKeys, fields: dict[str, Any]) -> ev.Counts:
    named = {name: fields[key] for name, key in keys._asdict().items() if key in fields}
    answer = msgspec.convert(named, _ResponseCounts, strict=False)
    histogram = answer.histogram
    # A round accepted position n if it accepted n tokens or more.
    k = min(len(histogram) - 1, MAX_K)
    accepted_at = tuple(sum(histogram[position:]) for position in range(1, k + 1))
    rounds = sum(histogram) if histogram else answer.rounds
    if answer.accepted > answer.drafted or (histogram and sum(accepted_at) != answer.accepted):
        raise ValueError("the counts contradict each other")
    unverified = 0 if answer.verified is None else max(answer.drafted - answer.verified, 0)
    positions = accepted_at if histogram else None
    return ev.Counts(
        0, 0, rounds, answer.drafted, answer.accepted, positions, unverified=unverified
    )
