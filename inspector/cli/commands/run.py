"""specview run: launches an engine with a drafter, and watches it live."""

import argparse
import math
from dataclasses import replace

from specview.engine.backends import BACKENDS
from specview.engine.conductor import Conductor, RunPlan
from specview.engine.drafters import bundled
from specview.engine.live.gpu_monitor import GpuMonitor
from specview.engine.live.source import EngineOptions
from specview.engine.live.steering import parse_change
from specview.inspector.cli.commands.plan import chooses_a_drafter, plan_from, save_as_profile
from specview.inspector.cli.watch import recording_feed, watch
from specview.inspector.terminal.capabilities import is_interactive
from specview.sessions.errors import SpecviewError, UsageError
from specview.sessions.model.settings import NO_DRAFTER, Drafting


def run(args: argparse.Namespace) -> int:
    headless = args.headless or not is_interactive()
    plan, options = run_plan_from(args)
    if args.dry_run:
        from specview.inspector.cli.commands.dry_run import print_launch

        print_launch(options)
        return 0
    serving = options.port is not None or options.arguments.has("--port")
    if headless and not plan.prompts and not serving:
        why = "--headless" if args.headless else "With no interactive terminal, specview"
        raise UsageError(f"{why} needs prompts to run.", "Add --prompt TEXT or --prompts FILE.")
    if args.sample is not None and not serving:
        raise UsageError("--sample picks among other clients' requests.", "Add --port 8000.")
    if args.race and (args.sample is not None or args.max_size):
        raise UsageError(
            "--race scores every position of every answer, so it takes no --sample or --max-size.",
            "Leave them out, and keep the race short.",
        )
    backend = BACKENDS[options.engine]
    backend.require_for(options)
    warnings = backend.vet(options, args.force)
    feed = recording_feed(args, options.model)
    try:
        source = backend.create(options, feed)
    except SpecviewError:
        feed.close()
        if feed.path:
            feed.path.unlink(missing_ok=True)
        raise
    for warning in warnings:
        feed.notice("warning", warning.message, warning.next_step)
    monitor = GpuMonitor(feed)
    monitor.start()
    try:
        duration = None
        if serving and not plan.prompts:
            duration = math.inf  # a server runs until the user stops it
        return watch(Conductor(source, plan), headless, duration)
    finally:
        monitor.close()


def run_plan_from(args: argparse.Namespace) -> tuple[RunPlan, EngineOptions]:
    changes = [parse_change(text) for text in args.at]
    if args.host and args.port is None:
        raise UsageError("--host needs --port.", "Add --port 8000, or leave --host out.")
    if args.max_k is not None and (args.k or 0) > args.max_k:
        raise UsageError(
            f"-k {args.k} is above --max-k {args.max_k}.", "Raise --max-k, or lower -k."
        )
    typed = args.given
    file = None
    if args.prompts:
        # This is slow to import, and a run with no prompt file starts without it.
        from specview.inspector.cli.commands.run_file import run_file

        file = run_file(args)
    model = args.model or typed.vllm.value("--model") or bundled.TARGET
    if args.race and not chooses_a_drafter(args) and bundled.drafts_for(model):
        args.drafter = bundled.NAME  # its four drafters, and n-gram
    plan = plan_from(args)
    if file:
        plan = file.with_recorded_keys(plan)
    assert plan.options
    if file:
        file.account(plan.options)
    if args.save_profile:
        save_as_profile(args.save_profile, typed)
    options = _with_residents(plan.options, plan.choices, args)
    drafting = options.drafting
    # Every --at is checked now, so that none fails in mid-answer.
    for change in sorted(changes, key=lambda change: change.after_tokens):
        drafting = change.applied_to(drafting, plan.choices)
        BACKENDS[plan.options.engine].check_drafting(drafting)
    options = replace(
        options, host=args.host, port=args.port, probabilities=not args.no_probabilities
    )
    return replace(plan, options=options, changes=changes), options


def _with_residents(
    options: EngineOptions, choices: list[Drafting], args: argparse.Namespace
) -> EngineOptions:
    """Applies --resident and --race. A race starts with no drafter in use."""
    if not (args.resident or args.race):
        return options
    residents = tuple(dict.fromkeys(choice for choice in choices if choice.method != "none"))
    if not residents:
        flag = "--race" if args.race else "--resident"
        raise UsageError(
            f"{flag} needs drafters.", "Name each, as in --method eagle3=ID --method ngram."
        )
    if args.race:
        return replace(options, residents=residents, race=True, drafting=NO_DRAFTER)
    return replace(options, residents=residents)
