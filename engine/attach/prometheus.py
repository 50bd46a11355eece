"""Counters of a whole fleet, from the Prometheus that scrapes it."""

import re
from collections import defaultdict
from urllib.parse import urlencode

import msgspec

from specview.engine.api.client import Client
from specview.engine.api.failures import Refused, Unavailable
from specview.engine.attach.fleet import Fleet
from specview.engine.attach.ledger import Reading
from specview.engine.attach.poller import Poller
from specview.sessions.errors import SpecviewError
from specview.sessions.importers.metrics import NAME_PATTERN, Sample, counters_of

_SCRAPED = "specview_scraped"  # marks the series whose value is the time of the scrape
_WITHIN_A_REPLICA = frozenset({"__name__", "engine", "position", "model_name", _SCRAPED})
_is_ours = re.compile(NAME_PATTERN).fullmatch

_Target = frozenset[tuple[str, str]]  # the labels that Prometheus gives one replica


class _Series(msgspec.Struct):
    metric: dict[str, str]
    value: tuple[float, float]


class _Data(msgspec.Struct):
    result: list[_Series]


class _Reply(msgspec.Struct):
    data: _Data


_decode = msgspec.json.Decoder(_Reply, strict=False).decode  # values come as strings


class PrometheusPoller(Poller):
    """Asks for raw counters, not rates, so that its totals are the servers' own."""

    def __init__(self, client: Client, fleet: Fleet, match: str) -> None:
        super().__init__(client, fleet)
        self._path = "/api/v1/query?" + urlencode({"query": _query(match)})
        self._names: dict[_Target, str] = {}

    async def read(self, last: bool) -> None:
        samples: dict[_Target, list[Sample]] = defaultdict(list)
        clocks: dict[_Target, float] = {}
        for series in await self._ask():
            labels, (now, value) = series.metric, series.value
            target = frozenset(pair for pair in labels.items() if pair[0] not in _WITHIN_A_REPLICA)
            if _SCRAPED in labels:
                clocks[target] = value
            elif _is_ours(name := labels.get("__name__", "")):
                samples[target].append((name, labels, value))
                clocks.setdefault(target, now)
        readings = {
            target: Reading(counters_of(samples[target]), clocks[target])
            for target in sorted(samples, key=sorted)
        }
        counted = [pair for reading in readings.values() for pair in reading.models.items()]
        if not (counted or self.fleet.ready.is_set()):
            raise Unavailable(
                f"{self.name} has none of vLLM's counters.",
                "Check on its Targets page that it scrapes vLLM's /metrics, and check any --match.",
            )
        # A shared Prometheus also knows other models, and servers with no drafter: no fault.
        models = dict(counted) | {model: each for model, each in counted if each.speculates}
        try:
            watched = set(self.fleet.watched(self.name, models))
        except SpecviewError:
            if not self.fleet.ready.is_set():
                raise
            watched = set()
        self._hand_over(readings, watched, last)

    async def _ask(self) -> list[_Series]:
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

    def _hand_over(self, readings: dict[_Target, Reading], models: set[str], last: bool) -> None:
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
            choices = (name, f"{name}/{labels.get('job', '')}", f"{name}#{len(taken)}")
            self._names[target] = next((c for c in choices if c not in taken), choices[-1])
        return self._names[target]


def _query(match: str) -> str:
    match = match.strip().removeprefix("{").removesuffix("}")
    tokens = f'{{__name__=~"vllm[:_]generation_tokens_total",{match}}}'
    scraped = f'label_replace(timestamp({tokens}), "{_SCRAPED}", "yes", "", "")'
    return f'{{__name__=~"{NAME_PATTERN}",{match}}} or {scraped}'
