"""python -m tests.fuzz [--seconds N] [TARGET...]: fuzzes the parsers with atheris.

An input that breaks one lands in findings/, where test_findings.py replays it ever after.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

NAMES = ("recordings", "logs", "benchmarks", "metrics", "responses", "gpus", "prompts", "probe")
FINDINGS = Path(__file__).with_name("findings")


def fuzz(name, seconds, patience):
    import atheris

    with atheris.instrument_imports(include=["specview"]):
        from tests.fuzz.targets import TARGETS

    target, seeds = TARGETS[name]
    corpus = Path(tempfile.gettempdir(), f"specview-fuzz-{name}")  # kept, for the next run
    corpus.mkdir(exist_ok=True)
    for number, seed in enumerate(seeds()):
        (corpus / f"seed-{number}").write_bytes(seed)
    FINDINGS.mkdir(exist_ok=True)
    flags = [f"-max_total_time={seconds}", f"-timeout={patience}", "-print_final_stats=1"]
    flags += [f"-artifact_prefix={FINDINGS}/{name}-"]
    atheris.Setup([sys.argv[0], *flags, "-max_len=4096", str(corpus)], target)
    atheris.Fuzz()


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seconds", type=int, default=600)
parser.add_argument("--patience", type=int, default=30, help="the seconds that one input may take")
parser.add_argument("targets", nargs="*", metavar="TARGET", help=", ".join(NAMES))
args = parser.parse_args()
if len(args.targets) == 1:
    fuzz(args.targets[0], args.seconds, args.patience)  # atheris ends the process
command = [sys.executable, "-m", "tests.fuzz", f"--seconds={args.seconds}"]
command += [f"--patience={args.patience}"]
sys.exit(max(subprocess.call([*command, name]) != 0 for name in args.targets or NAMES))
