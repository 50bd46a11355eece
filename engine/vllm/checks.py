"""Pre-flight: what the config files alone say against a launch of vLLM."""

import dataclasses
import os
from collections.abc import Iterator

from specview.engine.hub import read_json
from specview.engine.methods import method_named
from specview.engine.preflight import pairing
from specview.engine.preflight.config import Config
from specview.engine.preflight.inference import drafter_config, infer, launch_k
from specview.engine.preflight.problem import Problem
from specview.engine.source import EngineOptions
from specview.engine.vllm.memory import memory_problems
from specview.engine.vllm.program import vllm_python
from specview.sessions.settings import Drafting

# With these, vLLM does not see the configs that we read.
_OVERRIDING_FLAGS = ("--hf-overrides", "--hf-config-path", "--config", "--revision")
_OVERRIDING_KEYS = ("revision", "subfolder", "vocab")


def check(options: EngineOptions) -> list[Problem]:
    """Certain problems first."""
    drafting = infer(options)
    problems = list(_problems(options, drafting))
    overridden = options.arguments.has(*_OVERRIDING_FLAGS) or any(
        word in key for key in drafting.options for word in _OVERRIDING_KEYS
    )
    if overridden:
        problems = [dataclasses.replace(problem, certain=False) for problem in problems]
    return sorted(problems, key=lambda problem: not problem.certain)


def _problems(options: EngineOptions, drafting: Drafting) -> Iterator[Problem]:
    method = drafting.method or ""
    for model in (options.model, drafting.drafter):
        if model and model.startswith(("/", "./", "../")) and not os.path.exists(model):
            yield Problem(f"There is no folder {model}.", "Check the path.", not _wrapped(options))
    target = Config.read(options.model)
    if target and target.speculators_type:  # vLLM then serves the target that it names
        target = None
    config = drafter_config(options.model, drafting)
    drafter = config if drafting.drafter and drafting.drafter != options.model else None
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
    if drafter and not mismatches:
        yield from pairing.pairing_problems(method, target, drafter)
    elif method == "mtp" and drafting.drafter in (None, options.model):
        yield from pairing.missing_mtp_head(target)
    elif not drafting.drafter and method_named(method).drafter == "needed":
        yield from _missing_drafter(method, target)
    yield from memory_problems(options, [target, drafter] if drafter else [target])


def _wrapped(options: EngineOptions) -> bool:
    """A wrapper script may start vLLM in a container, which has paths of its own."""
    program = options.vllm or ""
    return os.path.isfile(program) and vllm_python(program) is None


def _missing_drafter(method: str, target: Config) -> Iterator[Problem]:
    """speculator_config.py: default_model. A target may carry its drafter in a subfolder."""
    if read_json(target.model, f"{method}/config.json") is not None:
        return
    if method != "dspark" or not target.mentions("dspark", "mtp", "nextn"):
        message = f"The method {method} needs a drafter, and {target.model} carries none."
        yield Problem(message, pairing.other_drafters(target.model), certain=True)


def _k_problems(options: EngineOptions, drafting: Drafting, config: Config) -> Iterator[Problem]:
    """speculator_config.py: resolve_num_speculative_tokens."""
    k = launch_k(options) if options.kind == "measure" else options.max_k or launch_k(options)
    layers = config.mtp_layers if drafting.method == "mtp" else None
    if layers and k > layers and k % layers:
        below = k - k % layers
        yield Problem(
            f"{config.model} has {layers} MTP layers, so above {layers} vLLM takes only a multiple "
            f"of {layers} for k, not {k}.",
            f"Use {below} or {below + layers}.",
            certain=config.family.startswith(("deepseek", "qwen", "glm4")),  # others fix the count
        )
    limit = config.block_limit(drafting.method or "")
    if limit and k != limit and config.architecture == "Qwen3OmniDSparkModel":
        message = f"{config.model} drafts exactly {limit} tokens, not {k}."
        yield Problem(message, f"Pass -k {limit}.")
    elif limit and k > limit:
        yield Problem(
            f"{config.model} was trained to draft {limit} tokens at once, fewer than {k}.",
            f"Keep k at {limit} or below: little is accepted past that.",
        )
    context = config.size("max_position_embeddings")
    if drafting.method == "draft_model" and context and (target := Config.read(options.model)):
        full = target.size("max_position_embeddings") or 0
        if context < full and not options.arguments.has("--max-model-len"):
            yield Problem(
                f"The drafter's context is {context:,} tokens, against the target's {full:,}.",
                f"Expect prompt and answer to be held to {context:,} tokens.",
            )
