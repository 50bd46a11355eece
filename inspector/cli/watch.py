"""Runs a live source to its end, in the app or headless."""

import math
import sys
import time
from collections.abc import Callable

from specview.engine.conductor import Conductor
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
from specview.sessions.model import events as ev
from specview.sessions.model.session import Session
from specview.sessions.speed.sweep_command import LiveStart
from specview.sessions.store.redact import HIDDEN
from specview.sessions.text.figures import clock, percent

Progress = Callable[[Session], str]

_PROGRESS_SECONDS = 10.0
_RECORDS_CLIENTS = "Recording other clients' prompts and answers. --no-text keeps figures alone."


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
    conductor.start()  # first: the engine loads while Textual is imported
    from specview.inspector.screens.app import show
    from specview.inspector.screens.watching.live import LiveScreen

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
    from specview.engine.vllm.command import behaviour_variables

    options = conductor.plan.options
    if options is None:
        return None
    shown = behaviour_variables(options.variables, also=options.env)
    return LiveStart(options.vllm, options.launcher, dict.fromkeys(options.env, HIDDEN) | shown)


def _run_headless(conductor: Conductor, duration: float | None, progress: Progress | None) -> int:
    from specview.sessions.report.recap import has_prompts
    from specview.sessions.report.recording import report_document

    console, session = stdout(), conductor.session
    printer = StreamPrinter(console, preferred_palette())
    interrupted, step = False, ""

    def is_news(event: ev.Event) -> bool:
        nonlocal step
        if not isinstance(event, ev.Stage):
            step = "" if isinstance(event, ev.LaunchStarted) else step
            return True
        before, step = step, event.detail
        return not event.fraction and step != before

    def catch_up(wait: float = 0) -> None:
        events = conductor.pump(wait)
        printer.catch_up(session)
        for event in filter(is_news, events):
            _narrate(event, printer)
            if isinstance(event, ev.LaunchReady) and conductor.records_clients_text:
                _say(_RECORDS_CLIENTS, printer)

    conductor.start()
    deadline, progress_at = time.monotonic() + (duration or 0), time.monotonic()
    try:
        while conductor.busy or (time.monotonic() < deadline and not _gave_up(session)):
            catch_up(0.1)
            if time.monotonic() - progress_at >= _PROGRESS_SECONDS:
                progress_at = time.monotonic()
                if line := _still_loading(conductor) or (progress and progress(session)):
                    _say(line, printer)
    except KeyboardInterrupt:
        interrupted = duration != math.inf  # an open-ended watch can end no other way
    conductor.close()
    catch_up()
    for change in conductor.steering.script if session.tokens else ():
        warn(f"--at {change.after_tokens} was never reached.")
    if session.segments:
        console.print()
        is_kept = conductor.feed.path and conductor.feed.records_text and has_prompts(session)
        prompts_file = str(conductor.feed.path) if is_kept else ""
        report = report_document(session, prompts_file=prompts_file, live=_live_start(conductor))
        print_result(report, console)
    if interrupted:
        raise KeyboardInterrupt
    return int(any(notice.level == "error" for notice in session.notices))


def _gave_up(session: Session) -> bool:
    launch = session.launch
    return bool(launch and launch.ended and launch.ended.reason in ("failed", "died"))


def _still_loading(conductor: Conductor) -> str:
    since, stage = conductor.session.loading_since, conductor.session.stage
    if since is None:
        return ""
    done = f" {percent(stage.fraction)}" if stage and stage.fraction is not None else ""
    return f"  {stage.stage if stage else 'start'}{done}, {clock(conductor.feed.now() - since)}"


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
    say(news) if isinstance(news, str) else tell(news)


def _settle_recording(conductor: Conductor) -> None:
    path = conductor.feed.path
    for event in conductor.pump():
        if isinstance(event, ev.Notice) and event.level == "error":
            tell(event)
    if path and not conductor.session.launches:  # refused before anything started
        path.unlink(missing_ok=True)
    elif path:
        say(f"Recorded in {path}")
