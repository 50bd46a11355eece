"""A sweep without the app: its plan and its result."""

import math
from collections.abc import Iterable, Iterator
from itertools import chain

from rich.console import Console
from rich.text import Text

from specview.engine.sweep.plan import SweepPlan
from specview.engine.sweep.record import batch_cautions
from specview.engine.sweep.state import Job, Pass, SweepState
from specview.engine.sweep.traffic import arrivals
from specview.inspector.printing.page import Page
from specview.inspector.printing.sweep import pictures, words
from specview.inspector.printing.sweep.pictures import Section
from specview.inspector.printing.sweep.tables import latency_table, speed_table
from specview.inspector.terminal import preferred_palette
from specview.sessions.analysis.speed.conclusion import statements
from specview.sessions.analysis.speed.outcome import Outcome
from specview.sessions.drawing.palette import Palette
from specview.sessions.figures import clock, plural
from specview.sessions.prompts.body import is_idle
from specview.sessions.session import Session
from specview.sessions.settings import LoadLevel, Prompt
from specview.sessions.text import one_line

_PROMPTS_LISTED = 200
_LINES_SPARED = 2  # for the shell's prompt


def print_plan(console: Console, plan: SweepPlan, state: SweepState) -> None:
    page, jobs, undecided = Page(console), state.jobs, state.undecided
    page.heading("Prompts", f"{len(plan.prompts):,}")
    rows = [
        (
            str(number),
            one_line(prompt.category or "", 20),
            one_line(" ".join(filter(None, (_with(prompt), prompt.text))), 200),
        )
        for number, prompt in enumerate(plan.prompts[:_PROMPTS_LISTED], 1)
    ]
    page.table(("", "category", "prompt"), rows, "><<")
    if (more := len(plan.prompts) - _PROMPTS_LISTED) > 0:
        page.say(f"and {more:,} more; --json lists them all, and --limit takes fewer")
    page.heading("Servers" if plan.servers else "Launches", plan.options.engine)
    for name, address in plan.servers.items():
        page.say(f"{name}: {address.root}")
    for number, job in enumerate(() if plan.servers else jobs, 1):
        page.say(_launch_words(plan, job), f"{number:>2}  ")
        if command := plan.launch_command(job[0].setting):
            console.print(Text(f"      {one_line(command)}", "dim"), soft_wrap=True)
    page.gap()
    settings = {one.setting for job in jobs for one in job}
    launches = "No launch" if plan.servers else f"{len(jobs):,} launch{'es' * (len(jobs) != 1)}"
    page.say(f"{launches}: {plural(len(settings), 'setting')}, {_passes(chain(*jobs))}.")
    if undecided:
        page.say(f"Then up to {plural(undecided, 'more setting')}, to confirm the advisor's picks.")
    if jobs and state.relaunches_left:
        page.say(
            f"If a decision is close, up to {state.relaunches_left:,} more launches follow, of the "
            "baseline and the settings on which it hangs. --launches 1 rules them out."
        )
    for rate in plan.request_rates:
        seconds = arrivals(plan.prompts, rate, 0)[-1][0]
        page.say(f"At {LoadLevel(None, rate).label}, a pass's arrivals take {clock(seconds)}.")
    for caution in batch_cautions(plan):
        page.say(caution)


def _launch_words(plan: SweepPlan, job: Job) -> str:
    first, loads = job[0].setting, list(dict.fromkeys(one.setting.load for one in job))
    check = ", output check" if any(one.check_output for one in job) else ""
    if len(loads) == 1:
        return f"{plan.name(first)}: {_passes(job)}{check}"
    where = "; ".join(load.label for load in loads)
    return f"{plan.rival_name(first)}: {_passes(job)}{check}, at {where}"


def _passes(job: Iterable[Pass]) -> str:
    count = sum(one.repeat is not None for one in job)
    return f"{count:,} timed pass{'es' * (count != 1)}"


def _with(prompt: Prompt) -> str:
    """What a request has beside its messages, in short."""
    functions = (tool.get("function") for tool in prompt.body.get("tools", ()))
    tools = [str(function.get("name")) for function in functions if isinstance(function, dict)]
    fields = [key for key, value in prompt.body.items() if not is_idle(key, value)]
    parts = [plural(len(prompt.ids), "token id")] * bool(prompt.ids)
    parts += [f"tools {one_line(' '.join(tools), 30)}" if key == "tools" else key for key in fields]
    return f"[{', '.join(parts)}]" if parts else ""


def print_outcome(console: Console, outcome: Outcome, session: Session) -> None:
    """The answer, the command, then the evidence.

    In a terminal, what would push the answer off the screen goes above it.
    """
    page, palette = Page(console), preferred_palette()
    commands = {one_line(one.command) for one in statements(outcome)}
    blocks = []
    for title, aside, body in _sections(outcome, session, page.width, palette):
        with console.capture() as block:
            page.heading(title, aside)
            for part in body:
                if not isinstance(part, Text) or "\n" in part.plain:
                    console.print(part)
                elif part.plain in commands:
                    console.print(part, soft_wrap=True)
                else:
                    page.say(part, indent=0)
        blocks += [block.get().strip("\n") + "\n\n"] if body else []
    above, in_view, room = list[str](), list[str](), console.height - _LINES_SPARED
    for text in blocks:
        widths = (Text.from_ansi(line).cell_len for line in text.splitlines())
        height = sum(math.ceil(cells / console.width) or 1 for cells in widths)
        if in_view and console.is_terminal and height > room:
            above.append(text)
        else:
            in_view.append(text)
            room -= height
    console.file.write("".join([*reversed(above), *in_view]).removesuffix("\n"))


def _sections(
    outcome: Outcome, session: Session, width: int, palette: Palette
) -> Iterator[Section]:
    """The most telling first. A grid's pictures of single loads are left to the app."""
    loads, narrow = outcome.loads, min(width, 80)
    yield Section("Verdict", "", [*words.verdict_lines(outcome, palette)])
    speeds = [speed_table(outcome, width, palette, None), *words.limit_lines(outcome, palette)]
    yield Section("Speed", "the fastest first", speeds)
    yield Section("Details", "", [*words.detail_lines(outcome, palette)])
    yield Section("Findings", "", [*words.finding_lines(session, palette)])
    if table := latency_table(outcome, loads, width, palette):
        yield Section("Latency", "", [table])
    yield from pictures.across_loads(outcome, loads[0], narrow, palette)
    if len(loads) == 1:
        yield from pictures.heatmap(outcome, loads[0], width, palette)
        yield from pictures.against_k(outcome, loads[0], narrow, palette)
        yield from pictures.by_category(outcome, loads[0], width, palette)
