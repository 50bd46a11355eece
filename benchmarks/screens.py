"""What it takes to open each screen, on a short capture of agents' traffic and on a long one.

python -m benchmarks.screens [REQUESTS]

Both figures are CPU time, as multiples of what a screen of one line takes to open. "work" lasts
until the screen is complete. "stall" is its longest stretch in which no key would be answered.
Each size has a process of its own, so a screen's figures include its imports.
"""

import asyncio
import gc
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import asynccontextmanager, closing
from itertools import pairwise
from pathlib import Path

from textual.screen import Screen
from textual.widgets import Static

from benchmarks.agent_capture import DRAFTING, MODEL, write_agent_capture
from specview.engine.conductor import Conductor, RunPlan
from specview.engine.live.source import EngineOptions
from specview.inspector.cli.main import favour_latency
from specview.inspector.learn.screen import LearnScreen
from specview.inspector.screens.app import SpecviewApp
from specview.inspector.screens.compare import CompareScreen
from specview.inspector.screens.start.screen import StartScreen
from specview.inspector.screens.watching.browser import BrowserScreen
from specview.inspector.screens.watching.live import LiveScreen
from specview.inspector.screens.watching.replay import ReplayScreen
from specview.inspector.widgets.frame import TitleBar
from specview.sessions.compare.comparison import SideBySide
from specview.sessions.compare.sides import load_sides
from specview.sessions.model.events import LaunchReady
from specview.sessions.store.player import Player
from specview.sessions.store.reader import RecordingReader
from specview.sessions.store.writer import recordings_folder
from tests.engine.sweep.scripted import Script
from tests.inspector.test_sweep_screens import measure_screen, sweep_screen
from tests.support.scenes import Still
from tests.support.screens import burst, until

FEW_REQUESTS = 10
REFERENCE = "one-line screen"
_SIZE = (140, 45)
_REFERENCE_RUNS = 9
_SAVED_COPIES = 20  # of the capture, for the screens that list recordings
_BREAKDOWN_TABS = 9
_HEARTBEAT_SECONDS = 0.002
_LONGEST_WAIT = 900
_PROGRESS = re.compile(r"(, \d+%|…)\s*$")  # how a title bar ends while its screen is at work


class OneLineScreen(Screen):
    def compose(self):
        yield Static("One line")


class Stopwatch:
    """Opens screens and presses keys in one app, and keeps the work and the stall of each step."""

    def __init__(self, pilot):
        self.pilot = pilot
        self.results = {}

    @asynccontextmanager
    async def step(self, name):
        turns = [time.process_time()]  # of the event loop, which is where keys are answered

        async def note_turns():
            while True:
                await asyncio.sleep(_HEARTBEAT_SECONDS)
                turns.append(time.process_time())

        heartbeat = asyncio.create_task(note_turns())
        yield
        await self.wait_until(self._is_complete)
        await self.pilot.pause(0.1)  # for the panels that are drawn after the first repaint
        heartbeat.cancel()
        turns.append(time.process_time())
        stall = max(later - earlier for earlier, later in pairwise(turns))
        self.results[name] = (turns[-1] - turns[0], stall)

    async def open(self, name, build, is_done=lambda screen: True):
        async with self.step(name):
            screen = build()
            await self.pilot.app.push_screen(screen)
            await self.wait_until(lambda: is_done(screen))
        return screen

    async def press(self, name, *keys, then=()):
        """Times the keys. Those in `then` close what they opened, and are not timed."""
        async with self.step(name):
            await burst(self.pilot, *keys)
        await burst(self.pilot, *then)

    async def close(self):
        await self.pilot.app.pop_screen()

    async def wait_until(self, condition):
        await until(self.pilot, condition, _LONGEST_WAIT)

    def _is_complete(self):
        app = self.pilot.app
        if any(worker.group != "index" for worker in app.workers):  # that one follows the file
            return False
        return not any(
            _PROGRESS.search(title.render_line(0).text) for title in app.screen.query(TitleBar)
        )


async def time_reference(watch):
    samples = []
    for _ in range(_REFERENCE_RUNS):
        await watch.open(REFERENCE, OneLineScreen)
        samples.append(watch.results[REFERENCE][0])
        await watch.close()
    watch.results[REFERENCE] = (statistics.median(samples), 0)


async def time_replay(watch, path):
    with closing(Player(path)) as player:
        await watch.open(
            "replay, to the file's end",
            lambda: ReplayScreen(player, playing=False),
            lambda screen: player.caught_up,
        )
        await watch.press("jump to the end", "G")
        await watch.press("jump back", "<")
        await watch.press("a rejection", "N", then=["escape"])
        await watch.press("another request", "[")
        await watch.press("token detail", "left", then=["escape"])
        await watch.press("counts and findings", "c", "c", then=["c"])
        await watch.press("search, in vain", "/", *"no-such", "enter")
        await watch.press("where it fails", "w")
        await watch.press("its other tabs", *["right"] * (_BREAKDOWN_TABS - 1))
        await watch.press("back to its tokens", "enter", then=["escape"])
        await watch.press("what if", "v")
        await watch.press("its next setting", "down", then=["escape"])
        await watch.press("log", "l", then=["escape"])
        await watch.press("help", "?", then=["escape"])
        await watch.press("commands", "ctrl+p", then=["escape"])
        await watch.close()


async def time_live(watch, path):
    """The live screen of a server that has answered all of the capture's requests."""
    source = Still([LaunchReady(0, 1)])
    conductor = Conductor(source, RunPlan(EngineOptions("vllm", MODEL, DRAFTING)))
    with RecordingReader(path) as reader:
        for event in reader.events():
            source.feed.emit(event)
            conductor.pump()
    await watch.open("live", lambda: LiveScreen(conductor))
    await burst(watch.pilot, "escape")  # out of the prompt box
    await watch.press("drafter picker", "m", then=["escape"])
    await watch.press("offer to measure", "b", then=["escape"])
    await watch.press("sampling", "o", then=["escape"])
    await watch.close()


async def time_compare(watch, path):
    sides, _ = load_sides([str(path), str(path)])  # before the app opens, as in the command
    comparison = SideBySide(sides)
    await watch.open("compare", lambda: CompareScreen(comparison))
    await watch.press("its other reference", "a")
    await watch.press("its race", "2")
    await watch.press("its configuration", "3")
    await watch.close()


async def time_other_screens(watch):
    screens = {"start": StartScreen, "recordings": BrowserScreen, "learn": LearnScreen}
    for name, build in screens.items():
        await watch.open(name, build)
        await watch.close()
    sweeps = {
        "sweep, scripted": lambda: sweep_screen(Script(), ks=(1, 2, 4), concurrencies=(1, 2)),
        "measure, scripted": lambda: measure_screen(Script()),
    }
    for name, build in sweeps.items():
        await watch.open(name, build, lambda screen: screen.sweep.finished)
        await watch.close()


async def time_every_screen(path):
    recordings_folder().mkdir(parents=True)
    for number in range(_SAVED_COPIES):
        os.link(path, recordings_folder() / f"{number}.jsonl")
    favour_latency()
    async with SpecviewApp(OneLineScreen()).run_test(size=_SIZE) as pilot:
        gc.freeze()  # as `show` does
        watch = Stopwatch(pilot)
        await time_reference(watch)
        await time_replay(watch, path)
        await time_live(watch, path)
        await time_compare(watch, path)
        await time_other_screens(watch)
    return watch.results


def measure(requests):
    with tempfile.TemporaryDirectory() as folder:
        path = write_agent_capture(Path(folder) / "agents.jsonl", requests)
        env = {"SPECVIEW_DATA_DIR": folder, "SPECVIEW_CONFIG_DIR": folder, "HF_HUB_OFFLINE": "1"}
        command = [sys.executable, "-m", "benchmarks.screens", "--on", path]
        return json.loads(subprocess.check_output(command, env=os.environ | env))


def main(requests):
    short, long = measure(FEW_REQUESTS), measure(requests)
    unit = statistics.mean(results.pop(REFERENCE)[0] for results in (short, long))
    print(f"In multiples of a {REFERENCE}, which takes {unit * 1000:.0f} ms of CPU:")
    print(f"{'requests':26}{FEW_REQUESTS:16,}{requests:16,}")
    print(" " * 26 + f"{'work':>8}{'stall':>8}" * 2)
    for name in short:
        cells = "".join(f"{seconds / unit:8.1f}" for seconds in (*short[name], *long[name]))
        print(f"{name:26}{cells}")
    worst = max(long, key=lambda name: long[name][1])
    print(f"The longest stall is that of {worst}: {long[worst][1] * 1000:.0f} ms.")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--on"]:
        print(json.dumps(asyncio.run(time_every_screen(Path(sys.argv[2])))))
    else:
        main(int(sys.argv[1]) if sys.argv[1:] else 2_000)
