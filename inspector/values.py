"""Checks the values that people type, on the command line and in dialogs."""

import argparse
import codecs
import math
import re
from collections.abc import Callable
from typing import TYPE_CHECKING

from specview.sessions.model.settings import RequestRate

if TYPE_CHECKING:
    from specview.sessions.speed.latency import Limit

MAX_CONTEXT = 1_100_000
_SIZE = re.compile(r"(\d{1,9}(?:\.\d{1,9})?)([kKmM]?)", re.ASCII)
_SIZES = {"": 1, "k": 10**3, "K": 2**10, "m": 10**6, "M": 2**20}  # as in vLLM's --max-model-len
_LIMIT = re.compile(r"(\w+)\.p(\d\d?(?:\.\d{1,3})?) *(?:=|<=?) *(\d*\.?\d+) *(ms|s)", re.ASCII)
_METRIC_NAMES = {"itl": "gap", "e2e": "end_to_end", "e2el": "end_to_end"}  # `vllm bench serve`'s
_NAME = re.compile(r"\w[\w.+-]{0,39}")


def whole(low: int, high: int) -> Callable[[str], int]:
    """A parser of one whole number from `low` to `high`."""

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
    """A parser of whole numbers and ranges, as in 1,3,7 or 1-4,8."""
    parse_number = whole(low, high)

    def parse(text: str) -> list[int]:
        values: set[int] = set()
        for part in text.split(","):
            first, dash, last = part.partition("-")
            if not (first and dash):
                values.add(parse_number(part))
                continue
            span = range(parse_number(first), parse_number(last) + 1)
            if not span:
                raise argparse.ArgumentTypeError(f"'{part}' runs backwards")
            values.update(span)
        return sorted(values)

    return parse


def real(low: float, high: float, *, above: bool = False) -> Callable[[str], float]:
    """A parser of a number from `low` to `high`. With `above`, `low` itself is refused."""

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


def share(typed: str) -> float:
    """Parses a percentage into a fraction."""
    number = typed.strip()
    if not number.endswith("%"):
        raise argparse.ArgumentTypeError(f"'{typed}' is not a percentage, such as 10%")
    return real(0, 100)(number[:-1]) / 100


def file_size(typed: str) -> int:
    """Parses a size, such as 2GB or 500MiB, into bytes."""
    match = re.fullmatch(r"(\d{1,9}(?:\.\d{1,9})?) ?([kmgt])(i?)b?", typed.strip().lower())
    if match is None or not float(match[1]):
        raise argparse.ArgumentTypeError(f"'{typed}' is not a size above 0, such as 500MB or 2GB")
    unit: int = (1024 if match[3] else 1000) ** ("kmgt".index(match[2]) + 1)
    return math.ceil(float(match[1]) * unit)


def add_capture_limits(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--sample",
        type=share,
        metavar="SHARE",
        help="keep the text and rounds of only this share of other clients' requests, such as "
        "10%%; the figures cover them all",
    )
    parser.add_argument(
        "--max-size",
        type=file_size,
        metavar="SIZE",
        help="once the recording is this large, such as 2GB, keep only each request's totals",
    )


def text(value: str) -> str:
    """The argument as valid text. Bytes that the locale could not decode are taken as UTF-8."""
    return value.encode("utf-8", "surrogateescape").decode("utf-8", "replace")


temperature = real(0, 100)
top_p = real(0, 1, above=True)
seed = whole(0, 2**53)
max_tokens = whole(1, 100_000_000)


def request_rates(typed: str) -> list[RequestRate]:
    """Parses request rates, as in 0.5,4,recorded."""
    parts = {part.strip().lower() for part in typed.split(",")}
    if "inf" in parts:
        raise argparse.ArgumentTypeError("for requests that never wait, use --concurrency")
    parse_rate = real(0.001, 100_000)
    rates: list[RequestRate] = []
    rates += sorted({parse_rate(part) for part in parts - {"recorded"}})
    if "recorded" in parts:
        rates.append("recorded")
    return rates


def contexts(typed: str) -> list[int]:
    """Parses prompt lengths, as in 500,8k,32K."""
    lengths = set()
    for part in typed.split(","):
        size = _SIZE.fullmatch(part.strip())
        length = 0
        if size and (size[2] or "." not in part):  # a fraction needs a suffix, as in 1.5k
            length = round(float(size[1]) * _SIZES[size[2]])
        if not 16 <= length <= MAX_CONTEXT:
            message = f"'{part}' is not a number of tokens from 16 to {MAX_CONTEXT:,}, such as 8k"
            raise argparse.ArgumentTypeError(message)
        lengths.add(length)
    return sorted(lengths)


def slo(typed: str) -> "list[Limit]":
    """Parses latency limits, as in ttft.p99=500ms,tpot.p50=20ms."""
    from specview.sessions.speed.latency import METRICS, Limit  # only a sweep needs it

    limits = []
    for part in typed.split(","):
        match = _LIMIT.fullmatch(part.strip().lower())
        if not match:
            message = f"'{part}' is not a limit such as ttft.p99=500ms, with ms or s as its unit"
            raise argparse.ArgumentTypeError(message)
        name, percentile, amount, unit = match.groups()
        metric = _METRIC_NAMES.get(name, name)
        percent = float(percentile)
        seconds = float(amount) / 1000 if unit == "ms" else float(amount)
        if metric not in METRICS:
            raise argparse.ArgumentTypeError(f"'{metric}' is not one of {', '.join(METRICS)}")
        if not (percent and 1e-6 <= seconds <= 1e6):
            message = f"'{part}' needs a percentile above 0, and a time from 0.001ms to 1000000s"
            raise argparse.ArgumentTypeError(message)
        limits.append(Limit(metric, percent, seconds))
    return limits


def variant(typed: str) -> tuple[str, str]:
    """Parses NAME=CHANGE. The change may hold a secret, so no message quotes it."""
    name, equals, change = text(typed).partition("=")
    if not (equals and _NAME.fullmatch(name)):
        message = "it needs a short name first, as in aiter='VLLM_ROCM_USE_AITER=1'"
        raise argparse.ArgumentTypeError(message)
    return name, change


def url(typed: str) -> tuple[str | None, str]:
    """Parses NAME=URL, or a bare URL, whose name is then None."""
    name, equals, address = text(typed).partition("=")
    if equals and _NAME.fullmatch(name):
        return name, address
    return None, text(typed)


def add_encoding(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--encoding",
        type=_codec,
        metavar="NAME",
        help="FILE's encoding, if it is not Unicode: cp1252 (Excel), gbk, shift_jis and so on",
    )


def _codec(name: str) -> str:
    try:
        b"\xff".decode(name, "replace")  # also refuses the codecs that are not for files of text
    except (LookupError, ValueError):
        message = f"'{name}' is not a known encoding: use a name such as utf-8, cp1252 or gbk"
        raise argparse.ArgumentTypeError(message) from None
    return codecs.lookup(name).name
