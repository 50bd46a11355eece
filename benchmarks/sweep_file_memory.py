"""Peak memory of `specview sweep FILE --limit 20 --dry-run` on a capture of agents' traffic.

python -m benchmarks.sweep_file_memory [REQUESTS]      of 10,000 to 60,000 tokens; default: 2,000
"""

import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.agent_capture import write_agent_capture

GOAL_MB = 200


def main(requests):
    with tempfile.TemporaryDirectory() as folder:
        path = write_agent_capture(Path(folder) / "agent.jsonl", requests)
        command = [sys.executable, "-m", "specview.inspector", "sweep", path, "--limit", "20"]
        plan = subprocess.check_output([*command, "--dry-run"], text=True)
    assert "eagle3 k=3" in plan and "suffix" in plan, "the current setting, and a what-if's rival"
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6
    print(f"{requests:,} requests: a peak of {peak:.0f} MB, against a goal of {GOAL_MB}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 2_000)
