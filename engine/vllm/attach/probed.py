"""The whole inspector on a server that somebody else started with the probe on its PYTHONPATH."""

import asyncio
import math
import time
from concurrent.futures import Future
from pathlib import Path

from msgspec.structs import replace

from specview.engine.live.feed import Feed
from specview.engine.live.requests import as_failure
from specview.engine.live.source import EngineOptions
from specview.engine.vllm.attach.fleet import AttachOptions
from specview.engine.vllm.attach.source import IF_STARTING, WITHOUT_READ_ONLY, Attachment
from specview.engine.vllm.client.api import Client, Unavailable
from specview.engine.vllm.probe.messages import PACKAGE, Orders
from specview.engine.vllm.probe_folder import release, reserved
from specview.engine.vllm.running.answers import VllmRequests
from specview.engine.vllm.running.engine import REPORT, TICK_SECONDS, RunningVllm
from specview.sessions.errors import SpecviewError
from specview.sessions.model import events as ev
from specview.sessions.model.settings import Drafting
from specview.sessions.store.redact import hide_secrets

LEASE_SECONDS = 20.0  # a specview that is suspended, or behind a dead tunnel, must not hold k down
_RETRY_SECONDS = 1.0


class _ProbeFailed(SpecviewError):
    """Attaching again would only fail again."""


class ProbedSource(Attachment):
    """Each time that the probe comes back, as after a restart of the server, is a launch."""

    _prompts: VllmRequests

    def __init__(self, options: AttachOptions, folder: Path, probabilities: bool, feed: Feed):
        self._folder, self._orders = folder, Orders(None, probabilities, LEASE_SECONDS)
        self._engine: AttachedVllm | None = None
        super().__init__(options, feed)
        self._prompts = VllmRequests(EngineOptions("vllm", ""), self._requests, feed)

    def needs_consent(self, drafting: Drafting) -> bool:
        engine = self._engine
        return bool(engine and engine.serves(drafting) and not self.read_only)

    def configure(self, drafting: Drafting) -> None:
        if self.read_only:
            raise SpecviewError("With --read-only, k is never changed.", WITHOUT_READ_ONLY)
        engine = self._engine
        if not (engine and engine.announced):
            raise SpecviewError("The server's probe is not connected.", "Wait until it is back.")
        if not engine.serves(drafting):
            launched = replace(engine.drafting, k=engine.max_k).label
            raise SpecviewError(
                f"The server was started with {launched}, and specview can only lower its k.",
                f"For {drafting.label}, start the server again with that setting.",
            )
        self._thread.post(engine.change_k, drafting.k)

    async def _watch(self, outcome: Future[SpecviewError | None]) -> None:
        api = Client(self._options.servers[0], self._options.timeout, self._options.api_key)
        failure = SpecviewError("Stopped before a server answered.")
        try:
            with reserved(self._folder):
                await self._stay_attached(api, outcome)
        except asyncio.CancelledError:
            self._requests.close()
        except Exception as error:
            failure = as_failure(error, "Attaching failed.", "Check that the folder is yours.")
            self._requests.engine_gone("error", failure)
        await api.close()
        if not outcome.done():
            outcome.set_result(failure)

    async def _stay_attached(self, api: Client, outcome: Future[SpecviewError | None]) -> None:
        said = ""
        while True:
            engine = AttachedVllm(api, self.feed, self._folder, self._orders, self.read_only)
            self._engine = engine
            reason: ev.EndReason = "stopped"
            try:
                await engine.start(math.inf if outcome.done() else self._options.wait)
                if not outcome.done():
                    outcome.set_result(None)
                said = ""
                self._requests.open()
                self._prompts.send_to(engine)
                raise await asyncio.shield(engine.death)
            except SpecviewError as error:
                engine.die(error)
                if isinstance(error, _ProbeFailed) or not outcome.done():
                    reason = "failed"
                    raise
                if error.message != said:
                    said, next_step = error.message, f"{error.next_step} specview keeps trying."
                    self.feed.notice("warning", said, next_step, error.detail)
            finally:
                self._engine = None
                await self._prompts.suspend()
                await engine.stop(reason)
            self._requests.engine_gone("error")
            await asyncio.sleep(_RETRY_SECONDS)


class AttachedVllm(RunningVllm):
    def __init__(
        self, api: Client, feed: Feed, folder: Path, orders: Orders, read_only: bool
    ) -> None:
        super().__init__(api, feed, orders, concurrency=None)
        self.announced = False
        self._folder, self._read_only = folder, read_only

    async def start(self, wait: float) -> None:
        prompt = await self._reach(time.monotonic() + wait)
        version = await self.api.version()
        await self._listen(self._folder)
        strangers = self._channel.strangers
        await self._comes(lambda: self.announced or strangers)
        if not self.announced:
            raise self._no_probe()
        if self._read_only:  # the proof would be a prompt, so the URL is taken on trust
            await self._comes(lambda: self.tracker.worker)
            proved = True
        else:
            proved = await self._proves_probe(prompt)
        if self.death.done():
            raise self.death.result()
        self._refuse_company()
        if not proved:
            raise SpecviewError(
                f"The probe in {self._folder} did not see a request sent to {self.api.name}.",
                "Give the URL of the very server that loads it, and not that of a router.",
            )
        await self._announce_ready({"vllm": version} if version else {}, {})
        self.announce_setting()
        if self.max_k and self._read_only:
            self.feed.notice("info", "Attached through the probe, read-only.")
        elif self.max_k:
            span = f"from {self.lowest_k} to {self.max_k}"
            ends = f"k can change {span}, for every client, until specview goes."
            self.feed.notice("info", f"Attached through the probe. {ends}")
        else:
            message = f"{self.api.name} has no acceptance to show: vLLM runs without a drafter."
            self.feed.notice("warning", message, "Its requests are still shown and recorded.")
        self._spawn(self._notice_loss())

    def change_k(self, k: int | None) -> None:
        self.set_k(k)
        self.announce_setting()

    async def stop(self, reason: ev.EndReason) -> None:
        """Other clients' answers go on without us, unless the server has gone."""
        await self._stop_tasks()
        self.tracker.stop_waiting()
        if self.death.done():
            self.tracker.end_others("error")
        if self.announced:
            self.feed.emit(ev.LaunchEnded(self.feed.now(), self._number, reason))

    async def _reach(self, deadline: float) -> list[int]:
        while True:
            try:
                await self.api.get("/health")  # which has a time limit
                return await self._look_around()
            except Unavailable as error:
                if time.monotonic() >= deadline:
                    error.next_step += IF_STARTING
                    raise
            await asyncio.sleep(2 * TICK_SECONDS)

    def _learn(self, model: str, launched: Drafting) -> None:
        drafter = launched.drafter and hide_secrets(launched.drafter)
        self.drafting, self.max_k = replace(launched, drafter=drafter), launched.k or None
        command = "specview", "attach", self.api.address.root, "--probe", str(self._folder)
        setting = hide_secrets(model), self.kind, self.drafting, command
        self.announced = True
        self.feed.emit(ev.LaunchStarted(self.feed.now(), self._number, "attach", *setting))

    def _no_probe(self) -> SpecviewError:
        for theirs in self._channel.strangers.values():
            return SpecviewError(
                f"The server's probe is from specview {theirs[:60]}, and this is {release()}.",
                f"Run `specview probe {self._folder}` and restart the server, or use that release.",
            )
        return SpecviewError(
            f"{self.api.name} is up, but no probe calls in {self._folder}.",
            f"Start the server as `specview probe {self._folder}` says, as the folder's owner or "
            f"as root. If it sets VLLM_PLUGINS, add {PACKAGE}. Without --probe, counters are read.",
        )

    def _refuse_company(self) -> None:
        if self.tracker.scheduler and self.tracker.scheduler.engine.replicas > 1:
            raise _ProbeFailed(
                "The probe does not follow data parallel replicas.",
                "Attach without --probe, to read their counters.",
            )
        if self._channel.strangers:
            raise SpecviewError(
                f"Several servers load the probe in {self._folder}.", "Give each its own folder."
            )

    async def _notice_loss(self) -> None:
        await self._channel.gone.wait()
        self.die(self._failure())

    def _failure(self) -> SpecviewError:
        message = f"The probe in {self.api.name} has gone, and k is the launched one again."
        return SpecviewError(message, "See whether the server has stopped.")

    def _lose_probe(self, error: str) -> None:
        self._channel.close()
        message = "The probe failed in vLLM's scheduler. The server goes on at its launched k."
        self.die(_ProbeFailed(message, f"Attach without --probe. {REPORT}", error))
