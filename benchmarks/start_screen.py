"""The time from process start to the first frame, against that of a one-line Textual app.

python -m benchmarks.start_screen [RUNS]
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import psutil

from specview.inspector.screens.start.drawing import TAGLINE
from tests.engine.vllm.fake.options import fake_options
from tests.support.cli import SPECVIEW
from tests.support.terminal import Terminal

GOAL_RATIO = 2
REFERENCE = "one-line app"
ONE_LINE_APP = """
from textual.app import App
from textual.widgets import Static
class Bare(App):
    def compose(self): yield Static("One line")
Bare().run()
"""


def first_frame(program, text, env):
    """Returns the wall and CPU seconds that the program takes to show the text."""
    began = time.perf_counter()
    with Terminal(program=program, env=env) as terminal:
        terminal.wait_for(text)
        wall = time.perf_counter() - began
        cpu = psutil.Process(terminal.process.pid).cpu_times()
    return wall, cpu.user + cpu.system


def measure(folder, runs):
    """Returns each program's median wall and CPU seconds. They take turns, to share any noise."""
    options = fake_options(folder)
    env = options.env | {"SPECVIEW_DATA_DIR": str(folder)}
    run = ["run", options.model, "--vllm", options.vllm, "--method", "ngram", "-k", "3"]
    programs = {
        REFERENCE: ([sys.executable, "-c", ONE_LINE_APP], "One line"),
        "start screen": (SPECVIEW, TAGLINE),
        "run": ([*SPECVIEW, *run], "Type a prompt"),
        "replay": ([*SPECVIEW, "replay", "tour"], "replay 1×"),
    }
    samples = {name: [] for name in programs}
    for _ in range(runs):
        for name, (program, text) in programs.items():
            samples[name].append(first_frame(program, text, env))
    medians = {}
    for name, times in samples.items():
        walls, cpus = zip(*times, strict=True)
        medians[name] = statistics.median(walls), statistics.median(cpus)
    return medians


def main(runs):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        medians = measure(Path(folder), runs)
    bare_wall, bare_cpu = medians.pop(REFERENCE)
    print(f"{REFERENCE:13} {bare_wall:.2f} s, {bare_cpu:.2f} s of CPU")
    for name, (wall, cpu) in medians.items():
        print(
            f"{name:13} {wall / bare_wall:.2f} times that (goal: at most {GOAL_RATIO}), "
            f"{cpu / bare_cpu:.2f} times in CPU"
        )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 7)
