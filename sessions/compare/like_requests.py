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

_SHARED_REQUESTS = 0.9  # of all: a few requests may fail

Names = dict[int, Hashable]  # by request id: the key to match it by, such as its prompt's hash


class RequestMatch(NamedTuple):
    old: Names
    new: Names
    mismatch: str | None  # why the two files' requests are not alike


def match_requests(pair: EvidencePair) -> RequestMatch:
    """Like requests have the same prompt and the same sampling. Their seeds may differ."""
    old, new = _best_naming(pair)
    if _shared_share(old, new) < _SHARED_REQUESTS:
        return RequestMatch(old, new, f"the prompts differ ({_overlap(old, new)})")
    old_sampling = _samplings(pair.old)
    new_sampling = _samplings(pair.new)
    if old_sampling and new_sampling:
        old = {request: (name, old_sampling[request]) for request, name in old.items()}
        new = {request: (name, new_sampling[request]) for request, name in new.items()}
        if _shared_share(old, new) < _SHARED_REQUESTS:
            return RequestMatch(old, new, f"the requests differ in sampling ({_overlap(old, new)})")
        return RequestMatch(old, new, _other_workload(pair))
    return RequestMatch(old, new, _other_sampling(pair) or _other_workload(pair))


def _best_naming(pair: EvidencePair) -> tuple[Names, Names]:
    """The naming under which most requests match. It tries no other once all of them do."""
    tried = []
    for names in _namings(pair):
        if _shared_share(*names) == 1:
            return names
        tried.append(names)
    return max(tried, key=lambda names: _shared_share(*names))


def _namings(pair: EvidencePair) -> Iterator[tuple[Names, Names]]:
    """Each way to name a prompt that both files allow, the most exact first.

    A capture knows token ids and the messages that they decode to, a sweep may know only the
    messages that it sent, and a recording without text knows only a category and a length.
    """

    def named(name_of: Callable[[Request], Hashable]) -> tuple[Names, Names]:
        old, new = (
            {request.id: name_of(request) for request in evidence.requests} for evidence in pair
        )
        return old, new

    requests = [*pair.old.requests, *pair.new.requests]
    have_ids = all(request.has_prompt_ids or request.prompt.ids for request in requests)
    if have_ids:
        yield named(_name_by_ids)
    if all(request.prompt.messages for request in requests):
        yield named(lambda request: hash(request.prompt.messages))
        if any(request.outline.external for request in requests):
            yield named(lambda request: (hash(request.prompt.text), request.outline.prompt_tokens))
    elif not have_ids and all(map(_has_categories, pair)):
        yield named(
            lambda request: (request.outline.prompt.category, request.outline.prompt_tokens)
        )
    elif not have_ids:
        yield named(lambda request: request.outline.prompt_tokens)


def _name_by_ids(request: Request) -> int:
    ids = request.packed_prompt_ids or array("Q", request.prompt.ids)
    return hash(ids.tobytes())


def _has_categories(evidence: Evidence) -> bool:
    return any(request.outline.prompt.category for request in evidence.requests)


def _shared_share(old: Names, new: Names) -> float:
    """The share of requests that both have. A log or a benchmark has none, so none differ."""
    if not (old and new):
        return 1.0
    old_names, new_names = set(old.values()), set(new.values())
    return len(old_names & new_names) / len(old_names | new_names)


def _overlap(old: Names, new: Names) -> str:
    old_names, new_names = set(old.values()), set(new.values())
    return f"{len(old_names & new_names):,} of {len(old_names | new_names):,} are in both files"


def _samplings(evidence: Evidence) -> dict[int, Sampling]:
    """Each request's sampling, by its id. Empty unless the sampling of every request is known."""
    samplings = {}
    for side in evidence.sides:
        usual = side.segment.started.sampling
        for request in side.requests:
            prompt = request.prompt_settings
            if usual is None and "temperature" not in prompt.body:
                return {}
            samplings[request.id] = _effective(prompt.sampling(usual or Sampling()))
    return samplings


def _effective(sampling: Sampling) -> Sampling:
    """The sampling without its seed, and without the options that greedy decoding ignores."""
    if sampling.temperature:
        return replace(sampling, seed=None)
    return Sampling(repetition_penalty=sampling.repetition_penalty)


def _other_sampling(pair: EvidencePair) -> str | None:
    """How the sampling differs, for files that know it only for a whole segment."""
    old, new = (evidence.traffic.whole.started.sampling for evidence in pair)
    if old and new and _effective(old) != _effective(new):
        return f"the sampling differs ({old.label} against {new.label})"
    return None


def _other_workload(pair: EvidencePair) -> str | None:
    workloads = WorkloadNames()
    trials = [trial for evidence in pair for trial in evidence.traffic.whole.trials]
    names = dict.fromkeys(workloads.name(trial.served) for trial in trials if trial.served)
    return f"the workloads differ ({' against '.join(names)})" if len(names) > 1 else None
