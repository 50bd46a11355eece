"""CPU time and peak memory of the commands that read a file, on a capture of agents' traffic.

python -m benchmarks.file_commands [REQUESTS [NAME...]]    default: 2,000, and every command

The reference is `json.loads` over the file's lines. A command's time includes starting Python.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.agent_capture import write_agent_capture

GOAL_MB = 300
CONVERSATIONS_AT_ONCE = (1, 40)
RUNS_WITH_A_GOAL = 3  # their median counts; the other commands run once
SPECVIEW = ["-m", "specview.inspector"]
LOAD = "import sys, specview.sessions; specview.sessions.load(sys.argv[1]).summary"
INDEX = (
    "import sys, pathlib; from specview.sessions.store.player import Player; "
    "Player(pathlib.Path(sys.argv[1])).index()"
)


def commands(file):
    """Python's arguments for each command, with its goal as a multiple of the reference."""
    export = [*SPECVIEW, "export", file, "--format"]
    return {
        "report": ([*SPECVIEW, "report", file], 3),
        "html": ([*export, "html"], 3),
        "gate": ([*SPECVIEW, "compare", file, file, "--fail-on", "length=5%"], 8),
        "train": ([*export, "train"], 8),
        "whatif": ([*SPECVIEW, "whatif", file], 20),
        "compare": ([*SPECVIEW, "compare", file, file], None),
        "advise": ([*SPECVIEW, "advise", file], None),
        **{name: ([*export, name], None) for name in ("md", "json", "csv", "jsonl", "svg", "cast")},
        "sweep": ([*SPECVIEW, "sweep", file, "--limit", "20", "--dry-run"], None),
        "load": (["-c", LOAD, file], None),
        "replay": (["-c", INDEX, file], None),  # what the screen does behind its first frame
    }


def reference_seconds(file):
    start = time.process_time()
    with file.open(encoding="utf-8") as lines:
        for line in lines:
            json.loads(line)
    return time.process_time() - start


def cost_of(arguments):
    """The CPU seconds and the peak megabytes of one run, which must succeed."""
    with tempfile.TemporaryFile() as errors:
        command = [sys.executable, *arguments]
        child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=errors)
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
        errors.seek(0)
        assert child.returncode == 0, errors.read().decode()
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6


def measure(requests, at_once, names):
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "agent.jsonl"
        with ProcessPoolExecutor(1) as writer:  # a child's peak memory starts at this process's
            writer.submit(write_agent_capture, file, requests, at_once).result()
        size = f"{requests:,} requests in {file.stat().st_size / 1e6:.0f} MB"
        print(f"{size}, conversations at once: {at_once}; goal: {GOAL_MB} MB")
        for name, (arguments, goal) in commands(file).items():
            if names and name not in names:
                continue
            ratios = []
            for _ in range(RUNS_WITH_A_GOAL if goal else 1):
                reference = reference_seconds(file)  # each time, since a machine's speed drifts
                seconds, megabytes = cost_of(arguments)
                ratios.append(seconds / reference)
            against = f" (goal: {goal}×)" if goal else ""
            print(
                f"{name:8} {statistics.median(ratios):5.1f}× of {reference:.2f} s{against}, "
                f"{megabytes:.0f} MB",
                flush=True,
            )


if __name__ == "__main__":
    for at_once in CONVERSATIONS_AT_ONCE:
        measure(int(sys.argv[1]) if sys.argv[1:] else 2_000, at_once, sys.argv[2:])
