"""Pre-flight: what the config files and the flags say against a launch of vLLM."""

import dataclasses
import os
import re
from collections.abc import Iterator

from specview.engine.drafters import bundled
from specview.engine.drafters.methods import (
    FORWARD_METHODS,
    SCHEDULE,
    method_named,
    refused_keys,
    subfolder_of,
)
from specview.engine.live.source import EngineOptions
from specview.engine.machine.hub import read_json
from specview.engine.preflight import pairing
from specview.engine.preflight.config import ModelConfig, drafter_config
from specview.engine.preflight.inference import infer, launch_k
from specview.engine.vllm.installation import vllm_python
from specview.engine.vllm.memory_checks import memory_problems, weight_map
from specview.engine.vllm.residents import Residents, refusals, residents_for
from specview.sessions.errors import Problem
from specview.sessions.model.settings import Drafting

# With these, vLLM does not see the configs that we read.
_OVERRIDING_FLAGS = ("--hf-overrides", "--hf-config-path", "--config", "--revision")
_OVERRIDING_KEYS = ("revision", "vocab")
# vLLM takes their number of MTP layers from the config. For others it may fix the count.
_COUNTED_FAMILIES = ("deepseek", "qwen", "glm4", "minimax_m3", "step", "inkling")
_REMOVED_FLAG = re.compile(
    r"--(speculative-(?!config$)|num-speculative-tokens|ngram-prompt-lookup)"
)
_WITHOUT_HIDDEN_STATES = (
    *("MiMoForCausalLM", "Gemma2ForCausalLM", "Gemma3ForCausalLM"),
    *("GPT2LMHeadModel", "OPTForCausalLM", "BloomForCausalLM"),
)


def check(options: EngineOptions) -> list[Problem]:
    """Returns the problems with a launch, the certain ones first."""
    drafting = infer(options)
    residents = residents_for(dataclasses.replace(options, drafting=drafting))
    if residents:
        problems = list(dict.fromkeys(_resident_problems(options, residents)))
    else:
        problems = [*_problems(options, drafting), *memory_problems(options, [drafting])]
    if _overrides_configs(options, drafting):
        problems = [dataclasses.replace(problem, certain=False) for problem in problems]
    problems += [*_unread_config(options), *_removed_flags(options)]
    return sorted(problems, key=lambda problem: not problem.certain)


def _resident_problems(options: EngineOptions, residents: Residents) -> Iterator[Problem]:
    """Checks each resident as its own launch would be checked, and their weights together."""
    yield from refusals(options, residents)
    for drafting in residents.drafters:
        alone = dataclasses.replace(options, drafting=drafting, max_k=residents.k)
        yield from _problems(alone, drafting)
    yield from memory_problems(options, residents.drafters)


def _overrides_configs(options: EngineOptions, drafting: Drafting) -> bool:
    if options.arguments.has(*_OVERRIDING_FLAGS):
        return True
    keys = " ".join(drafting.options)
    return any(word in keys for word in _OVERRIDING_KEYS)


def _problems(options: EngineOptions, drafting: Drafting) -> Iterator[Problem]:
    yield from _option_problems(options, drafting)
    yield from _config_problems(options, drafting)


def _option_problems(options: EngineOptions, drafting: Drafting) -> Iterator[Problem]:
    """Checks the paths, and the keys of the speculative config."""
    method = drafting.method or ""
    for model in (options.model, drafting.drafter):
        if model and model.startswith(("/", "./", "../")) and not _exists(model, options):
            yield Problem(
                f"There is no folder {model}.", "Check the path.", not _is_wrapped(options)
            )
    if bundled.drafting_like(drafting) and options.launcher:
        yield Problem(
            f"Behind the launcher, vLLM must see {bundled.folder(method).parent} at that path.",
            "In a container, mount it and the Hugging Face cache, which it links to.",
        )
    if SCHEDULE in drafting.options:
        reason = _refuses_schedule(options)
        if reason:
            yield Problem(f"{SCHEDULE} is likely to stop the start: {reason}.", "Take it out.")
    refused = refused_keys(drafting)
    if refused and method != "none":
        yield Problem(
            f"vLLM refuses {', '.join(refused)} with {method}, so {method} is launched without.",
            "The other keys of the speculative config are kept.",
        )


def _config_problems(options: EngineOptions, drafting: Drafting) -> Iterator[Problem]:
    """Checks the target's and the drafter's config.json, alone and against each other."""
    method = drafting.method or ""
    target = ModelConfig.read(options.model)
    if target and target.speculators_type:  # vLLM then serves the target that it names
        target = None
    config = drafter_config(options.model, drafting)
    drafter = config if config and config.model != options.model else None
    mismatches = list(pairing.method_problems(method, drafter)) if drafter else []
    yield from mismatches
    if config and not mismatches:
        yield from _k_problems(options, drafting, config)
    if target is None:
        return
    if target.declared_method:
        yield Problem(
            f"{target.model} looks like a drafter, not a target.",
            "Name the model that it drafts for, and pass this one as --drafter.",
        )
    yield from _missing_hidden_states(options, method, target)
    yield from pairing.forward_problems(method, target)
    subfolder = subfolder_of(drafting)
    if drafter and not mismatches:
        yield from pairing.pairing_problems(method, target, drafter)
        dtype = options.arguments.value("--dtype")
        yield from pairing.float16_problems(method, dtype, target, drafter)
    elif subfolder and not drafter:
        message = f"{target.model} has no drafter in its subfolder {subfolder}."
        yield Problem(message, pairing.other_drafters(target.model), os.path.isdir(target.model))
    elif method == "mtp" and not subfolder and drafting.drafter in (None, options.model):
        yield from pairing.missing_mtp_head(target)
        yield from _missing_mtp_weights(target)
    elif not (drafting.drafter or subfolder) and method_named(method).drafter == "needed":
        yield from _missing_drafter(method, target)


def _missing_hidden_states(
    options: EngineOptions, method: str, target: ModelConfig
) -> Iterator[Problem]:
    """vLLM finds this out only once the weights are loaded (spec_decode/eagle/eagle3_utils.py)."""
    gives_none = target.architecture in _WITHOUT_HIDDEN_STATES
    if gives_none and method in ("eagle3", "dflash", "dspark"):
        yield Problem(
            f"{method} drafts from the target's hidden states, and vLLM gets none from "
            f"{target.model}, a {target.architecture}.",
            f"{pairing.other_drafters(target.model)} {bundled.working_pair(method)}",
            certain=not options.arguments.has("--model-impl"),
        )


def against_schedule(options: EngineOptions) -> str:
    """Returns why a schedule of k by batch size is not to be recommended, or "" if it is."""
    if reason := _refuses_schedule(options):
        return reason
    target = ModelConfig.read(options.model)
    if target is None:
        return "the model's config.json could not be read, and Mamba2 layers crash under one"
    stops_drafting = any(k == 0 for _, _, k in options.drafting.options.get(SCHEDULE, ()))
    if stops_drafting and target.mentions("linear_attn", "linear_conv", "linear_key"):
        return "before vLLM 0.32, a step at k=0 gives a recurrent layer a wrong state"
    if options.drafting.method in ("suffix", "ngram_gpu"):
        return f"before vLLM 0.34 it crashes with {options.drafting.method}"
    return ""


def _refuses_schedule(options: EngineOptions) -> str:
    """Returns why vLLM would not start with a schedule of k, or "".

    See v1/attention/backends/mamba_attn.py: build_for_cudagraph_capture.
    """
    if options.arguments.uses_monokernel:
        return "--monokernel refuses a schedule"
    target = ModelConfig.read(options.model)
    if target and target.has_fixed_decode_length:
        return "vLLM cannot capture graphs for several k on Mamba2 or short-convolution layers"
    return ""


def _unread_config(options: EngineOptions) -> Iterator[Problem]:
    """Reports a --config file that is missing. One that was read has become arguments."""
    unread = options.arguments.value("--config")
    if unread and not os.path.exists(unread):
        yield Problem(
            f"There is no file {unread} here, so specview cannot tell whether it sets a drafter.",
            "Check the path. For a container, share the file at the same path.",
            not _is_wrapped(options),
        )


def _removed_flags(options: EngineOptions) -> Iterator[Problem]:
    """Reports flags that older guides still give. Never certain: a fork may have kept them."""
    flags = [argument.flag for argument in options.arguments]
    removed = [flag for flag in flags if _REMOVED_FLAG.match(flag)]
    if removed:
        yield Problem(
            f"vLLM no longer takes {', '.join(removed)}, and specview sees no drafter in them.",
            """Write --speculative-config '{"model": "DRAFTER", "num_speculative_tokens": 3}'.""",
        )


def _exists(path: str, options: EngineOptions) -> bool:
    """Whether a path exists here, or in what a pasted container mounts there."""
    here = options.wrapper.host_path(path) if options.wrapper else path
    return here is not None and os.path.exists(here)


def _is_wrapped(options: EngineOptions) -> bool:
    """Whether a launcher or a script starts vLLM, perhaps in a container with other paths."""
    program = options.vllm or ""
    return bool(options.launcher) or (os.path.isfile(program) and vllm_python(program) is None)


def _missing_drafter(method: str, target: ModelConfig) -> Iterator[Problem]:
    """A target may carry its drafter in a subfolder (speculator_config.py: default_model)."""
    if read_json(target.model, f"{method}/config.json") is not None:
        return
    if method != "dspark" or not target.mentions("dspark", "mtp", "nextn"):
        message = f"The method {method} needs a drafter, and {target.model} carries none."
        yield Problem(message, pairing.other_drafters(target.model), certain=True)


def _missing_mtp_weights(target: ModelConfig) -> Iterator[Problem]:
    """Quantising often drops the head and keeps its line in the config."""
    if not target.mtp_layers:
        return
    tensor_names = " ".join(weight_map(target.model)).lower()
    after_last = f"layers.{target.size('num_hidden_layers')}."  # where DeepSeek and GLM keep it
    signs = ("mtp", "nextn", after_last)
    if tensor_names and not any(sign in tensor_names for sign in signs):
        yield Problem(
            f"The config of {target.model} names an MTP head, but its weights have no tensor of "
            "one, so the start will fail or nothing will be accepted.",
            f"Use a checkpoint that kept the head. {pairing.other_drafters(target.model)}",
        )


def _k_problems(
    options: EngineOptions, drafting: Drafting, config: ModelConfig
) -> Iterator[Problem]:
    """Checks k as speculator_config.py: resolve_num_speculative_tokens does."""
    k = options.max_k if options.kind != "measure" and options.max_k else launch_k(options)
    layers = config.mtp_layers if drafting.method == "mtp" else None
    if layers and k > layers and k % layers:
        below = k - k % layers
        yield Problem(
            f"{config.model} has {layers} MTP layers, so above {layers} vLLM takes only a multiple "
            f"of {layers} for k, not {k}.",
            f"Use {below} or {below + layers}.",
            certain=config.family.startswith(_COUNTED_FAMILIES),
        )
    limit = config.block_limit(drafting.method or "")
    if limit and k != limit and config.architecture == "Qwen3OmniDSparkModel":
        message = f"{config.model} drafts exactly {limit} tokens, not {k}."
        yield Problem(message, f"Pass -k {limit}.")
    elif limit and k > limit and drafting.method in FORWARD_METHODS:
        message = f"{config.model} drafts at most {limit} tokens, and vLLM refuses k = {k}."
        yield Problem(message, f"Keep k at {limit} or below.", certain=True)
    elif limit and k > limit:
        yield Problem(
            f"{config.model} was trained to draft {limit} tokens at once, fewer than {k}.",
            f"Keep k at {limit} or below: little is accepted past that.",
        )
    if drafting.method == "draft_model":
        yield from _shorter_context(options, config)


def _shorter_context(options: EngineOptions, drafter: ModelConfig) -> Iterator[Problem]:
    context = drafter.size("max_position_embeddings")
    target = ModelConfig.read(options.model)
    if not context or target is None or options.arguments.has("--max-model-len"):
        return
    full = target.size("max_position_embeddings") or 0
    if context < full:
        yield Problem(
            f"The drafter's context is {context:,} tokens, against the target's {full:,}.",
            f"Expect prompt and answer to be held to {context:,} tokens.",
        )
