"""When a request of a sweep is to be sent."""

from collections.abc import Callable
from typing import NamedTuple


class Departure(NamedTuple):
    """The request connects beforehand, so that connecting does not delay it."""

    due: float  # by `time.monotonic()`
    on_sent: Callable[[], None]
