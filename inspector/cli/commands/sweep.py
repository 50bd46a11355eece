"""`specview sweep`: plans it, runs it in the app or headless, and prints the results."""

import argparse
import shlex
import time
from dataclasses import asdict
from pathlib import Path

from msgspec.structs import replace

from specview.engine.live.feed import Feed
from specview.engine.sweep import resume
from specview.engine.sweep.plan import SweepPlan
from specview.engine.sweep.runner import Sweep
from specview.engine.sweep.state import SweepState
from specview.engine.sweep.vetting import vet
from specview.inspector.cli.commands.dry_run import preflight
from specview.inspector.cli.commands.sweep_plan import sweep_plan_from
from specview.inspector.terminal.capabilities import is_interactive, termination_interrupts
from specview.inspector.terminal.streams import (
    print_document,
    print_json,
    print_result,
    say,
    tell,
    warn,
)
from specview.inspector.terminal.sweep.data import outcome_json, plan_json
from specview.inspector.terminal.sweep.plan import plan_document
from specview.inspector.terminal.sweep.progress import progress_words
from specview.sessions.errors import INTERRUPTED, SpecviewError, UsageError
from specview.sessions.model.events import Event, Notice
from specview.sessions.model.session import Session
from specview.sessions.report.recording import report_document
from specview.sessions.store.writer import Recorder

_QUIET_SECONDS = 30  # between two lines about the same step


def run(args: argparse.Namespace) -> int:
    plan = sweep_plan_from(args)
    path = _path_to_resume(args, plan)
    earlier = resume.read_earlier(path, plan, warn) if path else Session()
    state = SweepState(plan, earlier)
    if args.dry_run:
        if not args.json:
            print_document(plan_document(plan, state))
        problems = preflight(map(plan.options_for, plan.launched))
        if args.json:
            print_json(plan_json(plan, state) | {"preflight": list(map(asdict, problems))})
        return 0
    if plan.launched:
        plan.backend.require_for(plan.options)
    if path:
        resume.check_installation(path, plan, earlier)
    if path and not state.jobs:
        say(f"Nothing is left to measure: the results are those recorded in {path}.")
    left_out = vet(plan, warn, force=args.force) if state.jobs else {}
    if path:
        feed = resume.reopen(path, earlier)
        say(f"Resuming {feed.path}")
    else:
        feed = Feed(Recorder.create(args.save, resume.recording_name(plan), redact=args.no_text))
        say(f"Recording to {feed.path}")
    sweep = Sweep(plan, feed, earlier, left_out=left_out)
    _follow(sweep, feed, headless=args.headless or args.json or not is_interactive())
    return _report(sweep, feed, args)


def _path_to_resume(args: argparse.Namespace, plan: SweepPlan) -> Path | None:
    if isinstance(args.resume, Path):
        if args.save and args.save.resolve() != args.resume.resolve():
            raise UsageError("A resumed sweep goes on in its own file.", "Leave out --save.")
        return args.resume
    if args.resume and args.save:  # a job that may be restarted gives both from its first run
        return args.save if resume.holds_recording(args.save) else None
    if args.resume:
        return resume.latest_recording(plan)
    if args.save and not args.dry_run and resume.holds_recording(args.save):
        raise SpecviewError(
            f"{args.save} already exists, and a recording never overwrites a file.",
            "To measure anew, give --save another name or remove that file. "
            "To go on with the sweep in it, add --resume.",
        )
    return None


def _follow(sweep: Sweep, feed: Feed, *, headless: bool) -> None:
    """Runs the sweep until it ends or is interrupted, and prints its notices."""
    shown_in_app: list[Event] = []
    told: set[Notice] = set()
    try:
        if headless:
            with termination_interrupts():
                sweep.start()
                _tell_progress(sweep, feed, told)
        else:
            from specview.inspector.screens.app import show
            from specview.inspector.screens.sweep import SweepScreen

            screen = SweepScreen(sweep, feed)
            show(screen)
            shown_in_app += screen.notices
    except KeyboardInterrupt:
        say("Stopping the engine.")
    finally:
        sweep.close()
        feed.close()
    _tell_notices(shown_in_app + feed.drain(), told)


def _tell_progress(sweep: Sweep, feed: Feed, told: set[Notice]) -> None:
    last_step: object = None
    printed_at = 0.0
    while not sweep.wait(0.25):
        _tell_notices(feed.drain(), told)
        progress = sweep.progress
        step = (
            progress.launch,
            progress.setting,
            progress.activity,
            progress.detail.partition(" ")[0],
        )
        is_due = step != last_step or time.monotonic() - printed_at > _QUIET_SECONDS
        if progress.setting and is_due:
            last_step = step
            printed_at = time.monotonic()
            say(" · ".join(filter(None, progress_words(sweep.plan, progress))))


def _tell_notices(events: list[Event], told: set[Notice]) -> None:
    """Prints each distinct notice once, since a refused prompt is refused in every pass."""
    for event in events:
        if not isinstance(event, Notice):
            continue
        timeless = replace(event, t=0)
        if timeless not in told:
            told.add(timeless)
            tell(event)


def _tell_untold_failures(sweep: Sweep) -> None:
    """Prints why settings failed, where there is no report to say so."""
    told = {notice.message for notice in sweep.session.notices}
    for row in sweep.outcome.rows:
        if row.failure and row.failure.message not in told:
            told.add(row.failure.message)
            tell(Notice(0, "error", row.failure.message, row.failure.next_step, row.failure.detail))


def _report(sweep: Sweep, feed: Feed, args: argparse.Namespace) -> int:
    """Prints the results and what to do next. Returns the exit status."""
    outcome = sweep.outcome
    if args.json:
        print_json(outcome_json(sweep.plan, outcome, sweep.session, feed.path))
    elif any(row.measured for row in outcome.rows):
        print_result(report_document(sweep.session))
    elif not sweep.error:
        _tell_untold_failures(sweep)
    if sweep.error:
        raise sweep.error
    again = "run the same command"
    if not args.resume:
        again += " with --resume"
        if not args.save:
            again += f" {shlex.quote(str(feed.path))}"
    if not outcome.complete:
        say(f"The sweep was stopped early. To go on, {again}")
        return INTERRUPTED
    if not outcome.has_result:
        next_step = f"Fix the cause above, then {again}"
        if not outcome.failures:  # resuming would find nothing to measure
            next_step = outcome.decisions[0].lacks
        raise SpecviewError("No setting could be compared with its baseline.", next_step)
    if outcome.failures:
        say(f"To try the failed settings again, {again}")
    return 1 if feed.recording_failed else 0
