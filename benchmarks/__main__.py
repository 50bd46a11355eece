"""python -m benchmarks [NAME...]: runs them one after another. Use a quiet machine."""

import compileall
import subprocess
import sys
from pathlib import Path

NOT_BENCHMARKS = {"__main__", "check_device", "check_gpu", "load_source"}  # checks need a card
NOT_BENCHMARKS.add("vllm_bench_client")  # runs in vLLM's Python, for load_generator
NOT_BENCHMARKS.add("agent_capture")  # writes the file that others read

for folder in ("engine", "inspector", "sessions"):  # as pip does when it installs
    compileall.compile_dir(Path(__file__).parents[1] / folder, quiet=1)
found = sorted({path.stem for path in Path(__file__).parent.glob("*.py")} - NOT_BENCHMARKS)
failed = []
for name in sys.argv[1:] or found:
    print(f"\n== {name}", flush=True)
    if subprocess.call([sys.executable, "-m", f"benchmarks.{name}"]):
        failed.append(name)
sys.exit(f"failed: {', '.join(failed)}" if failed else 0)
