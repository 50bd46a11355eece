"""specview run"""

import argparse
import math
from dataclasses import replace
from typing import TYPE_CHECKING

from specview.inspector.commands.options import add_run_arguments, whole
from specview.sessions.errors import SpecviewError, UsageError

if TYPE_CHECKING:
    from specview.engine.conductor import RunPlan
    from specview.engine.feed import Feed
    from specview.engine.source import EngineOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser)
    add = parser.add_argument_group("while it runs").add_argument
    add(
        "--at",
        action="append",
        default=[],
        metavar="N:CHANGE",
        help="once N tokens are out: 40:k=2, or 40:method=eagle3,drafter=ID,k=3; may repeat",
    )
    add("--port", type=whole(1, 65535), help="also serve vLLM's OpenAI API there")
    add("--host", help="the address for --port (default: 127.0.0.1)")
    add("--no-probabilities", action="store_true", help="leave them out, for the least overhead")


def run(args: argparse.Namespace) -> int:
    from specview.engine.backends import create_source
    from specview.engine.conductor import Conductor
    from specview.engine.feed import Feed
    from specview.engine.gpus.monitor import GpuMonitor
    from specview.inspector.terminal import is_interactive
    from specview.inspector.watch import watch
    from specview.sessions.recording.writer import Recorder

    headless = args.headless or not is_interactive()
    plan, options = _plan(args)
    serving = options.port is not None or any(w.startswith("--port") for w in options.vllm_args)
    if headless and not plan.prompts and not serving:
        why = "--headless" if args.headless else "With no interactive terminal, specview"
        raise UsageError(f"{why} needs prompts to run.", "Add --prompt TEXT or --prompts FILE.")
    warnings = _check(options, args.force)
    feed = Feed(Recorder.create(args.save, options.model, redact=args.no_text))
    try:
        source = create_source(options, feed)
    except SpecviewError:
        _discard(feed)
        raise
    for warning in warnings:
        feed.notice("warning", warning.message, warning.next_step)
    monitor = GpuMonitor(feed)
    monitor.start()
    try:
        open_ended = serving and not plan.prompts
        return watch(Conductor(source, plan), headless, math.inf if open_ended else None)
    finally:
        monitor.close()


def _plan(args: argparse.Namespace) -> "tuple[RunPlan, EngineOptions]":
    from specview.engine.script import parse_change
    from specview.inspector.commands.plan import check_drafting, plan_from

    changes = [parse_change(text) for text in args.at]
    if args.host and args.port is None:
        raise UsageError("--host needs --port.", "Add --port 8000, or leave --host out.")
    if args.max_k is not None and (args.k or 0) > args.max_k:
        raise UsageError(
            f"-k {args.k} is above --max-k {args.max_k}.", "Raise --max-k, or lower -k."
        )
    plan = plan_from(args)
    assert plan.options
    drafting = plan.options.drafting
    for change in sorted(changes, key=lambda change: change.after_tokens):
        drafting = change.applied_to(drafting, plan.choices)
        check_drafting(drafting, plan.options.engine)
    options = replace(
        plan.options, host=args.host, port=args.port, probabilities=not args.no_probabilities
    )
    return replace(plan, options=options, changes=changes), options


def _check(options: "EngineOptions", force: bool) -> list[SpecviewError]:
    """Raises what is certain to fail, and returns the rest."""
    from specview.engine.backends import BACKENDS

    BACKENDS[options.engine].require(options.vllm)
    problems = BACKENDS[options.engine].check(options)
    certain = next((problem for problem in problems if problem.certain), None)
    if certain and not force:
        raise SpecviewError(certain.message, f"{certain.next_step} --force launches anyway.")
    return [SpecviewError(problem.message, problem.next_step) for problem in problems]


def _discard(feed: "Feed") -> None:
    feed.close()
    if feed.path:
        feed.path.unlink(missing_ok=True)
