"""Seeded sweeps of one set of prompts, whose true change is known, to try the gate on."""

import math
import random
from collections import Counter
from typing import NamedTuple

from msgspec.structs import replace

from specview.sessions.compare.gate import Gate
from specview.sessions.compare.sides import Side
from specview.sessions.model import events as ev
from specview.sessions.model.session import Session
from specview.sessions.model.settings import NO_DRAFTER, Drafting, Prompt, Sampling
from specview.sessions.model.tally import Tally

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


class Recipe(NamedTuple):
    """The options of a sweep of one drafter at k=7 and two concurrencies, and of its gate."""

    prompts: int
    launches: int
    speed_limit: float


CI_RECIPE = Recipe(prompts=64, launches=3, speed_limit=0.08)
START_SPREAD = 0.03
K, ANSWER_TOKENS, PASSES = 7, 256, 3


def swept_for_ci(recipe, seed, chance=0.75, slowdown=1.0):
    """Totals and streams, as vLLM gives them. Passes and launches repeat the same greedy answers.

    Each file has other answers, since a new build's arithmetic soon leads a greedy answer astray.
    """
    rng = random.Random(seed)
    streams = _streams(rng, recipe.prompts, chance)
    answers = [Tally() for _ in range(CATEGORIES)]
    for number, stream in enumerate(streams):
        for accepted in stream:
            answers[number % CATEGORIES].add_round(ev.Round(0, number, 1, K, accepted))
    drafter, segment = Drafting("dflash", "d", K), 0
    for launch, drafting in enumerate([NO_DRAFTER, drafter] * recipe.launches, 1):
        yield ev.LaunchStarted(0, launch, "vllm", "m", "measure", drafting)
        yield ev.LaunchReady(0, launch, devices=("MI300X",))
        round_seconds = 0.01 * (1 + drafting.k / 10) * rng.lognormvariate(0, START_SPREAD)
        if drafting is drafter:
            round_seconds *= slowdown
        for concurrency in (1, 16):
            segment += 1
            yield ev.SegmentStarted(0, segment, launch, drafting, Sampling(), concurrency)
            if drafting is drafter and launch == 2:  # the later passes would only repeat them
                yield from _streamed(streams, segment)
            for repeat in range(PASSES):
                seconds = round_seconds * rng.lognormvariate(0, PASS_SPREAD)
                for category, tally in enumerate(answers):
                    tokens = tally.rounds + tally.accepted
                    rounds, counts = tokens, ()
                    if drafting is drafter:
                        rounds = tally.rounds
                        counts = (rounds, tally.drafted, tally.accepted, tuple(tally.accepted_at))
                    timed = (tokens, rounds * seconds, repeat)
                    yield ev.Trial(0, segment, *timed, f"{category}", "w", *counts)
        yield ev.LaunchEnded(0, launch)


def _streams(rng, prompts, chance):
    """For each answer, the tokens that each of its rounds accepted."""
    fixed, streams = random.Random(0), []
    for _ in range(prompts):
        hardness = fixed.lognormvariate(0, PROMPT_SPREAD) * rng.lognormvariate(0, ANSWER_SPREAD)
        stream, tokens = [], 0
        while tokens < ANSWER_TOKENS:
            stream.append(min(int(math.log(1 - rng.random(), chance**hardness)), K))
            tokens += stream[-1] + 1
        streams.append(stream)
    return streams


def _streamed(streams, segment):
    for number, stream in enumerate(streams):
        request = segment * len(streams) + number
        yield ev.RequestStarted(0, request, Prompt.of(f"Question {number}"))
        for accepted in stream:
            yield ev.Round(0, request, segment, accepted, accepted, estimated=True)
        yield ev.RequestEnded(0, request, "length")


def share_of_results(recipe, runs, **change):
    """How often the gate gives each result, where the new sweep has that change."""
    limits = {"length": 0.05, "speed": recipe.speed_limit}
    results = Counter()
    for run in range(runs):
        old, new = swept_for_ci(recipe, 2 * run), swept_for_ci(recipe, 2 * run + 1, **change)
        results[gate_of(old, new, limits).result] += 1
    return {result: results[result] / runs for result in ("passed", "undecided", "regressed")}
