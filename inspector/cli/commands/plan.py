"""Turns the options of `run` and `sweep` into a plan, refusing what cannot work."""

import argparse
from dataclasses import replace
from typing import Any

from msgspec import structs

from specview.engine.backends import BACKENDS, VLLM, Backend, default_backend
from specview.engine.builtin.defaults import DEFAULT_DRAFTER, DEFAULT_TARGET
from specview.engine.conductor import RunPlan
from specview.engine.drafters import bundled
from specview.engine.drafters.methods import SUBFOLDER, canonical_name, method_named
from specview.engine.live.source import EngineOptions
from specview.engine.vllm.container import behind_wrapper
from specview.engine.vllm.reading import with_config_file
from specview.engine.vllm_arguments import (
    K_KEY,
    SPECULATIVE_CONFIG,
    SPECULATIVE_FLAGS,
    VllmArguments,
)
from specview.inspector.cli.commands.prompts import prompts_from
from specview.inspector.cli.explicit_options import ExplicitOptions
from specview.inspector.profiles import save_profile
from specview.inspector.terminal.streams import warn
from specview.sessions.errors import UsageError
from specview.sessions.model.settings import NO_DRAFTER, Drafting
from specview.sessions.store.redact import command_without_secrets

_FOR_ONE_RUN = ("--profile", "--save-profile", "--save", "--resume", "--dry-run")  # never saved


def plan_from(args: argparse.Namespace, sweep: bool = False) -> RunPlan:
    given: ExplicitOptions = args.given
    backend = _backend(args)
    for flag in given.repeated:
        warn(f"{flag} is given more than once, and the last one counts.")
    arguments = with_config_file(given.vllm, given.overruled, warn, given.wrapper)
    model, config = _model_and_config(args, arguments, backend)
    vllm_args = arguments.without("--model", *SPECULATIVE_FLAGS).words
    # The user's own config is launched as it is, with no headroom for a larger k. A config that
    # names no k leaves a sweep free to choose its range.
    k_is_left_to_vllm = not sweep and args.k is None and names_a_drafter(config)
    own_k = K_KEY in config or k_is_left_to_vllm
    options = EngineOptions(
        engine=backend.name,
        model=model,
        max_k=args.max_k,
        headroom=not own_k,
        concurrency=1 if sweep else args.concurrency or 1,
        dtype=args.dtype,
        raw=args.raw,
        thinking=None if args.thinking is None else args.thinking == "on",
        trust_remote_code=args.trust_remote_code,
        vllm=args.vllm,
        vllm_args=vllm_args,
        env=given.variables,
        launcher=args.launcher,
    )
    if given.wrapper:
        if not backend.serves:
            message = f"The command after -- starts vLLM, but the engine is {backend.name}."
            raise UsageError(message, "Leave out --engine.")
        options = behind_wrapper(options, given.wrapper, None if sweep else args.port, warn)
    if args.launcher and not backend.serves:
        raise UsageError(f"--launcher starts vLLM, but the engine is {backend.name}.", "Drop one.")
    if vllm_args and not backend.serves:
        raise UsageError(
            f"The arguments after -- are for vLLM, but the engine is {backend.name}: "
            + " ".join(command_without_secrets(vllm_args)),
            "Leave them out, or name your vLLM with --vllm PATH.",
        )
    prompts, sampling = prompts_from(args, options.model, sweep)
    config_k = config.get(K_KEY) or 0
    if args.drafter == bundled.NAME and not args.method and "method" not in config:
        args.method = list(bundled.DRAFTINGS)
        if not sweep:
            args.method.append("ngram")
        if backend.serves and (getattr(args, "resident", False) or getattr(args, "race", False)):
            warn(
                "On vLLM the bundled MTP head cannot be loaded beside the others, and is left out."
            )
            args.method.remove("mtp")
    choices = _choices(args, options, config, None if sweep else args.k)
    if args.k is None and args.max_k is not None and config_k > args.max_k and not sweep:
        warn(f"The config's k of {config_k} is above --max-k {args.max_k}, and is kept.")
    if args.model and not args.engine and not backend.serves and not backend.missing():
        warn(
            f"No vLLM is on PATH, so {model} runs on the {backend.title}. "
            f"Name yours with --vllm PATH, or choose this one with --engine {backend.name}."
        )
    return RunPlan(
        options=replace(options, drafting=choices[0]),
        choices=choices,
        prompts=prompts,
        sampling=sampling,
        max_tokens=args.max_tokens,
        system=args.system,
    )


def _model_and_config(
    args: argparse.Namespace, arguments: VllmArguments, backend: Backend
) -> tuple[str, dict[str, Any]]:
    """The target, and the speculative config, which may stand before `--` or after it."""
    before_dashes = VllmArguments.parse([f"{SPECULATIVE_CONFIG}={args.speculative_config or ''}"])
    config = before_dashes.speculative_config() | arguments.speculative_config(warn)
    model = args.model or arguments.value("--model")
    if not model and (args.given.pasted or arguments.has("--config")):
        unread = arguments.value("--config")
        why = f", and there is no file {unread} here" if unread else ""
        raise UsageError(
            f"The command after -- names no model{why}.",
            "Put MODEL after `serve`, or after the image.",
        )
    drafters = [text.partition("=")[2] for text in args.method]
    drafters += [args.drafter, config.get("model")]
    if not model and bundled.NAME in drafters:
        return bundled.TARGET, config
    if not model or not backend.serves:
        return model or DEFAULT_TARGET, config
    # These are slow to import, and the built-in engine starts without them.
    from specview.engine.machine import hub
    from specview.engine.preflight.inference import unfold_speculator

    # A dry run asks the hub only for what it has to infer.
    names_drafter = bool(args.method) or names_a_drafter(config)
    with hub.local_only(args.dry_run and names_drafter):
        return unfold_speculator(model, config, warn)


def names_a_drafter(config: dict[str, Any]) -> bool:
    return any(config.get(key) for key in ("method", "model", SUBFOLDER))


def chooses_a_drafter(args: argparse.Namespace) -> bool:
    """Whether an option says how to draft. A --config file may."""
    after_dashes = args.given.vllm.has(*SPECULATIVE_FLAGS, "--config")
    return bool(args.method or args.drafter or args.speculative_config or after_dashes)


def _backend(args: argparse.Namespace) -> Backend:
    if args.engine or args.vllm or args.launcher or args.given.vllm.words:
        return BACKENDS[args.engine or VLLM.name]
    backend = default_backend()
    has_every_method = all(backend.has(method.partition("=")[0]) for method in args.method)
    if args.dry_run and not has_every_method:
        return VLLM  # a dry run may plan for another machine
    return backend


def save_as_profile(name: str, given: ExplicitOptions) -> None:
    """Saves the options as a profile, and names the secrets that it leaves out."""
    lasting = given.without(*_FOR_ONE_RUN)
    path = save_profile(name, lasting.without_secrets().words)
    secrets = ", ".join(lasting.secret_names)
    left_out = f", without its secrets. Give these again: {secrets}" if secrets else ""
    warn(f"Saved the profile {name} in {path}{left_out}.")


def _choices(
    args: argparse.Namespace, options: EngineOptions, config: dict[str, Any], k: int | None
) -> list[Drafting]:
    """The drafting of each --method. A pasted config's drafter belongs to that config's method.

    The method, the drafter and k are taken out of `config`, and the rest of it is shared.
    """
    pasted_method = config.pop("method", None)
    pasted_drafter = config.pop("model", None)
    pasted_k = config.pop(K_KEY, None)
    if k is None:
        k = pasted_k
    backend = BACKENDS[options.engine]
    choices = []
    for text in args.method or [pasted_method or ""]:
        name, _, drafter = text.partition("=")
        name = canonical_name(name.strip().lower())
        if name == "none":
            choices.append(NO_DRAFTER)
            continue
        takes_drafter = method_named(name).drafter != "never"
        if not drafter and (takes_drafter or len(args.method) <= 1):
            drafter = args.drafter or ""
        if not drafter and takes_drafter and pasted_method in (None, name):
            drafter = pasted_drafter or ""
        if not drafter and name in ("", "draft_model") and options.model == DEFAULT_TARGET:
            name, drafter = "draft_model", DEFAULT_DRAFTER
        drafting = Drafting(name or None, drafter or None, k, config)
        if takes_drafter:
            bundled.check(drafting, options.model)
        drafting = backend.find_drafter(options.model, drafting)
        if name:
            backend.check_drafting(drafting)
        if not name or k is None:
            drafting = backend.infer(replace(options, drafting=drafting))
            backend.check_drafting(drafting)
        if backend.serves and pasted_drafter and not name and drafting.method == "draft_model":
            # draft_model is also our guess for a checkpoint that we cannot read, so let vLLM infer.
            drafting = structs.replace(drafting, options={**drafting.options, "method": None})
        choices.append(drafting)
    return choices
