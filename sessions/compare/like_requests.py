"""Tells whether two files answered the same requests, and which answers belong together."""

from array import array
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from specview.sessions.compare.evidence import Evidence
from specview.sessions.compare.pairing import EvidencePair
from specview.sessions.model.bench_stats import WorkloadNames
from specview.sessions.model.request import Request
from specview.sessions.model.settings import Sampling

_LEAST_SHARED = 0.9  # the share of requests that both files must have; a few may have failed

RequestKeys = dict[int, Hashable]  # by request id: what to match it by, such as its prompt's hash


class RequestMatch(NamedTuple):
    """Requests with equal keys in the two files are the same request."""

    old: RequestKeys
    new: RequestKeys
    mismatch: str | None  # why the two files' requests are not alike


def match_requests(pair: EvidencePair) -> RequestMatch:
    """Like requests have the same prompt and the same sampling. Their seeds may differ."""
    old, new = _best_keys(pair)
    if _shared_share(old, new) < _LEAST_SHARED:
        return RequestMatch(old, new, f"the prompts differ ({_overlap(old, new)})")
    old_sampling = _samplings(pair.old)
    new_sampling = _samplings(pair.new)
    if not (old_sampling and new_sampling):
        return RequestMatch(old, new, _sampling_mismatch(pair) or _workload_mismatch(pair))
    old = {request: (key, old_sampling[request]) for request, key in old.items()}
    new = {request: (key, new_sampling[request]) for request, key in new.items()}
    if _shared_share(old, new) < _LEAST_SHARED:
        return RequestMatch(old, new, f"the requests differ in sampling ({_overlap(old, new)})")
    return RequestMatch(old, new, _workload_mismatch(pair))


def _best_keys(pair: EvidencePair) -> tuple[RequestKeys, RequestKeys]:
    """The old and new keys under which most requests match."""
    tried = []
    for key_of in _key_functions(pair):
        old = {request.id: key_of(request) for request in pair.old.requests}
        new = {request.id: key_of(request) for request in pair.new.requests}
        if _shared_share(old, new) == 1:
            return old, new
        tried.append((old, new))
    return max(tried, key=lambda keys: _shared_share(*keys))


def _key_functions(pair: EvidencePair) -> Iterator[Callable[[Request], Hashable]]:
    """Each way to identify a prompt that both files allow, the most exact first.

    A capture knows token ids and the messages that they decode to, a sweep may know only the
    messages that it sent, and a recording without text knows only a category and a length.
    """
    requests = [*pair.old.requests, *pair.new.requests]
    have_ids = all(request.has_prompt_ids or request.prompt.ids for request in requests)
    if have_ids:
        yield _by_ids
    if all(request.prompt.messages for request in requests):
        yield _by_messages
        if any(request.outline.external for request in requests):
            yield _by_text_and_length
    elif not have_ids:
        have_categories = _has_categories(pair.old) and _has_categories(pair.new)
        yield _by_category_and_length if have_categories else _by_length


def _by_ids(request: Request) -> int:
    ids = request.packed_prompt_ids or array("Q", request.prompt.ids)
    return hash(ids.tobytes())


def _by_messages(request: Request) -> Hashable:
    return hash(request.prompt.messages)


def _by_text_and_length(request: Request) -> Hashable:
    return hash(request.prompt.text), request.outline.prompt_tokens


def _by_category_and_length(request: Request) -> Hashable:
    return request.outline.prompt.category, request.outline.prompt_tokens


def _by_length(request: Request) -> Hashable:
    return request.outline.prompt_tokens


def _has_categories(evidence: Evidence) -> bool:
    return any(request.outline.prompt.category for request in evidence.requests)


def _shared_share(old: RequestKeys, new: RequestKeys) -> float:
    """The share of requests that both have. A log or a benchmark has none, so none differ."""
    if not (old and new):
        return 1.0
    old_keys, new_keys = set(old.values()), set(new.values())
    return len(old_keys & new_keys) / len(old_keys | new_keys)


def _overlap(old: RequestKeys, new: RequestKeys) -> str:
    old_keys, new_keys = set(old.values()), set(new.values())
    return f"{len(old_keys & new_keys):,} of {len(old_keys | new_keys):,} are in both files"


def _samplings(evidence: Evidence) -> dict[int, Sampling]:
    """Each request's sampling, by its id. Empty unless the sampling of every request is known."""
    samplings = {}
    for side in evidence.sides:
        default = side.segment.started.sampling
        for request in side.requests:
            prompt = request.prompt_settings
            if default is None and "temperature" not in prompt.body:
                return {}
            samplings[request.id] = _effective(prompt.sampling(default or Sampling()))
    return samplings


def _effective(sampling: Sampling) -> Sampling:
    """The sampling without its seed, and without the options that greedy decoding ignores."""
    if sampling.temperature:
        return replace(sampling, seed=None)
    return Sampling(repetition_penalty=sampling.repetition_penalty)


def _sampling_mismatch(pair: EvidencePair) -> str | None:
    """How the sampling differs, for files that know it only for a whole segment."""
    old, new = (evidence.traffic.whole.started.sampling for evidence in pair)
    if old and new and _effective(old) != _effective(new):
        return f"the sampling differs ({old.label} against {new.label})"
    return None


def _workload_mismatch(pair: EvidencePair) -> str | None:
    """How the workloads differ, for results of `vllm bench serve`."""
    workloads = WorkloadNames()
    trials = [*pair.old.traffic.whole.trials, *pair.new.traffic.whole.trials]
    names = dict.fromkeys(workloads.name(trial.served) for trial in trials if trial.served)
    if len(names) > 1:
        return f"the workloads differ ({' against '.join(names)})"
    return None
