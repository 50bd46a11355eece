"""What a server had counted at one reading of its metrics, and the growth between two."""

import math
from itertools import chain, repeat

from msgspec import Struct
from msgspec.structs import replace

from specview.sessions.inputs.log.startup import LLAMA_CPP, VLLM
from specview.sessions.model import events as ev
from specview.sessions.model.tally import drafted_k

_BUSY_SHARE = 0.8  # engines that decoded for this share of the time count as always busy
_SCALARS = (
    *("rounds", "drafted", "accepted", "verified", "tokens", "first_tokens"),
    *("steps", "waits", "wait_seconds", "answer_seconds"),
)


class Gauges(Struct, frozen=True):
    """SGLang's figures, which cover its last few dozen steps and are no running totals."""

    rates: ev.StatedRates | None
    k: int | None
    tokens_per_second: float

    def changed_since(self, earlier: "Gauges | None") -> bool:
        """Whether the server has worked since. An idle one keeps its rates, at zero throughput."""
        if earlier and self.rates == earlier.rates:
            return self.tokens_per_second not in (0, earlier.tokens_per_second)
        return True


class Counters(Struct, frozen=True):
    """One model's counters, summed over its engines."""

    rounds: int = 0
    drafted: int = 0
    accepted: int = 0
    accepted_at: tuple[int, ...] = ()
    verified: int | None = None  # vLLM 0.35 and later
    verified_at: tuple[int, ...] = ()
    tokens: int = 0
    first_tokens: int = 0  # one for each answer, made by its prefill
    steps: int = 0  # engine steps, each for a whole batch
    waits: int = 0  # inter-token latencies: one for each request in each decode step
    wait_seconds: float = 0.0
    engines: int = 1
    speculates: bool = False  # the server has a drafter
    rounds_known: bool = True  # old releases do not count them
    server: str = VLLM
    sparse: bool = False  # a position's series appears only once it has counted something
    answer_seconds: float = 0.0  # llama.cpp's decode time, which counts each answer's apart
    gauges: "Gauges | None" = None  # all that SGLang gives
    running: int | None = None  # requests, at this moment
    waiting: int = 0
    kv_used: float | None = None  # summed over the engines

    @property
    def k(self) -> int | None:
        """The k given at launch."""
        if self.gauges:
            return self.gauges.k
        return len(self.accepted_at) or None

    @property
    def even_k(self) -> int | None:
        """The length of every draft, where the counts point to a single one."""
        k = drafted_k(self.rounds, self.drafted, self.accepted_at)
        if not k or k > len(self.accepted_at) or any(self.verified_at[k:]):
            return None
        return k

    @property
    def has_drafts(self) -> bool:
        return bool(self.drafted or (self.gauges and self.gauges.rates))

    def restarted_since(self, earlier: "Counters") -> bool:
        if not self.sparse and (self.k, self.speculates) != (earlier.k, earlier.speculates):
            return True
        return any((getattr(self, name) or 0) < (getattr(earlier, name) or 0) for name in _SCALARS)

    def since(self, earlier: "Counters") -> "Counters":
        """What was counted after `earlier`: after a restart, that is everything."""
        if self.restarted_since(earlier):
            return self
        growth = {}
        for name in _SCALARS:
            now = getattr(self, name)
            if now is not None:
                growth[name] = now - (getattr(earlier, name) or 0)
        gauges = self.gauges
        if gauges and not gauges.changed_since(earlier.gauges):
            gauges = None
        return replace(
            self,
            accepted_at=_growth(self.accepted_at, earlier.accepted_at),
            verified_at=_growth(self.verified_at, earlier.verified_at),
            gauges=gauges,
            **growth,
        )

    def decode_seconds(self, elapsed: float) -> float | None:
        """How much of `elapsed` went on decoding, overlaps counted once: steps times step time."""
        if self.server == LLAMA_CPP:
            return self.answer_seconds or None
        if not (self.waits and self.steps and self.wait_seconds and elapsed > 0):
            return None
        step_seconds = self.wait_seconds / self.waits
        seconds = step_seconds * min(self.steps, self.waits)
        if self.engines > 1:  # how far they overlapped is known only when all were busy
            return elapsed if seconds >= _BUSY_SHARE * self.engines * elapsed else None
        if seconds > elapsed + step_seconds:  # one step may have begun before the interval
            return elapsed
        return seconds

    def as_load(self, t: float, replica: str) -> ev.Load | None:
        if self.running is None:
            return None
        used = None if self.kv_used is None else round(min(self.kv_used / self.engines, 1.0), 2)
        return ev.Load(t, self.running, self.waiting, used, replica)

    def as_counts(
        self, t: float, segment: int, elapsed: float | None = None, k: int | None = None
    ) -> ev.Counts:
        """The counters as an event, with at most `k` positions.

        vLLM's have a speed only if `elapsed` gives the seconds between two readings.
        """
        if self.gauges:
            speed = self.gauges.tokens_per_second
            if speed <= 0.01:  # idle
                return ev.Counts(t, segment, rates=self.gauges.rates)
            tokens = math.ceil(speed)  # each reading stands for about a second
            return ev.Counts(
                t, segment, tokens=tokens, seconds=tokens / speed, rates=self.gauges.rates
            )
        seconds = self.decode_seconds(elapsed or 0)
        return ev.Counts(
            t,
            segment,
            rounds=self.rounds if self.rounds_known else None,
            drafted=self.drafted,
            accepted=self.accepted,
            accepted_at=self.accepted_at[:k] or None,
            unverified=0 if self.verified is None else max(self.drafted - self.verified, 0),
            tokens=max(self.tokens - self.first_tokens, 0) if seconds else None,
            seconds=round(seconds, 6) if seconds else None,
        )


def _growth(now: tuple[int, ...], earlier: tuple[int, ...]) -> tuple[int, ...]:
    """Each position's growth. One that the earlier reading lacks was zero then."""
    pairs = zip(now, chain(earlier, repeat(0)), strict=False)
    return tuple(max(count - before, 0) for count, before in pairs)
