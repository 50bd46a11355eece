"""Reads counters again and again: a server's own, or a fleet's from the Prometheus above it."""

import asyncio
import contextlib
import re
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable
from urllib.parse import urlencode

import msgspec

from specview.engine.vllm.attach.fleet import Fleet
from specview.engine.vllm.attach.identity import MetricsReading, SeveralServers
from specview.engine.vllm.client.api import Client, Refused, Unavailable
from specview.sessions.errors import SpecviewError
from specview.sessions.inputs.counters import Counters
from specview.sessions.inputs.metrics import (
    NAME_PATTERN,
    Sample,
    counters_of,
    is_metrics,
    parse_metrics,
)

_FIRST_RETRY_SECONDS = 0.25
_SLOWEST_RETRY_SECONDS = 5.0
_BACKOFF = 1.5
_LAST_READING_SECONDS = 1.5
# A balancer that picks one of two servers at random passes this check once in 4,000 times.
_CHECK_READINGS = 12
_CHECK_SECONDS = 2.0
_PROCESS_START = re.compile(rb"\nprocess_start_time_seconds (\d+(?:\.\d+)?(?:e\+?\d\d?)?)\s")
_SCRAPED = "specview_scraped"  # marks the series whose value is the time of the scrape
# Labels that vary within one replica. All the others together identify it.
_WITHIN_A_REPLICA = frozenset(
    {"__name__", "engine", "position", "model_name", _SCRAPED}
    | {"tp_rank", "pp_rank", "dp_rank", "moe_ep_rank", "priority"}  # SGLang's
)
_ENABLE_METRICS = "SGLang needs --enable-metrics, and llama.cpp --metrics."
_is_wanted_metric = re.compile(NAME_PATTERN).fullmatch

_Target = frozenset[tuple[str, str]]  # the labels that Prometheus gives one replica


class Poller(ABC):
    """Reads one URL at intervals, and retries with a growing pause while that fails."""

    def __init__(self, client: Client, fleet: Fleet) -> None:
        self.client = client
        self.fleet = fleet
        self.name = client.name
        self._lock = asyncio.Lock()  # readings that overtook each other would look like a reset
        self._failures = 0

    @abstractmethod
    async def read(self, last: bool) -> None:
        """Hands the fleet its readings, or raises SpecviewError."""

    async def poll(self, last: bool = False) -> None:
        async with self._lock:
            if self.name in self.fleet.abandoned:
                return
            try:
                await self.read(last)
                self._failures = 0
            except SpecviewError as error:
                self._failures += 1
                self.fleet.fail(self.name, error)

    async def keep_polling(self, interval: float) -> None:
        due = time.monotonic()  # pollers keep to one grid, so that they wake up together
        while True:
            await self.poll()
            if self.name in self.fleet.abandoned:
                return
            if self._failures:
                pause = _FIRST_RETRY_SECONDS * _BACKOFF ** min(self._failures - 1, 20)
                await asyncio.sleep(min(pause, max(interval, _SLOWEST_RETRY_SECONDS)))
            else:
                now = time.monotonic()
                missed_polls = max((now - due) // interval, 0)
                due += interval * (missed_polls + 1)
                await asyncio.sleep(due - now)


class ServerPoller(Poller):
    """Reads one server's /metrics page."""

    def __init__(self, new_client: Callable[[], Client], fleet: Fleet) -> None:
        super().__init__(new_client(), fleet)
        self._new_client = new_client
        self._previous: MetricsReading | None = None

    async def read(self, last: bool) -> None:
        reading = await self._fetch(self.client)
        previous = self._previous
        if previous is None or not reading.continues(previous) or reading.leaps_from(previous):
            await self._check_one_server(reading)
        self._previous = reading
        self.fleet.read(self.name, reading, last)

    async def _check_one_server(self, reading: MetricsReading) -> None:
        """Takes several readings in a row. If they disagree, a load balancer is answering."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_CHECK_SECONDS):
                for _ in range(_CHECK_READINGS):
                    client = self._new_client()  # some balancers choose once for each connection
                    try:
                        following = await self._fetch(client)
                    except SpecviewError:
                        return  # the next poll reports it, if it lasts
                    finally:
                        await client.close()
                    if not following.continues(reading):
                        evidence = "readings that were taken at one moment disagree"
                        raise SeveralServers(self.name, evidence)
                    reading = following

    async def _fetch(self, client: Client) -> MetricsReading:
        try:
            page = await client.get("/metrics")
        except Refused as refusal:
            if refusal.status in (404, 501):
                refusal.next_step += f" {_ENABLE_METRICS}"
            raise
        clock = time.monotonic()
        try:
            models = parse_metrics(page.decode(errors="replace"))
        except SpecviewError as error:
            message = f"{self.name} sent a damaged metrics page."
            raise SpecviewError(message, "Look at it with curl.", error.message) from None
        if not models:
            raise self._no_counters(page)
        started = _PROCESS_START.search(page)
        process_start = float(started[1]) if started else None
        return MetricsReading(models, clock, process_start)

    def _no_counters(self, page: bytes) -> SpecviewError:
        if b"\nprometheus_build_info" in page:
            return SpecviewError(
                f"{self.name} is a Prometheus, not a vLLM.",
                f"Use --prometheus {self.client.address.root}",
            )
        if is_metrics(page[:4096]):
            return SpecviewError(
                f"{self.name} has metrics, but none of vLLM's counters.",
                "Give vLLM's own port, not a router's, and start it without --disable-log-stats. "
                f"{_ENABLE_METRICS}",
            )
        return SpecviewError(
            f"{self.name} answered /metrics with something that is not a metrics page.",
            "Check that the URL is vLLM's own, and not a web page or a login in front of it.",
        )


async def take_last_readings(pollers: Iterable[Poller]) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_LAST_READING_SECONDS):
            await asyncio.gather(*(poller.poll(last=True) for poller in pollers))


class _PrometheusSeries(msgspec.Struct):
    metric: dict[str, str]
    value: tuple[float, float]


class _PrometheusData(msgspec.Struct):
    result: list[_PrometheusSeries]


class _PrometheusReply(msgspec.Struct):
    data: _PrometheusData


_decode = msgspec.json.Decoder(_PrometheusReply, strict=False).decode  # values come as strings


class PrometheusPoller(Poller):
    """Asks for raw counters, not rates, so that its totals are the servers' own."""

    def __init__(self, client: Client, fleet: Fleet, match: str) -> None:
        super().__init__(client, fleet)
        self._path = "/api/v1/query?" + urlencode({"query": _promql(match)})
        self._names: dict[_Target, str] = {}

    async def read(self, last: bool) -> None:
        readings = _readings_by_target(await self._fetch_series())
        self._hand_over(readings, self._watched_models(readings), last)

    def _watched_models(self, readings: dict[_Target, MetricsReading]) -> set[str]:
        """A shared Prometheus also knows other models, and servers with no drafter."""
        models: dict[str, Counters] = {}
        for reading in readings.values():
            for model, counters in reading.models.items():
                known = models.get(model)
                if counters.speculates or not (known and known.speculates):
                    models[model] = counters
        is_attached = self.fleet.ready.is_set()
        if not models and not is_attached:
            raise Unavailable(
                f"{self.name} has none of vLLM's counters.",
                "Check on its Targets page that it scrapes vLLM's /metrics, and check any --match.",
            )
        try:
            return set(self.fleet.watched(self.name, models))
        except SpecviewError:
            if not is_attached:
                raise
            return set()

    async def _fetch_series(self) -> list[_PrometheusSeries]:
        try:
            return _decode(await self.client.get(self._path)).data.result
        except Refused as refusal:
            if refusal.status in (401, 403) and not self.client.address.login:
                refusal.next_step = "Put user:password@ in the URL. No API key is sent there."
            elif refusal.status == 404:
                refusal.next_step = "Check that it is a Prometheus. A vLLM needs no --prometheus."
            elif refusal.status == 400:
                refusal.next_step = """Check --match, which looks like 'job="vllm"'."""
            raise
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            raise SpecviewError(
                f"{self.name} did not answer as Prometheus does.",
                "Give the URL under which its /api/v1/query lies.",
            ) from None

    def _hand_over(
        self, readings: dict[_Target, MetricsReading], models: set[str], last: bool
    ) -> None:
        self.fleet.recover(self.name)
        for target, reading in readings.items():
            if target in self._names or models.intersection(reading.models):
                self.fleet.read(self._name_of(target), reading, last)
        for target in self._names.keys() - readings.keys():
            name = self._names[target]
            next_step = "See its target on Prometheus's Targets page."
            self.fleet.fail(name, Unavailable(f"{name} is gone from Prometheus.", next_step))

    def _name_of(self, target: _Target) -> str:
        if target not in self._names:
            labels = dict(target)
            name = labels.get("pod") or labels.get("instance") or "replica"
            taken = {self.name, *self._names.values()}
            if name in taken:
                with_job = f"{name}/{labels.get('job', '')}"
                name = f"{name}#{len(taken)}" if with_job in taken else with_job
            self._names[target] = name
        return self._names[target]


def _readings_by_target(all_series: list[_PrometheusSeries]) -> dict[_Target, MetricsReading]:
    samples: dict[_Target, list[Sample]] = defaultdict(list)
    clocks: dict[_Target, float] = {}
    for series in all_series:
        labels = series.metric
        query_time, value = series.value
        name = labels.get("__name__", "")
        target = frozenset(label for label in labels.items() if label[0] not in _WITHIN_A_REPLICA)
        if _SCRAPED in labels:
            clocks[target] = value
        elif _is_wanted_metric(name):
            samples[target].append((name, labels, value))
            clocks.setdefault(target, query_time)
    return {
        target: MetricsReading(counters_of(samples[target]), clocks[target])
        for target in sorted(samples, key=sorted)
    }


def _promql(match: str) -> str:
    """The query for every replica's counters, and for the time at which each was scraped."""
    match = match.strip().removeprefix("{").removesuffix("}")
    tokens = f'{{__name__=~"(ray_)?vllm[:_]generation_tokens_total",{match}}}'
    scraped = f'label_replace(timestamp({tokens}), "{_SCRAPED}", "yes", "", "")'
    return f'{{__name__=~"{NAME_PATTERN}",{match}}} or {scraped}'
