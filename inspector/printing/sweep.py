"""A sweep without the app: its plan and its results, as text or as JSON."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
from rich.console import Console, Group
from rich.text import Text

from specview.engine.sweep.outcome import Outcome, Row, Winner
from specview.engine.sweep.outputs import OutputSummary
from specview.engine.sweep.plan import Setting, SweepPlan
from specview.engine.sweep.state import Job
from specview.inspector.printing import sweep_pictures as pictures
from specview.inspector.printing import sweep_words as words
from specview.inspector.printing.page import Page
from specview.inspector.terminal import preferred_palette
from specview.sessions.analysis.speedup import Comparison, Measured
from specview.sessions.figures import plural
from specview.sessions.prompts.body import is_idle
from specview.sessions.session import Session
from specview.sessions.settings import Drafting, Prompt
from specview.sessions.text import one_line

Json = dict[str, Any]
_PROMPTS_LISTED = 200


def print_plan(console: Console, plan: SweepPlan, jobs: Sequence[Job], undecided: int) -> None:
    page = Page(console)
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


def _with(prompt: Prompt) -> str:
    """What a request has beside its messages, in short."""
    functions = (tool.get("function") for tool in prompt.body.get("tools", ()))
    tools = [str(function.get("name")) for function in functions if isinstance(function, dict)]
    fields = [key for key, value in prompt.body.items() if not is_idle(key, value)]
    parts = [plural(len(prompt.ids), "token id")] * bool(prompt.ids)
    parts += [f"tools {one_line(' '.join(tools), 30)}" if key == "tools" else key for key in fields]
    return f"[{', '.join(parts)}]" if parts else ""


def print_outcome(console: Console, outcome: Outcome, session: Session) -> None:
    """Ends on the verdict, so that it is what stays on the terminal."""
    page, palette = Page(console), preferred_palette()
    for concurrency in outcome.plan.concurrencies:
        widths = (page.width, min(page.width, 80))
        for title, aside, body in pictures.sections(outcome, concurrency, widths, palette):
            page.heading(title, aside)
            console.print(Group(*body))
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


def plan_json(plan: SweepPlan, jobs: Sequence[Job], undecided: int) -> Json:
    prompts = [
        {
            "messages": msgspec.to_builtins(prompt.messages),
            "category": prompt.category,
            "body": prompt.body | ({"prompt": prompt.ids} if prompt.ids else {}),
        }
        for prompt in plan.prompts
    ]
    launches = [
        {**_setting(job.setting), "repeats": len(job.repeats), "command": plan.command(job.setting)}
        for job in jobs
    ]
    return {"prompts": prompts, "launches": launches, "advisor_picks": undecided}


def outcome_json(outcome: Outcome, recording: Path | None) -> Json:
    schedule = outcome.schedule
    return {
        "model": outcome.plan.options.model,
        "engine": outcome.plan.options.engine,
        "complete": outcome.complete,
        "recording": recording and str(recording),
        "settings": [_row(row) for row in outcome.rows],
        "winners": [_winner(winner) for winner in outcome.winners],
        "schedule": schedule
        and {
            **_drafting(schedule.drafting),
            "ranges": schedule.ranges,
            "command": schedule.command,
        },
    }


def _drafting(drafting: Drafting) -> Json:
    return {"method": drafting.method, "drafter": drafting.drafter, "k": drafting.k}


def _setting(setting: Setting) -> Json:
    return {**_drafting(setting.drafting), "concurrency": setting.concurrency}


def _row(row: Row) -> Json:
    categories = row.comparison.by_category() if row.comparison else {}
    failure = row.failure
    return {
        **_setting(row.setting),
        **_figures(row.measured, row.comparison),
        "repeats": row.measured.repeats if row.measured else 0,
        "launches": row.measured.launches if row.measured else 0,
        "predicted_speedup": row.predicted,
        "categories": {name: _figures(one.measured, one) for name, one in categories.items()},
        "output_check": row.outputs and _outputs(row.outputs),
        "failure": failure and {"message": failure.message, "next_step": failure.next_step},
    }


def _figures(measured: Measured | None, comparison: Comparison | None) -> Json:
    tally = measured.tally if measured else None
    return {
        "tokens_per_second": measured and measured.tokens_per_second,
        "speedup": comparison and comparison.speedup,
        "interval": comparison and comparison.interval,
        "verdict": comparison and comparison.verdict,
        "noise_from": comparison and comparison.noise_from,
        "round_cost": comparison and comparison.round_cost,
        "break_even": comparison and comparison.break_even,
        "mean_accepted_length": tally and tally.mean_accepted_length,
        "acceptance_rate": tally and tally.acceptance_rate,
        "per_position": (tally and tally.per_position) or None,
    }


def _outputs(outputs: OutputSummary) -> Json:
    keys = ("index", "baseline_text", "text", "margin")
    differences = [
        {
            "prompt": one.prompt.text,
            **{key: getattr(one.check, key) for key in keys},
            "kind": one.kind,
        }
        for one in outputs.differences
    ]
    return {"checked": outputs.checked, "differences": differences}


def _winner(winner: Winner) -> Json:
    return {
        **_drafting(winner.drafting),
        "concurrency": winner.best.concurrency,
        "speculate": winner.speculate,
        "speedup": winner.best.speedup if winner.speculate else None,
        "within_noise_of": [_drafting(one) for one in winner.ties],
        "command": winner.command,
    }
