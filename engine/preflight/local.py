"""The targets and drafters that are already on this machine, for the picker to offer."""

from specview.engine.drafters.methods import FORWARD_METHODS
from specview.engine.machine.hub import cached_models
from specview.engine.preflight.config import ModelConfig
from specview.engine.preflight.inference import default_k
from specview.engine.preflight.pairing import pairing_problems
from specview.sessions.model.settings import Drafting

_GENERATORS = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")


def local_targets() -> list[str]:
    return [config.model for config in _cached() if _is_standalone_model(config)]


def local_drafters(model: str) -> list[Drafting]:
    """The target's own drafting layers, and cached models in which pre-flight finds no fault."""
    target = ModelConfig.read(model)
    if target is None:
        return []
    own = target.own_method
    if own in FORWARD_METHODS:  # it takes no other drafter
        return [Drafting(method, None, default_k(method, target)) for method in FORWARD_METHODS]
    drafters = [Drafting(own, None, default_k(own, target))] if own else []
    for config in _cached():
        if _suits(target, config):
            drafters.append(Drafting(config.method, config.model, default_k(config.method, config)))
    return drafters


def _cached() -> list[ModelConfig]:
    configs = map(ModelConfig.read, cached_models())
    return [config for config in configs if config is not None]


def _is_standalone_model(config: ModelConfig) -> bool:
    return config.method == "draft_model" and config.architecture.endswith(_GENERATORS)


def _suits(target: ModelConfig, drafter: ModelConfig) -> bool:
    if not (target.size("vocab_size") and drafter.size("vocab_size")):
        return False
    if drafter.method == "draft_model":
        is_smaller = _rough_size(drafter) < _rough_size(target)
        if not _is_standalone_model(drafter) or not is_smaller:
            return False
    return not any(pairing_problems(drafter.method, target, drafter))


def _rough_size(config: ModelConfig) -> int:
    """A rough measure of a model's size, good only for telling which of two is larger."""
    width = config.size("hidden_size", "n_embd") or 0
    experts = config.size("num_experts", "num_local_experts", "n_routed_experts") or 1
    return width**2 * (config.size("num_hidden_layers", "n_layer") or 0) * experts
