"""Turns the options of `sweep` into its grid, refusing what cannot work."""

import argparse
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

from specview.engine.backends import BACKENDS, VLLM
from specview.engine.conductor import RunPlan
from specview.engine.live.source import EngineOptions
from specview.engine.preflight.inference import sweep_ks
from specview.engine.sweep.plan import SweepPlan, Variant, spread, with_k
from specview.engine.sweep.server import identify
from specview.engine.sweep.variants import variant_of
from specview.engine.vllm.client.address import server_addresses
from specview.inspector.cli.commands.plan import plan_from, save_as_profile
from specview.inspector.cli.commands.prompts import prompts_from
from specview.inspector.cli.commands.sweep_file import SweepFile, sweep_file
from specview.inspector.terminal.streams import warn
from specview.sessions.acceptance.catalogue import same_model
from specview.sessions.errors import UsageError
from specview.sessions.model.settings import Drafting
from specview.sessions.text.figures import joined, plural

MAX_LAUNCHES = 1000
MAX_SETTINGS = 2000
_FOR_A_LAUNCH = """
    --method --drafter -k --max-k --speculative-config --variant --engine --vllm --launcher --dtype
    --trust-remote-code --launches --fast
""".split()  # noqa: SIM905


def sweep_plan_from(args: argparse.Namespace) -> SweepPlan:
    _refuse_repeated_names("--variant", args.variant)
    _refuse_repeated_names("--url", args.url)
    typed = args.given
    file = sweep_file(args)
    if file:
        args.recording = (file.path, file.session)  # for its requests
    if args.url:
        shared, draftings, variants = _running_servers(args)
    else:
        shared, draftings, variants = _servers_to_launch(args, file)
    assert shared.options is not None
    rates = list(dict.fromkeys(chain(*args.request_rate)))
    concurrencies = args.concurrency or []
    if not concurrencies and not rates:
        concurrencies = [1]
    prompts = shared.prompts
    if args.limit:
        prompts = spread(prompts, args.limit)
    plan = SweepPlan(
        shared.options,
        draftings,
        concurrencies,
        prompts,
        shared.sampling,
        shared.max_tokens,
        args.repeats,
        args.launches or 1,
        args.fast,
        args.check_output,
        rates,
        sorted({*chain(*args.context)}),
        variants,
        list(dict.fromkeys(chain(*args.slo))),
        relaunches=args.launches is None and not args.url,
        current=file.current(shared.options.model) if file else None,
        notes=file.notes if file else (),
    )
    _check_size(plan)
    timeless = sum(prompt.arrival is None for prompt in plan.prompts)
    if "recorded" in rates and timeless:
        raise UsageError(
            f"--request-rate recorded needs arrival times, and {plural(timeless, 'prompt')} "
            f"of {len(plan.prompts):,} came without one.",
            "Give --prompts a recording of `run` or `attach --probe`, or a rate such as 4.",
        )
    if args.save_profile:
        save_as_profile(args.save_profile, typed)
    return plan


def _refuse_repeated_names(flag: str, pairs: Sequence[tuple[str | None, str]]) -> None:
    for name, count in Counter(name for name, _ in pairs).items():
        if name and count > 1:
            raise UsageError(f"{flag} has the name {name} twice.", "Give each its own name.")


def _servers_to_launch(
    args: argparse.Namespace, file: SweepFile | None
) -> tuple[RunPlan, list[Drafting], list[Variant]]:
    """What the launches share, each method at each k, and the variants."""
    has_vllm_flags = any(text.lstrip().startswith("-") or " -" in text for _, text in args.variant)
    if has_vllm_flags:
        args.engine = args.engine or VLLM.name
    shared = plan_from(args, sweep=True)
    assert shared.options is not None
    draftings: list[Drafting] = []
    for choice in shared.choices:
        if choice.method == "none":
            continue
        options = replace(shared.options, drafting=choice)
        for k in args.k or sweep_ks(options):
            drafting = BACKENDS[options.engine].settle(with_k(choice, k), options.model)
            if k and drafting not in draftings:
                draftings.append(drafting)
    if file:
        draftings = file.draftings(shared.options, draftings)
    if not draftings:
        raise UsageError(
            "There is nothing to compare with the baseline, which every sweep includes.",
            "Name a method that drafts, and a k above 0.",
        )
    variants = [variant_of(name, text, shared.options, draftings) for name, text in args.variant]
    if len(variants) == 1 and args.variant[0][1].strip():
        # A lone variant is compared with the unchanged launch.
        variants.insert(0, Variant(None, shared.options, draftings))
    if file:
        variants = file.variants(shared.options, draftings, variants)
        file.account(shared.options)
    return shared, draftings, variants


def _running_servers(args: argparse.Namespace) -> tuple[RunPlan, list[Drafting], list[Variant]]:
    """For --url: what the servers share, no drafting to launch, and a variant for each server."""
    given = args.given
    unusable = [flag for flag in _FOR_A_LAUNCH if flag in given.options]
    if given.vllm.words or given.variables:
        unusable.append("what follows --")
    if unusable:
        raise UsageError(
            f"--url measures servers as they run, so {joined(unusable)} cannot apply.",
            "Leave that out, or leave out --url to have the servers launched.",
        )
    servers = {}
    for name, url in args.url:
        addresses = server_addresses([url])
        if len(addresses) != 1:
            raise UsageError(f"--url {name or ''}= needs one URL.", "Repeat --url for each server.")
        servers[name or addresses[0].name] = addresses[0]
    if len(servers) < len(args.url):
        raise UsageError("--url has one server twice.", "Name each, as in --url a=URL --url b=URL.")
    models = {}
    if not args.dry_run:
        models = {name: identify(address).model for name, address in servers.items()}
    model = next(iter(models.values()), args.model or "")
    _warn_of_other_models(args.model or model, list(models.items()))
    thinking = None if args.thinking is None else args.thinking == "on"
    options = EngineOptions(VLLM.name, model, raw=args.raw, thinking=thinking)
    prompts, sampling = prompts_from(args, args.model or model, sweep=True)
    shared = RunPlan(options, prompts=prompts, sampling=sampling, max_tokens=args.max_tokens)
    variants = [Variant(name, options, server=address) for name, address in servers.items()]
    return shared, [], variants


def _warn_of_other_models(expected: str, models: Sequence[tuple[str, str]]) -> None:
    for name, model in models:
        if not same_model(expected, model):
            warn(f"{name} serves {model}, not {expected}. It is measured all the same.")


def _check_size(plan: SweepPlan) -> None:
    """Refuses too large a grid. The sizes are computed, since such a grid is slow even to list."""
    rivals = sum(1 + len(variant.draftings) for variant in plan.variants.values())
    launches = rivals * plan.launches
    loads = (len(plan.concurrencies) + len(plan.request_rates)) * max(len(plan.contexts), 1)
    sizes = (launches, "launches", MAX_LAUNCHES), (rivals * loads, "settings", MAX_SETTINGS)
    for count, what, limit in sizes:
        if count > limit:
            raise UsageError(
                f"That is {count:,} {what}, and the limit is {limit:,}.",
                "Give fewer values to -k, --concurrency, --request-rate, --context or --variant.",
            )
