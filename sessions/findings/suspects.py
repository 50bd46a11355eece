"""The known causes of poor acceptance, ranked by what the evidence says of each.

To add one, write a function that yields a Suspect and list it in `_SUSPECTS`.
"""

import re
from collections.abc import Iterator
from enum import IntEnum
from statistics import median
from typing import NamedTuple

from specview.sessions.acceptance.artificial import WERE_THEY_RANDOM, may_be_random
from specview.sessions.acceptance.configuration import (
    DRAFTER_POSITIONS,
    PREFILL_PEAK,
    Settings,
    settings_of,
)
from specview.sessions.findings.finding import (
    BACKEND_STEP,
    backend_experiment,
    some_requests,
)
from specview.sessions.model.segment import Segment
from specview.sessions.model.session import Session

_REQUESTS_SAMPLED = 32
_USUAL_TRAINED_LENGTH = 4096
_BLOCK_METHODS = ("dflash", "dspark")
_KEEPS_DRAFTERS_DTYPE = (0, 36)  # the first vLLM that does
_QUANTISED_NAME = re.compile(
    r"(?i)(?<![a-z0-9])(?:awq|gptq|gguf|bnb|(?:mx|nv)?fp[48]|int[48]|w[48]a\d+|[48]bit)(?![a-z0-9])"
)
_WRONG_PAIR = (
    "Check that the drafter was trained for exactly this target, and for prompts this long: a "
    "quantised, fine-tuned or wrapped target can break the pair. Then read the rejected text in "
    "`specview run`: nonsense means a loading fault, sensible text a mismatch."
)


class Support(IntEnum):
    """How strongly the evidence points at a suspect."""

    SHOWN = 0  # a condition that is known to ruin acceptance holds
    LIKELY = 1
    POSSIBLE = 2


class Suspect(NamedTuple):
    support: Support
    sentences: str  # the evidence, and what to try


class _Case(NamedTuple):
    """The poorly accepting segment that the suspects are held against."""

    session: Session
    segment: Segment
    settings: Settings


def what_to_suspect(session: Session, segment: Segment) -> str:
    """The next step for a trained drafter that accepts poorly."""
    case = _Case(session, segment, settings_of(session, segment))
    suspects: list[Suspect] = []
    for check in _SUSPECTS:
        suspects += check(case)
    suspects.sort(key=lambda suspect: suspect.support)
    if not suspects:
        return _WRONG_PAIR
    if len(suspects) == 1:
        return f"{suspects[0].sentences} If that does not help: {_WRONG_PAIR}"
    numbered = [f"({place}) {suspect.sentences}" for place, suspect in enumerate(suspects, 1)]
    return f"Suspects, likeliest first. {' '.join(numbered)} If none helps: {_WRONG_PAIR}"


def _random_prompts(case: _Case) -> Iterator[Suspect]:
    if may_be_random(case.segment.trials):
        yield Suspect(Support.LIKELY, WERE_THEY_RANDOM)


def _long_prompts(case: _Case) -> Iterator[Suspect]:
    length = _prompt_length(case)
    positions = _count(case, DRAFTER_POSITIONS)
    advice = "Try shorter prompts, or a drafter trained on long context."
    if positions is None:
        # An MTP head is trained with its target, on the same lengths.
        if length and length > _USUAL_TRAINED_LENGTH and case.segment.drafting.method != "mtp":
            evidence = f"The prompts have about {length:,} tokens, more than many drafters know."
            yield Suspect(Support.POSSIBLE, f"{evidence} {advice}")
        return
    limit = f"The drafter's config gives it {positions:,} positions"
    peak = _count(case, PREFILL_PEAK)
    if length is not None:
        if length > positions:
            evidence = f"{limit}, and the prompts have about {length:,} tokens."
            yield Suspect(Support.SHOWN, f"{evidence} {advice}")
    elif peak and peak > positions:
        evidence = f"{limit}, and up to {peak:,} prompt tokens arrived in one window of the log."
        yield Suspect(Support.LIKELY, f"{evidence} {advice}")
    elif peak is None:
        yield Suspect(Support.POSSIBLE, f"{limit}, and the prompts may be longer. {advice}")


def _float16(case: _Case) -> Iterator[Suspect]:
    dtype = case.settings.get("dtype") or _flag(case, "--dtype")
    if dtype not in ("float16", "half") or case.segment.drafting.method not in _BLOCK_METHODS:
        return
    release = re.match(r"(\d{1,4})\.(\d{1,4})", case.settings.get("vllm version", ""))
    is_mended = release and (int(release[1]), int(release[2])) >= _KEEPS_DRAFTERS_DTYPE
    if not is_mended:
        yield Suspect(
            Support.SHOWN,
            "The target runs in float16. Up to vLLM 0.35 this drafter does too, and overflows. "
            "Try --dtype bfloat16, or vLLM 0.36.",
        )


def _attention_backend(case: _Case) -> Iterator[Suspect]:
    if backend_experiment(case.session, case.segment):
        in_use = case.settings.get("drafter attention")
        if in_use is None:
            yield Suspect(Support.LIKELY, BACKEND_STEP)
        elif in_use != "TRITON_ATTN":
            yield Suspect(Support.LIKELY, f"The drafter runs on {in_use}. {BACKEND_STEP}")


def _aiter(case: _Case) -> Iterator[Suspect]:
    is_on = case.settings.get("VLLM_ROCM_USE_AITER", "").lower() in ("1", "true")
    backends = [value for name, value in case.settings.items() if "attention" in name]
    if is_on or any("AITER" in backend for backend in backends):
        yield Suspect(
            Support.LIKELY,
            "AITER's kernels are in use. Try VLLM_ROCM_USE_AITER=0, with no AITER back end.",
        )


def _quantised_target(case: _Case) -> Iterator[Suspect]:
    in_name = _QUANTISED_NAME.search(case.settings.get("model", ""))
    scheme = case.settings.get("quantization") or _flag(case, "--quantization")
    if not scheme and in_name:
        scheme = in_name[0]
    if scheme:
        yield Suspect(
            Support.POSSIBLE,
            f"The target is quantised ({scheme}), which changes what the drafter reads and can "
            "damage an MTP head. Try the unquantised checkpoint.",
        )


# With equal support, the earlier comes first.
_SUSPECTS = (
    _random_prompts,
    _long_prompts,
    _float16,
    _attention_backend,
    _aiter,
    _quantised_target,
)


def _prompt_length(case: _Case) -> int | None:
    """The usual number of tokens in a prompt, from a benchmark's totals or a sample of requests."""
    lengths = []
    for trial in case.segment.trials:
        if trial.served and trial.served.input_tokens and trial.served.completed:
            lengths.append(trial.served.input_tokens // trial.served.completed)
    traffic = case.session.traffic_of(case.segment.id)
    for request in some_requests(case.session, _REQUESTS_SAMPLED, last=0):
        if request.outline.prompt_tokens and traffic.served(request.segments):
            lengths.append(request.outline.prompt_tokens)
    return round(median(lengths)) if lengths else None


def _count(case: _Case, name: str) -> int | None:
    text = case.settings.get(name, "")
    return int(text) if re.fullmatch(r"[0-9]{1,12}", text) else None


def _flag(case: _Case, name: str) -> str | None:
    match = re.search(rf"{name} ([\w-]{{1,40}})", case.settings.get("flags", ""))
    return match[1] if match else None
