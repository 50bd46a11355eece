"""Moments of a live run that stand still, for tests of what the screen then shows."""

import random
from contextlib import asynccontextmanager

from msgspec.structs import replace

from specview.engine.conductor import Conductor, RunPlan
from specview.engine.live.feed import Feed
from specview.engine.live.source import EngineOptions, Source
from specview.inspector.screens.app import SpecviewApp
from specview.inspector.screens.watching.live import LiveScreen
from specview.sessions.model import events as ev
from specview.sessions.model.settings import Drafting, Prompt, Sampling
from specview.sessions.store.examples import example
from specview.sessions.store.reader import RecordingReader
from tests.support.made_up import EVERYTHING, made_up_round, made_up_run
from tests.support.screens import settled, until

MODEL = "Qwen/Qwen3-8B"
DFLASH = Drafting("dflash", "z-lab/Qwen3-8B-DFlash-b16", 7)


class Still(Source):
    """Has told all that it ever will, and notes what it is asked."""

    def __init__(self, events):
        super().__init__(Feed())
        self.feed.now = lambda: events[-1].t
        self.prompts = []

    def submit(self, prompt, sampling, max_tokens=None):
        self.prompts.append(prompt.text)
        return 1000 + len(self.prompts)

    def start(self):
        pass

    def cancel(self, request=None):
        pass

    def close(self):
        pass


def live_screen(events):
    events = list(events)
    launch = next(event for event in events if isinstance(event, ev.LaunchStarted))
    ours = EngineOptions(launch.engine, launch.model, launch.drafting)
    plan = RunPlan() if launch.kind == "observe" else RunPlan(ours, prompts=[Prompt.of("Hello")])
    conductor = Conductor(Still(events), plan)
    conductor.feed.emit(*events)
    return LiveScreen(conductor)


@asynccontextmanager
async def showing(events, size=(140, 45)):
    screen = live_screen(events)
    async with SpecviewApp(screen).run_test(size=size, notifications=True) as pilot:
        await until(pilot, lambda: screen.session.launch)
        await settled(pilot)
        yield pilot, screen


def starting():
    yield ev.LaunchStarted(0, 1, "vllm", MODEL, drafting=DFLASH)
    for shard in range(4):
        yield ev.LogLine(shard, f"Loading safetensors checkpoint shards: {shard}/5")
    yield ev.Stage(42, "load", "weights", 0.6)


def failure():
    yield from starting()
    cause = "torch.OutOfMemoryError: HIP out of memory. Tried to allocate 1.16 GiB."
    yield ev.LogLine(50, cause)
    remedy = "Lower --gpu-memory-utilization, or free the GPU."
    yield ev.Notice(51, "error", "vLLM ran out of GPU memory.", remedy, cause, launch=1)
    yield ev.LaunchEnded(51, 1, "failed")


def streaming(rounds=24):
    """The bundled tour, a real run, before its answer ends."""
    with RecordingReader(example("tour")) as reader:
        events = [event for event in reader.events() if not isinstance(event, ev.Notice)]
    places = [at for at, event in enumerate(events) if isinstance(event, ev.Round)]
    return events[: places[rounds]]


def counts_alone(k=5, replicas=("gpu1:8000",), seconds=90):
    rng = random.Random(0)
    yield ev.LaunchStarted(0, 1, "attach", MODEL, "observe", Drafting(k=k))
    yield ev.LaunchReady(0, 1)
    for segment, name in enumerate(replicas, 1):
        yield ev.SegmentStarted(0, segment, 1, Drafting(k=k), replica=name, model=MODEL)
        yield ev.Load(0, 12, 3, 0.41, name)
    for t in range(1, seconds + 1):
        for segment in range(1, len(replicas) + 1):
            rounds, chance = rng.randrange(300, 420), rng.uniform(0.68, 0.78)
            hits = tuple(round(rounds * chance ** (at + 1)) for at in range(k))
            tokens = rounds + sum(hits)
            yield ev.Counts(t, segment, rounds, rounds * k, sum(hits), hits, tokens, 1.0)


def serving(k=24, chances=(0.8, 0.55), rounds=60, clients=6):
    """Other clients' requests, at as many temperatures as there are chances."""
    rng, drafting = random.Random(0), replace(DFLASH, k=k)
    yield ev.LaunchStarted(0, 1, "vllm", MODEL, drafting=drafting)
    yield ev.LaunchReady(0, 1, EVERYTHING, k, details={"serving": "http://127.0.0.1:8000"})
    yield ev.Load(0, clients, 2, 0.37)
    for at in range(len(chances)):
        yield ev.SegmentStarted(0, at + 1, 1, drafting, Sampling(temperature=at))
    for request in range(1, clients + 1):
        yield ev.RequestStarted(0, request, Prompt.of(f"Question {request}"), 20, external=True)
    for step in range(1, rounds + 1):
        for request in range(1, clients + 1):
            at = request % len(chances)
            yield made_up_round(rng, step / 4, request, at + 1, k, chances[at], 0.25)


def timed(round_cost, tokens=150, seed=0, ks=(4,)):
    """A round costs that many decode steps. Every timing is off by a fifth or so."""
    rng = random.Random(f"timing {seed}")
    for event in made_up_run(1, tokens, ks, seed=seed):
        if isinstance(event, ev.Round) and event.drafted:
            seconds, step = (0.01 * cost * rng.uniform(0.7, 1.3) for cost in (round_cost, 1))
            yield replace(event, draft_seconds=seconds / 4, verify_seconds=seconds * 3 / 4)
            yield ev.TimedDecodeStep(event.t, event.segment, step)
        elif not isinstance(event, ev.LaunchEnded):
            yield event
