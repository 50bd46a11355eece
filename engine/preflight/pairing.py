"""Checks whether a drafter suits a target. Each rule names its source in vLLM."""

from collections.abc import Iterator

from specview.engine.drafters.methods import FORWARD_METHODS
from specview.engine.machine.hub import is_hub_id
from specview.engine.preflight.config import ModelConfig
from specview.sessions.acceptance.catalogue import pairs, pairs_for, same_model
from specview.sessions.errors import Problem

_FED_BY_TARGET = ("eagle", "eagle3", "dflash", "dspark", "mtp")
# Drafters whose input layer we have read: llama_eagle3.py, qwen3_dflash.py, gemma4_mtp.py.
_KNOWN_DRAFTER_FAMILIES = ("llama", "qwen3", "gemma4_text")
# Some other families have an MTP head that their config does not mention.
_FAMILIES_WITHOUT_MTP = (
    "llama",
    "llama4_text",
    "mistral",
    "mixtral",
    "qwen2",
    "qwen2_moe",
    "qwen3",
    "qwen3_moe",
    "gemma",
    "gemma2",
    "gemma3_text",
    "gemma4_text",
    "phi3",
    "gpt2",
    "gpt_oss",
    "opt",
)


def pairing_problems(method: str, target: ModelConfig, drafter: ModelConfig) -> Iterator[Problem]:
    """Reports sizes that do not fit, and a drafter that was trained for another target."""
    if method == "draft_model":
        yield from _vocabulary_problems(target, drafter, certain=True)
    elif method in _FED_BY_TARGET:
        shapes = list(_shape_problems(target, drafter))
        yield from shapes
        yield from _vocabulary_problems(target, drafter, certain=False)
        if not shapes:
            yield from _made_for_another(target, drafter)


def method_problems(method: str, drafter: ModelConfig) -> Iterator[Problem]:
    """Reports a drafter of another method. See _resolve_checkpoint_config_class in vLLM."""
    declared = drafter.declared_method
    if declared == "peagle":
        message = f"{drafter.model} is a P-EAGLE drafter, which vLLM refuses from 0.35 on."
        yield Problem(message, "Choose an EAGLE-3, DFlash or DSpark drafter.")
    elif method not in ("draft_model", *_FED_BY_TARGET):
        return  # a method of the user's own may take any checkpoint
    elif declared and declared != method:
        message = f"{drafter.model} is a drafter for {declared}, not for {method}."
        yield Problem(message, f"Pass --method {declared}.", certain=True)
    elif method != "mtp" and drafter.method != method:
        yield Problem(
            f"{drafter.model} looks like a drafter for {drafter.method}, not for {method}.",
            f"If the start fails, pass --method {drafter.method}.",
        )


def forward_problems(method: str, target: ModelConfig) -> Iterator[Problem]:
    """A target that drafts for itself takes no other method: vLLM's models/zaya/nvidia/model.py."""
    drafts_for_itself = target.own_method in FORWARD_METHODS
    if drafts_for_itself and method not in ("none", *FORWARD_METHODS):
        message = f"{target.model} drafts for itself, and vLLM refuses {method} with it."
        yield Problem(message, f"Pass --method {' or '.join(FORWARD_METHODS)}.", certain=True)
    elif method in FORWARD_METHODS and not drafts_for_itself:
        message = f"{target.model} was not trained for {method}: its config has no single_forward."
        yield Problem(message, other_drafters(target.model), certain=True)


def float16_problems(
    method: str, dtype: str | None, target: ModelConfig, drafter: ModelConfig
) -> Iterator[Problem]:
    """Reports a block drafter that would overflow in float16. `dtype` is the user's choice.

    See resolve_draft_dtype in vLLM's spec_decode/dflash/config.py.
    """
    chosen = target.dtype if dtype in (None, "auto") else dtype
    overflows = method in ("dflash", "dspark") and drafter.dtype != "float16"
    if overflows and chosen in ("float16", "half"):
        yield Problem(
            f"{target.model} runs in float16. Up to vLLM 0.35 the {method} drafter does too, "
            "where it overflows and almost nothing is accepted.",
            "Give vLLM --dtype bfloat16, or use vLLM 0.36 or later.",
        )


def missing_mtp_head(target: ModelConfig) -> Iterator[Problem]:
    """Reports a target with no MTP head. See hf_config_override in vLLM's config/speculative.py."""
    if target.mtp_layers:
        return
    states_no_layers = target.value("num_nextn_predict_layers", "mtp_num_hidden_layers") == 0
    if target.mentions("mtp", "nextn") and not states_no_layers:
        return  # it may have a head under a key that we do not know
    certain = target.family in _FAMILIES_WITHOUT_MTP
    next_step = other_drafters(target.model)
    if target.family.startswith("gemma4"):
        next_step = f"Gemma 4 keeps it in an assistant model, to pass as --drafter. {next_step}"
    has = "has no MTP head" if certain else "names no MTP head in its config"
    yield Problem(f"{target.model} {has}.", next_step, certain)


def other_drafters(model: str) -> str:
    """The next step to suggest when a drafter does not suit this target."""
    known = [f"--method {pair.method}={pair.drafter}" for pair in pairs_for(model) if pair.drafter]
    if known:
        return f"Try {' or '.join(known)}."
    return "Use a drafter made for this target, or --method ngram, which needs none."


def _vocabulary_problems(
    target: ModelConfig, drafter: ModelConfig, certain: bool
) -> Iterator[Problem]:
    """Reports vocabularies of different sizes, which vLLM checks only for draft_model.

    See verify_equal_vocab_size_if_draft_model in its config/speculative.py.
    """
    target_size = target.size("vocab_size")
    drafter_size = drafter.size("vocab_size")
    if target_size and drafter_size and target_size != drafter_size:
        yield Problem(
            f"The vocabularies differ: {target.model} has {target_size:,} tokens, "
            f"and {drafter.model} has {drafter_size:,}.",
            other_drafters(target.model),
            certain,
        )


def _shape_problems(target: ModelConfig, drafter: ModelConfig) -> Iterator[Problem]:
    """Reports a mismatch of hidden size or layers, which vLLM finds only after loading."""
    # With hyper-connections a target's hidden states are wider than its hidden size.
    certain = drafter.family in _KNOWN_DRAFTER_FAMILIES and not target.mentions("hc_mult")
    lead = f"{drafter.model} was made for another target:"
    next_step = other_drafters(target.model)
    width = target.size("hidden_size")
    wanted = drafter.target_width
    if width and wanted and width != wanted:
        cause = f"it takes hidden size {wanted:,}, and {target.model} has {width:,}"
        yield Problem(f"{lead} {cause}.", next_step, certain)
        return
    layers = target.size("num_hidden_layers")
    deepest_layer = max(drafter.taps, default=0)
    trained_on = drafter.size("num_target_layers")
    if layers and deepest_layer and deepest_layer > layers:
        cause = f"it reads layer {deepest_layer}, and {target.model} has {layers} layers"
        yield Problem(f"{lead} {cause}.", next_step, certain)
    elif layers and trained_on and trained_on != layers:
        cause = f"it was trained on {trained_on} layers, and {target.model} has {layers}"
        yield Problem(f"{lead} {cause}.", next_step)


def _made_for_another(target: ModelConfig, drafter: ModelConfig) -> Iterator[Problem]:
    """Reports a drafter trained for another target. Only a hub id tells: a folder has any name."""
    listed = (pair.target for pair in pairs() if pair.drafter == drafter.model)
    made_for = drafter.made_for or next(listed, None)
    if made_for and is_hub_id(target.model) and not same_model(made_for, target.model):
        yield Problem(
            f"{drafter.model} was trained for {made_for}, not for {target.model}.",
            f"Expect low acceptance, unless they are one model. {other_drafters(target.model)}",
        )
