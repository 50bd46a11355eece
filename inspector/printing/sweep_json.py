"""A sweep's plan and results as JSON. What is not known is null."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from specview.engine.sweep.outcome import Outcome, Row, Winner
from specview.engine.sweep.outputs import OutputSummary
from specview.engine.sweep.plan import Setting, SweepPlan
from specview.engine.sweep.state import Job
from specview.sessions.analysis.speedup import Comparison, Measured
from specview.sessions.settings import Drafting

Json = dict[str, Any]


def plan_json(plan: SweepPlan, jobs: Sequence[Job], undecided: int) -> Json:
    prompts = [
        {"messages": msgspec.to_builtins(prompt.messages), "category": prompt.category}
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
        **_setting(Setting(winner.drafting, winner.concurrency)),
        "speculate": winner.speculate,
        "speedup": winner.best.speedup if winner.speculate else None,
        "within_noise_of": [_drafting(one) for one in winner.ties],
        "command": winner.command,
    }
