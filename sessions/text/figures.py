"""How figures are written for people. What is not known is a dash, never a zero."""

from collections import Counter
from collections.abc import Iterable, Sequence

UNKNOWN = "–"


def percent(rate: float | None, digits: int = 0) -> str:
    return UNKNOWN if rate is None else f"{rate:.{digits}%}"


def number(value: float | None, digits: int = 0) -> str:
    return UNKNOWN if value is None else f"{value:,.{digits}f}"


def speed(tokens_per_second: float | None) -> str:
    return number(tokens_per_second, 1 if (tokens_per_second or 0) < 100 else 0)


def span(interval: tuple[float, float] | None) -> str:
    """Writes an interval. A large end loses its decimals, so that it stays in its column."""
    if not interval:
        return UNKNOWN
    return "–".join(map(_interval_end, interval))


def _interval_end(end: float) -> str:
    return f"{end:.2f}" if end < 100 else f"{end:.0f}"


def clock(seconds: float) -> str:
    minutes, second = divmod(int(seconds), 60)
    hours, minute = divmod(minutes, 60)
    return f"{hours}:{minute:02}:{second:02}" if hours else f"{minute}:{second:02}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return UNKNOWN
    if seconds < 0.9995:  # any more would round to 1000 ms
        return f"{significant(seconds * 1000)} ms"
    return f"{significant(seconds)} s"


def significant(value: float | None) -> str:
    """Writes three digits, but never rounds whole units or goes past hundredths."""
    if value is None:
        return UNKNOWN
    if value >= 99.95:
        return f"{value:.0f}"
    if value >= 9.995:
        return f"{value:.1f}"
    return f"{value:.2f}"


def joined(words: Sequence[str], most: int = 8) -> str:
    """Writes a list as "a, b and c". Past `most` items, the rest are only counted."""
    if len(words) > most:
        words = [*words[: most - 1], f"{len(words) - most + 1:,} more"]
    if not words:
        return ""
    all_but_last = ", ".join(words[:-1])
    return " and ".join(filter(None, (all_but_last, words[-1])))


def listed(noun: str, numbers: Sequence[int]) -> str:
    """Writes numbered things, as in "lines 3 and 7"."""
    if len(numbers) != 1:
        noun += "s"
    return f"{noun} {joined([str(number) for number in numbers])}"


def counted(names: Iterable[str]) -> list[str]:
    """Gives each name once, with how often it came, as in "8 × MI300X"."""
    entries = []
    for name, count in Counter(names).items():
        entries.append(f"{count} × {name}" if count > 1 else name)
    return entries


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
