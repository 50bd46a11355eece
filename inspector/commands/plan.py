"""Turns the options of `run` and `sweep` into a plan, refusing what cannot work."""

import argparse
import difflib
import json
import re
from dataclasses import replace
from typing import Any

from specview.engine.backends import BACKENDS
from specview.engine.builtin.defaults import DEFAULT_DRAFTER, DEFAULT_TARGET
from specview.engine.conductor import RunPlan, with_system
from specview.engine.methods import METHODS, method_named
from specview.engine.source import EngineOptions
from specview.engine.vllm.program import find_vllm
from specview.inspector.printing.streams import warn
from specview.inspector.profiles import save_profile, without_secrets
from specview.sessions.errors import SpecviewError, UsageError
from specview.sessions.prompts import bundled_prompts, read_prompts
from specview.sessions.settings import MAX_K, NO_DRAFTER, Drafting, Prompt, Sampling

_CONFIG_FLAGS = ("--speculative-config", "--speculative_config", "-sc")
# Left out of a profile; true for those that take a value.
_FOR_ONE_RUN = {"--save-profile": True, "--save": True, "--resume": True, "--dry-run": False}
_CONFIG_EXAMPLE = """Write it as '{"method": "ngram", "num_speculative_tokens": 4}', in quotes."""


def plan_from(args: argparse.Namespace, sweep: bool = False) -> RunPlan:
    config, vllm_args = _speculative_config(args)
    options = EngineOptions(
        engine=_engine(args),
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
    if options.engine == "torch" and vllm_args:
        raise UsageError(
            f"The arguments after -- are for vLLM, but the engine is torch: {' '.join(vllm_args)}",
            "Leave them out, or name your vLLM with --vllm PATH.",
        )
    prompts = _prompts(args, sweep)
    choices = _choices(args, options, config, None if sweep else args.k)
    if args.save_profile:
        _save_profile(args)
    return RunPlan(
        options=replace(options, drafting=choices[0]),
        choices=choices,
        prompts=prompts,
        sampling=Sampling(args.temperature, args.top_p, args.seed),
        max_tokens=args.max_tokens,
        system=args.system,
    )


def check_drafting(drafting: Drafting, engine: str) -> None:
    name = drafting.method or ""
    if name not in METHODS and (engine == "torch" or not re.fullmatch(r"\w+", name, re.ASCII)):
        close = difflib.get_close_matches(name, METHODS, 1)
        advice = f"Did you mean {close[0]}?" if close else f"Use one of {', '.join(METHODS)}."
        raise UsageError(f"Unknown method '{name}'.", advice)
    method = method_named(name)
    if engine == "torch" and not method.builtin:
        builtin = ", ".join(m.name for m in METHODS.values() if m.builtin)
        raise UsageError(
            f"{name} needs vLLM; the built-in torch engine has {builtin}.",
            "Put vllm on PATH or pass --vllm PATH, or pick one of those methods.",
        )
    if method.lacks_drafter(drafting.drafter):
        raise UsageError(f"{name} needs a drafter.", "Add --drafter ID: a hub id or a folder.")
    if method.drafter == "never" and drafting.drafter:
        raise UsageError(f"{name} takes no drafter.", "Leave it out, or pick another method.")


def _engine(args: argparse.Namespace) -> str:
    needs_vllm = any(not method_named(m.partition("=")[0]).builtin for m in args.method)
    dry_run = getattr(args, "dry_run", False)  # planned here, perhaps to run elsewhere
    if args.engine or args.vllm or args.vllm_args or (dry_run and needs_vllm):
        return args.engine or "vllm"
    try:
        find_vllm(None)
    except SpecviewError:
        return "torch"
    return "vllm"


def _save_profile(args: argparse.Namespace) -> None:
    if args.profile:
        raise UsageError("A profile cannot build on another.", "Give its options in full.")
    kept, words = [], iter(args.argv[1:])
    for word in words:
        flag, equals, _ = word.partition("=")
        if flag not in _FOR_ONE_RUN:
            kept.append(word)
        elif _FOR_ONE_RUN[flag] and not equals:
            next(words, None)
    path = save_profile(args.save_profile, kept)
    left_out = ", without its secrets" if without_secrets(kept) != kept else ""
    warn(f"Saved the profile {args.save_profile} in {path}{left_out}.")


def _prompts(args: argparse.Namespace, sweep: bool) -> list[Prompt]:
    if not all(text.strip() for text in args.prompt):
        raise UsageError("--prompt is empty.", "Give it some text.")
    prompts = [Prompt.of(text) for text in args.prompt]
    if args.prompts:
        prompts += read_prompts(args.prompts, args.prompt_field, warn)
    if sweep and not prompts:
        prompts = bundled_prompts()
    return [with_system(prompt, args.system) for prompt in prompts]


def _choices(
    args: argparse.Namespace, options: EngineOptions, config: dict[str, Any], k: int | None
) -> list[Drafting]:
    """One for each --method. A pasted config's drafter belongs to that config's method."""
    pasted_method, pasted_drafter = config.pop("method", None), config.pop("model", None)
    pasted_k = config.pop("num_speculative_tokens", None)
    k = pasted_k if k is None else k
    choices = []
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
            check_drafting(drafting, options.engine)
        if not name or k is None:
            drafting = BACKENDS[options.engine].infer(replace(options, drafting=drafting))
            check_drafting(drafting, options.engine)
        choices.append(drafting)
    return choices


def _speculative_config(args: argparse.Namespace) -> tuple[dict[str, Any], tuple[str, ...]]:
    """Also takes it out of vLLM's arguments, where it arrives with a pasted command."""
    config = _parse_config(args.speculative_config or "{}")
    rest, words = [], iter(args.vllm_args)
    for word in words:
        flag, equals, value = word.partition("=")
        flag, dot, key = flag.partition(".")
        if flag not in _CONFIG_FLAGS:
            rest.append(word)
            continue
        value = value if equals else next(words, "")
        config |= {key.replace("-", "_"): _json_or_text(value)} if dot else _parse_config(value)
    _check_config(config)
    return config, tuple(rest)


def _parse_config(text: str) -> dict[str, Any]:
    config = _json_or_text(text)
    if not isinstance(config, dict):
        raise UsageError(f"--speculative-config is not a JSON object: {text[:80]}", _CONFIG_EXAMPLE)
    return config


def _json_or_text(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _check_config(config: dict[str, Any]) -> None:
    for key in ("method", "model"):
        if not isinstance(config.get(key) or "", str):
            raise UsageError(f"In --speculative-config, {key} must be a string.", _CONFIG_EXAMPLE)
    k = config.get("num_speculative_tokens")
    if k is not None and (type(k) is not int or not 0 <= k <= MAX_K):
        raise UsageError(
            f"In --speculative-config, num_speculative_tokens is out of range: {k}.",
            f"Use a whole number from 0 to {MAX_K}.",
        )
