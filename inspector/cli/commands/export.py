"""specview export: a recording as a page, a picture, a table, a cast or a summary."""

import argparse
from pathlib import Path

from specview.inspector.terminal.capabilities import termination_interrupts
from specview.inspector.terminal.streams import warn
from specview.inspector.values import add_encoding, real, whole
from specview.sessions.errors import UsageError
from specview.sessions.export import output
from specview.sessions.export.formats import FORMATS, Format, format_for
from specview.sessions.export.source import ExportSource, Worst
from specview.sessions.store.examples import recording_named


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file",
        metavar="FILE",
        help="a recording, a bundled example, or anything else that `specview report` reads",
    )
    parser.add_argument(
        "--format",
        choices=tuple(FORMATS),
        type=str.lower,
        help="; ".join(f"{name}: {format_.summary}" for name, format_ in FORMATS.items())
        + " (default: by OUT's extension)",
    )
    parser.add_argument(
        "-o",
        "--output",
        metavar="OUT",
        default="-",
        help="the file to write, gzipped if it ends in .gz (default: -, standard output)",
    )
    parser.add_argument(
        "--redact",
        action="store_true",
        help="leave out all prompt and output text and token ids; keep the figures",
    )
    parser.add_argument(
        "--with-text",
        action="store_true",
        help="show other clients' prompts and answers in html, md, svg and cast",
    )
    limits = ", ".join(
        f"{name} {format_.limit:,}" for name, format_ in FORMATS.items() if format_.limit
    )
    parser.add_argument("--limit", metavar="N", type=int, help=f"most tokens to draw ({limits})")
    parser.add_argument(
        "--request",
        metavar="ID",
        action="append",
        default=[],
        help="draw or train on only this request, by its number or the server's id; may repeat",
    )
    parser.add_argument(
        "--worst",
        metavar="N",
        type=_worst,
        help="for train: only the answers with the lowest acceptance, such as 200 or 10%%",
    )
    parser.add_argument(
        "--theme",
        choices=("dark", "light"),
        help="for svg and cast (default: dark), and html (default: the reader's)",
    )
    add_encoding(parser)


def run(args: argparse.Namespace) -> int:
    format_ = _chosen_format(args)
    path = recording_named(args.file)
    target = Path(args.output)
    if args.output != "-":
        output.refuse_overwriting(path, target)
    source = ExportSource(
        path,
        redact=args.redact,
        limit=args.limit or format_.limit,
        only=tuple(args.request),
        theme=args.theme,
        encoding=args.encoding,
        worst=args.worst,
        hide_clients=format_.is_for_people and not args.with_text,
    )
    # Reading the omission refuses a bad --request, so it comes before any output.
    omission = source.omission if format_.limit else ""
    chunks = format_.write(source)
    if args.output == "-":
        output.write_to_stdout(chunks, source.permissions)
    else:
        with termination_interrupts():
            output.save(target, chunks, source.permissions)
    # A copy of the recording is the one format that never folds it.
    sample_note = "" if format_ is FORMATS["jsonl"] else source.sample_note
    warn(*filter(None, [*source.warnings, sample_note, source.privacy_note, omission]))
    return 0


def _chosen_format(args: argparse.Namespace) -> Format:
    """The format that --format or -o names. Refuses the options that do not apply to it."""
    format_ = FORMATS[args.format] if args.format else format_for(Path(args.output))
    if format_ is None:
        raise UsageError(
            "No format is given, and -o does not end in the name of one.",
            f"Add --format with one of: {', '.join(FORMATS)}.",
        )
    if args.with_text and args.redact:
        raise UsageError("--with-text shows the text that --redact leaves out.", "Give only one.")
    if args.limit is not None and args.limit < 1:
        raise UsageError("--limit must be 1 or more.", "Give the most tokens to draw.")
    if format_.picks_answers:
        if args.redact or args.limit:
            raise UsageError(
                "Rows for training are whole answers as token ids, so neither --redact nor "
                "--limit applies.",
                "Choose the answers with --worst or --request.",
            )
    elif args.worst:
        raise UsageError("--worst chooses answers to train on.", "Add --format train.")
    elif (args.limit or args.request) and not format_.limit:
        raise UsageError(
            "--limit and --request choose what is drawn, and this format holds every round.",
            "Leave them out.",
        )
    return format_


def _worst(text: str) -> Worst:
    if text.endswith("%"):
        return Worst(share=real(0, 100, above=True)(text[:-1]) / 100)
    return Worst(whole(1, 10**9)(text))
