"""The figures on vLLM's speculative metrics lines.

Lines that differ only in their digits have their fields in the same places. So fields are found
by name once for each such shape, and many lines are then read together, column by column.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, compress
from operator import gt, mul
from typing import NamedTuple

import msgspec

from specview.sessions.settings import MAX_K

DIGITS = b"0123456789"
_MAX_COUNT = 10**12
_ONLY_NUMBERS = bytes(byte if byte in DIGITS + b"." else 0x20 for byte in range(256))
_WHOLE = rb":\s*(\d+)(?!\d|[,.]\d)"
_ACCEPTED = re.compile(rb"(?:\baccepted|number of accepted tokens)" + _WHOLE + rb"( tok)?", re.I)
_DRAFTED = re.compile(rb"(?:\bdrafted|number of draft tokens)" + _WHOLE + rb"( tok)?", re.I)
_VERIFIED = re.compile(rb"\bverified" + _WHOLE, re.I)
_K = re.compile(rb"number of speculative tokens" + _WHOLE, re.I)
_LENGTH = re.compile(rb"mean acceptance length:\s*(\d+\.?\d*)", re.I)
_RATES = re.compile(rb"per-position acceptance rates?:[\s\[]*(\d\.\d+(?:,?\s*\d\.\d+)*)", re.I)
_RATE = re.compile(rb"draft acceptance rate", re.I)
_RUNNING = re.compile(rb"system efficiency|number of (?:emitted|speculative) tokens", re.I)
_decode = msgspec.json.Decoder(list[float]).decode  # several times as fast as float()


class Reading(NamedTuple):
    """One line, or the sum of several."""

    k: int | None
    drafted: int
    accepted: int
    rounds: int | None = None
    accepted_at: tuple[int, ...] | None = None
    unverified: int = 0
    running: bool = False  # totals since the server started


class _Layout(NamedTuple):
    """Where each field stands among the numbers of a line."""

    width: int
    accepted: int
    drafted: int
    verified: int | None
    k: int | None
    length: int | None
    rates: range
    running: bool
    may_be_cut: bool


def read_lines(lines: Sequence[bytes]) -> Iterator[Reading | None]:
    """Takes what follows `metrics:` on each line. Windows of one shape come back summed, and a
    damaged line as None."""
    alike = defaultdict(list)
    shapes = b"\n".join(lines).translate(None, DIGITS).split(b"\n")
    for shape, line in zip(shapes, lines, strict=True):
        alike[shape].append(line)
    return chain.from_iterable(map(_read_alike, alike.values()))


def _read_alike(lines: Sequence[bytes]) -> Sequence[Reading | None]:
    layout = _layout_of(lines[0]) or _layout_of(lines[-1])
    if layout:
        with suppress(ValueError, msgspec.DecodeError):
            return _readings(layout, lines)
    if not layout or len(lines) == 1:
        return [None] * len(lines)
    half = len(lines) // 2  # the shape is sound, so find the line at fault
    return [*_read_alike(lines[:half]), *_read_alike(lines[half:])]


def _numbers(text: bytes) -> list[bytes]:
    return text.translate(_ONLY_NUMBERS).split()


def _layout_of(line: bytes) -> _Layout | None:
    def place(found: re.Match[bytes]) -> int:
        return len(_numbers(line[: found.start(1)]))

    def optional(field: re.Pattern[bytes]) -> int | None:
        return place(found) if (found := field.search(line)) else None

    accepted, drafted, rates = _ACCEPTED.search(line), _DRAFTED.search(line), _RATES.search(line)
    if not accepted or not drafted or accepted[2] != drafted[2]:
        return None  # a count is missing or cut
    first, k = (place(rates), len(_numbers(rates[1]))) if rates else (0, 0)
    if k > MAX_K:
        return None
    return _Layout(
        len(_numbers(line)),
        place(accepted),
        place(drafted),
        optional(_VERIFIED),
        optional(_K),
        optional(_LENGTH),
        range(first, first + k),
        running=bool(_RUNNING.search(line)),
        may_be_cut=not _RATE.search(line),
    )


def _readings(layout: _Layout, lines: Sequence[bytes]) -> list[Reading]:
    numbers = _numbers(b" ".join(lines))
    if len(numbers) != layout.width * len(lines):
        raise ValueError("a number is missing")

    def column(place: int) -> list[float]:
        found = b",".join(numbers[place :: layout.width])
        if found.endswith(b"."):  # the full stop that ends the line
            found = found.replace(b".,", b",")[:-1]
        return _decode(b"[%b]" % found)

    accepted, drafted = column(layout.accepted), column(layout.drafted)
    if max(drafted) > _MAX_COUNT or any(map(gt, accepted, drafted)):
        raise ValueError("impossible counts")
    if layout.running:
        ks = column(layout.k) if layout.k is not None else [0.0] * len(lines)
        return _last_of_each_run(ks, drafted, accepted)
    total = int(sum(drafted))
    verified = total if layout.verified is None else int(min(sum(column(layout.verified)), total))
    reading = Reading(None, total, int(sum(accepted)), unverified=total - verified)
    lengths = None if layout.length is None else column(layout.length)
    if not layout.rates:
        return [reading._replace(rounds=_rounds_by_length(accepted, lengths) if lengths else None)]
    rates = [column(place) for place in layout.rates]
    gains: list[float] = list(map(sum, zip(*rates, strict=True)))  # accepted tokens a round
    if layout.may_be_cut and lengths and sum(lengths) - sum(gains) > 1.02 * len(lines):
        raise ValueError("the last positions are missing")
    rounds = _rounds_by_position(len(rates), drafted, accepted, gains, lengths)
    accepted_at = tuple(round(sum(map(mul, position, rounds))) for position in rates)
    if max(gains) > len(rates) or max(accepted_at) > sum(rounds) + 1:
        raise ValueError("impossible rates")
    return [reading._replace(k=len(rates), rounds=round(sum(rounds)), accepted_at=accepted_at)]


def _last_of_each_run(
    ks: list[float], drafted: list[float], accepted: list[float]
) -> list[Reading]:
    """Running totals matter only just before they fall, which is a restart, and at the end."""
    if max(ks) > MAX_K:
        raise ValueError("impossible k")
    last = len(ks) - 1
    before_falls = compress(range(last), map(gt, drafted, drafted[1:]))
    places = {0, last}.union(*((at, at + 1) for at in before_falls))
    return [
        Reading(int(ks[at]) or None, int(drafted[at]), int(accepted[at]), running=True)
        for at in sorted(places)
    ]


def _rounds_by_length(accepted: list[float], lengths: list[float]) -> int | None:
    if min(lengths) <= 1:
        return None
    return round(sum(count / (length - 1) for count, length in zip(accepted, lengths, strict=True)))


def _rounds_by_position(
    k: int,
    drafted: list[float],
    accepted: list[float],
    gains: list[float],
    lengths: list[float] | None,
) -> list[float]:
    """Drafted / k where that fits the line, within its rounding. Else drafts vary in length."""
    slack = 0.0005 * k + 1e-9
    return [
        offered / k
        if not (taken and gain)
        or (
            not offered % k
            and (
                -slack <= taken * k / offered - gain <= slack
                or -0.0051 <= taken * k / offered + 1 - length <= 0.0051
            )
        )
        else min(max(taken / gain, offered / k), _MAX_COUNT)
        for offered, taken, gain, length in zip(
            drafted, accepted, gains, lengths or [0.0] * len(gains), strict=True
        )
    ]
