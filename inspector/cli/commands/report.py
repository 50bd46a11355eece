"""specview report: the figures and findings of a file."""

import argparse
from pathlib import Path

from specview.inspector.values import add_encoding
from specview.sessions.errors import UsageError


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
    parser.add_argument(
        "--by-sampling",
        action="store_true",
        help="split each setting's traffic by its requests' temperature and top-p",
    )
    add_encoding(parser)


def run(args: argparse.Namespace) -> int:
    from specview.inspector.terminal.streams import load_with_warnings, print_json, print_result

    if args.by_sampling and (args.json or args.all):
        raise UsageError(
            "--json and --all give every segment, and each of those has one sampling already.",
            "Leave out --by-sampling.",
        )
    session = load_with_warnings(args.file, args.encoding)
    if args.json:
        from specview.sessions.report.summary import summary

        print_json(summary(session))
    else:
        from specview.sessions.report.recap import has_prompts
        from specview.sessions.report.recording import report_document

        document = report_document(
            session,
            prompts_file=str(args.file) if has_prompts(session) else "",
            everything=args.all,
            by_sampling=args.by_sampling,
        )
        print_result(document)
    return 0
