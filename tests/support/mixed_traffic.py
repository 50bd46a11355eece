"""Seeded, made-up runs of a server whose clients sample in different ways."""

import random

from specview.sessions.model import events as ev
from specview.sessions.model.settings import Drafting, Message, Prompt, Sampling
from tests.support.made_up import EVERYTHING, made_up_round

_SAMPLINGS = (Sampling(), Sampling(0.7), Sampling(), Sampling(0.7, seed=1))


def _launch(k):
    yield ev.LaunchStarted(0, 1, "vllm", "made-up/model", drafting=Drafting("eagle3", "d", k))
    yield ev.LaunchReady(0, 1, EVERYTHING, max_k=k)


def mixed_run(ks=(4, 2), chances=(0.7, 0.5), rounds=40):
    """Under each k, four requests at once: two greedy, and two at T=0.7 of which one has a seed.

    `chances` are those of a greedy and of a sampled draft token.
    """
    rng, t, segments = random.Random(0), 0.0, {}
    yield from _launch(ks[0])
    for turn, k in enumerate(ks):
        drafting = Drafting("eagle3", "d", k)
        yield ev.Configured(t, drafting)
        requests = dict(enumerate(_SAMPLINGS, 1 + turn * len(_SAMPLINGS)))
        for request, sampling in requests.items():
            prompt = Prompt.of(f"Question {request}")
            yield ev.RequestStarted(t, request, prompt, 3, prompt_ids=(1, 2, request))
            if (turn, sampling) not in segments:
                segments[turn, sampling] = len(segments) + 1
                yield ev.SegmentStarted(t, len(segments), 1, drafting, sampling)
        for _ in range(rounds):
            t = round(t + 0.05, 6)
            for request, sampling in requests.items():
                chance = chances[sampling.temperature > 0]
                yield made_up_round(rng, t, request, segments[turn, sampling], k, chance, 0.05)
        for request in requests:
            yield ev.RequestEnded(t, request, "length")


def seeded_run(requests, chance=0.7, rounds=5):
    """One request after another, each with a seed of its own and so a segment of its own."""
    rng, t = random.Random(0), 0.0
    yield from _launch(4)
    for request in range(1, requests + 1):
        yield ev.RequestStarted(t, request, Prompt.of(f"Question {request}"), 20)
        yield ev.SegmentStarted(
            t, request, 1, Drafting("eagle3", "d", 4), Sampling(0.7, 1, request)
        )
        for _ in range(rounds):
            t = round(t + 0.05, 6)
            yield made_up_round(rng, t, request, request, 4, chance, 0.05)
        yield ev.RequestEnded(t, request, "length")


def capture(seed=0, requests=120, tool_share=0.5, chances=(0.85, 0.5), ks=(4,), rounds=(5, 30)):
    """Other clients' tool calls and sampled text, three at a time, each with a prompt of its own.

    `chances` are those of a draft token in a tool call and in text. Answers differ around them.
    """
    rng, t, segments, running = random.Random(seed), 0.0, {}, {}
    yield from _launch(ks[0])
    number = 0
    while running or number < requests:
        while len(running) < 3 and number < requests:
            number += 1
            is_call = rng.random() < tool_share
            chance = min(rng.gauss(chances[not is_call], 0.08), 0.99)
            sampling = Sampling() if is_call else Sampling(0.7)
            running[number] = [rng.randint(*rounds), chance, sampling]
            yield ev.RequestStarted(
                t,
                number,
                Prompt.of(f"Secret question {seed}-{number}"),
                20,
                external=True,
                prompt_ids=(seed, number),
                id=f"chatcmpl-trace-{number}",
                kind="tool_call" if is_call else None,
                turn=rng.choice((1, 3)),
            )
        t = round(t + 0.05, 6)
        k = ks[(number - 1) * len(ks) // requests]
        for request, state in list(running.items()):
            _, chance, sampling = state
            if (k, sampling) not in segments:
                segments[k, sampling] = len(segments) + 1
                yield ev.SegmentStarted(t, len(segments), 1, Drafting("eagle3", "d", k), sampling)
            yield made_up_round(rng, t, request, segments[k, sampling], k, chance, 0.05)
            state[0] -= 1
            if not state[0]:
                del running[request]
                yield ev.RequestEnded(t, request, "stop", "text" if sampling.temperature else None)


def agent_capture(seed=0, conversations=40, turns=50, chance=0.7, rounds=4):
    """Agents that take turns, under one system prompt. Each conversation has its own acceptance."""
    rng, t, number = random.Random(seed), 0.0, 0
    yield from _launch(4)
    yield ev.SegmentStarted(t, 1, 1, Drafting("eagle3", "d", 4), Sampling())
    chances = [min(rng.gauss(chance, 0.08), 0.99) for _ in range(conversations)]
    histories = [(Message("system", "Mend the code."),)] * conversations
    for turn in range(1, turns + 1):
        for agent in range(conversations):
            number += 1
            histories[agent] += (Message("user", f"Step {seed}-{agent}-{turn}"),)
            yield ev.RequestStarted(
                t,
                number,
                Prompt(histories[agent]),
                rng.randrange(100_000),
                external=True,
                kind="tool_call",
                turn=turn,
                conversation=agent + 1,
            )
            for _ in range(rounds):
                t = round(t + 0.05, 6)
                yield made_up_round(rng, t, number, 1, 4, chances[agent], 0.05)
            yield ev.RequestEnded(t, number, "stop")
            histories[agent] += (Message("assistant", "Done."),)


def metrics_page(tally):
    """The /metrics page of a vLLM that counted those rounds."""
    counters = {
        "drafts_total": tally.rounds,
        "draft_tokens_total": tally.drafted,
        "accepted_tokens_total": tally.accepted,
    }
    for position, accepted in enumerate(tally.accepted_at):
        counters[f'accepted_tokens_per_pos_total{{position="{position}"}}'] = accepted
    return "".join(f"vllm:spec_decode_num_{name} {count}\n" for name, count in counters.items())
