"""Pre-flight: what the config files and the GPUs' memory say against a launch of vLLM."""

import dataclasses
import os
import re
from collections.abc import Iterator, Sequence

from specview.engine.drafters import bundled
from specview.engine.drafters.methods import (
    FORWARD_METHODS,
    SCHEDULE,
    method_named,
    refused_keys,
    subfolder_of,
)
from specview.engine.live.source import EngineOptions
from specview.engine.machine.gpus.gpu import Gpu, amount, gibibytes, select, visible
from specview.engine.machine.gpus.readers import first_working
from specview.engine.machine.hub import file_sizes, read_json
from specview.engine.machine.tools import dig
from specview.engine.preflight import pairing
from specview.engine.preflight.config import ModelConfig, drafter_config, infer, launch_k
from specview.engine.vllm.installation import vllm_python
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
_INDEX = "model.safetensors.index.json"
# With these, the weights on this machine's GPUs are not the checkpoint's size.
_SHRINKING = ("--quantization", "--cpu-offload-gb", "--offload-group-size", "--config")
_ELSEWHERE = ("--nnodes", "--distributed-executor-backend", "--data-parallel-size")
_WITHOUT_HIDDEN_STATES = (
    *("MiMoForCausalLM", "Gemma2ForCausalLM", "Gemma3ForCausalLM"),
    *("GPT2LMHeadModel", "OPTForCausalLM", "BloomForCausalLM"),
)
_UNLOADED_SHARE = 0.2  # a checkpoint may hold parts that stay on disk, such as a vision tower
_USUAL_SHARE = 0.9  # of a GPU, about what vLLM before 0.35 asks for by default
_SPARE_SHARE = 0.03
_REFUSED = "vLLM refuses to start if less is free than the share that it asks for."
_REFUSED_OR_SQUEEZED = "Before 0.35 vLLM then refuses to start; from 0.35 its KV cache is smaller."


def check(options: EngineOptions) -> list[Problem]:
    """Returns the problems with a launch, the certain ones first."""
    drafting = infer(options)
    residents = residents_for(dataclasses.replace(options, drafting=drafting))
    if residents:
        problems = list(dict.fromkeys(_resident_problems(options, residents)))
    else:
        problems = [*_problems(options, drafting), *_memory_problems(options, [drafting])]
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
    yield from _memory_problems(options, residents.drafters)


def _overrides_configs(options: EngineOptions, drafting: Drafting) -> bool:
    if options.arguments.has(*_OVERRIDING_FLAGS):
        return True
    return any(word in key for key in drafting.options for word in _OVERRIDING_KEYS)


def _problems(options: EngineOptions, drafting: Drafting) -> Iterator[Problem]:
    method = drafting.method or ""
    for model in (options.model, drafting.drafter):
        if model and model.startswith(("/", "./", "../")) and not _exists(model, options):
            yield Problem(f"There is no folder {model}.", "Check the path.", not _wrapped(options))
    if bundled.drafting_like(drafting) and options.launcher:
        yield Problem(
            f"Behind the launcher, vLLM must see {bundled.folder(method)} at that same path.",
            "In a container, mount it and the Hugging Face cache, which it links to.",
        )
    if SCHEDULE in drafting.options and (reason := _refuses_schedule(options)):
        yield Problem(f"{SCHEDULE} is likely to stop the start: {reason}.", "Take it out.")
    if method != "none" and (refused := refused_keys(drafting)):
        yield Problem(
            f"vLLM refuses {', '.join(refused)} with {method}, so {method} is launched without.",
            "The other keys of the speculative config are kept.",
        )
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
    yield from _hidden_states(options, method, target)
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


def _hidden_states(options: EngineOptions, method: str, target: ModelConfig) -> Iterator[Problem]:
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
            not _wrapped(options),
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


def _wrapped(options: EngineOptions) -> bool:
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
    names = _weight_map(read_json(target.model, _INDEX)) if target.mtp_layers else {}
    after_last = f"layers.{target.size('num_hidden_layers')}."  # where DeepSeek and GLM keep it
    signs = ("mtp", "nextn", after_last)
    if names and not any(sign in name.lower() for name in names for sign in signs):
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
    context = config.size("max_position_embeddings")
    if drafting.method == "draft_model" and context and (target := ModelConfig.read(options.model)):
        full = target.size("max_position_embeddings") or 0
        if context < full and not options.arguments.has("--max-model-len"):
            yield Problem(
                f"The drafter's context is {context:,} tokens, against the target's {full:,}.",
                f"Expect prompt and answer to be held to {context:,} tokens.",
            )


def _memory_problems(options: EngineOptions, draftings: Sequence[Drafting]) -> Iterator[Problem]:
    args = options.arguments
    target = ModelConfig.read(options.model)
    if target is None or target.speculators_type or args.has(*_SHRINKING, *_ELSEWHERE):
        return
    models = [target]
    for drafting in draftings:
        config = drafter_config(options.model, drafting)
        if config and config.model != options.model:
            models.append(config)
    seen = visible(first_working()[1], options.variables)
    usable = select(seen, args.value("--device-ids"))
    if not usable:
        return
    tensor = amount(args.value("--tensor-parallel-size")) or 1
    count = tensor * (amount(args.value("--pipeline-parallel-size")) or 1)
    if count > len(usable):
        message = f"The launch asks for {count} GPUs, and {len(usable)} can be seen."
        yield Problem(message, "Lower the parallel size. `specview doctor` lists the GPUs.")
        return
    gpus = usable[:count]
    if all(gpu.total_bytes and not gpu.shares_memory for gpu in gpus):
        weights = sum(_weight_bytes(model, options.dtype) for model in models)
        yield from _fit(weights, gpus, len(usable))
        yield from busy_gpus(gpus, args.value("--gpu-memory-utilization"))


def _fit(weights: float, gpus: Sequence[Gpu], usable: int) -> Iterator[Problem]:
    total = sum(gpu.total_bytes or 0 for gpu in gpus)
    if weights <= total * _USUAL_SHARE:
        return
    certain = weights * (1 - _UNLOADED_SHARE) > total
    verdict = "cannot fit" if certain else "may not fit, with a KV cache,"
    next_step = "Use a quantised or smaller model."
    if usable > len(gpus):
        next_step = (
            f"Spread them with `-- --tensor-parallel-size {usable}`, "
            "or use a quantised or smaller model."
        )
    yield Problem(
        f"{gibibytes(weights)} of weights {verdict} in the {gibibytes(total)} of "
        f"{len(gpus)} × {gpus[0].name}.",
        next_step,
        certain,
    )


def busy_gpus(gpus: Sequence[Gpu], requested: str | None = None) -> Iterator[Problem]:
    """Reports GPUs in use. Never certain: the memory may be free by the time vLLM looks."""
    thousandths = amount(requested, 1000)
    share = thousandths / 1000 if thousandths else _USUAL_SHARE
    for gpu in gpus:
        used, total = gpu.used_bytes, gpu.total_bytes
        if used and total and used > total * (1 - share) and not gpu.shares_memory:
            fitting = max(1 - used / total - _SPARE_SHARE, 0.01)
            yield Problem(
                f"GPU {gpu.index} has {gibibytes(used)} in use, and only "
                f"{gibibytes(gpu.free_bytes or 0)} of {gibibytes(total)} free. "
                + (_REFUSED if requested else _REFUSED_OR_SQUEEZED),
                "Stop what uses it (`specview doctor` lists leftover engines), choose another GPU, "
                f"or pass `-- --gpu-memory-utilization {fitting:.2f}`.",
            )


def _weight_bytes(config: ModelConfig, dtype: str | None) -> float:
    """Returns the weights' size once loaded, or 0 where no file tells."""
    index = read_json(config.model, _INDEX)
    shards = {name for name in _weight_map(index).values() if isinstance(name, str)}
    size = sum(file_sizes(config.model, shards or ["model.safetensors"]) or ())
    # The index of a quantised model may count 16 bits a weight, as DeepSeek-V3's does.
    if not size and not config.value("quantization_config"):
        size = amount(dig(index, "metadata", "total_size")) or 0
    halved = config.value("dtype", "torch_dtype") == "float32" and dtype not in ("float32", "float")
    return size / (2 if halved else 1)  # vLLM loads float32 weights in 16 bits by default


def _weight_map(index: object) -> dict[str, object]:
    shards = dig(index, "weight_map")
    return shards if isinstance(shards, dict) else {}
