"""specview advise: the best k from runs that were already made."""

import argparse
from pathlib import Path

from specview.inspector.values import add_encoding


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files",
        metavar="FILE",
        nargs="+",
        type=Path,
        help="recordings or `vllm bench serve` results, in any order. Three runs on the same "
        "prompts are enough: no drafter, a small k and a large k",
    )
    parser.add_argument("--json", action="store_true", help="print JSON")
    add_encoding(parser)


def run(args: argparse.Namespace) -> int:
    from specview.inspector.terminal.streams import (
        load_with_warnings,
        print_document,
        print_json,
        warn,
    )
    from specview.sessions.advice.advisor import advise
    from specview.sessions.report.advice import advice_document

    paths = {path.resolve(): path for path in args.files}  # a file named twice is not a repeat
    advice = advise((str(path), load_with_warnings(path, args.encoding)) for path in paths.values())
    warn(*advice.warnings)
    if args.json:
        print_json(advice.as_json())
    else:
        print_document(advice_document(advice))
    return 0
