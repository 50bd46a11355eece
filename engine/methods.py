"""The drafting methods. One that is not listed here passes through to vLLM unchanged."""

from dataclasses import dataclass
from typing import Literal

from specview.sessions.settings import Drafting

# Keys of `Drafting.options`.
PINNED_LENGTH = "synthetic_acceptance_rates"  # vLLM wants one for each draft position
SCHEDULE = "num_speculative_tokens_per_batch_size"
SUBFOLDER = "subfolder"  # of the target, where its drafter lies


@dataclass(frozen=True)
class Method:
    name: str  # vLLM's
    title: str
    drafter: Literal["needed", "optional", "never"]
    summary: str
    default_k: int = 4
    builtin: bool = True  # the built-in engine has it too
    option_prefixes: tuple[str, ...] = ()  # speculative-config keys that only it takes
    inside_some_targets: bool = False  # DeepSeek V4 carries its own DSpark

    def lacks_drafter(self, drafting: Drafting) -> bool:
        named = drafting.drafter or subfolder_of(drafting)
        return self.drafter == "needed" and not (named or self.inside_some_targets)


METHODS = {
    method.name: method
    for method in (
        Method("mtp", "MTP", "optional", "the target's own layers, or a Gemma 4 assistant", 3),
        Method("eagle3", "EAGLE-3", "needed", "a small network fed by the target's states", 3),
        Method("dflash", "DFlash", "needed", "fills a whole block at once", 7),
        Method(
            "dspark",
            "DSpark",
            "needed",
            "a block at once, then a light pass in order",
            7,
            inside_some_targets=True,
        ),
        Method("draft_model", "Draft model", "needed", "a smaller model of the family", 4),
        Method("ngram", "N-gram", "never", "copies from the context", 4, True, ("prompt_lookup",)),
        Method("suffix", "Suffix", "never", "copies from past answers too", 8, False, ("suffix_",)),
        Method("none", "No drafter", "never", "the target alone", 0),
    )
}


def canonical_name(name: str) -> str:
    """vLLM reads each family's own name for MTP, such as qwen3_next_mtp, as mtp."""
    return "mtp" if name.endswith("_mtp") else "ngram" if name == "[ngram]" else name


def method_named(name: str) -> Method:
    return METHODS.get(name) or Method(name, name, "optional", "passed through to vLLM")


def subfolder_of(drafting: Drafting) -> str | None:
    """Options stay through a change of method, but another method's drafter must not."""
    subfolder = drafting.options.get(SUBFOLDER)
    if drafting.drafter or method_named(drafting.method or "").drafter == "never":
        return None
    foreign = subfolder in tuple(METHODS) and drafting.method not in (None, subfolder)
    return subfolder if isinstance(subfolder, str) and not foreign else None
