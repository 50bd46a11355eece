"""The figures on the metrics lines of vLLM, llama.cpp and SGLang.

Lines that differ only in their digits have their fields in the same places. So fields are found
by name once for each such shape, and many lines are then read together, column by column.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import chain, compress
from operator import gt, mul
from typing import NamedTuple

import msgspec

from specview.sessions.model.events import Rates
from specview.sessions.model.settings import MAX_K
from specview.sessions.model.tally import ratio

DIGITS = b"0123456789"
_MAX_COUNT = 10**12
_LONGEST_LINE = 1 << 14
_ZEROED = bytes.maketrans(DIGITS, b"0" * 10)
_ONLY_NUMBERS = bytes(byte if byte in DIGITS + b"." else 0x20 for byte in range(256))
_WHOLE = rb":\s*(\d+)(?!\d|[,.]\d)"
_WORD = rb"(?:\b|(?<=\d)|(?<=tokens)|(?<=/s))"  # lines of one field are joined without a comma
_DECIMAL = rb"\s*[:=]\s*(\d+\.\d\d+|\d+\.?\d*(?=[,%]))"
_ROUNDS_TO_TRUST_A_K = 20  # fewer drafts of mixed lengths too often average to a whole number


def _field(*spellings: bytes) -> re.Pattern[bytes]:
    """Spaces are optional, since those at which a line was wrapped are lost."""
    return re.compile(b"|".join(spellings).replace(b" ", b" ?"), re.I)


_ACCEPTED = _field(
    _WORD + rb"(?:accepted|number of accepted tokens)" + _WHOLE, rb"\((\d+)accepted/"
)
_DRAFTED = _field(_WORD + rb"(?:drafted|number of draft tokens)" + _WHOLE, rb"/(\d+)generated")
_VERIFIED = _field(_WORD + rb"verified" + _WHOLE)
_K = _field(rb"number of speculative tokens" + _WHOLE)
_LENGTH = _field(rb"(?:mean acceptance length|mean len|accept len)" + _DECIMAL)
_RATES = _field(
    rb"(?:per-position acceptance rates?:|(?:acceptance rate per position|acc per pos) =)"
    rb"[\s\[(]*(\d\.\d+(?:,?\s*\d\.\d+)*)"
)
_RATE = _field(rb"draft acceptance rate" + _DECIMAL)
_WEIGHT = _field(rb"(?:drafted throughput|running-req):\s*(\d+\.?\d*)[, t]")
_WHOLE_LINE = _field(rb"draft acceptance rate|\d\)")
_RUNNING = _field(rb"system efficiency|number of (?:emitted|speculative) tokens")
_UNIT = _field(rb" tok")
_SGLANG = re.compile(r"accept len: ?(\d{1,3}\.\d+), ?accept rate: ?(\d\.\d+)")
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
    rates: Rates | None = None  # in place of the counts


class _Layout(NamedTuple):
    """Where each field stands among the numbers of a line."""

    width: int
    accepted: int | None
    drafted: int | None
    verified: int | None
    k: int | None
    length: int | None
    rates: range
    running: bool
    may_be_cut: bool
    rate: int | None
    rate_scale: int
    weight: int | None


def read_lines(lines: Sequence[bytes], k: int | None) -> Iterator[Reading | None]:
    """Takes what follows `metrics:` on each line. Windows of one shape come back summed, and a
    damaged line as None. `k` is that of the window before."""
    alike = defaultdict(list)
    shapes = b"\n".join(lines).translate(None, DIGITS).split(b"\n")
    for shape, line in zip(shapes, lines, strict=True):
        alike[shape].append(line)
    return chain.from_iterable(_read_alike(some, k) for some in alike.values())


def _read_alike(lines: Sequence[bytes], k: int | None) -> Sequence[Reading | None]:
    first, last = (line[:_LONGEST_LINE].translate(_ZEROED) for line in (lines[0], lines[-1]))
    layout = _layout_of(first) or _layout_of(last)
    if layout:
        with suppress(ValueError, msgspec.DecodeError):
            return _readings(layout, lines, k)
    if not layout or len(lines) == 1:
        return [None] * len(lines)
    half = len(lines) // 2  # the shape is sound, so find the line at fault
    return [*_read_alike(lines[:half], k), *_read_alike(lines[half:], k)]


def draft_length_in(lines: Iterable[str]) -> float | None:
    """The mean over the lines whose rounds are known."""
    readings = read_lines([line.encode("latin-1") for line in lines], None)
    known = [(one.drafted, one.rounds) for one in readings if one and one.rounds]
    return ratio(sum(drafted for drafted, _ in known), sum(rounds for _, rounds in known))


def sglang_k(readings: Iterable[tuple[float, float]]) -> int | None:
    """From accepted lengths and rates. Older releases counted the target's token in the rate."""
    ks = set(range(1, 65))
    for length, rate in readings:
        ks = {
            k
            for k in ks
            if abs((length - 1) / k - rate) <= 0.00501 * (1 + 1 / k)
            or abs(length / (k + 1) - rate) <= 0.00501 * (1 + 1 / (k + 1))
        }
    return ks.pop() if len(ks) == 1 else None


def sglang_k_in(lines: Iterable[str]) -> int | None:
    return sglang_k((float(one[1]), float(one[2])) for one in map(_SGLANG.search, lines) if one)


def _numbers(text: bytes) -> list[bytes]:
    return text.translate(_ONLY_NUMBERS).split()


@lru_cache(maxsize=256)
def _layout_of(line: bytes) -> _Layout | None:
    def place(found: re.Match[bytes] | None) -> int | None:
        return len(_numbers(line[: found.start(found.lastindex or 0)])) if found else None

    accepted, drafted, rates = _ACCEPTED.search(line), _DRAFTED.search(line), _RATES.search(line)
    length = _LENGTH.search(line)
    # Where one count has its unit and the other none, the line was cut inside a number.
    if not (accepted and drafted) or (
        bool(_UNIT.match(line, accepted.end())) != bool(_UNIT.match(line, drafted.end()))
    ):
        accepted = drafted = None
    rate, weight = (None, None) if accepted else (_RATE.search(line), _WEIGHT.search(line))
    first, k = place(rates) or 0, len(_numbers(rates[1])) if rates else 0
    if k > MAX_K or not (accepted or length or rate or rates):
        return None
    return _Layout(
        len(_numbers(line)),
        place(accepted),
        place(drafted),
        place(_VERIFIED.search(line)),
        place(_K.search(line)),
        place(length),
        range(first, first + k),
        running=bool(_RUNNING.search(line)),
        may_be_cut=not _WHOLE_LINE.search(line),
        rate=place(rate),
        rate_scale=100 if rate and line.startswith(b"%", rate.end()) else 1,
        weight=place(weight),
    )


def _readings(layout: _Layout, lines: Sequence[bytes], earlier_k: int | None) -> list[Reading]:
    numbers = _numbers(b" ".join(lines))
    if len(numbers) != layout.width * len(lines):
        raise ValueError("a number is missing")

    def column(place: int) -> list[float]:
        found = b",".join(numbers[place :: layout.width])
        if found.endswith(b"."):  # the full stop that ends the line
            found = found.replace(b".,", b",")[:-1]
        return _decode(b"[%b]" % found)

    if layout.accepted is None or layout.drafted is None:
        return [Reading(None, 0, 0, rates=_rates_alone(layout, column, len(lines)))]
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
        by_length = _rounds_by_length(drafted, accepted, lengths) if lengths else None
        return [reading._replace(rounds=by_length)]
    rates = [column(place) for place in layout.rates]
    gains: list[float] = list(map(sum, zip(*rates, strict=True)))  # accepted tokens a round
    if layout.may_be_cut and lengths and sum(lengths) - sum(gains) > 1.02 * len(lines):
        raise ValueError("the last positions are missing")
    rounds = _rounds_by_position(len(rates), drafted, accepted, gains, lengths)
    # A server can draft less than its launched k, and then prints zeros for the rest.
    k = round(total / sum(rounds)) if total and any(accepted) else earlier_k
    trusted = k == earlier_k or sum(rounds) >= _ROUNDS_TO_TRUST_A_K
    shorter = k and k < len(rates) and trusted and not any(map(any, rates[k:]))
    if k and shorter and _all_fit(k, drafted, accepted, gains):
        rates, rounds = rates[:k], [offered / k for offered in drafted]
    accepted_at = tuple(round(sum(map(mul, position, rounds))) for position in rates)
    if max(gains) > len(rates) or max(accepted_at) > sum(rounds) + 1:
        raise ValueError("impossible rates")
    return [reading._replace(k=len(rates), rounds=round(sum(rounds)), accepted_at=accepted_at)]


def _all_fit(k: int, drafted: list[float], accepted: list[float], gains: list[float]) -> bool:
    """Whether every draft can have had k tokens, within the rounding of the rates."""
    return all(
        not offered % k and abs(taken * k - gain * offered) <= 0.00051 * k * offered
        for offered, taken, gain in zip(drafted, accepted, gains, strict=True)
    )


def _rates_alone(layout: _Layout, column: Callable[[int], list[float]], lines: int) -> Rates:
    weights = [1.0] * lines if layout.weight is None else [w or 0.01 for w in column(layout.weight)]
    weight = sum(weights)

    def mean(place: int, low: float, high: float) -> float:
        values = column(place)
        if not (low <= min(values) and max(values) <= high and weight < _MAX_COUNT):
            raise ValueError("impossible rates")
        return sum(map(mul, values, weights)) / weight

    length = None if layout.length is None else mean(layout.length, 1, MAX_K)
    scale = layout.rate_scale
    rate = None if layout.rate is None else mean(layout.rate, 0, scale) / scale
    positions = tuple(mean(place, 0, 1) for place in layout.rates)
    is_cut = length is not None and abs(length - 1 - sum(positions)) > 0.02
    return Rates(length, rate, () if is_cut else positions, weight)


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


def _rounds_by_length(
    drafted: list[float], accepted: list[float], lengths: list[float]
) -> int | None:
    """A length of 1 says nothing of the rounds, so those drafts are taken to be like the rest."""
    told = [one for one in zip(drafted, accepted, lengths, strict=True) if one[1] and one[2] > 1]
    if not told:
        return None
    rounds = sum(taken / (length - 1) for _, taken, length in told)
    return round(rounds * sum(drafted) / sum(offered for offered, _, _ in told))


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
