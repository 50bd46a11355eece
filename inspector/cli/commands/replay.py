"""specview replay: plays a recording, or lists the saved ones."""

import argparse
from contextlib import closing
from pathlib import Path

from specview.inspector.cli.imports import collector_paused
from specview.inspector.terminal.capabilities import is_interactive, preferred_palette
from specview.inspector.terminal.headless import StreamPrinter
from specview.inspector.terminal.streams import print_document, print_result, stdout, warn
from specview.inspector.values import add_encoding, real, whole
from specview.sessions.errors import SpecviewError, UsageError
from specview.sessions.model.server_ids import named
from specview.sessions.model.session import Session
from specview.sessions.store.examples import EXAMPLES, recording_named
from specview.sessions.store.player import Player
from specview.sessions.store.reader import RecordingReader
from specview.sessions.store.writer import saved_recordings
from specview.sessions.text.escapes import one_line


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", nargs="?", metavar="FILE", help="a recording, or a bundled one such as 'tour'")
    add(
        "--speed",
        type=real(0, 1000, above=True),
        default=1.0,
        help="the playback speed (default: 1, as recorded)",
    )
    add("--paused", action="store_true", help="start paused")
    add("--request", metavar="ID", help="open at this request, by its number or the server's id")
    add("--token", type=whole(1, 10**9), metavar="N", help="open at this token of that answer")
    add("--headless", action="store_true", help="open no app; print the answers and the report")
    add_encoding(parser)


def run(args: argparse.Namespace) -> int:
    path = recording_named(args.file) if args.file else None
    headless = args.headless or not is_interactive()
    if args.token and args.request is None:
        raise UsageError("--token counts the tokens of one answer.", "Name it with --request ID.")
    if args.request is not None and (headless or not path):
        raise UsageError(
            "--request opens a recording in the app, at that request.",
            "Name the file, on a terminal. To print it, use `specview export --request ID`.",
        )
    if path and headless:
        _print_recording(path, args.encoding)
    elif path:
        _play(path, args)
    elif headless:
        _print_library()
    else:
        from specview.inspector.screens.app import show
        from specview.inspector.screens.watching.browser import BrowserScreen

        show(BrowserScreen())
    return 0


def _play(path: Path, args: argparse.Namespace) -> None:
    # The file is opened before Textual is imported, so that a bad one is refused at once.
    with closing(Player(path, encoding=args.encoding)) as player:
        request = None
        if args.request is not None:
            player.index()
            request = named(player.whole.requests, args.request, path)[0]
        with collector_paused():
            from specview.inspector.screens.app import show
            from specview.inspector.screens.watching.replay import ReplayScreen
            from specview.inspector.widgets.tokens.layout import spot_of

        spot = None
        if request is not None and args.token:
            spot = spot_of(player.whole.requests[request].rounds, args.token - 1)
            if spot is None:
                raise SpecviewError(
                    f"{path} holds no token {args.token} of request {request}.",
                    "Give a lower number, or leave out --token to see the whole answer.",
                )
        show(ReplayScreen(player, args.speed, playing=not args.paused, request=request, spot=spot))
        _print_recap(player, args.file)


def _print_recap(player: Player, name: str) -> None:
    from specview.sessions.report.document import Document
    from specview.sessions.report.recap import recap, report_next

    warn(*player.reader.warnings)
    if player.caught_up:
        print_document(recap(player.whole, name))
    else:  # the figures of the part that was read would pass for those of the whole
        print_document(Document(report_next(name)))


def _print_recording(path: Path, encoding: str | None) -> None:
    from specview.sessions.report.recap import has_prompts
    from specview.sessions.report.recording import report_document

    with RecordingReader(path, encoding) as reader:
        session = Session(reader.stored_events())
    warn(*reader.warnings)
    console = stdout()
    StreamPrinter(console, preferred_palette()).catch_up(session, final=True)
    console.print()
    prompts_file = str(path) if has_prompts(session) else ""
    print_result(report_document(session, prompts_file=prompts_file), console)


def _print_library() -> None:
    for path in saved_recordings():
        print(one_line(str(path)))
    for name, description in EXAMPLES.items():
        print(f"{name}  (bundled: {description})")
