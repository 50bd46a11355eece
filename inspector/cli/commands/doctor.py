"""specview doctor: checks vLLM and the GPUs. It exits 0 whatever it finds."""

import argparse
import sys


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--vllm", metavar="PATH", help="the vllm program to look at (default: the one on PATH)"
    )
    parser.add_argument("--json", action="store_true", help="print JSON, for a bug report")


def run(args: argparse.Namespace) -> int:
    from specview.engine.doctor.facts import gather
    from specview.inspector.terminal.doctor import as_json, print_doctor
    from specview.inspector.terminal.streams import print_json

    if sys.stderr.isatty():
        print("Looking at vLLM and the GPUs…", file=sys.stderr)
    facts = gather(args.vllm)
    if args.json:
        print_json(as_json(facts))
    else:
        print_doctor(facts)
    return 0
