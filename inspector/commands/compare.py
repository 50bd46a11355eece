"""specview compare: recordings or segments side by side."""

import argparse

from specview.inspector.values import add_encoding


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files",
        metavar="FILE",
        nargs="+",
        help="a recording, a bundled example, a server log, a /metrics page or a bench result. "
        "FILE gives all its segments; FILE:2 or FILE:1,3 picks some. The first is the reference",
    )
    parser.add_argument("--headless", action="store_true", help="print, even in a terminal")
    parser.add_argument("--json", action="store_true", help="print JSON; rates are fractions")
    add_encoding(parser)


def run(args: argparse.Namespace) -> int:
    from specview.inspector.printing.compare import print_comparison
    from specview.inspector.printing.streams import print_json, stdout, warn
    from specview.inspector.terminal import is_interactive
    from specview.sessions.compare.comparison import Comparison
    from specview.sessions.compare.sides import load_sides

    sides, warnings = load_sides(args.files, args.encoding)
    warn(*warnings)
    comparison = Comparison(sides)
    if args.json:
        print_json(comparison.as_data())
    elif args.headless or not is_interactive():
        print_comparison(stdout(), comparison)
    else:
        from specview.inspector.app import show
        from specview.inspector.screens.compare import CompareScreen

        show(CompareScreen(comparison, warnings))
    return 0
