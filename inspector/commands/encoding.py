"""--encoding, for every command that reads a file."""

import argparse
import codecs


def add_encoding(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--encoding",
        type=_codec,
        metavar="NAME",
        help="of FILE, where it is not recognised: gbk, shift_jis, cp1251 and so on",
    )


def _codec(name: str) -> str:
    try:
        b"\xff".decode(name, "replace")  # also refuses the codecs that are not for files of text
    except (LookupError, ValueError):
        message = f"'{name}' is not a known encoding: use a name such as utf-8, cp1252 or gbk"
        raise argparse.ArgumentTypeError(message) from None
    return codecs.lookup(name).name
