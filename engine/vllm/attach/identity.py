"""Whether two readings of one URL came from one server.

Counters only rise, so what a server did is the difference of two readings. Behind a load balancer
that difference is of two unrelated servers, and means nothing.
"""

from dataclasses import dataclass

from specview.sessions.errors import SpecviewError
from specview.sessions.inputs.counters import Counters

# A preempted request's long wait is counted all at once, and makes the steps look slow.
_SLACK_SECONDS = 300.0


@dataclass(frozen=True)
class Reading:
    models: dict[str, Counters]
    clock: float  # when it was taken; only differences matter
    process: float | None = None  # when the server started, in Unix time, if it says

    def continues(self, earlier: "Reading") -> bool:
        """False after a restart, and where another server answered."""
        if self.process != earlier.process:
            return False
        return not any(now.restarted_since(then) for now, then in self._beside(earlier))

    def leaps_from(self, earlier: "Reading") -> bool:
        """Whether the counters rose by more than one server could have done in between."""
        seconds = self.clock - earlier.clock
        return any(is_too_much(now.since(then), seconds) for now, then in self._beside(earlier))

    def _beside(self, earlier: "Reading") -> list[tuple[Counters, Counters]]:
        shared = self.models.keys() & earlier.models.keys()
        return [(self.models[model], earlier.models[model]) for model in shared]


def is_too_much(work: Counters, seconds: float) -> bool:
    """Whether its steps, at the pace that the server states, would have taken far longer."""
    if not work.waits:
        return False
    needed = min(work.steps, work.waits) * work.wait_seconds / work.waits
    return needed > work.engines * (2 * seconds + _SLACK_SECONDS)


class SeveralServers(SpecviewError):
    """Reading the same URL again would not help."""

    def __init__(self, name: str, sign: str) -> None:
        super().__init__(
            f"{name} is answered by several servers, as behind a load balancer: {sign}. "
            "Their counters cannot be told apart, so none of them is counted.",
            "Give each server's own URL, as in `specview attach HOST1:8000 HOST2:8000`, or "
            "--prometheus URL of a Prometheus that scrapes each.",
        )
