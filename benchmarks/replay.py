"""A recording of a million tokens, and one of ten million: first frame, seeking and memory."""

import asyncio
import gc
import itertools
import json
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from specview.inspector.cli.main import favour_latency
from specview.inspector.screens.app import SpecviewApp
from specview.inspector.screens.watching.replay import ReplayScreen
from specview.sessions.store.player import Player
from specview.sessions.store.writer import Recorder
from tests.support.made_up import made_up_run
from tests.support.terminal import Terminal

SEEKS = 60


def write(path, tokens):
    events, recorder = (
        made_up_run(tokens // 500, 500, ks=(7,), concurrency=8),
        Recorder.create(path),
    )
    while batch := list(itertools.islice(events, 5000)):
        recorder.write(batch)
    recorder.close()


def first_frame(path):
    began = time.perf_counter()
    with Terminal("replay", path) as terminal:
        terminal.wait_for("replay 1×")
        return time.perf_counter() - began


async def seek_around(path):
    gc.freeze()  # as the app does
    began, player = time.perf_counter(), Player(path)
    player.index()
    indexing, rng, times = time.perf_counter() - began, random.Random(0), []
    screen = ReplayScreen(player, playing=False)
    async with SpecviewApp(screen).run_test(size=(140, 45)) as pilot:
        await pilot.pause(1)  # plotext loads in the background
        for _ in range(SEEKS):
            await pilot.pause()
            began = time.perf_counter()
            screen._seek(rng.random())
            screen._compositor.render_strips()
            times.append(time.perf_counter() - began)
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
    print(json.dumps([indexing, statistics.median(times), max(times), memory]))


def main():
    rows = []
    for tokens in (1_000_000, 10_000_000):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "r.jsonl")
            write(path, tokens)
            child = subprocess.check_output([sys.executable, "-m", "benchmarks.replay", path])
            rows.append([min(first_frame(path) for _ in range(3)), *json.loads(child)])
    names = ("first frame, s", "indexing, s", "median seek, s", "slowest seek, s", "memory, MB")
    print(f"{'':16}{'million':>9}{'ten':>9}{'ratio':>7}  goal at a million")
    for name, one, ten, goal in zip(names, *rows, ("1", "", "", "0.1", "300"), strict=True):
        print(f"{name:16}{one:9.3f}{ten:9.3f}{ten / one:7.1f}  {goal}")


if __name__ == "__main__":
    favour_latency()
    asyncio.run(seek_around(Path(sys.argv[1]))) if sys.argv[1:] else main()
