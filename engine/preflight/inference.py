"""Fills in what the user left out: the method, k, and the ks to launch with or to sweep."""

import os
from collections.abc import Callable, Iterable
from typing import Any

from msgspec.structs import replace

from specview.engine.drafters import bundled
from specview.engine.drafters.methods import (
    FORWARD_METHODS,
    SPECULATOR_OPTIONS,
    SUBFOLDER,
    method_named,
    subfolder_of,
)
from specview.engine.live.source import EngineOptions
from specview.engine.machine.hub import is_hub_id
from specview.engine.preflight.config import ModelConfig, drafter_config, method_in_name
from specview.engine.vllm_arguments import K_KEY
from specview.sessions.errors import SpecviewError
from specview.sessions.model.settings import MAX_K, Drafting
from specview.sessions.text.escapes import one_line

_USUAL_MAX_K = 8  # a launch with headroom allows at least this k,
_HEADROOM = 4  # and this many more than the chosen one
_USUAL_KS = (1, 3, 5, 7, 11, 15)


def infer(options: EngineOptions, own_layers: bool = True) -> Drafting:
    """Fills in a method or k that is None. With no drafter and no MTP head, that is ngram.

    `own_layers` tells whether the engine can draft with layers of the target itself.
    """
    drafting = options.drafting
    if drafting.method is None:
        drafting = replace(drafting, method=_infer_method(options, own_layers))
    if drafting.k is None:
        bundled_setting = bundled.drafting_like(drafting)
        if bundled_setting and bundled_setting.k:
            k = bundled_setting.k
        else:
            k = default_k(drafting.method or "", drafter_config(options.model, drafting))
        if options.max_k is not None:
            k = min(k, options.max_k)
        drafting = replace(drafting, k=k)
        if drafting.method == "double_forward":
            drafting = _with_ar_seed(drafting)
    return drafting


def _with_ar_seed(drafting: Drafting) -> Drafting:
    """Turns on ar_seed, which vLLM does only when k is left out. We always pass k."""
    given = drafting.options.get(SPECULATOR_OPTIONS) or {}
    if not isinstance(given, dict):
        return drafting
    seeded = {SPECULATOR_OPTIONS: {"ar_seed": True} | given}
    return replace(drafting, options=drafting.options | seeded)


def launch_k(options: EngineOptions) -> int:
    """The k to launch with. It has headroom only where that changes no result and slows nobody."""
    drafting = infer(options)
    has_other_clients = options.port is not None or options.arguments.has(
        "--port", "--host", "--uds"
    )
    if (
        method_named(drafting.method or "").drafts_a_block  # a cut block has another acceptance
        or has_other_clients  # they would pay for the headroom
        or options.arguments.uses_monokernel  # its kernels serve only the launched k
    ):
        return drafting.k or 0
    return _highest_useful_k(options)


def _highest_useful_k(options: EngineOptions) -> int:
    """The highest k worth allowing: within the drafter's limit, and never below the chosen k."""
    drafting = infer(options)
    k = drafting.k or 0
    method = drafting.method or ""
    if method == "none" or options.kind == "measure" or not options.headroom:
        return k
    config = drafter_config(options.model, drafting)
    if method_named(method).drafts_a_block:
        block_limit = config.block_limit(method) if config else None
        highest = max(k, block_limit or 0)
        return min(highest or method_named(method).default_k, MAX_K)
    highest = min(max(_USUAL_MAX_K, k + _HEADROOM), MAX_K)
    layers = _mtp_layers(options.model, drafting)
    if highest > layers:
        highest -= highest % layers
        if highest < k:
            highest = min(highest + layers, MAX_K)
    return highest


def sweep_ks(options: EngineOptions) -> list[int]:
    """The ks that a sweep tries when it is given none."""
    drafting = infer(options)
    chosen_k = drafting.k or 0
    if not options.headroom:
        return [chosen_k]
    layers = _mtp_layers(options.model, drafting)
    highest = options.max_k or _highest_useful_k(options)
    ks = {chosen_k}
    for k in _USUAL_KS:
        if k <= highest:
            ks.add(k - k % layers if k > layers else k)
    return sorted(ks)


def launchable_ks(model: str, drafting: Drafting, ks: Iterable[int]) -> list[int]:
    """Those of the ks that vLLM takes for that drafter."""
    layers = _mtp_layers(model, drafting)
    return [k for k in ks if k <= layers or k % layers == 0]


def _mtp_layers(model: str, drafting: Drafting) -> int:
    """Above this number, vLLM takes only its multiples for k. It is 1 for any other method."""
    if drafting.method != "mtp":
        return 1
    config = drafter_config(model, drafting)
    return config.mtp_layers if config and config.mtp_layers else 1


def unfold_speculator(
    model: str, config: dict[str, Any], warn: Callable[[str], None]
) -> tuple[str, dict[str, Any]]:
    """The target and speculative config, where `model` may be a speculators checkpoint.

    Given such a checkpoint as the model, vLLM serves its verifier and drafts with it. See
    maybe_override_with_speculators in its transformers_utils/config.py.
    """
    checkpoint = ModelConfig.read(model)
    if not (checkpoint and checkpoint.speculators_type and checkpoint.made_for):
        return model, config
    target = checkpoint.made_for
    # A checkpoint from the hub must not choose a folder of this machine.
    is_allowed_folder = os.path.isdir(target) and not is_hub_id(model)
    if not is_hub_id(target) and not is_allowed_folder:
        raise SpecviewError(
            f"{model} is a drafter, and its target is not a hub id: {one_line(target, 200)}.",
            f"Name the target as MODEL, and add --drafter {model}.",
        )
    locked = {"method": checkpoint.declared_method, "model": model}
    for key, value in locked.items():
        if config.get(key) not in (None, value):
            warn(f"As in vLLM, the checkpoint {model} overrides {key} in the speculative config.")
    defaults = {K_KEY: default_k(checkpoint.declared_method or "", checkpoint)}
    return target, defaults | config | locked


def with_subfolder(model: str, drafting: Drafting) -> Drafting:
    """Finds a drafter in a subfolder of the target, such as eagle3/.

    vLLM does the same in default_model of speculator_config.py.
    """
    method = drafting.method or ""
    if method_named(method).lacks_drafter(drafting) and ModelConfig.read(model, method):
        return replace(drafting, options={**drafting.options, SUBFOLDER: method})
    return drafting


def default_k(method: str, config: ModelConfig | None) -> int:
    """The k that the drafter's config suggests, or else the method's default."""
    method_default = method_named(method).default_k
    if config is None:
        k = None
    elif method == "mtp":
        k = config.mtp_layers
    elif method in FORWARD_METHODS:
        k = min(method_default, config.block_limit(method) or MAX_K)
    else:
        k = config.suggested_k or config.block_limit(method)
    return min(k or method_default, MAX_K)


def _infer_method(options: EngineOptions, own_layers: bool) -> str:
    if options.drafting.drafter == bundled.NAME:
        return "eagle3"
    if drafter := options.drafting.drafter:
        return _method_of(drafter, ModelConfig.read(drafter))
    if subfolder := subfolder_of(options.drafting):
        return _method_of(subfolder, ModelConfig.read(options.model, subfolder))
    if own_layers:
        target = ModelConfig.read(options.model)
        if target and target.own_method:
            return target.own_method
    return "ngram"


def _method_of(drafter: str, config: ModelConfig | None) -> str:
    """A drafter's method from its config, or from its name if the config cannot be read."""
    if config:
        return config.method
    return method_in_name(drafter) or "draft_model"
