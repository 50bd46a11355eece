"""Peak memory of a long run against one a tenth as long, with the screen and the recording.

    python -m benchmarks.memory [SHARE]      SHARE of ten million tokens and of a day; default: 0.03

Each run has a process of its own. Events come as fast as the screen takes them, so a day passes in
minutes. The goal is for a SHARE of 1, which takes about half an hour.
"""

import asyncio
import itertools
import random
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.load_source import LoadSource
from specview.engine.conductor import Conductor, RunPlan
from specview.engine.live.feed import Feed
from specview.engine.live.source import EngineOptions
from specview.inspector.cli.main import favour_latency
from specview.inspector.screens.app import SpecviewApp
from specview.inspector.screens.watching.live import LiveScreen
from specview.inspector.screens.watching.replay import ReplayScreen
from specview.sessions.model import events as ev
from specview.sessions.model.settings import Drafting
from specview.sessions.store.player import Player
from specview.sessions.store.writer import Recorder
from tests.support.made_up import made_up_run

GOAL_MB = 300
TOKENS, ANSWER_TOKENS, SECONDS, REPLICAS = 10_000_000, 250, 86_400, 100
BATCH = 10_000


class Bystander(LoadSource):
    """The benchmark emits the events itself."""

    def start(self):
        pass

    def close(self):
        pass


def tokens(share):
    answers = int(TOKENS * share) // ANSWER_TOKENS
    return made_up_run(answers, ANSWER_TOKENS, ks=(7,), concurrency=64)


def fleet(share):
    rng, replicas = random.Random(0), range(1, REPLICAS + 1)
    yield ev.LaunchStarted(0, 1, "attach", kind="observe")
    yield ev.LaunchReady(0, 1)
    for replica in replicas:
        yield ev.SegmentStarted(0, replica, 1, Drafting(k=5), replica=f"replica-{replica}")
    for second, replica in itertools.product(range(1, int(SECONDS * share)), replicas):
        at = (rng.randint(680, 720), 490, 340, 240, 170)
        yield ev.Counts(second, replica, 1000, 5000, sum(at), at, sum(at) + 1000, 1.0)


async def live(events, path):
    feed = Feed(Recorder.create(path))
    conductor = Conductor(Bystander(feed, 0), RunPlan(EngineOptions("vllm", "load")))
    async with SpecviewApp(LiveScreen(conductor)).run_test(size=(140, 45)):
        while batch := list(itertools.islice(events, BATCH)):
            feed.emit(*batch)
            while conductor.session.t < batch[-1].t:
                await asyncio.sleep(0.01)
    conductor.close()
    assert not feed.recording_failed


async def replay(path):
    player = Player(path)
    player.index()
    screen = ReplayScreen(player, playing=False)
    async with SpecviewApp(screen).run_test(size=(140, 45)) as pilot:
        for step in range(20):
            screen._seek(step / 19)
            await pilot.pause()


def peak(*arguments):
    command = [sys.executable, "-m", "benchmarks.memory", *map(str, arguments)]
    return float(subprocess.check_output(command))


def main(share):
    rows = {}
    for part, load in itertools.product((share / 10, share), ("tokens", "fleet")):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "run.jsonl")
            rows.setdefault(f"{load}, live", []).append(peak(load, part, path))
            rows.setdefault(f"{load}, replay", []).append(peak("replay", part, path))
    print(f"{TOKENS * share:,.0f} tokens; {REPLICAS} replicas for {24 * share:g} hours")
    print(f"{'peak, MB':16}{'a tenth':>9}{'all':>7}{'ratio':>7}  goal")
    for name, (short, long) in rows.items():
        print(f"{name:16}{short:9.0f}{long:7.0f}{long / short:7.2f}  {GOAL_MB}")


if __name__ == "__main__":
    favour_latency()
    match sys.argv[1:]:
        case [load, part, file]:
            events = {"tokens": tokens, "fleet": fleet}.get(load)
            asyncio.run(live(events(float(part)), Path(file)) if events else replay(Path(file)))
            print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000)
        case arguments:
            main(float(arguments[0]) if arguments else 0.03)
