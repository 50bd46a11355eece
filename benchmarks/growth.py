"""A frame's cost as tokens pile up, in many answers and in one."""

import asyncio
import itertools
import statistics
import time

from benchmarks.load_source import LoadSource
from specview.engine.conductor import Conductor, RunPlan
from specview.engine.live.feed import Feed
from specview.engine.live.source import EngineOptions
from specview.inspector.cli.main import favour_latency
from specview.inspector.screens.app import SpecviewApp
from specview.inspector.screens.watching.live import LiveScreen
from tests.support.made_up import made_up_run

SIZES = (1000, 100_000, 1_000_000)
FRAMES, TURNS = 10, 8


def run_of(tokens, answers, length):
    conductor = Conductor(LoadSource(Feed(), 1), RunPlan(EngineOptions("vllm", "load")))
    events = made_up_run(answers, length, ks=(7,))
    while conductor.session.tokens < tokens:
        conductor.session.apply(next(events))
    return conductor, events


async def frame_costs(conductor, events):
    """CPU seconds to fold a round and repaint: in a usual frame, and with every panel redrawn."""
    screen, costs = LiveScreen(conductor), {False: [], True: []}
    async with SpecviewApp(screen).run_test(size=(140, 45)) as pilot:
        await pilot.pause()
        for at_once in itertools.islice(itertools.cycle(costs), 2 * FRAMES):
            began = time.thread_time()
            conductor.session.apply(next(events))
            screen.draw(at_once)
            screen._compositor.render_strips()
            costs[at_once].append(time.thread_time() - began)
            await asyncio.sleep(0)
    return [statistics.median(each) for each in costs.values()]


async def main():
    print(f"{'ms at this many tokens':32}", *(f"{size:9,}" for size in SIZES), " ratio (goal: 1)")
    for name, answers, length in (("answers of 500", 3000, 500), ("one answer", 1, 1_100_000)):
        runs = [run_of(tokens, answers, length) for tokens in SIZES]
        # In turns, since the machine's own speed drifts.
        turns = [[await frame_costs(*run) for run in runs] for _ in range(TURNS)]
        for at, kind in enumerate(("a frame", "every panel")):
            row = [statistics.median(c[at] for c in size) for size in zip(*turns, strict=True)]
            cells = (f"{cost * 1000:9.1f}" for cost in row)
            print(f"{f'{name}, {kind}':32}", *cells, f"{row[-1] / row[0]:6.2f}")


if __name__ == "__main__":
    favour_latency()
    asyncio.run(main())
