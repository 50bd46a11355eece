"""Turns the options of `run` and `sweep` into a plan, refusing what cannot work."""

import argparse
from dataclasses import replace
from typing import Any

from specview.engine.backends import BACKENDS, VLLM, Backend, default_backend
from specview.engine.builtin.defaults import DEFAULT_DRAFTER, DEFAULT_TARGET
from specview.engine.conductor import RunPlan
from specview.engine.methods import method_named
from specview.engine.source import EngineOptions
from specview.engine.vllm_arguments import SPECULATIVE_CONFIG, Arguments
from specview.inspector.commands.prompts import prompts_from
from specview.inspector.printing.streams import warn
from specview.inspector.profiles import Given, save_profile
from specview.sessions.errors import UsageError
from specview.sessions.redact import command_without_secrets
from specview.sessions.settings import NO_DRAFTER, Drafting

_FOR_ONE_RUN = ("--profile", "--save-profile", "--save", "--resume", "--dry-run")


def plan_from(args: argparse.Namespace, sweep: bool = False) -> RunPlan:
    backend, config = _backend(args), pasted_config(args)
    vllm_args = args.vllm_arguments.without(SPECULATIVE_CONFIG).words
    options = EngineOptions(
        engine=backend.name,
        model=args.model or DEFAULT_TARGET,
        max_k=args.max_k,
        concurrency=1 if sweep else args.concurrency or 1,
        dtype=args.dtype,
        raw=args.raw,
        thinking=None if args.thinking is None else args.thinking == "on",
        trust_remote_code=args.trust_remote_code,
        vllm=args.vllm,
        vllm_args=vllm_args,
    )
    if vllm_args and not backend.serves:
        raise UsageError(
            f"The arguments after -- are for vLLM, but the engine is {backend.name}: "
            + " ".join(command_without_secrets(vllm_args)),
            "Leave them out, or name your vLLM with --vllm PATH.",
        )
    prompts, sampling = prompts_from(args, options.model, sweep)
    choices = _choices(args, options, config, None if sweep else args.k)
    if args.save_profile:
        _save_profile(args.save_profile, args.given)
    return RunPlan(
        options=replace(options, drafting=choices[0]),
        choices=choices,
        prompts=prompts,
        sampling=sampling,
        max_tokens=args.max_tokens,
        system=args.system,
    )


def pasted_config(args: argparse.Namespace) -> dict[str, Any]:
    """The speculative config, which may stand before `--` or, from a pasted command, after it."""
    own = [f"{SPECULATIVE_CONFIG}={args.speculative_config or '{}'}"]
    return Arguments([*Arguments.parse(own), *args.vllm_arguments]).speculative_config()


def _backend(args: argparse.Namespace) -> Backend:
    if args.engine or args.vllm or args.vllm_arguments.words:
        return BACKENDS[args.engine or VLLM.name]
    backend = default_backend()
    has_all = all(backend.has(method.partition("=")[0]) for method in args.method)
    dry_run = getattr(args, "dry_run", False)  # planned here, perhaps to run elsewhere
    return VLLM if dry_run and not has_all else backend


def _save_profile(name: str, given: Given) -> None:
    lasting = given.without(*_FOR_ONE_RUN)
    words = lasting.without_secrets().words
    left_out = "" if words == lasting.words else ", without its secrets"
    warn(f"Saved the profile {name} in {save_profile(name, words)}{left_out}.")


def _choices(
    args: argparse.Namespace, options: EngineOptions, config: dict[str, Any], k: int | None
) -> list[Drafting]:
    """One for each --method. A pasted config's drafter belongs to that config's method."""
    pasted_method, pasted_drafter = config.pop("method", None), config.pop("model", None)
    pasted_k = config.pop("num_speculative_tokens", None)
    k = pasted_k if k is None else k
    backend, choices = BACKENDS[options.engine], []
    for text in args.method or [pasted_method or ""]:
        name, _, drafter = text.partition("=")
        name = name.strip().lower()
        if name == "none":
            choices.append(NO_DRAFTER)
            continue
        takes_one = method_named(name).drafter != "never"
        if not drafter and (takes_one or len(args.method) <= 1):
            drafter = args.drafter or ""
        if not drafter and takes_one and pasted_method in (None, name):
            drafter = pasted_drafter or ""
        if not drafter and name in ("", "draft_model") and options.model == DEFAULT_TARGET:
            name, drafter = "draft_model", DEFAULT_DRAFTER
        drafting = Drafting(name or None, drafter or None, k, config)
        if name:
            backend.check_drafting(drafting)
        if not name or k is None:
            drafting = backend.infer(replace(options, drafting=drafting))
            backend.check_drafting(drafting)
        choices.append(drafting)
    return choices
