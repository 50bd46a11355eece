"""Uses only as many threads as there are free cores.

torch's threads wait for each other after every operation. When one of them shares its core with
another program, all of them crawl: one thread fewer is then several times faster.
"""

import os
import time

import psutil
import torch

_INTERVAL = 0.4  # seconds; the system counts CPU time in hundredths
_SPARE = 0.3  # a core that others use less than this counts as free


class ThreadGovernor:
    def __init__(self) -> None:
        self._most = torch.get_num_threads()
        self._fixed = "OMP_NUM_THREADS" in os.environ
        process = psutil.Process()
        self._cores = process.cpu_affinity() if hasattr(process, "cpu_affinity") else None
        self._reading = self._read()

    def adjust(self) -> None:
        if self._fixed or time.monotonic() - self._reading[0] < _INTERVAL:
            return
        then, seconds_then = self._reading
        self._reading = self._read()
        now, seconds_now = self._reading
        free_cores = (seconds_now - seconds_then) / (now - then)
        threads = threads_for(free_cores, self._most)
        if threads != torch.get_num_threads():
            torch.set_num_threads(threads)

    def _read(self) -> tuple[float, float]:
        """The time, and the CPU seconds so far that were idle or used by this process."""
        cores = psutil.cpu_times(percpu=True)
        allowed = [core for i, core in enumerate(cores) if not self._cores or i in self._cores]
        idle = sum(core.idle + getattr(core, "iowait", 0) for core in allowed or cores)
        return time.monotonic(), idle + time.process_time()


def threads_for(free_cores: float, most: int) -> int:
    return max(1, min(most, int(free_cores + _SPARE)))
