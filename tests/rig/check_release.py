"""python -m tests.rig.check_release VERSION...: live k, counts and attaching on older releases.

Builds a rig for each where there is none (3 minutes, 3.4 GB). Releases before 0.34 have two model
runners, and the rig cannot run every method on both.
"""

import os
import subprocess
import sys
from pathlib import Path

from specview.engine.vllm.installation import parse_version
from tests.rig import RIG

ROOT = Path(__file__).parents[2]
TESTS = (
    "tests/engine/vllm/rig/test_methods.py",
    "tests/engine/vllm/attach/test_probed_on_the_rig.py",
)
# Which of them, by the value of VLLM_USE_V2_MODEL_RUNNER.
TWO_RUNNERS = {"0": ("eagle3", "ngram", "plain"), "1": ("eagle3", "sandbox")}
ONE_RUNNER = {"1": ("eagle3", "ngram", "suffix", "plain", "sandbox")}
ONE_RUNNER_FROM = (0, 34)


def passes(version):
    rig = RIG.with_name(version)
    if not (rig / "ready").exists():
        subprocess.run([ROOT / "tests/rig/make-env", rig, version], check=True)
    runners = ONE_RUNNER if parse_version(version) >= ONE_RUNNER_FROM else TWO_RUNNERS
    statuses = []
    for runner, cases in runners.items():
        print(f"vLLM {version}, {'new' if runner == '1' else 'old'} model runner", flush=True)
        env = {**os.environ, "SPECVIEW_RIG": str(rig), "VLLM_USE_V2_MODEL_RUNNER": runner}
        command = [sys.executable, "-m", "pytest", "-q", *TESTS, "-k", " or ".join(cases)]
        statuses.append(subprocess.run(command, cwd=ROOT, env=env, check=False).returncode)
    return not any(statuses)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    failed = [version for version in sys.argv[1:] if not passes(version)]
    sys.exit(f"Failed on: {', '.join(failed)}" if failed else 0)
