"""The Prometheus series of vLLM, llama.cpp and SGLang, from a live /metrics page or a saved one."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from statistics import fmean
from typing import Any

from msgspec.structs import replace

from specview.sessions.errors import SpecviewError
from specview.sessions.inputs.counters import Counters, Gauges
from specview.sessions.inputs.log.readings import sglang_k
from specview.sessions.inputs.log.startup import LLAMA_CPP, SGLANG, VLLM
from specview.sessions.model import events as ev
from specview.sessions.model.settings import MAX_K, NO_DRAFTER, Drafting
from specview.sessions.text.files import decode, join_blocks

MAX_PAGE_BYTES = 32 << 20  # a page is about 70 kB for each engine
MAX_SERIES = 20_000  # of those that we read: an engine has 9 + 2k
_MAX_SERIES_LENGTH = 4000
_MAX_COUNT = 2**53
_DRAFT_COUNTERS = {
    "spec_decode_num_drafts_total": "rounds",
    "spec_decode_num_draft_tokens_total": "drafted",
    "spec_decode_num_accepted_tokens_total": "accepted",
    "spec_decode_num_accepted_tokens_per_pos_total": "accepted_at",
}
_VLLM_FIELDS = _DRAFT_COUNTERS | {
    "spec_decode_num_verified_tokens_total": "verified",
    "spec_decode_num_verified_tokens_per_pos_total": "verified_at",
    "generation_tokens_total": "tokens",
    "time_to_first_token_seconds_count": "first_tokens",
    "iteration_tokens_total_count": "steps",
    "inter_token_latency_seconds_count": "waits",
    "inter_token_latency_seconds_sum": "wait_seconds",
}
_LOAD = {
    "num_requests_running": "running",
    "num_requests_waiting": "waiting",
    "kv_cache_usage_perc": "kv_used",
    "gpu_cache_usage_perc": "kv_used",  # its older name
}
_LLAMA_CPP_FIELDS = _DRAFT_COUNTERS | {
    "tokens_predicted_total": "tokens",
    "tokens_predicted_seconds_total": "answer_seconds",
    "requests_processing": "running",
    "requests_deferred": "waiting",
}
_SGLANG_GAUGES = {
    "spec_accept_length": "length",
    "spec_accept_rate": "rate",
    "spec_num_draft_tokens": "width",  # with the target's own token
    "gen_throughput": "throughput",
    "num_running_reqs": "running",
    "num_queue_reqs": "waiting",
}
# By the prefix of its series: the server, and the field of Counters that each one fills.
_SERVERS = {
    "vllm": (VLLM, _VLLM_FIELDS | _LOAD),
    "ray_vllm": (VLLM, _VLLM_FIELDS | _LOAD),
    "llamacpp": (LLAMA_CPP, _LLAMA_CPP_FIELDS),
    "sglang": (SGLANG, _SGLANG_GAUGES),
}
_SPARSE = ("ray_vllm", "llamacpp")  # these leave out a series until it has counted something


def _series_names() -> Iterator[tuple[str, tuple[str, str]]]:
    """Each name that is read, with its prefix and its field."""
    for prefix, (_, fields) in _SERVERS.items():
        for name, field in fields.items():
            yield f"{prefix}:{name}", (prefix, field)
            yield f"{prefix}_{name}", (prefix, field)  # some collectors rewrite the colon


_SERIES = dict(_series_names())
NAME_PATTERN = "|".join(
    f"{prefix}[:_](?:{'|'.join(fields)})" for prefix, (_, fields) in _SERVERS.items()
)
_NO_DRAFTER = {
    VLLM: "Start vLLM with --speculative-config, or try a drafter with `specview run`.",
    LLAMA_CPP: "Start it with --spec-type, and send a request. Builds from before August 2026 "
    "count no drafts here: pass their log to `specview report`.",
    SGLANG: "Start it with --speculative-algorithm, and send a request.",
}
_LINE = re.compile(
    rf'\n[ \t]*+((?:{NAME_PATTERN})(?:\{{(?:[^"}}\n]++|"(?:[^"\\\n]++|\\.)*+")*+\}})?)[ \t]++(\S++)'
)
_PAGE_START = re.compile(
    rb"^[ \t]*(?:# (?:HELP|TYPE) [A-Za-z_:][\w:]* "
    rb"|(?:(?:ray_)?vllm|llamacpp|sglang)[:_]\w+(?:\{.*\})?[ \t]+[\d.]+)",
    re.M,
)
_CACHED_MODEL = re.compile(r"/models--([^/]+)/snapshots/[0-9a-f]+/?$")

Sample = tuple[str, Mapping[str, str], float]  # a series' name, its labels and its value
_Sums = dict[int, float]  # one field's values: by draft position, or by rank for SGLang


def parse_metrics(text: str) -> dict[str, Counters]:
    """Each model's counters; none for another program's page. A repeated series counts once."""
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
    """Each model's counters, from samples whose names match NAME_PATTERN."""
    sums: dict[str, dict[str, _Sums]] = defaultdict(lambda: defaultdict(dict))  # by model, field
    engines: dict[str, int] = defaultdict(int)
    prefixes: dict[str, str] = {}
    for name, labels, value in samples:
        prefix, field = _SERIES[name]
        model = model_id(labels.get("model_name") or labels.get("model", ""))
        if prefixes.setdefault(model, prefix) != prefix:  # the pages of two kinds of server
            model = f"{model} ({prefix})".lstrip()
            prefixes[model] = prefix
        field_sums = sums[model][field]
        if prefix == "sglang":  # each tensor-parallel rank may repeat its group's figures
            rank = hash(labels.get("dp_rank"))
            usable = value if 0 <= value < 1e9 else 0
            field_sums[rank] = max(field_sums.get(rank, 0), usable)
        elif field == "kv_used":  # a release can have both of its names, so they are kept apart
            key = hash(name)
            usable = value if 0 <= value <= 1 else 0
            field_sums[key] = field_sums.get(key, 0) + usable
        else:
            position = _position(labels) if field.endswith("_at") else 0
            total = field_sums.get(position, 0) + value
            if position >= MAX_K or not 0 <= value <= total <= _MAX_COUNT:
                raise _damaged(f"{name} {dict(labels)} {value}")
            field_sums[position] = total
            if field == "tokens":  # each engine has one such series
                engines[model] += 1
    models = {}
    for model, fields in sums.items():
        if prefixes[model] == "sglang":
            models[model] = _gauges(fields)
        else:
            models[model] = _counters(fields, engines[model], prefixes[model])
    return models


def _position(labels: Mapping[str, str]) -> int:
    """A series' draft position, or MAX_K, which is out of range, if it has no usable one."""
    label = labels.get("position", "")
    if label.isdecimal() and len(label) < 9:
        return int(label)
    return MAX_K


def no_drafter(name: str, models: Mapping[str, Counters]) -> SpecviewError:
    server = next((counters.server for counters in models.values()), VLLM)
    state = "runs without a drafter" if server == VLLM else "has counted no draft"
    return SpecviewError(
        f"{name} has no acceptance to show: {server} {state}.", _NO_DRAFTER[server]
    )


@lru_cache(maxsize=256)
def model_id(name: str) -> str:
    """The model's hub id. An offline vLLM names it by its folder in the Hugging Face cache."""
    cached = _CACHED_MODEL.search(name)
    return cached[1].replace("--", "/") if cached else name


def is_metrics(head: bytes) -> bool:
    return _PAGE_START.search(head.replace(b"\r", b"\n")) is not None


def metrics_events(path: Path, blocks: Iterator[bytes]) -> Iterator[ev.Event]:
    """The events of a saved page: totals since the server started, or SGLang's latest steps."""
    page = join_blocks(path, blocks, MAX_PAGE_BYTES, "Use the page of one server.")
    models = parse_metrics(decode(page).replace("\r", "\n"))
    if not models:
        raise SpecviewError(
            f"{path} is a metrics page without vLLM's counters, or llama.cpp's or SGLang's.",
            "Save /metrics from vLLM's own port, started without --disable-log-stats.",
        )
    if not any(map(_shows_a_drafter, models.values())):
        raise no_drafter(str(path), models)
    yield ev.LaunchStarted(0, 1, "metrics", ", ".join(models), "observe")
    yield ev.LaunchReady(0, 1, details={"server": next(iter(models.values())).server})
    for segment, (model, counters) in enumerate(models.items(), 1):
        if counters.accepted > counters.drafted:
            raise _damaged(f"{counters.accepted} accepted of {counters.drafted} drafted tokens")
        # Allows for a step that landed while the server wrote the page.
        if counters.accepted_at and sum(counters.accepted_at) < 0.999 * counters.accepted:
            counters = replace(counters, accepted_at=())
            message = f"{path} is cut or edited: its positions do not add up, and are left out."
            yield ev.Notice(0, "warning", message, "Save the whole page again.")
        k = counters.even_k or counters.k  # the drafts' one length, if the counts show it
        drafting = Drafting(k=k) if counters.speculates else NO_DRAFTER
        name = model if len(models) > 1 else None
        yield ev.SegmentStarted(0, segment, 1, drafting, replica=name, model=name)
        yield counters.as_counts(0, segment, k=k)
    yield ev.LaunchEnded(0, 1)


def _shows_a_drafter(counters: Counters) -> bool:
    """Whether there is a drafter. Only vLLM's page shows one before its first draft."""
    return counters.speculates and (counters.server == VLLM or counters.has_drafts)


@lru_cache(maxsize=1 << 16)
def _parse_series(series: str) -> tuple[str, Mapping[str, str]]:
    """A series' name and labels. Cached, since only values change from one poll to the next."""
    from prometheus_client.parser import text_string_to_metric_families  # slow to import

    (family,) = text_string_to_metric_families(f"{series} 0\n")
    return family.samples[0].name, family.samples[0].labels


def _counters(fields: Mapping[str, _Sums], engines: int, prefix: str) -> Counters:
    values: dict[str, Any] = {}
    for field, sums in fields.items():
        if field.endswith("_at"):
            values[field] = tuple(round(sums.get(at, 0)) for at in range(max(sums) + 1))
        elif field == "kv_used":
            values[field] = max(sums.values())
        elif field.endswith("_seconds"):
            values[field] = sums[0]
        else:
            values[field] = round(sums[0])
    sparse = prefix in _SPARSE
    counters = Counters(
        **values,
        engines=max(engines, 1),
        speculates="drafted" in fields and (sparse or "accepted" in fields),
        rounds_known="rounds" in fields,
        server=_SERVERS[prefix][0],
        sparse=sparse,
    )
    has_positions = counters.accepted_at or not counters.accepted
    if sparse and counters.rounds and has_positions:
        return _with_every_position(counters)
    return counters


def _with_every_position(counters: Counters) -> Counters:
    """Adds a zero for each drafted position that has no series, since it accepted nothing yet."""
    # llama.cpp rounds large totals to six digits, so the sum of the positions is more exact.
    accepted = sum(counters.accepted_at)
    if counters.server == LLAMA_CPP and abs(accepted - counters.accepted) < 1e-5 * accepted:
        counters = replace(counters, accepted=accepted)
    k = min(math.ceil(counters.drafted / counters.rounds - 1e-4), MAX_K)
    zeros = (0,) * (k - len(counters.accepted_at))
    return replace(counters, accepted_at=counters.accepted_at + zeros)


def _gauges(fields: Mapping[str, _Sums]) -> Counters:
    """SGLang's figures, over its data-parallel ranks."""
    lengths = {
        rank: length for rank, length in fields.get("length", {}).items() if 1 <= length <= MAX_K
    }
    width = round(max(fields.get("width", {}).values(), default=0))
    if 1 < width <= MAX_K:
        k: int | None = width - 1
    else:
        rate_of_rank = fields.get("rate", {})
        k = sglang_k((length, rate_of_rank.get(rank, -1)) for rank, length in lengths.items())
    throughput = sum(fields.get("throughput", {}).values())
    rates = None
    if lengths:
        length = fmean(lengths.values())
        rates = ev.StatedRates(length, min((length - 1) / k, 1.0) if k else None)
    # Before its first steps, the gauges of a server with a drafter are zero too.
    speculates = "length" in fields and bool(lengths or not throughput)
    return Counters(
        speculates=speculates,
        server=SGLANG,
        sparse=True,
        gauges=Gauges(rates, k, throughput),
        running=round(sum(fields["running"].values())) if "running" in fields else None,
        waiting=round(sum(fields.get("waiting", {}).values())),
    )


def _damaged(line: str) -> SpecviewError:
    return SpecviewError(
        f"The metrics hold an impossible counter: {line[:200]}", "Fetch the whole page again."
    )
