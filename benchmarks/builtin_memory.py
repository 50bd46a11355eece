"""The memory of the built-in engine with the default pair: its peak, and its drift over answers.

It is the resident memory of this process and the engine's together, loading included.
"""

import argparse
import itertools
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

from specview.engine.builtin.defaults import DEFAULT_DRAFTER, DEFAULT_TARGET
from specview.engine.live.source import EngineOptions
from specview.sessions.inputs.prompts import bundled_prompts
from specview.sessions.model.settings import Drafting
from tests.support.driver import Driver

GOAL_GB, GOAL_GROWTH = 4.0, 1.05


def gigabytes() -> float:
    ours = psutil.Process()
    return sum(process.memory_info().rss for process in (ours, *ours.children())) / 1e9


@contextmanager
def watching_memory() -> Iterator[list[float]]:
    readings, done = [], threading.Event()

    def watch() -> None:
        while not done.wait(0.02):
            with suppress(psutil.NoSuchProcess):
                readings.append(gigabytes())

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield readings
    finally:
        done.set()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--answers", type=int, default=20)
    parser.add_argument("--tokens", type=int, default=24)
    args = parser.parse_args()
    prompts = itertools.islice(itertools.cycle(bundled_prompts()), args.answers)
    drafting = Drafting("draft_model", DEFAULT_DRAFTER, 4)
    options = EngineOptions("torch", DEFAULT_TARGET, drafting, dtype="float32")
    with watching_memory() as readings, Driver(options) as driver:
        driver.wait_until_ready()
        after = []
        for prompt in prompts:
            assert driver.ask(prompt.text, args.tokens).tokens, driver.story()
            after.append(gigabytes())

    peak, growth = max(readings), after[-1] / after[0]
    print(f"peak, loading included   {peak:.2f} GB  (goal: under {GOAL_GB:g})")
    print(f"after the first answer   {after[0]:.2f} GB")
    print(f"after {len(after):3} answers        {after[-1]:.2f} GB")
    print(f"last over first          {growth:.3f}    (goal: under {GOAL_GROWTH})")
    print(f"after closing            {gigabytes():.2f} GB")
    return 0 if peak < GOAL_GB and growth < GOAL_GROWTH else 1


if __name__ == "__main__":
    sys.exit(main())
