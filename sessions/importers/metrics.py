"""vLLM's Prometheus counters, from a live /metrics page or a saved one."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from specview.sessions import events as ev
from specview.sessions.errors import SpecviewError
from specview.sessions.settings import MAX_K, NO_DRAFTER, Drafting
from specview.sessions.textfile import decode, joined

MAX_PAGE_BYTES = 32 << 20  # a page is about 70 kB for each engine
MAX_SERIES = 20_000  # of those that we read: an engine has 9 + 2k
_MAX_SERIES_LENGTH = 4000
_MAX_COUNT = 2**53
_BUSY_SHARE = 0.8
_FIELDS = {
    "spec_decode_num_drafts_total": "rounds",
    "spec_decode_num_draft_tokens_total": "drafted",
    "spec_decode_num_accepted_tokens_total": "accepted",
    "spec_decode_num_accepted_tokens_per_pos_total": "accepted_at",
    "spec_decode_num_verified_tokens_total": "verified",
    "spec_decode_num_verified_tokens_per_pos_total": "verified_at",
    "generation_tokens_total": "tokens",
    "time_to_first_token_seconds_count": "first_tokens",
    "iteration_tokens_total_count": "steps",
    "inter_token_latency_seconds_count": "waits",
    "inter_token_latency_seconds_sum": "wait_seconds",
}
_SCALARS = tuple(field for field in _FIELDS.values() if not field.endswith("_at"))
NAME_PATTERN = f"vllm[:_](?:{'|'.join(_FIELDS)})"  # some collectors rewrite the colon
_LINE = re.compile(
    rf'\n[ \t]*+({NAME_PATTERN}(?:\{{(?:[^"}}\n]++|"(?:[^"\\\n]++|\\.)*+")*+\}})?)[ \t]++(\S++)'
)
_PAGE_START = re.compile(
    rb"^[ \t]*(?:# (?:HELP|TYPE) [A-Za-z_:][\w:]* |vllm[:_]\w+(?:\{.*\})?[ \t]+[\d.]+)", re.M
)
_CACHED_MODEL = re.compile(r"/models--([^/]+)/snapshots/[0-9a-f]+/?$")

Sample = tuple[str, Mapping[str, str], float]


class Counters(Struct, frozen=True):
    """One model's counters, summed over its engines."""

    rounds: int = 0
    drafted: int = 0
    accepted: int = 0
    accepted_at: tuple[int, ...] = ()
    verified: int | None = None  # vLLM 0.35 and later
    verified_at: tuple[int, ...] = ()
    tokens: int = 0
    first_tokens: int = 0  # one for each answer, made by its prefill
    steps: int = 0  # of the engines, each for a whole batch
    waits: int = 0  # one for each request in each decode step
    wait_seconds: float = 0.0
    engines: int = 1
    speculates: bool = False  # the server has a drafter
    rounds_known: bool = True  # old releases do not count them

    @property
    def k(self) -> int | None:
        """The k given at launch."""
        return len(self.accepted_at) or None

    @property
    def even_k(self) -> int | None:
        """The length of every draft, where the counts point to a single one."""
        k, rest = divmod(self.drafted, self.rounds) if self.rounds else (0, 0)
        beyond = any(self.accepted_at[k:]) or any(self.verified_at[k:])
        return k if 0 < k <= len(self.accepted_at) and not rest and not beyond else None

    def restarted_since(self, earlier: "Counters") -> bool:
        if (self.k, self.speculates) != (earlier.k, earlier.speculates):
            return True
        return any((getattr(self, name) or 0) < (getattr(earlier, name) or 0) for name in _SCALARS)

    def since(self, earlier: "Counters") -> "Counters":
        """What was counted after `earlier`: after a restart, that is everything."""
        if self.restarted_since(earlier):
            return self
        growth = {
            name: now - (getattr(earlier, name) or 0)
            for name in _SCALARS
            if (now := getattr(self, name)) is not None
        }
        return replace(
            self,
            accepted_at=_growth(self.accepted_at, earlier.accepted_at),
            verified_at=_growth(self.verified_at, earlier.verified_at),
            **growth,
        )

    def decode_seconds(self, elapsed: float) -> float | None:
        """How much of `elapsed` went on decoding, overlaps counted once: steps times step time."""
        if not (self.waits and self.steps and self.wait_seconds and elapsed > 0):
            return None
        step = self.wait_seconds / self.waits
        seconds = step * min(self.steps, self.waits)
        if self.engines > 1:  # how far they overlapped is known only when all were busy
            return elapsed if seconds >= _BUSY_SHARE * self.engines * elapsed else None
        return elapsed if seconds > elapsed + step else seconds  # one step may have begun earlier

    def as_counts(
        self, t: float, segment: int, elapsed: float | None = None, k: int | None = None
    ) -> ev.Counts:
        """Has a speed only given the seconds between the two readings. `k` cuts the positions."""
        seconds = self.decode_seconds(elapsed) if elapsed else None
        return ev.Counts(
            t,
            segment,
            rounds=self.rounds if self.rounds_known else None,
            drafted=self.drafted,
            accepted=self.accepted,
            accepted_at=self.accepted_at[:k] or None,
            unverified=0 if self.verified is None else max(self.drafted - self.verified, 0),
            tokens=max(self.tokens - self.first_tokens, 0) if seconds else None,
            seconds=round(seconds, 6) if seconds else None,
        )


def parse_metrics(text: str) -> dict[str, Counters]:
    """By model; empty for a page that is not vLLM's. A repeated series has its last value."""
    samples: list[Sample] = []
    lines = dict(_LINE.findall("\n" + text))
    if len(lines) > MAX_SERIES or max(map(len, lines), default=0) > _MAX_SERIES_LENGTH:
        raise SpecviewError(
            f"The metrics pass the limit of {MAX_SERIES:,} speculation and token series "
            f"of {_MAX_SERIES_LENGTH:,} characters each.",
            "Use the page of one server.",
        )
    for series, value in lines.items():
        try:
            samples.append((*_parse_series(series), float(value)))
        except (ValueError, IndexError):
            raise _damaged(f"{series} {value}") from None
    return counters_of(samples)


def counters_of(samples: Iterable[Sample]) -> dict[str, Counters]:
    """Takes samples whose names match NAME_PATTERN."""
    sums: dict[str, dict[str, dict[int, float]]] = defaultdict(lambda: defaultdict(dict))
    engines: dict[str, int] = defaultdict(int)
    for name, labels, value in samples:
        field, model = _FIELDS[name[len("vllm:") :]], model_id(labels.get("model_name", ""))
        position = labels.get("position", "") if field.endswith("_at") else "0"
        at = int(position) if position.isdecimal() and len(position) < 9 else MAX_K
        total = sums[model][field].get(at, 0) + value
        if at >= MAX_K or not 0 <= value <= total <= _MAX_COUNT:
            raise _damaged(f"{name} {dict(labels)} {value}")
        sums[model][field][at] = total
        engines[model] += field == "tokens"
    return {model: _counters(fields, engines[model]) for model, fields in sums.items()}


@lru_cache(maxsize=256)
def model_id(name: str) -> str:
    """An offline vLLM labels its counters with the model's folder in the Hugging Face cache."""
    cached = _CACHED_MODEL.search(name)
    return cached[1].replace("--", "/") if cached else name


def is_metrics(head: bytes) -> bool:
    return _PAGE_START.search(head, 0, 1 << 16) is not None


def metrics_events(path: Path, blocks: Iterator[bytes]) -> Iterator[ev.Event]:
    """Totals since the server started. One reading holds no speed."""
    page = joined(path, blocks, MAX_PAGE_BYTES, "Use the page of one server.")
    models = parse_metrics(decode(page).replace("\r", "\n"))
    if not models:
        raise SpecviewError(
            f"{path} is a metrics page without vLLM's counters.",
            "Save /metrics from vLLM's own port, started without --disable-log-stats.",
        )
    if not any(counters.speculates for counters in models.values()):
        raise SpecviewError(
            f"{path} has no speculative decoding counters: that server runs without a drafter.",
            "Start vLLM with --speculative-config, or try a drafter with `specview run`.",
        )
    yield ev.LaunchStarted(0, 1, "metrics", ", ".join(models), "observe")
    yield ev.LaunchReady(0, 1)
    for segment, (model, counters) in enumerate(models.items(), 1):
        if counters.accepted > counters.drafted:
            raise _damaged(f"{counters.accepted} accepted of {counters.drafted} drafted tokens")
        # Allows for a step that landed while the server wrote the page.
        if counters.k and sum(counters.accepted_at) < 0.999 * counters.accepted:
            counters = replace(counters, accepted_at=())
            message = f"{path} is cut or edited: its positions do not add up, and are left out."
            yield ev.Notice(0, "warning", message, "Save the whole page again.")
        k = counters.even_k or counters.k
        drafting = Drafting(k=k) if counters.speculates else NO_DRAFTER
        name = model if len(models) > 1 else None
        yield ev.SegmentStarted(0, segment, 1, drafting, replica=name, model=name)
        yield counters.as_counts(0, segment, k=k)
    yield ev.LaunchEnded(0, 1)


@lru_cache(maxsize=1 << 16)
def _parse_series(series: str) -> tuple[str, Mapping[str, str]]:
    """Only values change from one poll to the next, so the parser sees each series once."""
    from prometheus_client.parser import text_string_to_metric_families  # slow to import

    (family,) = text_string_to_metric_families(f"{series} 0\n")
    return family.samples[0].name, family.samples[0].labels


def _counters(fields: Mapping[str, Mapping[int, float]], engines: int) -> Counters:
    values: dict[str, Any] = {}
    for field, sums in fields.items():
        if field.endswith("_at"):
            values[field] = tuple(round(sums.get(at, 0)) for at in range(max(sums) + 1))
        else:
            values[field] = sums[0] if field == "wait_seconds" else round(sums[0])
    return Counters(
        **values,
        engines=max(engines, 1),
        speculates="drafted" in fields and "accepted" in fields,
        rounds_known="rounds" in fields,
    )


def _growth(now: tuple[int, ...], earlier: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(max(a - b, 0) for a, b in zip(now, earlier, strict=False))


def _damaged(line: str) -> SpecviewError:
    return SpecviewError(
        f"The metrics hold an impossible counter: {line[:200]}", "Fetch the whole page again."
    )
