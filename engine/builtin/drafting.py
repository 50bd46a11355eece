"""The drafting settings that the built-in engine takes."""

from msgspec.structs import replace

from specview.engine.builtin.defaults import DEFAULT_DRAFTER, DEFAULT_TARGET
from specview.engine.drafters import bundled
from specview.engine.drafters.methods import METHODS
from specview.engine.live.source import EngineOptions
from specview.sessions.errors import UsageError
from specview.sessions.model.settings import MAX_K, NO_DRAFTER, Drafting

DEFAULT_MATCH_LENGTHS = range(2, 6)
LONGEST_MATCH = 64
_MATCH_KEYS = ("prompt_lookup_min", "prompt_lookup_max")


def settle(drafting: Drafting, target: str) -> Drafting:
    """Fills in what is left open, and refuses what this engine cannot do."""
    name = drafting.method or ("draft_model" if drafting.drafter else "none")
    method = METHODS.get(name)
    if method is None or not method.builtin:
        names = ", ".join(method.name for method in METHODS.values() if method.builtin)
        raise UsageError(
            f"The built-in engine has no method '{name}'. It has {names}.",
            "Pick one of those, or use vLLM: --engine vllm.",
        )
    if name == "none":
        return NO_DRAFTER
    k = method.default_k if drafting.k is None else drafting.k
    if not 0 <= k <= MAX_K:
        raise UsageError(f"k cannot be {k}.", f"Pick a k from 0 to {MAX_K}.")
    supported = _MATCH_KEYS if name == "ngram" else ()
    unknown = set(drafting.options) - set(supported)
    if unknown:
        raise UsageError(
            f"The built-in engine's {name} has no setting {', '.join(sorted(unknown))}.",
            "Remove it from --speculative-config, or use vLLM: --engine vllm.",
        )
    if name == "ngram":
        match_lengths(drafting)
        return Drafting(name, None, k, drafting.options)
    bundled.check(replace(drafting, method=name), target)
    if name != "draft_model":
        if not drafting.drafter and name != "mtp":
            raise UsageError(f"The method {name} needs a drafter.", "Name it with --drafter.")
        return Drafting(name, drafting.drafter, k)
    if not drafting.drafter and target != DEFAULT_TARGET:
        raise UsageError(
            "The method draft_model needs a drafter.",
            "Name a smaller model of the same family with --drafter, or use --method ngram.",
        )
    return Drafting(name, drafting.drafter or DEFAULT_DRAFTER, k)


def match_lengths(drafting: Drafting) -> range:
    """The n of the n-grams. As in vLLM, one bound given alone is both."""
    given = [drafting.options[key] for key in _MATCH_KEYS if drafting.options.get(key) is not None]
    if not given:
        return DEFAULT_MATCH_LENGTHS
    if any(type(n) is not int for n in given) or not 1 <= given[0] <= given[-1] <= LONGEST_MATCH:
        raise UsageError(
            f"N-grams cannot be {' to '.join(map(repr, given))} tokens long.",
            f"Give whole numbers: 1 <= prompt_lookup_min <= prompt_lookup_max <= {LONGEST_MATCH}.",
        )
    return range(given[0], given[-1] + 1)


def residents_of(options: EngineOptions) -> list[Drafting]:
    """The drafters to load at launch. In a race they all have the same k."""
    if options.kind == "measure":
        return []
    residents = [settle(drafting, options.model) for drafting in options.residents]
    if not (options.race and residents):
        return residents
    k = options.max_k or max(drafting.k or 1 for drafting in residents)
    return list(dict.fromkeys(replace(drafting, k=k) for drafting in residents))
