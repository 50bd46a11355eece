"""A launched vLLM that holds several drafters, and changes between them with no restart."""

from msgspec.structs import replace

from specview.engine.live.feed import Feed
from specview.engine.vllm.plan import LaunchPlan
from specview.engine.vllm.probe.messages import NO_RESIDENT, ResidentCost
from specview.engine.vllm.residents import Residents
from specview.engine.vllm.running.launched import LaunchedServer
from specview.sessions.errors import SpecviewError
from specview.sessions.model import events as ev
from specview.sessions.model.settings import NO_DRAFTER, Drafting, Sampling
from specview.sessions.store.redact import drafting_without_secrets

_VERIFYING_TOKENS = 3  # a prefill, and decode steps


class ResidentServer(LaunchedServer):
    def __init__(self, plan: LaunchPlan, residents: Residents, feed: Feed) -> None:
        super().__init__(plan, feed)
        assert self.probe
        self._residents = residents
        self._observer = self.probe
        self._observer.tracker.on_switch = self._note_switch
        self._making_rounds = NO_DRAFTER  # it lags `drafting` until the scheduler has switched
        self._order(NO_RESIDENT, 0, race=True)  # `_verify_probe` races one short answer

    def serves(self, drafting: Drafting) -> bool:
        is_resident = self._residents.number_of(drafting) is not None
        return is_resident and drafting.k is not None and drafting.k <= self._residents.k

    def change_to(self, drafting: Drafting) -> None:
        number = self._residents.number_of(drafting)
        assert number is not None
        self.drafting = drafting
        race = self.plan.options.race and number == NO_RESIDENT
        self._order(number, drafting.k or 0, race)

    def announce_setting(self) -> None:
        if self.drafting.method == "none":  # k = 0 here is no lowered k to warn of
            self.feed.emit(ev.Configured(self.feed.now(), self.drafting))
        else:
            super().announce_setting()

    def segment(self, k: int | None, sampling: Sampling | None) -> int:
        drafting = self._making_rounds
        if k is not None and drafting.method != "none":
            drafting = replace(drafting, k=k)
        return self._segmenter.segment(self._launch, drafting_without_secrets(drafting), sampling)

    def probe_failed(self, error: str) -> None:
        """Without the probe, nobody could tell which drafter makes the rounds."""
        self._observer.close()
        self.die(SpecviewError("The probe failed, and resident drafters need it.", "", error))

    def _order(self, number: int, k: int, race: bool) -> None:
        channel = self._observer.channel
        channel.send(replace(channel.orders, resident=number, k=k, race=race))

    def _note_switch(self, number: int) -> None:
        if number == NO_RESIDENT:
            self._making_rounds = NO_DRAFTER
        else:
            self._making_rounds = self._residents.drafters[number]

    def _adopt_config(self, model: str, launched: Drafting) -> None:
        self._knows_config = True
        if not self._is_as_planned(launched):
            self.die(SpecviewError(f"vLLM runs {launched.label}, which was not asked for."))

    async def _verify_probe(self, prompt: list[int]) -> None:
        """Also races a short answer, in which every drafter with a model must give a full draft."""
        await super()._verify_probe(prompt)
        tracker = self._observer.tracker
        if self.probe:
            await self.api.complete(
                prompt=prompt,
                max_tokens=_VERIFYING_TOKENS,
                temperature=0,
                request_id=tracker.new_name(),
            )
            await self._observer.wait_for(lambda: tracker.last_raced)
        if not self.probe or len(tracker.last_raced) != len(self._residents.drafters):
            self.die(SpecviewError("The probe did not report the resident drafters' drafts."))
        else:
            self._check_drafts(tracker.last_raced)
        if self.death.done():
            raise self.death.result()
        self.change_to(self.plan.drafting)

    def _check_drafts(self, drafts: list[list[int]]) -> None:
        for drafting, draft in zip(self._residents.drafters, drafts, strict=True):
            if not drafting.copies_from_text and (len(draft) != drafting.k or min(draft) < 0):
                self.die(SpecviewError(f"As a resident, {drafting.method} gave no whole draft."))

    def _details(self) -> dict[str, str]:
        names = [
            " ".join(filter(None, (drafting.method, drafting.drafter)))
            for drafting in self._residents.drafters
        ]
        return super()._details() | {"residents": self.without_secrets(", ".join(names))}

    async def _announce_ready(self, version: str | None, details: dict[str, str]) -> None:
        await super()._announce_ready(version, details)
        if self.plan.options.race:
            drafters = tuple(map(drafting_without_secrets, self._residents.drafters))
            self.feed.emit(ev.RaceStarted(self.feed.now(), self._launch, drafters))
            self._observer.tracker.score_race()
        worker = self._observer.worker
        self.feed.notice("info", *_cost_notice(worker.residents if worker else []))


def _cost_notice(costs: list[ResidentCost]) -> tuple[str, str]:
    kv_share = sum(cost.kv_share for cost in costs)
    megabytes = sum(cost.weight_bytes for cost in costs) / 1e6
    return (
        f"The resident drafters take {kv_share:.0%} of the KV cache, and their weights another "
        f"{megabytes:,.0f} MB on each device. Their speed is only indicative, and no drafter is "
        "no baseline here. A switch empties the prefix cache, and open requests prefill again.",
        "`specview sweep` times each drafter in a launch of its own.",
    )
