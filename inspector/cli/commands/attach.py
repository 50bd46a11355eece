"""`specview attach`: watches servers that already run."""

import argparse
import math
import os
import sys
from pathlib import Path

from specview.engine.live.steering import ScheduledChange, parse_change
from specview.engine.vllm.attach.fleet import AttachOptions
from specview.engine.vllm.client.address import (
    API_KEY_VARIABLE,
    api_key,
    prometheus_address,
    server_addresses,
)
from specview.inspector import values
from specview.sessions.errors import UsageError
from specview.sessions.inputs.metrics import model_id

_YEAR = 365 * 24 * 3600
_PROMETHEUS_INTERVAL = 5.0  # seconds; its values change only as often as it scrapes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s (URL... | URL --probe DIR | --prometheus URL) [OPTIONS]"
    parser.epilog = (
        f"A server's API key is read from {API_KEY_VARIABLE}. "
        "What a server counted before specview attached is left out."
    )
    _add_servers(parser)
    _add_probe(parser.add_argument_group("on a server that has loaded `specview probe DIR`"))
    _add_timing(parser.add_argument_group("timing, in seconds"))
    _add_prompts(parser.add_argument_group("prompts"))
    values.add_capture_limits(parser.add_argument_group("a long capture, with --probe"))
    _add_output(parser.add_argument_group("output"))


def _add_servers(parser: argparse.ArgumentParser) -> None:
    add, text = parser.add_argument, values.text
    add("urls", nargs="*", type=text, metavar="URL", help="a vLLM server, as in localhost:8000")
    add("--prometheus", type=text, metavar="URL", help="read a fleet's counters from Prometheus")
    add(
        "--match",
        type=text,
        default="",
        metavar="LABELS",
        help="""select series in Prometheus, as in 'job="vllm"'""",
    )
    add(
        "--model",
        type=text,
        metavar="NAME",
        help="the model to watch (default: every model that has a drafter)",
    )
    add("--read-only", action="store_true", help="never change k, and send no prompt")


def _add_probe(group: argparse._ArgumentGroup) -> None:
    add = group.add_argument
    add(
        "--probe",
        type=values.text,
        metavar="DIR",
        help="the probe's folder; adds every client's tokens, rejected drafts and live k",
    )
    add(
        "--at",
        action="append",
        default=[],
        metavar="N:k=K",
        help="change k after N output tokens; may repeat",
    )
    add(
        "--no-probabilities",
        action="store_true",
        help="record no token probabilities, for the least overhead",
    )


def _add_timing(group: argparse._ArgumentGroup) -> None:
    add = group.add_argument
    add(
        "--interval",
        type=values.real(0.01, 3600),
        metavar="S",
        help="time between two polls (default: 1, or 5 for Prometheus)",
    )
    add(
        "--duration",
        type=values.real(0, _YEAR, above=True),
        metavar="S",
        help="stop after this long",
    )
    add(
        "--wait",
        type=values.real(0, _YEAR),
        metavar="S",
        help="wait this long for a server that is starting",
    )


def _add_prompts(group: argparse._ArgumentGroup) -> None:
    add = group.add_argument
    add(
        "--prompt",
        action="append",
        type=values.text,
        default=[],
        metavar="TEXT",
        help="a prompt to send; may repeat",
    )
    add(
        "--max-tokens",
        type=values.max_tokens,
        metavar="N",
        help="the longest answer, in tokens (default: 512)",
    )


def _add_output(group: argparse._ArgumentGroup) -> None:
    add = group.add_argument
    add("--save", type=Path, metavar="FILE", help="where to record (default: the data folder)")
    add(
        "--no-text",
        action="store_true",
        help="record only figures: no prompts, output or token ids",
    )
    add(
        "--headless",
        action="store_true",
        help="open no app; print the report at the end or on Ctrl-C",
    )


def run(args: argparse.Namespace) -> int:
    from specview.engine.conductor import Conductor, RunPlan
    from specview.engine.vllm.attach.probed import ProbedSource
    from specview.engine.vllm.attach.source import Attachment, AttachSource
    from specview.inspector.cli.watch import recording_feed, watch
    from specview.inspector.terminal.capabilities import termination_interrupts
    from specview.inspector.terminal.headless import progress
    from specview.sessions.model.settings import Prompt

    options = _attach_options(args)
    prompts = [Prompt.of(text) for text in args.prompt]
    plan = RunPlan(prompts=prompts, max_tokens=args.max_tokens, changes=_changes_of_k(args))
    feed = recording_feed(args, "attach")
    if args.probe is None:
        source: Attachment = AttachSource(options, feed)
    else:
        folder = Path(os.path.abspath(os.path.expanduser(args.probe)))
        source = ProbedSource(options, folder, not args.no_probabilities, feed)
    conductor = Conductor(source, plan)
    try:  # before the app opens, so that a wrong URL is a message in the shell
        with termination_interrupts():
            if args.wait:
                print(f"Waiting up to {args.wait:g} s for a server…", file=sys.stderr)
            source.start()
            source.wait_until_attached()
    except BaseException:
        conductor.close()
        if feed.path:
            feed.path.unlink(missing_ok=True)
        raise
    duration = args.duration
    if duration is None and not args.prompt:
        duration = math.inf  # with no last answer to end on, watch until the user stops
    return watch(
        conductor,
        headless=args.headless,
        duration=duration,
        progress=None if args.probe else progress,
    )


def _attach_options(args: argparse.Namespace) -> AttachOptions:
    servers = server_addresses(args.urls)
    if bool(servers) == bool(args.prometheus):
        raise UsageError(
            "Give either the servers' URLs or --prometheus URL.",
            "For example: specview attach localhost:8000",
        )
    if args.read_only and args.at:
        raise UsageError("--read-only never changes k, and --at would.", "Leave one of them out.")
    if args.read_only and (args.prompt or args.max_tokens):
        flag = "--prompt" if args.prompt else "--max-tokens"
        raise UsageError(
            f"--read-only sends no prompt, so it takes no {flag}.", "Leave one of them out."
        )
    if args.probe is None and (args.at or args.no_probabilities):
        flag = "--at" if args.at else "--no-probabilities"
        raise UsageError(
            f"{flag} needs the probe.", "See `specview probe --help`, and add --probe."
        )
    if args.probe is None and (args.sample is not None or args.max_size):
        flag = "--max-size" if args.max_size else "--sample"
        raise UsageError(
            f"{flag} limits the text that the probe records. Without it, only counts are kept.",
            "Leave it out, or add --probe.",
        )
    if args.probe is not None and (len(servers) != 1 or args.model or args.interval):
        raise UsageError(
            "--probe follows one server, round by round.",
            "Give one URL, and no --prometheus, --model or --interval.",
        )
    if args.prometheus and args.prompt:
        raise UsageError("Prometheus takes no prompts.", "Attach to a server's own URL.")
    if args.match and not args.prometheus:
        raise UsageError("--match selects series in Prometheus.", "Add --prometheus URL.")
    if not all(text.strip() for text in args.prompt):
        raise UsageError("A --prompt is empty.", "Give it some text.")
    default_interval = AttachOptions.interval if servers else _PROMETHEUS_INTERVAL
    return AttachOptions(
        servers,
        prometheus_address(args.prometheus) if args.prometheus else None,
        args.match,
        args.model and model_id(args.model),
        args.interval or default_interval,
        wait=AttachOptions.wait if args.wait is None else args.wait,
        api_key=api_key() if servers else None,
        read_only=args.read_only,
    )


def _changes_of_k(args: argparse.Namespace) -> list[ScheduledChange]:
    changes = [parse_change(text) for text in args.at]
    if any(change.method or change.drafter for change in changes):
        raise UsageError("On a server that runs, only k can change.", "Write it as --at 40:k=2.")
    return changes
