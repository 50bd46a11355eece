"""Runs a live source to its end, in the app or headless."""

import argparse
import math
import sys
import time
from collections.abc import Callable
from dataclasses import replace

from specview.engine.conductor import Conductor
from specview.engine.live.feed import Feed
from specview.inspector.cli.imports import collector_paused
from specview.inspector.terminal.capabilities import preferred_palette, termination_interrupts
from specview.inspector.terminal.headless import StreamPrinter
from specview.inspector.terminal.streams import (
    print_document,
    print_result,
    say,
    stdout,
    tell,
    warn,
)
from specview.sessions.errors import UsageError
from specview.sessions.model import events as ev
from specview.sessions.model.session import Session
from specview.sessions.model.settings import NO_DRAFTER
from specview.sessions.speed.sweep_command import LiveStart
from specview.sessions.store.redact import HIDDEN, command_without_secrets
from specview.sessions.store.writer import Recorder
from specview.sessions.text.figures import clock, percent

Progress = Callable[[Session], str]

_PROGRESS_SECONDS = 10.0
_RECORDS_CLIENTS = "Recording other clients' prompts and answers. --no-text keeps figures alone."


def recording_feed(args: argparse.Namespace, name: str) -> Feed:
    """Starts the recording that --save, --no-text, --sample and --max-size ask for."""
    if args.no_text and args.sample is not None:
        raise UsageError(
            "--sample keeps the text of some requests, and --no-text of none.", "Give only one."
        )
    recorder = Recorder.create(args.save, name, redact=args.no_text, max_bytes=args.max_size)
    return Feed(recorder, sample=1.0 if args.sample is None else args.sample)


def watch(
    conductor: Conductor,
    headless: bool,
    duration: float | None = None,
    progress: Progress | None = None,
) -> int:
    """Starts and closes the conductor. Returns the exit status.

    It ends after `duration` seconds if that is given; else with the last answer when headless.
    """
    with termination_interrupts():
        try:
            if headless:
                return _run_headless(conductor, duration, progress)
            status = _run_app(conductor, duration)
        finally:
            conductor.close()
            _settle_recording(conductor)
    _print_recap(conductor)
    return status


def _run_app(conductor: Conductor, duration: float | None) -> int:
    with collector_paused():
        from specview.inspector.screens.app import show
        from specview.inspector.screens.watching.live import LiveScreen

    conductor.start()  # after the imports, which the engine's threads would slow down
    show(LiveScreen(conductor, duration))
    session = conductor.session
    if any(launch.ready for launch in session.launches.values()):
        return 0
    errors = [notice for notice in session.notices if notice.level == "error"]
    if errors:
        tell(errors[-1])  # the screen that showed it is gone
    return 1 if errors else 0


def _print_recap(conductor: Conductor) -> None:
    from specview.sessions.report.recap import recap

    if path := conductor.feed.path:
        has_text = conductor.feed.records_text
        print_document(recap(conductor.session, str(path), has_text, _live_start(conductor)))


def _live_start(conductor: Conductor) -> LiveStart | None:
    """How this run started its engine, for the sweep that is offered next."""
    from specview.engine.backends import BACKENDS
    from specview.engine.vllm import harmless
    from specview.engine.vllm.command import behaviour_variables, deploy_command

    options = conductor.plan.options
    if options is None:
        return None
    shown = behaviour_variables(options.variables, also=options.env)
    # A sweep takes the harmless flags from the recording, so only the others are typed again.
    flags = ["--trust-remote-code"] if options.trust_remote_code else []
    for argument in options.arguments.without("--host", "--port", "--uds"):
        _, untaken = harmless.harmless_part(argument)
        if untaken and command_without_secrets(argument.words) == argument.words:
            flags += argument.words
    return LiveStart(
        options.vllm,
        options.launcher,
        dict.fromkeys(options.env, HIDDEN) | shown,
        flags if BACKENDS[options.engine].serves else [],
        [name for name, value in shown.items() if not harmless.is_harmless_variable(name, value)],
        deploy_command(replace(options, drafting=NO_DRAFTER)) if options.wrapper else "",
    )


def _run_headless(conductor: Conductor, duration: float | None, progress: Progress | None) -> int:
    from specview.sessions.report.recap import has_prompts
    from specview.sessions.report.recording import report_document

    console, session = stdout(), conductor.session
    printer = StreamPrinter(console, preferred_palette())
    interrupted = False
    stage_detail = ""

    def is_news(event: ev.Event) -> bool:
        """False for a loading stage that only repeats the last one or updates its progress."""
        nonlocal stage_detail
        if isinstance(event, ev.LaunchStarted):
            stage_detail = ""
        if not isinstance(event, ev.Stage):
            return True
        changed = event.detail != stage_detail
        stage_detail = event.detail
        return changed and not event.fraction

    def catch_up(wait: float = 0) -> None:
        events = conductor.pump(wait)
        printer.catch_up(session)
        for event in filter(is_news, events):
            _narrate(event, printer)
            if isinstance(event, ev.LaunchReady) and conductor.records_clients_text:
                _say(_RECORDS_CLIENTS, printer)

    conductor.start()
    progress_at = time.monotonic()
    deadline = progress_at + (duration or 0)
    try:
        while conductor.busy or (time.monotonic() < deadline and not _gave_up(session)):
            catch_up(0.1)
            if time.monotonic() - progress_at >= _PROGRESS_SECONDS:
                progress_at = time.monotonic()
                line = _still_loading(conductor)
                if not line and progress:
                    line = progress(session)
                if line:
                    _say(line, printer)
    except KeyboardInterrupt:
        interrupted = duration != math.inf  # an open-ended watch can end no other way
    conductor.close()
    catch_up()
    if session.tokens:
        for change in conductor.steering.script:
            warn(f"--at {change.after_tokens} was never reached.")
    if session.segments:
        console.print()
        prompts_file = ""
        if conductor.feed.path and conductor.feed.records_text and has_prompts(session):
            prompts_file = str(conductor.feed.path)
        report = report_document(session, prompts_file=prompts_file, live=_live_start(conductor))
        print_result(report, console)
    if interrupted:
        raise KeyboardInterrupt
    return int(any(notice.level == "error" for notice in session.notices))


def _gave_up(session: Session) -> bool:
    launch = session.launch
    return bool(launch and launch.ended and launch.ended.reason in ("failed", "died"))


def _still_loading(conductor: Conductor) -> str:
    """A line with the loading stage and the time so far, or "" if nothing is loading."""
    since = conductor.session.loading_since
    if since is None:
        return ""
    stage = conductor.session.stage
    words = stage.stage if stage else "start"
    if stage and stage.fraction is not None:
        words += f" {percent(stage.fraction)}"
    return f"  {words}, {clock(conductor.feed.now() - since)}"


def _narrate(event: ev.Event, printer: StreamPrinter) -> None:
    match event:
        case ev.LaunchStarted() if event.engine != "attach":
            _say(f"Starting {event.model} on {event.engine}, {event.drafting.label}", printer)
        case ev.Stage():
            _say(f"  {event.stage}: {event.detail}".removesuffix(": "), printer)
        case ev.LaunchReady() if "serving" in event.details:
            _say(f"Serving {event.details['serving']}", printer)
        case ev.Notice():
            _say(event, printer)


def _say(news: str | ev.Notice, printer: StreamPrinter) -> None:
    if printer.mid_answer and sys.stdout.isatty() and sys.stderr.isatty():
        say("")  # the answer's line is open on the same terminal
    if isinstance(news, str):
        say(news)
    else:
        tell(news)


def _settle_recording(conductor: Conductor) -> None:
    """Prints any last errors, then names the recording, or deletes it if it holds no launch."""
    path = conductor.feed.path
    for event in conductor.pump():
        if isinstance(event, ev.Notice) and event.level == "error":
            tell(event)
    if path and not conductor.session.launches:  # refused before anything started
        path.unlink(missing_ok=True)
    elif path:
        say(f"Recorded in {path}")
