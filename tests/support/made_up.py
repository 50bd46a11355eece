"""Seeded, made-up runs, for load and for statistics whose truth must be known."""

import random

from specview.sessions.model import events as ev
from specview.sessions.model.settings import Drafting, Prompt, Sampling
from specview.sessions.store.writer import Recorder

WORDS = [" the", " draft", " model", " token", " is", " fast", ",", ".", " and", " 你好", "\n", "s"]
EVERYTHING = ev.Capabilities(draft_text=True, probabilities=True, timing=True, live_k=True)


def made_up_round(rng, t, request, segment, k, chance, seconds=0.01):
    accepted = 0
    while accepted < k and rng.random() < chance:
        accepted += 1
    *draft, token = rng.choices(range(len(WORDS)), k=k + 1)
    return ev.Round(
        t,
        request,
        segment,
        drafted=k,
        accepted=accepted,
        seconds=seconds,
        draft_ids=tuple(1000 + word for word in draft),
        draft_text=tuple(WORDS[word] for word in draft),
        token_id=1000 + token,
        token_text=WORDS[token],
        target_probs=tuple(round(rng.random(), 4) for _ in draft),
    )


def made_up_run(answers=3, tokens=60, ks=(4,), chance=0.7, concurrency=1, seed=0):
    """`answers` answers of at least `tokens` tokens under each k in turn."""
    rng, t, number = random.Random(seed), 0.0, 0
    yield ev.LaunchStarted(t, 1, "vllm", "made-up/model", drafting=Drafting("eagle3", "d", ks[0]))
    yield ev.LaunchReady(t, 1, EVERYTHING, max_k=max(ks))
    for segment, k in enumerate(ks, 1):
        drafting = Drafting("eagle3", "d", k)
        yield ev.Configured(t, drafting)
        yield ev.SegmentStarted(t, segment, 1, drafting, Sampling(), concurrency)
        waiting, running = answers, {}
        while waiting or running:
            while waiting and len(running) < concurrency:
                waiting, number = waiting - 1, number + 1
                running[number] = 0
                yield ev.RequestStarted(t, number, Prompt.of(f"Question {number}", "prose"), 20)
            t = round(t + 0.01, 6)
            for request, done in list(running.items()):
                seconds = 0.01 if done else None
                round_ = made_up_round(rng, t, request, segment, k if done else 0, chance, seconds)
                yield round_
                running[request] += round_.kept
                if running[request] >= tokens:
                    del running[request]
                    yield ev.RequestEnded(t, request, "length")
    yield ev.LaunchEnded(t, 1)


def record(path, events):
    recorder = Recorder.create(path)
    for event in events:
        recorder.write([event])
    recorder.close()
    return path
