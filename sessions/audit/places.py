"""Where a fault lies: what the tokens that show it have in common."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from specview.sessions.text.escapes import one_line

_CLEAR_Z = 3.5  # many splits are tried
_TIMES_AS_STRONG = 3
_FEWEST_TOKENS = 20
_SHORTEST_CONTEXT = 128


class TokenPlace(NamedTuple):
    """The circumstances of a token. The batch and the context are rounded down to a power of 2."""

    plain: bool  # it came from a decode step with no draft, and not from the prefill
    batch: int
    context: int
    kind: str
    setting: str

    @classmethod
    def of(cls, plain: bool, batch: int, context: int, kind: str, setting: str) -> "TokenPlace":
        context = max(context, _SHORTEST_CONTEXT)
        return cls(plain, _power_of_two(batch), _power_of_two(context), kind, setting)


@dataclass(slots=True)
class Deviation:
    """The sums of what happened less what was expected, over some tokens."""

    tokens: int = 0
    total: float = 0.0
    squares: float = 0.0

    @property
    def mean(self) -> float:
        return self.total / max(self.tokens, 1)

    @property
    def z(self) -> float:
        return self.total / math.sqrt(self.squares) if self.squares else 0.0


class DeviationsByPlace:
    """One test's deviations, summed for each set of circumstances."""

    def __init__(self) -> None:
        self._places: defaultdict[TokenPlace, Deviation] = defaultdict(Deviation)

    def add(self, place: TokenPlace, deviation: float) -> None:
        sums = self._places[place]
        sums.tokens += 1
        sums.total += deviation
        sums.squares += deviation * deviation

    def where(self, belongs: Callable[[TokenPlace], bool] = lambda place: True) -> Deviation:
        pooled = Deviation()
        for place, sums in self._places.items():
            if belongs(place):
                pooled.tokens += sums.tokens
                pooled.total += sums.total
                pooled.squares += sums.squares
        return pooled

    def goes_with(self) -> list[str]:
        """For the batch, the context, the kind and the setting: the clearest split, if any."""
        descriptions = []
        for field in ("batch", "context", "kind", "setting"):
            z, words = max(self._splits(field), default=(0.0, ""))
            if z >= _CLEAR_Z:
                descriptions.append(words)
        return descriptions

    def _splits(self, field: str) -> Iterator[tuple[float, str]]:
        """Each value of the field whose tokens deviate far more than the rest: its z, and words."""
        whole = self.where()
        variance = whole.squares / max(whole.tokens, 1) - whole.mean**2
        sign = math.copysign(1, whole.total)
        for value in {getattr(place, field) for place in self._places}:
            inside = self.where(partial(_belongs, field, value))
            rest = Deviation(whole.tokens - inside.tokens, whole.total - inside.total)
            if not value or variance <= 0 or min(inside.tokens, rest.tokens) < _FEWEST_TOKENS:
                continue
            if sign * inside.mean > _TIMES_AS_STRONG * sign * rest.mean:
                error = math.sqrt(variance * (1 / inside.tokens + 1 / rest.tokens))
                yield sign * (inside.mean - rest.mean) / error, _in_words(field, value)


def _belongs(field: str, value: int | str, place: TokenPlace) -> bool:
    """Whether the place has that name, or at least that number."""
    if isinstance(value, int):
        return bool(getattr(place, field) >= value)
    return bool(getattr(place, field) == value)


def _in_words(field: str, value: int | str) -> str:
    if field == "batch":
        return f"a batch of {value:,} requests or more"
    if field == "context":
        return f"a context of {value:,} tokens or more"
    name = one_line(str(value), 40)
    return f"requests of the kind {name}" if field == "kind" else name


def _power_of_two(number: int) -> int:
    return 1 << (number.bit_length() - 1)
