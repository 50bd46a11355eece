"""Reads the results of `vllm bench serve`. Each becomes a launch with one timed trial."""

import json
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from specview.sessions.errors import SpecviewError
from specview.sessions.inputs.bench_settings import dataset_named, drafting_named, parameters_named
from specview.sessions.model import events as ev
from specview.sessions.model.bench_stats import WorkloadNames, allowed_failures
from specview.sessions.model.settings import MAX_K, NO_DRAFTER, Count
from specview.sessions.model.tally import drafted_k
from specview.sessions.text.files import decode, join_blocks
from specview.sessions.text.json_values import json_values, next_value

MAX_RESULT_BYTES = 256 << 20  # with --save-detailed, a result holds every token's latency
MAX_RESULTS = 5000
OFFLINE = "printed by the offline example"  # a key that marks such a result
_RESULT_KEY = re.compile(rb'"(?:output_throughput|spec_decode_\w+|num_prompts)"\s*:')
# Up to four lines above the JSON, such as a title or the command that made it.
_TITLE = re.compile(r"\A(?:(?![ \t]*[\[{])[^\n]{0,300}\n){1,4}")
_SAVE_AGAIN = "Pass the result as `vllm bench serve` saved or printed it."


class _BenchResult(Struct):
    """The keys that we read of a saved result."""

    output_throughput: Annotated[float, Meta(ge=0, le=1e9)] | None = None
    model_id: str | None = None
    dataset_name: Any = None  # replaced by what `dataset_named` finds
    max_concurrency: Count | None = None
    request_rate: float | None = None
    num_prompts: Annotated[int, Meta(ge=-1, le=2**53)] | None = None  # -1: the whole data set
    completed: Count | None = None
    failed: Count | None = None
    duration: Annotated[float, Meta(ge=0, le=1e6)] | None = None
    total_input_tokens: Count | None = None
    total_output_tokens: Count | None = None
    median_ttft_ms: float | None = None
    p99_ttft_ms: float | None = None
    mean_tpot_ms: float | None = None
    median_tpot_ms: float | None = None
    spec_decode_acceptance_rate: float | None = None  # percent
    spec_decode_acceptance_length: float | None = None
    spec_decode_num_drafts: Count | None = None
    spec_decode_draft_tokens: Count | None = None
    spec_decode_accepted_tokens: Count | None = None
    spec_decode_verified_tokens: Count | None = None
    spec_decode_per_position_acceptance_rates: (
        Annotated[tuple[ev.Fraction, ...], Meta(max_length=MAX_K)] | None
    ) = None

    @property
    def served(self) -> ev.BenchStats:
        rate = self.request_rate or 0
        return ev.BenchStats(
            self.sent,
            self.sent if self.completed is None else self.completed,
            rate if 0 < rate < math.inf else None,
            self.total_input_tokens,
            self.total_output_tokens,
            _seconds(self.median_ttft_ms),
            _seconds(self.p99_ttft_ms),
            _seconds(self.mean_tpot_ms or self.median_tpot_ms),
            self.dataset_name,
        )

    @property
    def sent(self) -> int:
        """How many requests were sent, which is below `num_prompts` if the data set ran out."""
        if self.completed is not None and self.failed is not None:
            return self.completed + self.failed
        return max(self.num_prompts or 0, self.completed or 0)


def _seconds(milliseconds: float | None) -> float | None:
    """A latency in seconds, or None if it is missing or impossible."""
    if milliseconds and 0 < milliseconds < 1e12:
        return milliseconds / 1000
    return None


def is_bench(head: bytes) -> bool:
    start = _untitled(head[:4096].decode("latin-1"))
    is_json = start.startswith(("{", "["), next_value(start))
    return is_json and _RESULT_KEY.search(head, 0, 1 << 16) is not None


def _untitled(text: str) -> str:
    """Blanks the lines that somebody wrote above a result, so that the rest keep their numbers."""
    return _TITLE.sub(lambda title: "\n" * title[0].count("\n"), text, count=1)


def bench_events(path: Path, blocks: Iterator[bytes], warnings: list[str]) -> Iterator[ev.Event]:
    return result_events(path, _results(path, blocks, warnings), warnings)


def result_events(path: Path, results: Iterable[Any], warnings: list[str]) -> Iterator[ev.Event]:
    workloads = WorkloadNames()
    for number, fields in enumerate(results, 1):
        name = f"{path}, result {number}" if number > 1 else str(path)
        if number > MAX_RESULTS:
            message = f"{path} holds more than {MAX_RESULTS:,} results, the limit."
            raise SpecviewError(message, "Pass a part of it.")
        try:
            result = msgspec.convert(fields, _BenchResult, strict=False)
        except (msgspec.ValidationError, UnicodeError) as error:
            raise SpecviewError(f"{name} is not a usable result: {error}.", _SAVE_AGAIN) from None
        speculates = any(
            key.startswith("spec_decode_") and fields[key] is not None for key in fields
        )
        if result.output_throughput is None and not speculates:
            raise SpecviewError(f"{name} has no output_throughput.", _SAVE_AGAIN)
        result.dataset_name = dataset_named(fields)
        drafting = drafting_named(fields)
        if speculates:
            counts = _counts(name, number, result, warnings)
            drafting = replace(drafting, k=_k(counts) or drafting.k)
        else:
            counts = ev.Counts(0, number)
            if not drafting.k:  # an older vLLM saves no acceptance, even with a drafter
                drafting = NO_DRAFTER
        model = (result.model_id or "").strip()
        served = replace(result.served, parameters=parameters_named(fields))
        workload = workloads.name(served)

        # Each result is one launch with one segment, and both have its number.
        if OFFLINE in fields:
            yield ev.LaunchStarted(0, number, "offline", model, "observe", drafting)
        else:
            yield ev.LaunchStarted(0, number, "bench", model, "measure", drafting)
        yield ev.LaunchReady(0, number, details={"workload": workload})
        segment = ev.SegmentStarted(0, number, number, drafting, None, result.max_concurrency)
        yield replace(segment, request_rate=served.rate, variant=served.parameters or None)
        yield counts
        if _has_speed(name, result, warnings):
            yield replace(_trial(result, counts, workload), served=served)
        yield ev.LaunchEnded(0, number)


def _results(path: Path, blocks: Iterator[bytes], warnings: list[str]) -> Iterator[Any]:
    content = join_blocks(path, blocks, MAX_RESULT_BYTES, "Save it without --save-detailed.")
    text = _untitled(decode(content))
    any_read = False
    try:
        for _, _, value in json_values(text):
            any_read = True
            yield value
    except json.JSONDecodeError as error:
        damage = f"{path} is cut or damaged at line {error.lineno}"
        if not any_read:
            raise SpecviewError(f"{damage}: it is not whole JSON.", _SAVE_AGAIN) from None
        warnings.append(f"{damage}: it is read up to there.")


def _has_speed(name: str, result: _BenchResult, warnings: list[str]) -> bool:
    """Whether the result has a throughput that can be compared. Warns of failed requests."""
    failed = 0 if result.completed is None else result.sent - result.completed
    too_many_failed = failed > allowed_failures(result.sent)
    if failed:
        warning = f"{name}: only {result.completed} of {result.sent} requests completed"
        if too_many_failed:
            warning += ", so its speed does not compare and is left out"
        warnings.append(f"{warning}.")
    if result.output_throughput is None:  # the printed table's last block, alone
        return False
    if result.output_throughput < 1e-3:
        warnings.append(f"{name}: no token was generated, so it has no speed.")
        return False
    return not too_many_failed


def _counts(name: str, segment: int, result: _BenchResult, warnings: list[str]) -> ev.Counts:
    """The result's draft counts, with missing ones worked out from its per-position rates."""
    rates = result.spec_decode_per_position_acceptance_rates or ()
    rounds = result.spec_decode_num_drafts
    drafted = result.spec_decode_draft_tokens
    accepted = result.spec_decode_accepted_tokens
    if rounds is None and drafted is not None and rates:
        rounds = round(drafted / len(rates))
    if rounds is None or (not rates and None in (drafted, accepted)):
        return ev.Counts(0, segment, rates=_rates_alone(name, result))
    accepted_at = tuple(min(round(rate * rounds), rounds) for rate in rates)
    if drafted is None:
        drafted = rounds * len(rates)
    if accepted is None:
        accepted = sum(accepted_at)
    if accepted > drafted:
        raise SpecviewError(f"{name} has more accepted tokens than drafted ones.", _SAVE_AGAIN)
    percent = result.spec_decode_acceptance_rate
    # The stated rate may be off by one percentage point.
    if percent is not None and not rates and abs(100 * accepted - percent * drafted) > drafted:
        warnings.append(
            f"{name} is cut or edited: its counts do not give its rate, and are left out."
        )
        return ev.Counts(0, segment, rates=_rates_alone(name, result))
    k = drafted_k(rounds, drafted, accepted_at)
    if rates and not _positions_add_up(rates, rounds, drafted, accepted, sum(accepted_at)):
        warnings.append(f"{name} is cut or edited: its positions do not add up, and are left out.")
        accepted_at = ()
    verified = result.spec_decode_verified_tokens
    unverified = 0 if verified is None else max(drafted - verified, 0)
    return ev.Counts(
        0, segment, rounds, drafted, accepted, accepted_at[:k] or None, unverified=unverified
    )


def _positions_add_up(
    rates: Sequence[float], rounds: int, drafted: int, accepted: int, accepted_by_rates: int
) -> bool:
    """Whether the per-position rates cover the drafts, and give their accepted tokens."""
    if drafted > rounds * len(rates) > 0:
        return False
    rounding = 0.01 * accepted + len(rates)
    if all(rate == round(rate, 2) for rate in rates):  # the offline example prints two decimals
        rounding += 0.005 * rounds * len(rates)
    return abs(accepted_by_rates - accepted) <= rounding


def _rates_alone(name: str, result: _BenchResult) -> ev.StatedRates:
    """The rates of a result that has no usable counts."""
    length = result.spec_decode_acceptance_length
    percent = result.spec_decode_acceptance_rate
    if length is None or not 1 <= length <= MAX_K + 1 or not 0 <= (percent or 0) <= 100:
        raise SpecviewError(f"{name} lacks vLLM's spec_decode counts.", _SAVE_AGAIN)
    rates = result.spec_decode_per_position_acceptance_rates or ()
    acceptance = None if percent is None else percent / 100
    return ev.StatedRates(length, acceptance, rates)


def _k(counts: ev.Counts) -> int | None:
    positions = counts.rates.per_position if counts.rates else counts.accepted_at
    return len(positions or ()) or drafted_k(counts.rounds or 0, counts.drafted, ())


def _trial(result: _BenchResult, counts: ev.Counts, workload: str) -> ev.Trial:
    speed = result.output_throughput or 1.0
    tokens = max(round(speed * (result.duration or 1)), 1)
    return ev.Trial(
        0,
        counts.segment,
        tokens,
        tokens / speed,
        workload=workload,
        rounds=counts.rounds or 0,
        drafted=counts.drafted,
        accepted=counts.accepted,
        accepted_at=counts.accepted_at or (),
        unverified=counts.unverified,
    )
