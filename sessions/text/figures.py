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
    """A very wide one loses its decimals, and so stays in its column."""
    return "–".join(f"{end:.{2 * (end < 100)}f}" for end in interval) if interval else UNKNOWN


def clock(seconds: float) -> str:
    minutes, second = divmod(int(seconds), 60)
    hours, minute = divmod(minutes, 60)
    return f"{hours}:{minute:02}:{second:02}" if hours else f"{minute}:{second:02}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return UNKNOWN
    return f"{significant(seconds * 1000)} ms" if seconds < 0.9995 else f"{significant(seconds)} s"


def significant(value: float | None) -> str:
    """To three digits, or to whole units or hundredths."""
    if value is None:
        return UNKNOWN
    return f"{value:.{0 if value >= 99.95 else 1 if value >= 9.995 else 2}f}"


def joined(words: Sequence[str], most: int = 8) -> str:
    if len(words) > most:
        words = [*words[: most - 1], f"{len(words) - most + 1:,} more"]
    return " and ".join(filter(None, (", ".join(words[:-1]), *words[-1:])))


def listed(noun: str, numbers: Sequence[int]) -> str:
    return f"{noun}{'s' * (len(numbers) != 1)} {joined([str(number) for number in numbers])}"


def counted(names: Iterable[str]) -> list[str]:
    return [f"{n} × {name}" if n > 1 else name for name, n in Counter(names).items()]


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
