"""What the Hugging Face cache already holds that could serve as a target or a drafter."""

from specview.engine.hub import cached_models
from specview.engine.preflight.config import Config
from specview.engine.preflight.inference import default_k
from specview.engine.preflight.pairing import pairing_problems
from specview.sessions.settings import Drafting

_GENERATORS = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")


def local_targets() -> list[str]:
    return [config.model for config in _cached() if _is_plain_model(config)]


def local_drafters(model: str) -> list[Drafting]:
    """The target's own drafting layers, and cached models in which pre-flight finds no fault."""
    target = Config.read(model)
    if target is None:
        return []
    own = target.own_method
    found = [Drafting(own, None, default_k(own, target))] if own else []
    return found + [
        Drafting(config.method, config.model, default_k(config.method, config))
        for config in _cached()
        if _suits(target, config)
    ]


def _cached() -> list[Config]:
    return [config for model in cached_models() if (config := Config.read(model, hub=False))]


def _is_plain_model(config: Config) -> bool:
    return config.method == "draft_model" and config.architecture.endswith(_GENERATORS)


def _suits(target: Config, drafter: Config) -> bool:
    if not (target.size("vocab_size") and drafter.size("vocab_size")):
        return False
    if drafter.method == "draft_model" and not (
        _is_plain_model(drafter) and _bulk(drafter) < _bulk(target)
    ):
        return False
    return not any(pairing_problems(drafter.method, target, drafter))


def _bulk(config: Config) -> int:
    """Grows with the parameter count, and only orders models."""
    width = config.size("hidden_size", "n_embd") or 0
    experts = config.size("num_experts", "num_local_experts", "n_routed_experts") or 1
    return width**2 * (config.size("num_hidden_layers", "n_layer") or 0) * experts
