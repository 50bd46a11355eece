"""specview learn: the guided tour."""

import argparse

from specview.inspector.terminal.capabilities import is_interactive
from specview.sessions.errors import SpecviewError, UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--present",
        action="store_true",
        help="for a lecture: only the headline and the picture, at a slow pace (key: p)",
    )
    parser.add_argument("--chapter", metavar="N", type=int, default=1, help="start at that chapter")


def run(args: argparse.Namespace) -> int:
    from specview.inspector.learn.chapters import CHAPTERS
    from specview.inspector.learn.screen import LearnScreen
    from specview.inspector.screens.app import show

    if not 1 <= args.chapter <= len(CHAPTERS):
        titles = (f"  {number}  {chapter.title}" for number, chapter in enumerate(CHAPTERS, 1))
        raise UsageError(f"There is no chapter {args.chapter}.", "\n".join(["There are:", *titles]))
    if not is_interactive():
        raise SpecviewError(
            "The tour needs an interactive terminal.",
            "Run it in one (ssh -t, docker run -it), or make a page: "
            "`specview export tour -o tour.html`.",
        )
    show(LearnScreen(args.present, args.chapter))
    return 0
