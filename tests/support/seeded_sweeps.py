"""Sweeps whose true speeds are known, run by the real rule for relaunches and the real decision.

Only the engine is made up: each start has a speed of its own, and each pass varies about that.
"""

import math
import random
from typing import NamedTuple

from specview.engine.live.source import EngineOptions
from specview.engine.sweep.plan import SweepPlan
from specview.engine.sweep.record import planned_event
from specview.engine.sweep.state import SweepState
from specview.sessions.model import events as ev
from specview.sessions.model.session import Session
from specview.sessions.model.settings import Drafting, Prompt, Sampling
from specview.sessions.speed.decision import Decision, decisions

PASS_SPREAD = 0.02
_ROUNDS, _PLAIN_TOKENS_A_SECOND = 1000, 100
_ACCEPTED_LENGTH = 3  # enough for every speed-up below, so that the counts rule none out


class SeededSweep(NamedTuple):
    decision: Decision
    launches: int
    speedups: list[float]  # the true ones, by k from 1

    def covers(self, comparison):
        low, high = comparison.interval
        return low <= self.speedups[comparison.drafting.k - 1] <= high


def seeded_sweep(speedups, start_spread, seed):
    """Sweeps a baseline and one rival for each true speed-up, with no --launches."""
    rng = random.Random(seed)
    speedups = rng.sample(speedups, len(speedups))
    draftings = [Drafting("eagle3", "drafter", k) for k in range(1, len(speedups) + 1)]
    options = EngineOptions("torch", "made-up/model")
    plan = SweepPlan(options, draftings, [1], [Prompt.of("Hello")], Sampling(), relaunches=True)
    session = Session()
    while (state := SweepState(plan, session)).jobs:
        session.apply(planned_event(plan, state, session.t))
        for job in state.jobs:
            k = job[0].setting.k
            true_speed = _PLAIN_TOKENS_A_SECOND * (speedups[k - 1] if k else 1)
            speed = true_speed * math.exp(rng.gauss(0, start_spread))
            for event in _launch(plan, job, len(session.launches) + 1, speed, rng):
                session.apply(event)
    [decision] = decisions(session)
    return SeededSweep(decision, len(session.launches), speedups)


def _launch(plan, job, number, speed, rng):
    setting, t = job[0].setting, float(number)
    yield ev.LaunchStarted(t, number, "torch", setting.model, "measure", setting.drafting)
    yield ev.LaunchReady(t, number)
    yield ev.SegmentStarted(t, number, number, setting.drafting, plan.sampling, concurrency=1)
    tokens, counts = _ROUNDS * _ACCEPTED_LENGTH, {}
    if setting.k:
        accepted = tokens - _ROUNDS
        counts = {"rounds": _ROUNDS, "drafted": 2 * accepted, "accepted": accepted}
    for pass_ in job:
        seconds = tokens / speed / math.exp(rng.gauss(0, PASS_SPREAD))
        yield ev.Trial(t, number, tokens, seconds, pass_.repeat, None, plan.workload, **counts)
    yield ev.LaunchEnded(t, number)


def seeded_sweeps(speedups, start_spread, runs):
    return [
        seeded_sweep(speedups, start_spread, f"{speedups} {start_spread} {run}")
        for run in range(runs)
    ]


def share_with_a_winner(sweeps):
    return sum(sweep.decision.verdict == "speculate" for sweep in sweeps) / len(sweeps)


def share_found(sweeps):
    """The share in which the truly fastest setting was chosen."""
    found = 0
    for sweep in sweeps:
        if sweep.decision.verdict == "speculate":
            found += sweep.speedups[sweep.decision.chosen.k - 1] == max(sweep.speedups)
    return found / len(sweeps)


def share_of_all_covered(sweeps):
    """The share of all rivals' intervals that cover their true speed-up."""
    covered = [
        sweep.covers(row.comparison)
        for sweep in sweeps
        for row in sweep.decision.rows
        if row.comparison
    ]
    return sum(covered) / len(covered)


def share_of_leaders_covered(sweeps):
    """The same for the interval that the decision gives, whose setting was picked as the best."""
    return sum(sweep.covers(sweep.decision.comparison) for sweep in sweeps) / len(sweeps)
