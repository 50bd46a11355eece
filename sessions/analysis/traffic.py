"""All the rounds of one drafter and k, whatever their sampling: what the server itself counts."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import lru_cache
from itertools import chain

from msgspec.structs import replace

from specview.sessions.history import History
from specview.sessions.segment import Segment, Window
from specview.sessions.session import Session
from specview.sessions.tally import Tally

_WINDOWS = 120
_PARTS_SAMPLED = 64  # a client that seeds each request makes a segment of each
_LONGEST_WINDOW = 30  # seconds


class Pool(Segment):
    """Several segments read as one. Its counts are whole; its speed is that of its last minutes."""

    def __init__(self, parts: Sequence[Segment]) -> None:
        super().__init__(replace(parts[-1].started, sampling=None))
        self._sampled = parts[-_PARTS_SAMPLED:]
        self.closed_windows = History()  # a pool is short-lived, and the spool forgets nothing
        self.seen = Tally.total(part.tally for part in parts)
        for part in parts:
            self.all_rounds += part.all_rounds
            self.tokens += part.tokens
            self.draft_seconds += part.draft_seconds
            self.verify_seconds += part.verify_seconds
        for window in _by_second([w for part in self._sampled for w in part.windows(_WINDOWS)]):
            self.closed_windows.append(window)
            self.stream_speed.add(window.speed.tokens, window.speed.seconds)

    def answers(self, last: int | None = None) -> list[Tally]:
        share = last and max(last // len(self._sampled), 1)
        return list(chain.from_iterable(part.answers(share) for part in self._sampled))


class Traffic:
    """One setting's segments."""

    def __init__(self, parts: Sequence[Segment]) -> None:
        self.parts = tuple(parts)
        self.drafted = any(part.tally.drafted for part in parts)

    @property
    def whole(self) -> Segment:
        if len(self.parts) == 1:
            return self.parts[0]
        return _pool(self.parts, sum(part.revision for part in self.parts))

    def by_sampling(self) -> dict[str, Tally]:
        """The largest part first."""
        parts: dict[str, Tally] = defaultdict(Tally)
        for part in self.parts:
            sampling = part.started.sampling
            parts[sampling.label if sampling else "unknown sampling"].add(part.tally)
        return dict(sorted(parts.items(), key=lambda part: -part[1].drafted))


def settings_beside(session: Session, current: Segment) -> list[Traffic]:
    """Those of that segment's server, in the order of their last start, and its own last."""
    found: dict[Hashable, list[Segment]] = {}
    for segment in session.segments.values():
        if segment.started.replica == current.started.replica:
            key = _setting(session, segment)
            found[key] = found.pop(key, [])
            found[key].append(segment)
    own = found.pop(_setting(session, current))
    return [Traffic(parts) for parts in (*found.values(), own)]


def _setting(session: Session, segment: Segment) -> Hashable:
    launch, drafting = session.launch_of(segment), segment.drafting
    if launch and launch.started.kind == "measure":  # each is an experiment of its own
        return segment.id
    return drafting.method, drafting.drafter, drafting.k, str(drafting.options)


@lru_cache(maxsize=8)
def _pool(parts: tuple[Segment, ...], _revision: int) -> Pool:
    return Pool(parts)


def _by_second(windows: list[Window]) -> list[Window]:
    """Time that the parts shared counts once."""
    seconds: dict[int, Window] = {}
    for window in sorted(windows, key=lambda one: one.end):
        busy = min(window.speed.seconds, _LONGEST_WINDOW)
        start, given = window.end - busy, 0
        for second in range(math.floor(start), int(window.end) + 1):
            merged = seconds.setdefault(second, Window(second, second + 1))
            merged.tally.add(window.tally)
            if busy:
                until = min(second + 1, window.end)
                due = round(window.speed.tokens * (until - start) / busy)
                merged.speed.add_span(due - given, max(second, start), until)
                given = due
    return [seconds[second] for second in sorted(seconds)]
