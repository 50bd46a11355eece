"""specview compare: recordings or segments side by side."""

import argparse
from typing import TYPE_CHECKING

from specview.inspector.values import add_encoding, real
from specview.sessions.errors import SpecviewError, UsageError

if TYPE_CHECKING:
    from specview.sessions.compare.sides import TooManySides

REGRESSED = 3  # the exit status
_EXAMPLE = "length=5%,speed=5%"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files",
        metavar="FILE",
        nargs="+",
        help="a recording, a bundled example, a server log, a /metrics page or a bench result. "
        "FILE gives all its segments; FILE:2 or FILE:1,3 picks some. The first is the reference",
    )
    parser.add_argument(
        "--fail-on",
        metavar="LIMITS",
        type=_limits,
        action="extend",
        help=f"a gate for CI on two files, OLD and NEW, such as {_EXAMPLE.replace('%', '%%')}: "
        f"exit {REGRESSED} if a setting's accepted length or speed fell by more than its limit "
        "and by more than noise; exit 1 if the files hold too little to decide",
    )
    parser.add_argument("--headless", action="store_true", help="open no app; print the comparison")
    parser.add_argument("--json", action="store_true", help="print JSON; rates are fractions")
    add_encoding(parser)


def run(args: argparse.Namespace) -> int:
    from specview.inspector.terminal.capabilities import is_interactive
    from specview.inspector.terminal.streams import print_document, print_json, warn
    from specview.sessions.compare.comparison import SideBySide
    from specview.sessions.compare.sides import TooManySides, load_sides
    from specview.sessions.report.comparison import comparison_document

    if args.fail_on:
        return _run_gate(args)
    try:
        sides, warnings = load_sides(args.files, args.encoding)
    except TooManySides as refusal:
        return _print_only_traffic(refusal, args.json)
    warn(*warnings)
    comparison = SideBySide(sides)
    if args.json:
        print_json(comparison.as_data())
    elif args.headless or not is_interactive():
        print_document(comparison_document(comparison))
    else:
        from specview.inspector.screens.app import show
        from specview.inspector.screens.compare import CompareScreen

        show(CompareScreen(comparison, warnings))
    return 0


def _print_only_traffic(refusal: "TooManySides", as_json: bool) -> int:
    """Captures have a segment for each sampling that a client chose, and still compare by kind."""
    from specview.inspector.terminal.streams import print_document, print_json, warn
    from specview.sessions.compare.changes import mixes_between
    from specview.sessions.report.document import Document
    from specview.sessions.report.mix import mix_blocks

    mixes = mixes_between(refusal.sides)
    if not mixes:
        raise refusal
    warn(*refusal.warnings, f"{refusal.message} Only the kinds of traffic are compared.")
    if as_json:
        print_json({"traffic": [{"setting": label} | mix.as_data() for label, mix in mixes]})
    else:
        print_document(
            Document([block for label, mix in mixes for block in mix_blocks(mix, label)])
        )
    return 0


def _run_gate(args: argparse.Namespace) -> int:
    from specview.inspector.terminal.streams import print_document, print_json, tell, warn
    from specview.sessions.compare.gate import Gate
    from specview.sessions.compare.sides import sides_of
    from specview.sessions.report.gate import gate_document

    if len(args.files) != 2:
        raise UsageError(
            f"--fail-on compares two files, and got {len(args.files)}.",
            f"Use `specview compare OLD NEW --fail-on {_EXAMPLE}`.",
        )
    limits = dict(args.fail_on)
    if len(limits) < len(args.fail_on):
        raise UsageError("--fail-on names a figure twice.", "Give each figure one limit.")
    old, old_warnings = sides_of(args.files[0], args.encoding)
    new, new_warnings = sides_of(args.files[1], args.encoding)
    warn(*old_warnings, *new_warnings)
    gate = Gate(old, new, limits)
    if args.json:
        print_json(gate.as_data())
    else:
        print_document(gate_document(gate))
    for problem in gate.problems:
        tell(SpecviewError(problem.message, problem.next_step))
    return {"passed": 0, "undecided": 1, "regressed": REGRESSED}[gate.result]


def _limits(text: str) -> list[tuple[str, float]]:
    """Parses --fail-on into each figure's name and the fraction by which it may fall."""
    from specview.sessions.compare.changes import FIGURE_LABELS

    limits = []
    for term in text.split(","):
        name, _, limit = (part.strip() for part in term.lower().partition("="))
        if name not in FIGURE_LABELS or not limit.endswith("%"):
            raise argparse.ArgumentTypeError(
                f"'{term}' is not {' or '.join(FIGURE_LABELS)} with a percentage, as in {_EXAMPLE}"
            )
        limits.append((name, real(0, 99)(limit[:-1]) / 100))
    return limits
