"""The starts of a run's requests. Their prompts can be long, so few stay in memory."""

from array import array
from bisect import bisect_left

from msgspec.structs import replace

from specview.sessions.model.events import RequestStarted
from specview.sessions.model.spool import PickledList, Spool

_LONG_PROMPT = 1000  # tokens


class _SpooledStarts(PickledList[RequestStarted]):
    __slots__ = ("_token_ids",)

    def __init__(self, spool: Spool) -> None:
        super().__init__(spool)
        # A sweep holds many long prompts. If equal ids share one int, a token takes only 8 bytes.
        self._token_ids: dict[int, int] = {}

    def unpack(self, packed: bytes) -> RequestStarted:
        started = super().unpack(packed)
        ids = started.prompt_ids
        if len(ids) < _LONG_PROMPT:
            return started
        return replace(started, prompt_ids=tuple(map(self._token_ids.setdefault, ids, ids)))


class RequestStarts:
    """The first RequestStarted of each request. An unknown id raises KeyError."""

    def __init__(self, spool: Spool) -> None:
        self.spool = spool
        self._events = _SpooledStarts(spool)
        # Ids nearly always rise, and two arrays take a sixth of a dict's memory.
        self._rising_ids, self._rising_places = array("Q"), array("Q")
        self._late_places: dict[int, int] = {}

    def add(self, started: RequestStarted) -> bool:
        """Stores the start. Returns False if its request has started before."""
        request, place = started.request, len(self._events)
        if self.find(request) is not None:
            return False
        self._events.append(started)
        if self._rising_ids and request < self._rising_ids[-1]:
            self._late_places[request] = place
        else:
            self._rising_places.append(place)
            self._rising_ids.append(request)
        return True

    def place(self, request: int) -> int:
        """How many requests started before that one."""
        place = self.find(request)
        if place is None:
            raise KeyError(request)
        return place

    def of(self, request: int) -> RequestStarted:
        return self._events[self.place(request)]

    def find(self, request: int) -> int | None:
        """The request's place, or None if it has not started."""
        at = bisect_left(self._rising_ids, request)
        if at < len(self._rising_ids) and self._rising_ids[at] == request:
            return self._rising_places[at]
        return self._late_places.get(request)
