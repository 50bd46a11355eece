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

from specview.sessions.model.events import StatedRates
from specview.sessions.model.settings import MAX_K
from specview.sessions.model.tally import ratio

DIGITS = b"0123456789"
_MAX_COUNT = 10**12
_LONGEST_LINE = 1 << 14
_ZEROED = bytes.maketrans(DIGITS, b"0" * 10)
_NOT_OF_A_NUMBER = bytes(byte for byte in range(256) if byte not in DIGITS + b".")
_ONLY_NUMBERS = bytes.maketrans(_NOT_OF_A_NUMBER, b" " * len(_NOT_OF_A_NUMBER))
_WHOLE = rb":\s*(\d+)(?!\d|[,.]\d)"
_WORD = rb"(?:\b|(?<=\d)|(?<=tokens)|(?<=/s))"  # lines of one field are joined without a comma
_DECIMAL = rb"\s*[:=]\s*(\d+\.\d\d+|\d+\.?\d*(?=[,%]))"
# vLLM prints rates to three decimals and lengths to two, so they are off by at most this much.
_RATE_ROUNDING = 0.0005
_LENGTH_ROUNDING = 0.0051
_LARGEST_SGLANG_K = 64
_ROUNDS_TO_TRUST_A_K = 20  # fewer drafts of mixed lengths too often average to a whole number


def _field(*spellings: bytes) -> re.Pattern[bytes]:
    """A field's pattern. Spaces are optional, since those at which a line was wrapped are lost."""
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


class LogReading(NamedTuple):
    """The figures of one metrics line, or the sum of several."""

    k: int | None
    drafted: int
    accepted: int
    rounds: int | None = None
    accepted_at: tuple[int, ...] | None = None
    unverified: int = 0
    running: bool = False  # totals since the server started
    rates: StatedRates | None = None  # in place of the counts


class _LineLayout(NamedTuple):
    """Where each field stands among the numbers of a line."""

    width: int  # how many numbers the line has
    accepted: int | None
    drafted: int | None
    verified: int | None
    k: int | None
    length: int | None  # the mean accepted length
    rates: range  # the per-position acceptance rates
    running: bool  # the counts are totals since the server started
    may_be_cut: bool  # the line lacks the field that ends a whole one
    rate: int | None  # the overall acceptance rate
    rate_scale: int  # 100 if that is in percent
    weight: int | None  # how busy the server was, for averaging rates that have no counts


def read_lines(lines: Sequence[bytes], k: int | None) -> Iterator[LogReading | None]:
    """Reads what follows `metrics:` on each line. `k` is that of the window before.

    The lines of one shape come back summed, and each damaged line as None.
    """
    by_shape = defaultdict(list)
    shapes = b"\n".join(lines).translate(None, DIGITS).split(b"\n")
    for shape, line in zip(shapes, lines, strict=True):
        by_shape[shape].append(line)
    return chain.from_iterable(_read_alike(alike, k) for alike in by_shape.values())


def _read_alike(lines: Sequence[bytes], k: int | None) -> Sequence[LogReading | None]:
    """Reads lines that differ only in their digits."""
    first = lines[0][:_LONGEST_LINE].translate(_ZEROED)
    last = lines[-1][:_LONGEST_LINE].translate(_ZEROED)
    layout = _layout_of(first) or _layout_of(last)
    if layout:
        with suppress(ValueError, msgspec.DecodeError):
            return _readings(layout, lines, k)
    if not layout or len(lines) == 1:
        return [None] * len(lines)
    half = len(lines) // 2  # the shape is sound, so find the line at fault
    return [*_read_alike(lines[:half], k), *_read_alike(lines[half:], k)]


def draft_length_in(lines: Iterable[str]) -> float | None:
    """The mean draft length, over the lines whose rounds are known."""
    drafted = rounds = 0
    for reading in read_lines([line.encode("latin-1") for line in lines], None):
        if reading and reading.rounds:
            drafted += reading.drafted
            rounds += reading.rounds
    return ratio(drafted, rounds)


def sglang_k(readings: Iterable[tuple[float, float]]) -> int | None:
    """The only k that fits every pair of accepted length and rate, or None."""
    ks = set(range(1, _LARGEST_SGLANG_K + 1))
    for length, rate in readings:
        ks = {k for k in ks if _fits_sglang_rate(k, length, rate)}
    return ks.pop() if len(ks) == 1 else None


def _fits_sglang_rate(k: int, length: float, rate: float) -> bool:
    rounding = 0.00501  # both have two decimals
    if abs((length - 1) / k - rate) <= rounding * (1 + 1 / k):
        return True
    # Older releases counted the target's own token in the rate.
    return abs(length / (k + 1) - rate) <= rounding * (1 + 1 / (k + 1))


def sglang_k_in(lines: Iterable[str]) -> int | None:
    matches = filter(None, map(_SGLANG.search, lines))
    return sglang_k((float(match[1]), float(match[2])) for match in matches)


def _numbers(text: bytes) -> list[bytes]:
    return text.translate(_ONLY_NUMBERS).split()


@lru_cache(maxsize=256)
def _layout_of(line: bytes) -> _LineLayout | None:
    """Finds the fields of a line by their names. None if it has no usable figure."""

    def place(match: re.Match[bytes] | None) -> int | None:
        """How many numbers stand before the field's own."""
        if not match:
            return None
        return len(_numbers(line[: match.start(match.lastindex or 0)]))

    def has_unit(count: re.Match[bytes]) -> bool:
        return bool(_UNIT.match(line, count.end()))

    accepted = _ACCEPTED.search(line)
    drafted = _DRAFTED.search(line)
    rates = _RATES.search(line)
    length = _LENGTH.search(line)
    # Where one count has its unit and the other none, the line was cut inside a number.
    if not (accepted and drafted) or has_unit(accepted) != has_unit(drafted):
        accepted = drafted = None
    rate = weight = None
    if not accepted:
        rate = _RATE.search(line)
        weight = _WEIGHT.search(line)
    first = place(rates) or 0
    k = len(_numbers(rates[1])) if rates else 0
    if k > MAX_K or not (accepted or length or rate or rates):
        return None
    return _LineLayout(
        width=len(_numbers(line)),
        accepted=place(accepted),
        drafted=place(drafted),
        verified=place(_VERIFIED.search(line)),
        k=place(_K.search(line)),
        length=place(length),
        rates=range(first, first + k),
        running=bool(_RUNNING.search(line)),
        may_be_cut=not _WHOLE_LINE.search(line),
        rate=place(rate),
        rate_scale=100 if rate and line.startswith(b"%", rate.end()) else 1,
        weight=place(weight),
    )


def _readings(
    layout: _LineLayout, lines: Sequence[bytes], earlier_k: int | None
) -> list[LogReading]:
    """Reads lines of one layout together. Raises ValueError if any of them is damaged."""
    numbers = _numbers(b" ".join(lines))
    if len(numbers) != layout.width * len(lines):
        raise ValueError("a number is missing")

    def column(place: int) -> list[float]:
        values = b",".join(numbers[place :: layout.width])
        if values.endswith(b"."):  # the full stop that ends the line
            values = values.replace(b".,", b",")[:-1]
        return _decode(b"[%b]" % values)

    if layout.accepted is None or layout.drafted is None:
        return [LogReading(None, 0, 0, rates=_rates_alone(layout, column, len(lines)))]
    accepted, drafted = column(layout.accepted), column(layout.drafted)
    if max(drafted) > _MAX_COUNT or any(map(gt, accepted, drafted)):
        raise ValueError("impossible counts")
    if layout.running:
        ks = column(layout.k) if layout.k is not None else [0.0] * len(lines)
        return _last_of_each_run(ks, drafted, accepted)
    total = int(sum(drafted))
    verified = total
    if layout.verified is not None:
        verified = int(min(sum(column(layout.verified)), total))
    reading = LogReading(None, total, int(sum(accepted)), unverified=total - verified)
    lengths = None if layout.length is None else column(layout.length)
    if not layout.rates:
        by_length = _rounds_by_length(drafted, accepted, lengths) if lengths else None
        return [reading._replace(rounds=by_length)]
    rates = [column(place) for place in layout.rates]
    gains: list[float] = list(map(sum, zip(*rates, strict=True)))  # accepted tokens a round
    # A whole line's length is 1 more than the sum of its rates.
    if layout.may_be_cut and lengths and sum(lengths) - sum(gains) > 1.02 * len(lines):
        raise ValueError("the last positions are missing")
    rounds = _rounds_by_position(len(rates), drafted, accepted, gains, lengths)
    # A server can draft less than its launched k, and then prints zeros for the rest.
    k = round(total / sum(rounds)) if total and any(accepted) else earlier_k
    trusted = k == earlier_k or sum(rounds) >= _ROUNDS_TO_TRUST_A_K
    ends_in_zeros = k and k < len(rates) and not any(map(any, rates[k:]))
    if k and ends_in_zeros and trusted and _all_fit(k, drafted, accepted, gains):
        rates = rates[:k]
        rounds = [line_drafted / k for line_drafted in drafted]
    accepted_at = tuple(round(sum(map(mul, position, rounds))) for position in rates)
    if max(gains) > len(rates) or max(accepted_at) > sum(rounds) + 1:
        raise ValueError("impossible rates")
    return [reading._replace(k=len(rates), rounds=round(sum(rounds)), accepted_at=accepted_at)]


def _all_fit(k: int, drafted: list[float], accepted: list[float], gains: list[float]) -> bool:
    """Whether every draft can have had k tokens, within the rounding of the rates."""
    return all(
        not line_drafted % k
        and abs(line_accepted * k - gain * line_drafted) <= 0.00051 * k * line_drafted
        for line_drafted, line_accepted, gain in zip(drafted, accepted, gains, strict=True)
    )


def _rates_alone(
    layout: _LineLayout, column: Callable[[int], list[float]], lines: int
) -> StatedRates:
    """The weighted mean of the rates, for lines that have no counts."""
    weights = [1.0] * lines
    if layout.weight is not None:
        weights = [value or 0.01 for value in column(layout.weight)]  # an idle line counts a little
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
    return StatedRates(length, rate, () if is_cut else positions, weight)


def _last_of_each_run(
    ks: list[float], drafted: list[float], accepted: list[float]
) -> list[LogReading]:
    """The running totals that matter: the first, the last, and those around each restart."""
    if max(ks) > MAX_K:
        raise ValueError("impossible k")
    last = len(ks) - 1
    places = {0, last}
    for before_restart in compress(range(last), map(gt, drafted, drafted[1:])):  # totals fall there
        places |= {before_restart, before_restart + 1}
    return [
        LogReading(int(ks[at]) or None, int(drafted[at]), int(accepted[at]), running=True)
        for at in sorted(places)
    ]


def _rounds_by_length(
    drafted: list[float], accepted: list[float], lengths: list[float]
) -> int | None:
    """The number of rounds, from the accepted lengths.

    A length of 1 says nothing of the rounds, so those drafts are taken to be like the rest.
    """
    known_rounds = known_drafted = 0.0
    for line_drafted, line_accepted, length in zip(drafted, accepted, lengths, strict=True):
        if line_accepted and length > 1:
            known_rounds += line_accepted / (length - 1)
            known_drafted += line_drafted
    if not known_rounds:
        return None
    return round(known_rounds * sum(drafted) / known_drafted)


def _rounds_by_position(
    k: int,
    drafted: list[float],
    accepted: list[float],
    gains: list[float],
    lengths: list[float] | None,
) -> list[float]:
    """Each line's number of rounds, from its accepted tokens a round, which is its `gain`."""
    lengths = lengths or [0.0] * len(gains)
    gain_rounding = _RATE_ROUNDING * k + 1e-9
    rounds = []
    for line_drafted, line_accepted, gain, length in zip(
        drafted, accepted, gains, lengths, strict=True
    ):
        if not (line_accepted and gain):  # nothing tells the drafts' length, so it is taken to be k
            rounds.append(line_drafted / k)
            continue
        gain_at_k = line_accepted * k / line_drafted
        fits = (
            abs(gain_at_k - gain) <= gain_rounding
            or abs(gain_at_k + 1 - length) <= _LENGTH_ROUNDING
        )
        if fits and line_drafted % k == 0:
            rounds.append(line_drafted / k)
        else:  # the drafts vary in length
            rounds.append(min(max(line_accepted / gain, line_drafted / k), _MAX_COUNT))
    return rounds
