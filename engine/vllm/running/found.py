"""The lifecycle of a vLLM that somebody else started: specview joins it, and leaves it running."""

import asyncio
import time
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec.structs import replace

from specview.engine.live.feed import Feed
from specview.engine.vllm.client.api import Client, Unavailable
from specview.engine.vllm.command import behaviour_variables, withheld_variables
from specview.engine.vllm.probe.messages import PACKAGE, Orders
from specview.engine.vllm.probe_folder import release
from specview.engine.vllm.running.probe_observer import PLEASE_REPORT, ProbeObserver
from specview.engine.vllm.running.server import Server
from specview.engine.vllm_arguments import K_KEY, VllmArguments
from specview.sessions.errors import SpecviewError, UsageError
from specview.sessions.inputs.metrics import model_id
from specview.sessions.model import events as ev
from specview.sessions.model.settings import NO_DRAFTER, Drafting
from specview.sessions.store.redact import (
    command_without_secrets,
    drafting_without_secrets,
    hide_secrets,
)

IF_STARTING = " For a server that is still starting, add --wait SECONDS."
_RETRY_SECONDS = 0.5


class ProbeUnusable(SpecviewError):
    """The probe cannot watch this server, and attaching again would only fail again."""


@dataclass(frozen=True)
class ProbeAccess:
    """How to reach the probe that a server has loaded, and what specview may do through it."""

    folder: Path
    orders: Orders
    read_only: bool


class FoundServer(Server):
    """With `access`, it is inspected through its probe. Without, it is measured by its counters."""

    def __init__(self, api: Client, feed: Feed, access: ProbeAccess | None = None) -> None:
        url = api.address.root
        if access:
            super().__init__(api, feed, "inspect", access.orders, concurrency=None)
            command = ["attach", url, "--probe", str(access.folder)]
        else:
            super().__init__(api, feed, "measure", probe_orders=None, concurrency=1)
            command = ["sweep", "--url", url]
        self.announced = False  # whether its LaunchStarted has been emitted
        self._access = access
        self._command = ("specview", *command)

    async def start(self, wait: float = 0.0) -> None:
        """A server with a probe is given `wait` seconds to come up."""
        if self.probe and self._access:
            await self._join_probe(self.probe, self._access, wait)
        else:
            await self._join_counters()

    async def stop(self, reason: ev.EndReason) -> None:
        await self._stop_observing()
        if self.probe:
            self.probe.tracker.stop_waiting()
            if self.death.done():  # otherwise other clients' answers go on without specview
                self.probe.tracker.end_others("error")
        elif not self.announced:  # a sweep records the servers that it could not measure, too
            self._adopt_config("", self.drafting)
        if self.announced:
            self.feed.emit(ev.LaunchEnded(self.feed.now(), self._launch, reason))

    def change_k(self, k: int | None) -> None:
        self.set_k(k)
        self.announce_setting()

    def probe_failed(self, error: str) -> None:
        """The user asked for the probe, so the counters do not take over."""
        if self.probe:
            self.probe.close()
        message = "The probe failed in vLLM's scheduler. The server goes on at its launched k."
        self.die(ProbeUnusable(message, f"Attach without --probe. {PLEASE_REPORT}", error))

    def _adopt_config(self, model: str, launched: Drafting) -> None:
        command: tuple[str, ...] = self._command
        variables: dict[str, str] = {}
        scheduler = self.probe.tracker.scheduler if self.probe else None
        if scheduler and scheduler.engine.arguments is not None:
            command = command_without_secrets(["vllm", "serve", *scheduler.engine.arguments])
            variables = scheduler.engine.variables
            launched = _with_further_keys(launched, scheduler.engine.arguments)
        launched = drafting_without_secrets(launched)
        self.drafting = launched
        if self.probe:
            self.max_k = launched.k or None
        self.announced = True
        self.feed.emit(
            ev.LaunchStarted(
                self.feed.now(),
                self._launch,
                "attach",
                hide_secrets(model),
                self.kind,
                launched,
                command,
                behaviour_variables(variables),
                withheld_variables(variables),
            )
        )

    def _cause_of_death(self) -> SpecviewError:
        if self.probe:
            message = f"The probe in {self.api.name} has gone, and k is the launched one again."
            return SpecviewError(message, "See whether the server has stopped.")
        return SpecviewError(f"{self.api.name} has stopped answering.", "Read its log.")

    async def _join_counters(self) -> None:
        model = await base_model(self.api)
        await self._read_context_length()
        await self.counters.take_first_reading()
        counters = self.counters.latest
        if counters:
            self.drafting = Drafting(k=counters.k) if counters.speculates else NO_DRAFTER
        self._adopt_config(model, self.drafting)
        await self._announce_ready(await self.api.version(), {})

    async def _join_probe(self, probe: ProbeObserver, access: ProbeAccess, wait: float) -> None:
        prompt = await self._wait_until_up(wait)
        version = await self.api.version()
        await self._start_probe(probe, access.folder)
        await probe.wait_for(lambda: self.announced or probe.channel.other_engines)
        if not self.announced:
            raise self._why_no_probe(probe, access.folder)
        if access.read_only:  # the check would send a prompt, so the URL is taken on trust
            await probe.wait_for(lambda: probe.tracker.worker)
            verified = True
        else:
            verified = await probe.verify(self.api, prompt, has_other_clients=True)
        if self.death.done():
            raise self.death.result()
        _require_one_engine(probe, access.folder)
        if not verified:
            raise SpecviewError(
                f"The probe in {access.folder} did not see a request sent to {self.api.name}.",
                "Give the URL of the very server that loads it, and not that of a router.",
            )
        await self._announce_ready(version, {})
        self.announce_setting()
        self._announce_attached(access.read_only)
        self._spawn(self._die_with(probe))

    async def _wait_until_up(self, wait: float) -> list[int]:
        """Returns a short prompt, tokenized by the server."""
        deadline = time.monotonic() + wait
        while True:
            try:
                await self.api.get("/health")  # unlike /tokenize, this has a time limit
                return await self._read_context_length()
            except Unavailable as error:
                if time.monotonic() >= deadline:
                    error.next_step += IF_STARTING
                    raise
            await asyncio.sleep(_RETRY_SECONDS)

    def _announce_attached(self, read_only: bool) -> None:
        if not self.max_k:
            message = f"{self.api.name} has no acceptance to show: vLLM runs without a drafter."
            self.feed.notice("warning", message, "Its requests are still shown and recorded.")
        elif read_only:
            self.feed.notice("info", "Attached through the probe, read-only.")
        else:
            self.feed.notice(
                "info",
                f"Attached through the probe. k can change from {self.lowest_k} to {self.max_k}, "
                "for every client, until specview goes.",
            )

    def _why_no_probe(self, probe: ProbeObserver, folder: Path) -> SpecviewError:
        if probe.channel.other_engines:
            its_release = next(iter(probe.channel.other_engines.values()))[:60]
            return SpecviewError(
                f"The server's probe is from specview {its_release}, and this is {release()}.",
                f"Run `specview probe {folder}` and restart the server, or use that release.",
            )
        return SpecviewError(
            f"{self.api.name} is up, but no probe calls in {folder}.",
            f"Start the server as `specview probe {folder}` says, as the folder's owner or "
            f"as root. If it sets VLLM_PLUGINS, add {PACKAGE}. Without --probe, counters are read.",
        )

    async def _die_with(self, probe: ProbeObserver) -> None:
        await probe.channel.disconnected.wait()
        self.die(self._cause_of_death())


def _with_further_keys(launched: Drafting, arguments: list[str]) -> Drafting:
    """Adds the rest of the server's speculative config to the method, drafter and k."""
    if not launched.k:
        return launched
    try:
        config = VllmArguments.parse(arguments).speculative_config()
    except UsageError:  # a fork may take what vLLM does not
        return launched
    for key in ("method", "model", K_KEY):
        config.pop(key, None)
    return replace(launched, options=config)


def _require_one_engine(probe: ProbeObserver, folder: Path) -> None:
    scheduler = probe.tracker.scheduler
    if scheduler and scheduler.engine.replicas > 1:
        raise ProbeUnusable(
            "The probe does not follow data parallel replicas.",
            "Attach without --probe, to read their counters.",
        )
    if probe.channel.other_engines:
        message = f"Several servers load the probe in {folder}."
        raise SpecviewError(message, "Give each its own folder.")


class ServedModel(msgspec.Struct):
    id: str  # the name that a request gives
    root: str | None = None  # the checkpoint


class ServedModels(msgspec.Struct):
    """The reply to GET /v1/models."""

    data: list[ServedModel]


async def base_model(api: Client) -> str:
    """The first model that the server lists, which answers a request that names none."""
    models = api.decode(await api.get("/v1/models"), ServedModels).data
    if not models:
        return ""
    return hide_secrets(model_id(models[0].root or models[0].id))
