"""specview report: the figures and findings of a file."""

import argparse
from pathlib import Path

from specview.inspector.values import add_encoding


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file",
        metavar="FILE",
        type=Path,
        help="a recording; a log, /metrics page or response of vLLM, llama.cpp or SGLang; or what "
        "`vllm bench serve` printed or saved",
    )
    parser.add_argument("--json", action="store_true", help="print JSON; rates are fractions")
    parser.add_argument("--all", action="store_true", help="print every segment in full")
    add_encoding(parser)


def run(args: argparse.Namespace) -> int:
    from specview.inspector.printing.streams import load_with_warnings, print_json, stdout

    session = load_with_warnings(args.file, args.encoding)
    if args.json:
        from specview.sessions.analysis.summary import summary

        print_json(summary(session))
    else:
        from specview.inspector.printing.report import print_report

        print_report(stdout(), session, everything=args.all)
    return 0
