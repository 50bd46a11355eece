"""Counters straight from a server's /metrics."""

import re
import time

from specview.engine.attach.ledger import Reading
from specview.engine.attach.poller import Poller
from specview.sessions.errors import SpecviewError
from specview.sessions.importers.metrics import is_metrics, parse_metrics

_PROCESS_START = re.compile(rb"\nprocess_start_time_seconds (\d+(?:\.\d+)?(?:e\+?\d\d?)?)\s")


class ServerPoller(Poller):
    async def read(self, last: bool) -> None:
        page = await self.client.get("/metrics")
        clock = time.monotonic()
        try:
            models = parse_metrics(page.decode(errors="replace"))
        except SpecviewError as error:
            message = f"{self.name} sent a damaged metrics page."
            raise SpecviewError(message, "Look at it with curl.", error.message) from None
        if not models:
            raise self._no_counters(page)
        started = _PROCESS_START.search(page)
        process = float(started[1]) if started else None
        self.fleet.read(self.name, Reading(models, clock, process), last)

    def _no_counters(self, page: bytes) -> SpecviewError:
        if b"\nprometheus_build_info" in page:
            return SpecviewError(
                f"{self.name} is a Prometheus, not a vLLM.",
                f"Use --prometheus {self.client.address.root}",
            )
        if is_metrics(page[:4096]):
            return SpecviewError(
                f"{self.name} has metrics, but none of vLLM's counters.",
                "Give vLLM's own port, not a router's, and start it without --disable-log-stats.",
            )
        return SpecviewError(
            f"{self.name} answered /metrics with something that is not a metrics page.",
            "Check that the URL is vLLM's own, and not a web page or a login in front of it.",
        )
