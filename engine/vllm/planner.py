"""Plans a source's launches, and does without whatever has failed in an earlier one.

A start can fail because of the resident drafters, the probe, or the headroom above k.
"""

import asyncio
import threading
from concurrent.futures import Future
from dataclasses import replace

import msgspec

from specview.engine.drafters import bundled
from specview.engine.drafters.bundled.building import build
from specview.engine.live.feed import Feed
from specview.engine.live.source import EngineOptions
from specview.engine.vllm.installation import Installation, installation_for
from specview.engine.vllm.plan import LaunchPlan, plan_launch
from specview.engine.vllm.residents import residents_for
from specview.sessions.errors import SpecviewError
from specview.sessions.model.events import Event
from specview.sessions.model.settings import Drafting


class LaunchPlanner:
    """Remembers what earlier launches taught about this vLLM, and tells the user what is lost."""

    def __init__(self, options: EngineOptions, feed: Feed) -> None:
        self._options = options
        self._feed = feed
        self._installation: Installation | None = None
        self._why_no_probe = ""
        # The methods and drafters that start only at the k asked for, with no headroom above it.
        self._failed_with_headroom: set[tuple[str | None, str | None]] = set()

    def plan(self, drafting: Drafting, headroom: bool) -> asyncio.Future[LaunchPlan]:
        """Plans on a daemon thread: it may ask the hub, and quitting must not wait for that."""
        planned: Future[LaunchPlan] = Future()

        def work() -> None:
            try:
                planned.set_result(self._plan(drafting, headroom))
            except Exception as error:
                planned.set_exception(error)

        planned.set_running_or_notify_cancel()
        threading.Thread(target=work, name="specview-plan", daemon=True).start()
        return asyncio.wrap_future(planned)

    def _plan(self, drafting: Drafting, headroom: bool) -> LaunchPlan:
        """Also builds the bundled drafters that the launch will load."""
        if self._installation is None:
            self._installation = installation_for(self._options)
        plan = plan_launch(replace(self._options, drafting=drafting), self._installation)
        drafters = plan.residents.drafters if plan.residents else (plan.drafting,)
        for loaded in drafters:
            if bundled.drafting_like(loaded):
                build(loaded.method or "", self._emit_now)
        if self._why_no_probe:
            return replace(plan, max_k=None, no_probe=plan.no_probe or self._why_no_probe)
        if not headroom and plan.max_k and not plan.residents:
            return replace(plan, max_k=plan.drafting.k or plan.max_k)
        return plan

    def _emit_now(self, event: Event) -> None:
        self._feed.emit(msgspec.structs.replace(event, t=self._feed.now()))

    # Resident drafters

    def is_resident(self, drafting: Drafting) -> bool:
        return residents_for(replace(self._options, drafting=drafting)) is not None

    def give_up_residents(self, drafting: Drafting, cause: SpecviewError) -> Drafting:
        """Tells the user, and returns the setting to launch in their place."""
        if self._options.race and drafting.method == "none":
            drafting = self._options.residents[0]
        lost = "There is no race" if self._options.race else "A change of method will restart it"
        self.forget_residents()
        self._feed.notice(
            "warning",
            f"The drafters could not be made resident, so vLLM starts with {drafting.label} alone. "
            f"{lost}. {cause.message}",
            cause.next_step or "`specview sweep` compares them, in a launch for each.",
            cause.detail,
        )
        return drafting

    def forget_residents(self) -> None:
        self._options = replace(self._options, residents=(), race=False)

    # The probe

    def give_up_probe(self, why: str) -> None:
        self._why_no_probe = why or "The probe failed."
        self._feed.notice("info", "Here k cannot change live: starting again at one k.")

    # Headroom

    def allows_headroom(self, drafting: Drafting) -> bool:
        return (drafting.method, drafting.drafter) not in self._failed_with_headroom

    def warn_of_failed_headroom(self, plan: LaunchPlan, cause: SpecviewError) -> None:
        k = plan.drafting.k
        self._feed.notice(
            "warning",
            f"vLLM did not start with headroom for k = {plan.max_k}, so it is started once "
            f"more at k = {k}. {cause.message}",
            f"A higher k will need a restart. --max-k {k} saves a start.",
            cause.detail,
        )

    def note_start(self, drafting: Drafting, plan: LaunchPlan, headroom: bool) -> None:
        """Only a start that succeeds without headroom shows that the headroom was the fault."""
        if not headroom:
            self._failed_with_headroom.add((drafting.method, drafting.drafter))
        elif plan.has_default_headroom:
            k = plan.drafting.k
            self._feed.notice(
                "info",
                f"vLLM was launched at k = {plan.max_k}, so that k can rise with no restart. That "
                f"takes more memory, and k = {k} may be slower: it may run without full graphs, "
                f"and the drafter may still do the work of k = {plan.max_k}.",
                f"--max-k {k} launches it as you would deploy it.",
            )
