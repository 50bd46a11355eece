"""Results of `vllm bench serve --save-result`: each is a launch that was timed as deployed."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from specview.sessions import events as ev
from specview.sessions.errors import SpecviewError
from specview.sessions.json_values import json_values, next_value
from specview.sessions.settings import MAX_K, NO_DRAFTER, Count, Drafting
from specview.sessions.textfile import decode, joined

MAX_RESULT_BYTES = 256 << 20  # with --save-detailed, a result holds every token's latency
MAX_RESULTS = 5000
_FAILURES_BORNE = 0.02
_SIGN = re.compile(rb'"(?:output_throughput|spec_decode_\w+|num_prompts)"\s*:')
_SAVE_AGAIN = "Pass the file as `vllm bench serve --save-result` wrote it."


class _Result(Struct):
    output_throughput: Annotated[float, Meta(ge=0, le=1e9)]
    model_id: str | None = None
    method: str | None = None  # only with `--metadata method=NAME`
    max_concurrency: Count | None = None
    request_rate: float | str | None = None
    num_prompts: Count | None = None
    completed: Count | None = None
    duration: Annotated[float, Meta(ge=0, le=1e6)] | None = None
    total_input_tokens: Count | None = None
    spec_decode_num_drafts: Count | None = None
    spec_decode_draft_tokens: Count | None = None
    spec_decode_accepted_tokens: Count | None = None
    spec_decode_per_position_acceptance_rates: (
        Annotated[tuple[ev.Fraction, ...], Meta(max_length=MAX_K)] | None
    ) = None

    @property
    def workload(self) -> str:
        rate = str(self.request_rate or "inf").strip().removesuffix(".0")
        # Rounded, since the total leaves out any request that failed.
        each = (self.total_input_tokens or 0) / (self.completed or self.num_prompts or 1)
        parts = (
            self.num_prompts and f"{self.num_prompts:,} prompts",
            each and f"about {float(f'{each:.2g}'):,.0f} input tokens each",
            not rate.lower().startswith("inf") and f"{rate} requests a second",
        )
        return ", ".join(part for part in parts if part)

    @property
    def failed(self) -> int:
        if self.completed is None or self.num_prompts is None:
            return 0
        return max(self.num_prompts - self.completed, 0)


def is_bench(head: bytes) -> bool:
    start = head[:4096].decode("latin-1")
    return start.startswith(("{", "["), next_value(start)) and _SIGN.search(head) is not None


def bench_events(path: Path, blocks: Iterator[bytes], warnings: list[str]) -> Iterator[ev.Event]:
    for number, found in enumerate(_results(path, blocks, warnings), 1):
        name = f"{path}, result {number}" if number > 1 else str(path)
        if number > MAX_RESULTS:
            message = f"{path} holds more than {MAX_RESULTS:,} results, the limit."
            raise SpecviewError(message, "Pass a part of it.")
        try:
            result = msgspec.convert(found, _Result, strict=False)
        except (msgspec.ValidationError, UnicodeError) as error:
            raise SpecviewError(f"{name} is not a usable result: {error}.", _SAVE_AGAIN) from None
        speculates = any(key.startswith("spec_decode_") and found[key] is not None for key in found)
        counts = _counts(name, number, result) if speculates else ev.Counts(0, number)
        method = None if result.method == "none" else result.method
        drafting = Drafting(method, k=_k(counts)) if speculates else NO_DRAFTER
        model = (result.model_id or "").strip()
        yield ev.LaunchStarted(0, number, "bench", model, "measure", drafting)
        yield ev.LaunchReady(0, number, details={"workload": result.workload})
        yield ev.SegmentStarted(0, number, number, drafting, concurrency=result.max_concurrency)
        yield counts
        spoilt = result.failed > _FAILURES_BORNE * (result.num_prompts or 0)
        if result.failed:
            warnings.append(
                f"{name}: only {result.completed} of {result.num_prompts} requests completed"
                + (", so its speed does not compare and is left out." if spoilt else ".")
            )
        if result.output_throughput < 1e-3:
            warnings.append(f"{name}: no token was generated, so it has no speed.")
        elif not spoilt:
            yield _trial(result, counts)
        yield ev.LaunchEnded(0, number)


def _results(path: Path, blocks: Iterator[bytes], warnings: list[str]) -> Iterator[Any]:
    text = decode(joined(path, blocks, MAX_RESULT_BYTES, "Save it without --save-detailed."))
    any_read = False
    try:
        for _, _, found in json_values(text):
            any_read = True
            yield found
    except json.JSONDecodeError as error:
        damage = f"{path} is cut or damaged at line {error.lineno}"
        if not any_read:
            raise SpecviewError(f"{damage}: it is not whole JSON.", _SAVE_AGAIN) from None
        warnings.append(f"{damage}: it is read up to there.")


def _counts(name: str, segment: int, result: _Result) -> ev.Counts:
    rates = result.spec_decode_per_position_acceptance_rates or ()
    rounds, drafted = result.spec_decode_num_drafts, result.spec_decode_draft_tokens
    if rounds is None and drafted is not None and rates:
        rounds = round(drafted / len(rates))
    if rounds is None or (not rates and None in (drafted, result.spec_decode_accepted_tokens)):
        raise SpecviewError(f"{name} lacks vLLM's spec_decode counts.", _SAVE_AGAIN)
    accepted_at = tuple(min(round(rate * rounds), rounds) for rate in rates)
    drafted = rounds * len(rates) if drafted is None else drafted
    accepted = result.spec_decode_accepted_tokens
    accepted = sum(accepted_at) if accepted is None else accepted
    if accepted > drafted:
        raise SpecviewError(f"{name} has more accepted tokens than drafted ones.", _SAVE_AGAIN)
    return ev.Counts(0, segment, rounds, drafted, accepted, accepted_at or None)


def _k(counts: ev.Counts) -> int | None:
    if counts.accepted_at:
        return len(counts.accepted_at)
    k, rest = divmod(counts.drafted, counts.rounds) if counts.rounds else (0, 0)
    return k if 0 < k <= MAX_K and not rest else None


def _trial(result: _Result, counts: ev.Counts) -> ev.Trial:
    tokens = max(round(result.output_throughput * (result.duration or 1)), 1)
    return ev.Trial(
        0,
        counts.segment,
        tokens,
        tokens / result.output_throughput,
        workload=result.workload,
        rounds=counts.rounds or 0,
        drafted=counts.drafted,
        accepted=counts.accepted,
        accepted_at=counts.accepted_at or (),
    )
