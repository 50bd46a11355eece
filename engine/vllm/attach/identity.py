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
class MetricsReading:
    """One server's counters at one moment, by model."""

    models: dict[str, Counters]
    clock: float  # when it was taken; only differences matter
    process_start: float | None = None  # when the server started, in Unix time, if it says

    def continues(self, earlier: "MetricsReading") -> bool:
        """Whether both readings can be from one process: no restart, and no other server."""
        if self.process_start != earlier.process_start:
            return False
        pairs = self._pairs_with(earlier)
        return not any(later.restarted_since(before) for later, before in pairs)

    def leaps_from(self, earlier: "MetricsReading") -> bool:
        """Whether the counters rose by more than one server could have done in between."""
        seconds = self.clock - earlier.clock
        pairs = self._pairs_with(earlier)
        return any(exceeds_one_server(later.since(before), seconds) for later, before in pairs)

    def _pairs_with(self, earlier: "MetricsReading") -> list[tuple[Counters, Counters]]:
        shared = self.models.keys() & earlier.models.keys()
        return [(self.models[model], earlier.models[model]) for model in shared]


def exceeds_one_server(work: Counters, seconds: float) -> bool:
    """Whether these steps, at the server's own inter-token latency, need far longer than that."""
    if not work.waits:
        return False
    mean_latency = work.wait_seconds / work.waits
    needed = min(work.steps, work.waits) * mean_latency
    return needed > work.engines * (2 * seconds + _SLACK_SECONDS)


class SeveralServers(SpecviewError):
    """A URL is answered by more than one server, so reading it again would not help."""

    def __init__(self, name: str, evidence: str) -> None:
        super().__init__(
            f"{name} is answered by several servers, as behind a load balancer: {evidence}. "
            "Their counters cannot be told apart, so none of them is counted.",
            "Give each server's own URL, as in `specview attach HOST1:8000 HOST2:8000`, or "
            "--prometheus URL of a Prometheus that scrapes each.",
        )
