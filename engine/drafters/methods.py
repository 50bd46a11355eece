"""The drafting methods. One that is not listed here passes through to vLLM unchanged."""

from dataclasses import dataclass
from typing import Any, Literal

from specview.sessions.model.settings import Drafting

# Keys of `Drafting.options`.
PINNED_LENGTH = "synthetic_acceptance_rates"  # vLLM wants one for each draft position
SCHEDULE = "num_speculative_tokens_per_batch_size"
SPECULATOR_OPTIONS = "speculator_options"
SUBFOLDER = "subfolder"  # of the target, where its drafter lies


@dataclass(frozen=True)
class Method:
    """A way to draft tokens, and what it needs."""

    name: str  # vLLM's
    title: str
    drafter: Literal["needed", "optional", "never"]
    summary: str
    default_k: int = 4
    builtin: bool = True  # the built-in engine has it too
    option_prefixes: tuple[str, ...] = ()  # speculative-config keys that only it reads
    inside_some_targets: bool = False  # DeepSeek V4 carries its own DSpark
    drafts_a_block: bool = False  # all at once, so the launched k shapes every draft token

    @property
    def only_inside_targets(self) -> bool:
        """Whether the target drafts for itself, which it must have been trained to do."""
        return self.inside_some_targets and self.drafter == "never"

    def lacks_drafter(self, drafting: Drafting) -> bool:
        """Whether this method needs a drafter that the setting does not name."""
        if self.drafter != "needed" or self.inside_some_targets:
            return False
        return not (drafting.drafter or subfolder_of(drafting))


METHODS = {
    method.name: method
    for method in (
        Method("mtp", "MTP", "optional", "the target's own layers, or a Gemma 4 assistant", 3),
        Method("eagle3", "EAGLE-3", "needed", "a small network fed by the target's states", 3),
        Method("dflash", "DFlash", "needed", "fills a whole block at once", 7, drafts_a_block=True),
        Method(
            "dspark",
            "DSpark",
            "needed",
            "a block at once, then a light pass in order",
            7,
            inside_some_targets=True,
            drafts_a_block=True,
        ),
        Method("draft_model", "Draft model", "needed", "a smaller model of the family", 4),
        Method(
            "ngram",
            "N-gram",
            "never",
            "copies from the context",
            4,
            option_prefixes=("prompt_lookup",),
        ),
        Method(
            "suffix",
            "Suffix",
            "never",
            "copies from past answers too",
            8,
            builtin=False,
            option_prefixes=("suffix_",),
        ),
        Method(
            "single_forward",
            "Single forward",
            "never",
            "the target drafts a block while it verifies",
            7,
            builtin=False,
            inside_some_targets=True,
            drafts_a_block=True,
        ),
        Method(
            "double_forward",
            "Double forward",
            "never",
            "the target drafts a block in a second pass",
            15,
            builtin=False,
            inside_some_targets=True,
            drafts_a_block=True,
        ),
        Method("none", "No drafter", "never", "the target alone", 0),
    )
}
# single_forward and double_forward, in which the target's own forward pass writes the draft.
FORWARD_METHODS = tuple(name for name, method in METHODS.items() if method.only_inside_targets)

# With any other of our methods, these keys stop vLLM's start. See `supported_options` and
# `projects_context_kv` in its v1/worker/gpu/spec_decode/*/config.py.
_METHODS_THAT_TAKE = {
    "draft_temperature_scale": ("mtp", "eagle3", "dflash", "dspark", "draft_model"),
    "draft_lm_head_quantization": ("mtp", "eagle3", "dspark", *FORWARD_METHODS),
    "dspark_draft_topk": ("dspark",),
    "index_share_for_mtp_iteration": ("mtp",),
    "prefill_context_kv_only": ("dflash", "dspark"),
    "xpress_topc": ("dflash",),
    SPECULATOR_OPTIONS: FORWARD_METHODS,
}


def refused_keys(drafting: Drafting) -> list[str]:
    """The options that vLLM would refuse with this method, left over from an earlier method."""
    name = _listed_name(drafting)
    if name not in METHODS:
        return []
    refused = []
    for key in drafting.options:
        if key in _METHODS_THAT_TAKE and name not in _METHODS_THAT_TAKE[key]:
            refused.append(key)
    return refused


def options_for_method(drafting: Drafting) -> dict[str, Any]:
    """The drafting's options, less those that belong to another method."""
    name = _listed_name(drafting)
    other_prefixes: list[str] = []
    for method in METHODS.values():
        if name and name != method.name:
            other_prefixes += method.option_prefixes
    refused = refused_keys(drafting)
    options = {
        key: value
        for key, value in drafting.options.items()
        if key not in refused and not key.startswith(tuple(other_prefixes))
    }
    if name in FORWARD_METHODS and isinstance(options.get(SPECULATOR_OPTIONS), dict):
        speculator_options = dict(options[SPECULATOR_OPTIONS])
        if name == "single_forward":
            speculator_options.pop("draft_canvas_rows", None)
        if name == "single_forward" or drafting.k == 1:  # the seed needs a draft after it
            speculator_options.pop("ar_seed", None)
        options[SPECULATOR_OPTIONS] = speculator_options
    return options


def _listed_name(drafting: Drafting) -> str | None:
    return "ngram" if drafting.method == "ngram_gpu" else drafting.method


def canonical_name(name: str) -> str:
    """vLLM reads each family's own name for MTP, such as qwen3_next_mtp, as mtp."""
    if name.endswith("_mtp"):
        return "mtp"
    if name == "[ngram]":
        return "ngram"
    return name


def method_named(name: str) -> Method:
    return METHODS.get(name) or Method(name, name, "optional", "passed through to vLLM")


def subfolder_of(drafting: Drafting) -> str | None:
    """The subfolder of the target that holds this setting's drafter, if there is one."""
    subfolder = drafting.options.get(SUBFOLDER)
    if not isinstance(subfolder, str):
        return None
    if drafting.drafter or method_named(drafting.method or "").drafter == "never":
        return None
    # Options outlive a change of method, so a subfolder such as eagle3/ may be the old method's.
    if subfolder in METHODS and drafting.method not in (None, subfolder):
        return None
    return subfolder
