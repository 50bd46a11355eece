"""Checks the values that people type, on the command line and in dialogs."""

import argparse
import codecs
import math
from collections.abc import Callable


def whole(low: int, high: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        try:
            value = int(text)
        except ValueError:
            raise argparse.ArgumentTypeError(f"'{text}' is not a whole number") from None
        if not low <= value <= high:
            raise argparse.ArgumentTypeError(f"{value} is out of range: use {low} to {high}")
        return value

    return parse


def whole_list(low: int, high: int) -> Callable[[str], list[int]]:
    """As in 1,3,7 or 1-4,8."""
    one = whole(low, high)

    def parse(text: str) -> list[int]:
        values: set[int] = set()
        for part in text.split(","):
            first, dash, last = part.partition("-")
            span = range(one(first), one(last) + 1) if dash and first else [one(part)]
            if not span:
                raise argparse.ArgumentTypeError(f"'{part}' runs backwards")
            values.update(span)
        return sorted(values)

    return parse


def real(low: float, high: float, *, above: bool = False) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not low <= value <= high or (above and value == low):
            lowest = f"above {low:g}, up" if above else f"from {low:g}"
            raise argparse.ArgumentTypeError(f"'{text}' is not a number {lowest} to {high:g}")
        return value

    return parse


def text(value: str) -> str:
    """Bytes that the locale could not decode are taken as UTF-8."""
    return value.encode("utf-8", "surrogateescape").decode("utf-8", "replace")


temperature = real(0, 100)
top_p = real(0, 1, above=True)
seed = whole(0, 2**53)
max_tokens = whole(1, 100_000_000)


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
