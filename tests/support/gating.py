"""Seeded sweeps of one set of prompts, whose true change is known, to try the gate on."""

import random

from msgspec.structs import replace

from specview.sessions import events as ev
from specview.sessions.compare.gate import Gate
from specview.sessions.compare.sides import Side
from specview.sessions.session import Session
from specview.sessions.settings import Drafting, Prompt, Sampling
from specview.sessions.tally import Tally

LIMITS = {"length": 0.05, "speed": 0.05}
# As powers of the chance of acceptance: how prompts differ, and two answers to one prompt.
PROMPT_SPREAD, ANSWER_SPREAD = 0.6, 0.15
LAUNCH_SPREAD, PASS_SPREAD = 0.015, 0.02  # of a round's time
CATEGORIES = 4


def swept(seed, chance=0.75, slowdown=1.0, ks=(1, 3, 5), prompts=8, rounds=40, **options):
    """Every answer is drawn anew, as under sampling. `counts` leaves only totals, as vLLM does."""
    rng, fixed = random.Random(seed), random.Random(0)
    hardness = [fixed.lognormvariate(0, PROMPT_SPREAD) for _ in range(prompts)]
    request = 0
    for launch, k in enumerate(ks, 1):
        drafting = Drafting("eagle3", options.get("drafter", "d"), k)
        yield ev.LaunchStarted(0, launch, "vllm", options.get("model", "m"), "measure", drafting)
        yield ev.LaunchReady(0, launch, devices=(options.get("device", "MI300X"),))
        yield ev.SegmentStarted(0, launch, launch, drafting, Sampling(0.7, seed=seed), 1)
        pace = 0.01 * (1 + k / 10) * slowdown * rng.lognormvariate(0, LAUNCH_SPREAD)
        for repeat in range(options.get("repeats", 3)):
            seconds = pace * rng.lognormvariate(0, PASS_SPREAD)
            for category in range(min(CATEGORIES, prompts)):
                tally = Tally()
                for number in range(category, prompts, CATEGORIES):
                    request += 1
                    prompt = Prompt.of(
                        f"{options.get('asked', 'Question')} {number}", f"{category}"
                    )
                    yield ev.RequestStarted(0, request, prompt, 20 + number)
                    rate = chance ** (hardness[number] * rng.lognormvariate(0, ANSWER_SPREAD))
                    for _ in range(rounds):
                        draw = rng.random()
                        accepted = sum(draw < rate**at for at in range(1, k + 1))
                        tally.add_round(round_ := ev.Round(0, request, launch, k, accepted))
                        yield replace(round_, estimated=options.get("counts", False))
                    yield ev.RequestEnded(0, request, "length")
                totals = (tally.rounds, tally.drafted, tally.accepted, tuple(tally.accepted_at))
                if options.get("counts"):
                    yield ev.Counts(0, launch, *totals)
                timed = (tally.rounds + tally.accepted, tally.rounds * seconds, repeat)
                yield ev.Trial(0, launch, *timed, f"{category}", "w", *totals)
        yield ev.LaunchEnded(0, launch)


def gate_of(old, new, limits=LIMITS):
    sessions = Session(old), Session(new)
    sides = [[Side("", "file", one, part) for part in one.segments.values()] for one in sessions]
    return Gate(*sides, limits)


def share_failed(runs, limits=LIMITS, worse=None, **options):
    pairs = (
        (swept(2 * run, **options), swept(2 * run + 1, **options | (worse or {})))
        for run in range(runs)
    )
    return sum(gate_of(*pair, limits).result != "passed" for pair in pairs) / runs
