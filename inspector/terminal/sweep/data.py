"""A sweep's plan and its result, as JSON.

Every key is always there. `thing and thing.field` makes it null where the thing is missing.
"""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec

from specview.engine.sweep.passes import Job
from specview.engine.sweep.plan import SweepPlan
from specview.engine.sweep.state import SweepState
from specview.sessions.findings import find
from specview.sessions.model.session import Session
from specview.sessions.model.settings import Drafting, LoadLevel, Prompt
from specview.sessions.speed.cautions import doubts
from specview.sessions.speed.crossings import Crossing
from specview.sessions.speed.decision import Decision, decisions_json
from specview.sessions.speed.difference import COMPARISON_KEYS, Comparison
from specview.sessions.speed.experiments import losses_json
from specview.sessions.speed.latency import PERCENTILES, Distribution, Latency, Limit
from specview.sessions.speed.measurement import Measurement
from specview.sessions.speed.outcome import SweepOutcome
from specview.sessions.speed.outputs import OutputSummary
from specview.sessions.speed.results import SettingResult

Json = dict[str, Any]


def plan_json(plan: SweepPlan, state: SweepState) -> Json:
    jobs = state.jobs
    settings = dict.fromkeys(planned.setting for planned in chain(*jobs))
    return {
        "prompts": [_prompt(prompt) for prompt in plan.prompts],
        "launches": [] if plan.servers else [_launch(plan, job) for job in jobs],
        "settings": [setting.as_json() for setting in settings],
        "current": plan.current and plan.current.as_json(),
        "servers": {name: address.root for name, address in plan.servers.items()},
        "advisor_picks": state.undecided,
        "most_relaunches": state.relaunches_left if jobs else 0,
    }


def outcome_json(
    plan: SweepPlan, outcome: SweepOutcome, session: Session, recording: Path | None
) -> Json:
    winners = (_winner(outcome, decision) for decision in outcome.decisions)
    return {
        "model": plan.options.model,
        "engine": plan.options.engine,
        "complete": outcome.complete,
        "recording": recording and str(recording),
        "decisions": decisions_json(session),
        "against_current": _against_current(outcome),
        "settings": [_result(row, outcome.slo) for row in outcome.rows],
        "winners": [winner for winner in winners if winner],
        "nearest_misses": [
            _setting(row) | {"misses": _misses(row)} for row in outcome.nearest_misses
        ],
        "crossings": [_crossing(crossing) for crossing in outcome.crossings],
        "schedule": outcome.schedule and outcome.schedule.as_json(),
        "doubts": list(doubts(outcome)),
        "findings": msgspec.to_builtins(find(session)),
    }


def _prompt(prompt: Prompt) -> Json:
    body = dict(prompt.body)
    if prompt.ids:
        body["prompt"] = prompt.ids
    messages = msgspec.to_builtins(prompt.messages)
    return {"messages": messages, "category": prompt.category, "body": body}


def _against_current(outcome: SweepOutcome) -> list[Json] | None:
    """An entry for each load. None unless the sweep's file names what runs today."""
    entries = [
        _load(decision.load) | decision.against_current.as_json()
        for decision in outcome.decisions
        if decision.against_current
    ]
    return entries or None


def _launch(plan: SweepPlan, job: Job) -> Json:
    """One launch, which may serve several loads. A key in which its settings differ is null."""
    settings = list(dict.fromkeys(planned.setting for planned in job))
    shared = settings[0].as_json()
    for setting in settings[1:]:
        for key, value in setting.as_json().items():
            if value != shared[key]:
                shared[key] = None
    return {
        **shared,
        "loads": [_load(setting.load) for setting in settings],
        "repeats": len({planned.repeat for planned in job} - {None}),
        "command": plan.launch_command(settings[0]),
    }


def _drafting(drafting: Drafting) -> Json:
    return {"method": drafting.method, "drafter": drafting.drafter, "k": drafting.k}


def _load(load: LoadLevel) -> Json:
    return {
        "concurrency": load.concurrency,
        "request_rate": load.request_rate,
        "context": load.context,
    }


def _setting(row: SettingResult) -> Json:
    return row.setting.as_json() | _drafting(row.drafting)


def _result(row: SettingResult, slo: Sequence[Limit]) -> Json:
    categories = row.comparison.by_category() if row.comparison else {}
    failure = row.failure
    return {
        **_setting(row),
        **_figures(row.measured, row.comparison),
        **_latency(row.latency, slo),
        "losses": losses_json(row),
        "unfit": list(row.unfit),
        "meets_slo": row.meets_slo,
        "misses": _misses(row),
        "repeats": row.measured.repeats if row.measured else 0,
        "launches": row.measured.launches if row.measured else 0,
        "predicted_speedup": row.predicted,
        "categories": {name: _figures(part.measured, part) for name, part in categories.items()},
        "output_check": row.outputs and _outputs(row.outputs),
        "failure": failure and {"message": failure.message, "next_step": failure.next_step},
    }


def _figures(measured: Measurement | None, comparison: Comparison | None) -> Json:
    tally = measured.tally if measured else None
    return {
        "tokens_per_second": measured and measured.speed,
        **(comparison.as_json() if comparison else dict.fromkeys(COMPARISON_KEYS)),
        "mean_accepted_length": tally and tally.mean_accepted_length,
        "acceptance_rate": tally and tally.acceptance_rate,
        "per_position": (tally and tally.per_position) or None,
    }


def _latency(latency: Latency | None, slo: Sequence[Limit]) -> Json:
    distributions = None
    if latency:
        distributions = {name: _percentiles(times) for name, times in latency.distributions.items()}
    return {
        "latency": distributions,
        "throughput": latency and latency.throughput,
        "goodput": latency and latency.goodput(slo),
        "answered": latency and len(latency.answers),
        "refused": latency and latency.refusals,
        "refused_prompts": latency and latency.refused,
        "refusal": (latency and latency.refusal) or None,
        "fell_behind": latency and latency.fell_behind,
        "sent_late": latency and latency.late,
        "kv_cache_tokens": latency and latency.kv_cache_tokens,
        "preemptions": latency and latency.preemptions,
        "largest_batch": latency and latency.largest_batch,
    }


def _percentiles(times: Distribution) -> Json:
    return {
        **{f"p{percent}": times.percentile(percent) for percent in PERCENTILES},
        "samples": times.samples,
        "too_few": [f"p{percent}" for percent in PERCENTILES if times.too_few_for(percent)],
    }


def _misses(row: SettingResult) -> list[Json]:
    return [
        {"name": limit.name, "limit": limit.seconds, "measured": seconds}
        for limit, seconds in row.misses
    ]


def _crossing(crossing: Crossing) -> Json:
    family = crossing.family.at(crossing.held).as_json()
    del family["k"]
    return {
        **family,
        "axis": crossing.axis,
        "between": crossing.ranges,
        "points": [{"at": value, "pays": pays} for value, pays in crossing.pays.items()],
    }


def _outputs(outputs: OutputSummary) -> Json:
    differences = [
        {
            "prompt": difference.prompt.text,
            "index": difference.check.index,
            "baseline_text": difference.check.baseline_text,
            "text": difference.check.text,
            "margin": difference.check.margin,
            "kind": difference.kind,
        }
        for difference in outputs.differences
    ]
    audit = None
    if audited := outputs.audit:
        audit = {"verdict": audited.verdict, "tokens": audited.tokens, "reason": audited.reason}
    return {"checked": outputs.checked, "differences": differences, "audit": audit}


def _winner(outcome: SweepOutcome, decision: Decision) -> Json | None:
    """The winner at one load. If that is undecided, it is the baseline, if that meets the SLO."""
    row = decision.row_of(decision.chosen)
    if row is None and decision.leader and decision.comparison:
        baseline = decision.row_of(decision.leader.baseline)
        if baseline and not baseline.misses:
            row = baseline
    if row is None:
        return None
    ties = [tie for tie in decision.rows if tie.setting in decision.ties]
    return {
        **_setting(row),
        "speculate": decision.speculate,
        "speedup": row.comparison and row.comparison.speedup,
        "within_noise_of": [
            _drafting(tie.drafting) | {"variant": tie.setting.variant} for tie in ties
        ],
        "most_within_slo": row in outcome.busiest_within_slo if outcome.slo else None,
        "command": row.command or None,
    }
