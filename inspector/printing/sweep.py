"""A sweep without the app: its plan, its progress and its results."""

import time
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.text import Text

from specview.engine.feed import Feed
from specview.engine.sweep.outcome import Outcome
from specview.engine.sweep.plan import SweepPlan
from specview.engine.sweep.runner import Sweep
from specview.engine.sweep.state import Job
from specview.inspector.printing import sweep_pictures as pictures
from specview.inspector.printing import sweep_words as words
from specview.inspector.printing.page import Page
from specview.inspector.printing.streams import say, tell
from specview.inspector.terminal import preferred_palette
from specview.sessions.events import Event, Notice
from specview.sessions.figures import plural
from specview.sessions.session import Session
from specview.sessions.text import one_line

_PROMPTS_LISTED = 200
_QUIET_SECONDS = 30  # between two lines about the same step


def print_plan(console: Console, plan: SweepPlan, jobs: Sequence[Job], undecided: int) -> None:
    page = Page(console)
    page.heading("Prompts", f"{len(plan.prompts):,}")
    rows = [
        (str(number), one_line(prompt.category or "", 20), one_line(prompt.text, 200))
        for number, prompt in enumerate(plan.prompts[:_PROMPTS_LISTED], 1)
    ]
    page.table(("", "category", "prompt"), rows, "><<")
    if (more := len(plan.prompts) - _PROMPTS_LISTED) > 0:
        page.say(f"and {more:,} more; --json lists them all, and --limit takes fewer")
    page.heading("Launches", f"{len(jobs)}, {plan.options.engine}")
    for number, job in enumerate(jobs, 1):
        passes = f"{len(job.repeats)} timed pass{'' if len(job.repeats) == 1 else 'es'}"
        check = ", output check" if job.check_output else ""
        page.say(f"{plan.name(job.setting)}: {passes}{check}", f"{number:>2}  ")
        if command := plan.command(job.setting):
            console.print(Text(f"      {one_line(command)}", "dim"), soft_wrap=True)
    if undecided:
        page.say(f"Then up to {plural(undecided, 'more setting')}, to confirm the advisor's picks.")
    for caution in words.batch_cautions(plan):
        page.say(caution)


def follow(sweep: Sweep, feed: Feed) -> None:
    """Tells of progress and trouble on standard error, until the sweep has finished."""
    said: object = None
    said_at = 0.0
    while not sweep.wait(0.25):
        print_notices(feed.drain())
        progress = sweep.progress
        step = (progress.launch, progress.activity, progress.detail.partition(" ")[0])
        if progress.setting and (step != said or time.monotonic() - said_at > _QUIET_SECONDS):
            said, said_at = step, time.monotonic()
            parts = (words.progress_words(sweep.plan, progress), words.time_left_words(progress))
            say(" · ".join(filter(None, parts)))
    print_notices(feed.drain())


def print_notices(events: Iterable[Event]) -> None:
    for event in events:
        if isinstance(event, Notice):
            tell(event)


def print_outcome(console: Console, outcome: Outcome, session: Session) -> None:
    """Ends on the verdict, so that it is what stays on the terminal."""
    page, palette = Page(console), preferred_palette()
    for concurrency in outcome.plan.concurrencies:
        page.heading("Acceptance and speed-up", f"concurrency {concurrency}, measure: fair speed")
        console.print(pictures.heatmap(outcome, concurrency, page.width, palette))
        console.print(pictures.heatmap_key(palette))
        if chart := pictures.speedup_chart(outcome, concurrency, min(page.width, 80), 14, palette):
            page.heading("Speed-up against k", f"concurrency {concurrency}")
            console.print(chart, soft_wrap=True)
        if tables := pictures.category_table(outcome, concurrency, page.width, palette):
            page.heading("By category", "speed-up, acceptance rate")
            console.print(*tables)
    for title, lines in (
        ("Details", list(words.detail_lines(outcome, palette))),
        ("Findings", list(words.finding_lines(session, palette))),
    ):
        if lines:
            page.heading(title)
        for line in lines:
            page.say(line, indent=0)
    if outcome.winners:
        page.heading("Verdict")
    commands = {one_line(one.command) for one in (*outcome.winners, outcome.schedule) if one}
    for line in words.verdict_lines(outcome, palette):
        if line.plain in commands:
            console.print(line, soft_wrap=True)
        else:
            page.say(line, indent=0)
