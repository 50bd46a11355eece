"""Key to repaint in a pseudo-terminal: at 10,000 tokens a second, against the same with no load.

python -m benchmarks.app_load [SECONDS OF KEYS, FOR EACH]
"""

import itertools
import random
import re
import signal
import statistics
import sys
import tempfile
import time
from pathlib import Path

import psutil

from specview.sessions.model.session import Session
from specview.sessions.store.reader import RecordingReader
from tests.support.terminal import Terminal

RATE = 10_000
GOAL_RATIO = 1.5
IDLE_SECONDS = 5
SECONDS_BETWEEN_KEYS = (0.05, 0.1)
PROGRAM = [sys.executable, "-m", "benchmarks.load_source"]
END_KEY = "\x1b[F"


def drain(terminal, seconds):
    deadline = time.monotonic() + seconds
    while (left := deadline - time.monotonic()) > 0:
        terminal.read(left)


def answer_time(terminal, key, pattern):
    """From writing the key to reading the repaint that shows its effect."""
    terminal.output, began = b"", time.perf_counter()
    terminal.type(key)
    while not re.search(pattern, terminal.text):
        assert time.perf_counter() - began < 10, f"no {pattern} after {key!r}"
        terminal.read(0.01)
    return time.perf_counter() - began


def key_times(terminal, seconds):
    """Follows the next request, and now and then opens a round, which changes the layout."""
    rng = random.Random(0)
    times = []
    terminal.output = b""
    terminal.type("]")
    drain(terminal, 2)
    followed = int(re.findall(r"▸. *(\d+) ", terminal.text)[-1])
    deadline = time.monotonic() + seconds
    for turn in itertools.count():
        if time.monotonic() > deadline:
            return sorted(times)
        step = 1 if turn // 8 % 2 == 0 else -1
        followed += step
        times.append(answer_time(terminal, "]" if step > 0 else "[", rf"▸. *{followed} "))
        drain(terminal, rng.uniform(*SECONDS_BETWEEN_KEYS))
        if turn % 4 == 0:
            times.append(answer_time(terminal, "\x1b[D", "esc closes"))
            drain(terminal, rng.uniform(*SECONDS_BETWEEN_KEYS))
            terminal.type(END_KEY)
            drain(terminal, rng.uniform(*SECONDS_BETWEEN_KEYS))
    return times


def p99(times):
    return statistics.quantiles(times, n=100, method="inclusive")[-1]


def describe(times):
    median = statistics.median(times)
    return f"median {median * 1000:.0f} ms, p99 {p99(times) * 1000:.0f} ms over {len(times)} keys"


def main(seconds):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "load.jsonl")
        with Terminal(path, RATE, program=PROGRAM) as terminal:
            process = psutil.Process(terminal.process.pid)
            terminal.wait_for("64 running")
            terminal.type("\x1b")
            drain(terminal, 2)
            spent, began = sum(process.cpu_times()[:2]), time.monotonic()
            loaded = key_times(terminal, seconds)
            busy = (sum(process.cpu_times()[:2]) - spent) / (time.monotonic() - began)
            terminal.process.send_signal(signal.SIGUSR1)
            terminal.wait_for("The load is over after")
            drain(terminal, 2)
            took = float(re.search(r"over after ([\d.]+) s", terminal.text)[1])
            memory, spent = process.memory_info().rss, sum(process.cpu_times()[:2])
            drain(terminal, IDLE_SECONDS)
            idle = (sum(process.cpu_times()[:2]) - spent) / IDLE_SECONDS
            quiet = key_times(terminal, seconds)
            terminal.type("q")
            terminal.wait_for_exit()
        emitted, shown = map(int, re.search(r"emitted (\d+) shown (\d+)", terminal.text).groups())
        with RecordingReader(path) as reader:
            recorded = Session(reader.events()).tokens
    print(f"load        {emitted / took:,.0f} tokens a second for {took:.0f} s (goal: {RATE:,})")
    print(f"tokens      {emitted:,} emitted, {shown:,} shown, {recorded:,} recorded")
    print(f"key         {describe(loaded)}")
    print(f"  no load   {describe(quiet)}")
    print(f"  ratio     {p99(loaded) / p99(quiet):.2f} at p99 (goal: at most {GOAL_RATIO})")
    print(f"cost        {busy:.0%} of a core, making the load included; {memory / 1e6:.0f} MB")
    print(f"idle        {idle:.1%} of a core (goal: under 1%)")


if __name__ == "__main__":
    main(float(sys.argv[1]) if sys.argv[1:] else 18)
