"""The drafters that one launch of vLLM holds together, and what stands against that."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from specview.engine.drafters import bundled
from specview.engine.drafters.methods import SCHEDULE, method_named
from specview.engine.live.source import EngineOptions
from specview.engine.preflight.config import ModelConfig, drafter_config
from specview.engine.vllm.command import speculative_config
from specview.engine.vllm.installation import parse_version
from specview.engine.vllm.probe.messages import NO_RESIDENT
from specview.sessions.errors import Problem
from specview.sessions.model.settings import Drafting

RESIDENT_METHODS = ("mtp", "eagle3", "dflash", "dspark", "ngram")
OLDEST_RELEASE = (0, 35)
_READ_HIDDEN_STATES = ("eagle3", "dflash", "dspark")
_PARALLEL_FLAGS = (
    "--pipeline-parallel-size",
    "--data-parallel-size",
    "--decode-context-parallel-size",
    "--prefill-context-parallel-size",
    "--nnodes",
)
# A switch must be able to empty the KV cache, and only the first drafter's experts are balanced.
_REFUSED_FLAGS = ("--kv-transfer-config", "--kv-offloading-size", "--enable-eplb")
_REFUSED_KEYS = (
    SCHEDULE,
    "enable_adaptive_verification",
    "prefill_context_kv_only",
    "prefill_skip_draft_verification",
)
# vLLM builds these targets for the launch's own method, and another would get the wrong states.
_BUILT_FOR_ONE_METHOD = ("deepseek_v4", "deepseek_v32", "glm_moe_dsa")
_LEAVE_IT_OUT = "Leave it out. The m key can still change to it, with a restart."


@dataclass(frozen=True)
class Residents:
    drafters: tuple[Drafting, ...]  # all at the launched k; the first is vLLM's own

    @property
    def k(self) -> int:
        return self.drafters[0].k or 0

    def configs(self) -> list[dict[str, Any]]:
        return [speculative_config(drafting) or {} for drafting in self.drafters]

    def number_of(self, drafting: Drafting) -> int | None:
        """Which resident this setting uses, at whatever k; None if it needs another drafter."""
        if drafting.method == "none":
            return NO_RESIDENT
        wanted = speculative_config(replace(drafting, k=self.k))
        configs = self.configs()
        return configs.index(wanted) if wanted in configs else None


def residents_for(options: EngineOptions) -> Residents | None:
    """None for a plain launch: one that measures speed, or is for a drafter that is no resident."""
    if options.kind != "inspect" or not options.residents:
        return None
    ks = [drafting.k or 0 for drafting in (options.drafting, *options.residents)]
    k = max(1, options.max_k or 0, *ks)
    # The first keeps its layers' names, which MTP needs, and vLLM plans its KV cache by the first.
    ordered = sorted(options.residents, key=_mtp_first_and_ngram_last)
    at_launched_k = [replace(drafting, k=k) for drafting in ordered]
    residents = Residents(tuple(dict.fromkeys(at_launched_k)))
    return None if residents.number_of(options.drafting) is None else residents


def _mtp_first_and_ngram_last(drafting: Drafting) -> tuple[bool, bool]:
    return drafting.method != "mtp", drafting.copies_from_text


def how_to_make_instant(drafting: Drafting) -> str:
    if drafting.method == "none":
        return "To have it instant next time, add --resident."
    if drafting.method not in RESIDENT_METHODS:
        return f"Only {', '.join(RESIDENT_METHODS)} can be resident, and so instant."
    named = "=".join(filter(None, (drafting.method, drafting.drafter)))
    flags = f"--resident --method {shlex.quote(named)} --max-k {drafting.k or 1}"
    return f"To have it instant next time, add {flags}."


def too_old(version: str | None) -> str:
    """Returns why this release of vLLM cannot hold residents, or "" if it can or is unknown."""
    release = parse_version(version or "")
    if release and release < OLDEST_RELEASE:
        return f"Resident drafters need vLLM 0.35 or newer, and this is {version}."
    return ""


def refusals(options: EngineOptions, residents: Residents) -> Iterator[Problem]:
    """Yields what a launch with residents does not support, each by name."""
    option = "--race" if options.race else "--resident"
    without = f"Take it out, or run without {option}."
    arguments = options.arguments
    flags = [flag for flag in _PARALLEL_FLAGS if arguments.above_one(flag)]
    flags += [flag for flag in _REFUSED_FLAGS if arguments.has(flag)]
    if arguments.uses_monokernel:
        flags.append("--monokernel")
    for flag in flags:
        yield Problem(f"Resident drafters do not work with {flag}.", without, certain=True)
    for place, drafting in enumerate(residents.drafters):
        keys = [key for key in _REFUSED_KEYS if drafting.options.get(key)]
        if drafting.options.get("draft_sample_method") == "probabilistic":
            keys.append("draft_sample_method probabilistic")
        for key in keys:
            yield Problem(f"Resident drafters do not work with {key}.", without, certain=True)
        if reason := _why_not_resident(options, drafting, place):
            yield Problem(reason, _LEAVE_IT_OUT, certain=True)
    yield from _target_problems(options, residents)


def _why_not_resident(options: EngineOptions, drafting: Drafting, place: int) -> str:
    """Returns why this drafter cannot be resident at this place in the order, or ""."""
    if drafting.method not in RESIDENT_METHODS:
        return f"{drafting.method} cannot be resident: only {', '.join(RESIDENT_METHODS)} can."
    if drafting.method == "mtp" and place > 0:
        return f"Only one MTP head can be resident, and {drafting.drafter or 'mtp'} is a second."
    config = drafter_config(options.model, drafting)
    if config is None or drafting.copies_from_text:
        return ""
    if drafting.method == "mtp":
        if str(config.raw.get("model_type")).endswith("_assistant"):
            return f"{config.model} cannot be resident: it drafts in the target's own KV cache."
        if min(config.mtp_layers or 0, drafting.k or 0) > 1:
            return f"The MTP of {config.model} cannot be resident: it has several modules."
    if place > 0 and config.value("quantization_config"):
        return (
            f"{config.model} is quantised, so it can be resident only as the first --method, and "
            "not beside mtp: the others' layers are renamed, and its rules go by name."
        )
    return ""


def _target_problems(options: EngineOptions, residents: Residents) -> Iterator[Problem]:
    first = residents.drafters[0]
    methods = {drafting.method for drafting in residents.drafters if not drafting.copies_from_text}
    if bundled.relabelled_target(first) and methods.intersection(_READ_HIDDEN_STATES):
        yield Problem(
            "On vLLM the bundled MTP head can be resident only beside n-gram: it makes the target "
            "a MiMo, which gives other drafters no hidden states.",
            _LEAVE_IT_OUT,
            certain=True,
        )
    target = ModelConfig.read(options.model)
    if target is None:
        return
    if "vision_config" in target.raw and not options.arguments.has("--language-model-only"):
        message = f"{target.model} takes images, which resident drafters do not."
        yield Problem(message, "Add `-- --language-model-only`.", certain=True)
    if len(methods) > 1 and target.family.startswith(_BUILT_FOR_ONE_METHOD):
        titles = sorted(method_named(method or "").title for method in methods)
        yield Problem(
            f"vLLM builds {target.model} for one method, so it cannot hold {' and '.join(titles)}.",
            "Keep one of them, and n-gram if you like.",
            certain=True,
        )
    if target.has_fixed_decode_length or target.mentions("linear_conv", "linear_attn"):
        yield Problem(
            f"{target.model} has recurrent layers, and residents have not been tried on those.",
            "Confirm what they show with `specview sweep`.",
        )
