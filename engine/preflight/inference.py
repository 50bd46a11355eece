"""The method, the default k and the largest k."""

from msgspec.structs import replace

from specview.engine.methods import method_named
from specview.engine.preflight.config import Config, method_in_name
from specview.engine.source import EngineOptions
from specview.sessions.settings import MAX_K, Drafting

_USUAL_MAX_K = 8
_HEADROOM = 4
_BLOCK_METHODS = ("dflash", "dspark")


def infer(options: EngineOptions, own_layers: bool = True) -> Drafting:
    """Fills in a method or k that is None. With no drafter and no MTP head, that is ngram.

    `own_layers` tells whether the engine can draft with layers of the target itself.
    """
    drafting = options.drafting
    if drafting.method is None:
        drafting = replace(drafting, method=_method(options, own_layers))
    if drafting.k is None:
        k = default_k(drafting.method or "", drafter_config(options.model, drafting))
        drafting = replace(drafting, k=k if options.max_k is None else min(k, options.max_k))
    return drafting


def launch_k(options: EngineOptions) -> int:
    """The default for max k: room to go up, within the drafter's limit, and never below k."""
    drafting = infer(options)
    k, method = drafting.k or 0, drafting.method or ""
    if method == "none" or options.kind == "measure":
        return k
    config = drafter_config(options.model, drafting)
    if method in _BLOCK_METHODS:
        limit = config.block_limit(method) if config else None
        return min(max(k, limit or k or method_named(method).default_k), MAX_K)
    roomy = min(max(_USUAL_MAX_K, k + _HEADROOM), MAX_K)
    layers = config.mtp_layers if config and method == "mtp" else None
    if layers and roomy > layers:  # vLLM takes only multiples of the layer count
        roomy -= roomy % layers
        return roomy if roomy >= k else min(roomy + layers, MAX_K)
    return roomy


def default_k(method: str, config: Config | None) -> int:
    found = None
    if config and method == "mtp":
        found = config.mtp_layers
    elif config:
        found = config.suggested_k or config.block_limit(method)
    return min(found or method_named(method).default_k, MAX_K)


def drafter_config(model: str, drafting: Drafting) -> Config | None:
    """MTP layers, and some DSpark drafters, are part of the target."""
    if method_named(drafting.method or "").drafter == "never":
        return None
    inside_target = drafting.method in ("mtp", "dspark")
    return Config.read(drafting.drafter or (model if inside_target else None))


def _method(options: EngineOptions, own_layers: bool) -> str:
    if drafter := options.drafting.drafter:
        config = Config.read(drafter)
        return config.method if config else method_in_name(drafter) or "draft_model"
    target = Config.read(options.model) if own_layers else None
    return (target.own_method if target else None) or "ngram"
