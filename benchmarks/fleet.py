"""The cost of `specview attach` on 100 replicas, and whether a slow one delays the others.

The replicas are stand-ins in this process, with a real vLLM's page. The figures are those of the
`specview` process: polling, recording, and printing or drawing.
"""

import argparse
import contextlib
import fcntl
import itertools
import os
import pty
import random
import signal
import struct
import subprocess
import tempfile
import termios
import threading
import time
from pathlib import Path

import psutil
from prometheus_client.parser import text_string_to_metric_families

from specview.sessions.inputs import load_file
from tests.engine.vllm.attach.fake_vllm import Engine, FakeServer, page
from tests.support.cli import SPECVIEW

GOAL_CORES = 0.25
SLOW_SECONDS = 4
WARM_UP_READINGS = 3
CHECK_READINGS = 12  # taken in a row at the start, to rule out a load balancer
K = 5


def busy_replica(chance, delay=0.0):
    server, rng = FakeServer(Engine(K)), random.Random()

    def metrics(request):
        time.sleep(delay)
        batch = [
            sum(itertools.takewhile(bool, (rng.random() < chance for _ in range(K))))
            for _ in range(32)
        ]
        server.engines[0].step(*batch, times=10, seconds=0.05)
        server.metrics(request)

    server.routes["/metrics"] = metrics
    return server


def discard(terminal):
    with contextlib.suppress(OSError):
        while os.read(terminal, 1 << 16):
            pass


def measure(servers, seconds, headless):
    """Once every replica is being polled: cores, readings a second, and the recording's session."""
    terminal, child_end = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 45, 140, 0, 0))
    threading.Thread(target=discard, args=(terminal,), daemon=True).start()
    with tempfile.TemporaryDirectory() as folder:
        recording = Path(folder) / "fleet.jsonl"
        command = [*SPECVIEW, "attach", *(server.url for server in servers), "--save", recording]
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), child_end)
        process = psutil.Popen(command + ["--headless"] * headless, **streams)
        try:
            warm = len(servers[-1].seen) + CHECK_READINGS + WARM_UP_READINGS + 1
            while len(servers[-1].seen) < warm:
                if process.poll() is not None:
                    raise subprocess.CalledProcessError(process.returncode, "specview attach")
                time.sleep(0.1)
            began, used = time.monotonic(), sum(process.cpu_times()[:2])
            read = sum(len(server.seen) for server in servers)
            time.sleep(seconds)
            elapsed = time.monotonic() - began
            cores = (sum(process.cpu_times()[:2]) - used) / elapsed
            rate = (sum(len(server.seen) for server in servers) - read) / elapsed
        finally:
            process.send_signal(signal.SIGKILL)
            process.wait()
        return cores, rate, load_file(recording).session


def longest_wait(session, slow):
    """Between two readings of any replica but the slow one."""
    return max(
        later.end - earlier.end
        for segment in session.segments.values()
        if segment.started.replica != slow.name
        for earlier, later in itertools.pairwise(segment.windows()[WARM_UP_READINGS:])
    )


def whole_page_cores(text, replicas):
    began = time.process_time()
    for _ in range(5):
        list(text_string_to_metric_families(text))
    return (time.process_time() - began) / 5 * replicas


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicas", type=int, default=100)
    parser.add_argument("--seconds", type=float, default=15)
    args = parser.parse_args()
    text = page(Engine(K))
    reference = whole_page_cores(text, args.replicas)
    slow = busy_replica(0.75, SLOW_SECONDS)
    servers = [slow, *(busy_replica(0.75) for _ in range(args.replicas - 1))]
    print(f"{args.replicas} replicas each second, {len(text) / 1000:.0f} kB a page")
    print(f"reference: prometheus_client parsing the whole pages takes {reference:.2f} cores")
    met = True
    for name, headless in (("headless", True), ("live screen", False)):
        cores, rate, session = measure(servers, args.seconds, headless)
        wait = longest_wait(session, slow)
        met &= cores < GOAL_CORES and wait < SLOW_SECONDS / 2
        print(
            f"{name}: {cores:.3f} cores for {rate:.0f} readings a second "
            f"(goal: under {GOAL_CORES}), {cores / reference:.2f} times the reference.\n"
            f"  While one replica takes {SLOW_SECONDS} s to answer, the others wait at most "
            f"{wait:.2f} s between readings (goal: about 1)"
        )
    return 0 if met else 1


if __name__ == "__main__":
    raise SystemExit(main())
