"""The time of `specview --help`, against that of Python doing nothing."""

import statistics
import subprocess
import sys
import time

from tests.support.cli import SPECVIEW

RUNS = 7


def median_seconds(*command):
    times = []
    for _ in range(RUNS):
        began = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True)
        times.append(time.perf_counter() - began)
    return statistics.median(times)


if __name__ == "__main__":
    bare = median_seconds(sys.executable, "-c", "pass")
    took = median_seconds(*SPECVIEW, "--help")
    print(f"--help  {took * 1000:.0f} ms, {took / bare:.1f} times bare Python")
