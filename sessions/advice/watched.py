"""Curves from runs that were only watched, as in the app or a log, and have no timed passes."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate
from operator import mul
from typing import NamedTuple

from specview.sessions.advice.curves import (
    CountedRun,
    SpeedupCurve,
    build_curve,
    share_with_draft,
    with_best_k,
)
from specview.sessions.model.segment import Segment
from specview.sessions.model.session import Session
from specview.sessions.model.settings import Setting
from specview.sessions.speed.decision import Decision
from specview.sessions.speed.grouping import grouped
from specview.sessions.speed.interleaved import interleaved
from specview.sessions.speed.measurement import Conditions, conditions_of

_FEWEST_TIMED_ROUNDS = 10


class _RunGroup(NamedTuple):
    """What the runs of one curve have in common."""

    setting: Setting  # without a k
    conditions: Conditions
    has_speed: bool


def watched_curves(
    files: Sequence[tuple[str, Session]], decisions: Sequence[Decision]
) -> Iterator[SpeedupCurve]:
    """A curve for each drafter that ran with no timed passes."""
    groups = _grouped_runs(files)
    speedups = _against_decode_steps(session for _, session in files)
    for group, runs in groups.items():
        setting, conditions = group.setting, group.conditions
        if setting.is_baseline:
            continue
        ks = sorted({run.k for run in runs})
        measured = {k: speedups[setting.with_k(k)] for k in ks if setting.with_k(k) in speedups}
        if measured:
            curve = build_curve(setting, conditions, "indicative", runs, measured, 1.0)
        elif group.has_speed:
            baselines = groups.get(group._replace(setting=setting.baseline.with_k(None)))
            curve = _indicative_curve(setting, conditions, runs, baselines)
        else:
            curve = build_curve(setting, conditions, "none", runs, speeds={}, baseline_speed=None)
        if curve.artifice:
            curve = replace(curve, likely_k=None)
        for decision in decisions:
            same_load = decision.model == setting.model and decision.load == setting.load
            if same_load and not decision.rows:  # a decision with rows is from clean launches
                curve = replace(curve, decision=decision)
        yield with_best_k(curve) if measured else curve


def _grouped_runs(files: Sequence[tuple[str, Session]]) -> dict[_RunGroup, list[CountedRun]]:
    groups: dict[_RunGroup, list[CountedRun]] = {}
    for name, session in files:
        for segment in _segments(session):
            run = _counted_run(name, segment)
            if run is None:
                continue
            setting = session.setting_of(segment).with_k(None)
            conditions = conditions_of(session, segment)
            if not run.seconds:  # versions and flags affect only speed, and this run has none
                conditions = conditions._replace(build=())
            group = _RunGroup(setting, conditions, has_speed=bool(run.seconds))
            groups.setdefault(group, []).append(run)
    return groups


def _against_decode_steps(sessions: Iterable[Session]) -> dict[Setting, float]:
    """The speed-ups that an engine measured between rounds. The first file to have one gives it."""
    speedups: dict[Setting, float] = {}
    for session in sessions:
        for timing in interleaved(session):
            speedups.setdefault(timing.setting, timing.ratio.value)
    return speedups


def _segments(session: Session) -> Iterator[Segment]:
    """Each setting's whole traffic. Where some of it was timed, its segments one by one."""
    for traffic in session.traffic:
        if traffic.whole.trials:
            yield from traffic.segments.values()
        else:
            yield traffic.whole


def _counted_run(file: str, segment: Segment) -> CountedRun | None:
    """A watched segment's counts, or None if it is neither a baseline nor a run at a known k."""
    drafting, tally = segment.drafting, segment.tally
    if segment.trials:
        return None
    if drafting.method == "none":
        if tally.drafted:
            return None
    elif not drafting.k or not tally.drafted:  # k=0 is no baseline, since the drafter still runs
        return None
    run = CountedRun(file, drafting.k or 0, tally)
    rounds = segment.all_rounds
    tokens_per_round = segment.tokens_per_round
    speed = segment.stream_speed.per_second
    if rounds >= _FEWEST_TIMED_ROUNDS and tokens_per_round and speed:
        return run._replace(rounds=rounds, seconds=rounds * tokens_per_round / speed)
    return run


def _indicative_curve(
    setting: Setting,
    conditions: Conditions,
    runs: Sequence[CountedRun],
    baselines: Sequence[CountedRun] | None,
) -> SpeedupCurve:
    """A curve from watched runs. Each k saw different text, so acceptance is pooled over all ks."""
    pooled = _pooled_rates(runs)
    share = share_with_draft(setting, runs)
    rates = {}
    speeds = {}
    for k, runs_at_k in grouped(runs, lambda run: run.k).items():
        rates[k] = pooled[:k]
        tokens_per_round = 1 + share * sum(rates[k])
        speeds[k] = tokens_per_round * _rounds_per_second(runs_at_k)
    baseline_speed = _rounds_per_second(baselines) if baselines else None
    curve = build_curve(setting, conditions, "indicative", runs, speeds, baseline_speed, rates)
    return replace(curve, by_k=[prediction._replace(measured=False) for prediction in curve.by_k])


def _pooled_rates(runs: Sequence[CountedRun]) -> tuple[float, ...]:
    """The acceptance rate of each position, from all the runs whose k reached that position."""
    tallies = [run.tally for run in runs]
    conditional_rates = []
    for position in range(max(len(tally.accepted_at) for tally in tallies)):
        counts = [tally.accepted_at for tally in tallies if position < len(tally.accepted_at)]
        accepted = sum(accepted_at[position] for accepted_at in counts)
        if position == 0:
            reached = sum(tally.rounds for tally in tallies)
        else:
            reached = sum(accepted_at[position - 1] for accepted_at in counts)
        conditional_rates.append(accepted / reached if reached else 0.0)
    return tuple(accumulate(conditional_rates, mul))


def _rounds_per_second(runs: Sequence[CountedRun]) -> float:
    return sum(run.rounds for run in runs) / sum(run.seconds for run in runs)
