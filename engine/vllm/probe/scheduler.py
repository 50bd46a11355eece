"""The scheduler's hook: the requests, which rounds count, and live k."""

import time
from collections.abc import Callable
from typing import Any

from msgspec import msgpack

from . import facts
from .hook_point import HookPoint
from .link import Hook, Link
from .live_k import LiveK
from .messages import (
    CHOICE,
    LOWERED_K,
    MARK,
    WARM_UP,
    Orders,
    SchedulerLoad,
    SchedulerReady,
    SchedulerStep,
)

_LOAD_SECONDS = 0.25


class SchedulerHook(Hook):
    """Wraps four methods of vLLM's Scheduler. No error of its own may reach the engine."""

    name = "scheduler"

    def __init__(self, scheduler: Any) -> None:
        self._scheduler = scheduler
        self._k = LiveK(scheduler)
        self._engine = facts.engine(scheduler.vllm_config)
        self._vocabulary = facts.vocabulary(scheduler.vllm_config)  # now, while nothing decodes
        self._mark: str | None = None
        self._placed_mark: str | None = None
        self._resident_orders: Orders | None = None  # the newest, where the launch has residents
        self._choice: tuple[int | None, bool] | None = None  # in force
        # Follows `link`, but only between steps, so that no step is reported in part.
        self._reporter: StepReporter | None = None
        self._seen_link: Link | None = None
        self._ended_in_step: dict[str, str] | None = None
        self._schedule = HookPoint(scheduler, "schedule", self.schedule)
        self._add = HookPoint(scheduler, "add_request", self.add_request)
        self._free = HookPoint(scheduler, "_free_request", self.free_request)
        self._update = HookPoint(scheduler, "update_from_output", self.update_from_output)
        self.hook_points = (self._add, self._free, self._update)

    def obey(self, orders: Orders) -> None:
        if orders.resident is None:
            self._k.want(orders.k)
        else:  # the drafter and k must change in the same step
            self._resident_orders = orders
        self._mark = orders.mark
        self._enter_schedule_if_needed()

    def greeting(self) -> SchedulerReady:
        pieces, added, special = self._vocabulary
        return SchedulerReady(
            self._engine,
            k_lags=self._k.by_lookup,
            time=time.monotonic(),
            pieces=pieces,
            added=added,
            special=special,
            lowest_k=self._k.lowest,
        )

    def catch_up(self, link: Link) -> None:
        reporter = self._reporter
        if reporter and reporter.link is link:
            reporter.catch_up(self._scheduler)

    def schedule(self, *args: Any, **kwargs: Any) -> Any:
        """Wraps Scheduler.schedule, only with residents, a lowered k or a mark to place."""
        live_k = self._k
        try:
            if orders := self._resident_orders:
                self._choose_resident(orders)
            k = live_k.apply()
        except Exception:
            k = live_k.launched
            self.fail()
        scheduled = self._schedule.original(*args, **kwargs)
        try:
            if k < live_k.launched:
                setattr(scheduled, LOWERED_K, k)
            if self._choice:
                setattr(scheduled, CHOICE, self._choice)
            mark = self._mark
            if mark != self._placed_mark and scheduled.total_num_scheduled_tokens:
                self._placed_mark = mark
                setattr(scheduled, MARK, mark)
        except Exception:
            self.fail()
        if k == live_k.launched and not self._choice:
            self._schedule.leave()
            self._enter_schedule_if_needed()  # an order may just have come
        return scheduled

    def _choose_resident(self, orders: Orders) -> None:
        """An idle drafter's KV cache is stale, so on a switch the open requests prefill again.

        vLLM preempts them, drops the steps in flight, and empties the prefix cache.
        """
        choice = (orders.resident, orders.race)
        if choice != self._choice:
            self._scheduler.reset_prefix_cache(reset_running_requests=True)
            self._choice = choice
        self._k.want(orders.k)

    def add_request(self, request: Any, *args: Any, **kwargs: Any) -> Any:
        if self.link is not self._seen_link:
            self._change_link()
        if reporter := self._reporter:
            reporter.link.later(reporter.send_added, request, 0)
        return self._add.original(request, *args, **kwargs)

    def free_request(self, request: Any, *args: Any, **kwargs: Any) -> Any:
        """Every request leaves through Scheduler._free_request, aborted ones too."""
        if reporter := self._reporter:
            try:
                ended = {request.request_id: str(request.get_finished_reason())}
                if self._ended_in_step is None:
                    reporter.link.later(reporter.send_step, SchedulerStep(time.monotonic(), ended))
                else:
                    self._ended_in_step |= ended
            except Exception:
                self.fail()
        return self._free.original(request, *args, **kwargs)

    def update_from_output(self, scheduled: Any, output: Any, *args: Any, **kwargs: Any) -> Any:
        """A round counts in /metrics exactly when this returns tokens for its request."""
        if self.link is not self._seen_link:
            self._change_link()
        reporter = self._reporter
        if reporter is None or not reporter.link.working:
            return self._update.original(scheduled, output, *args, **kwargs)
        emitted = b""
        try:
            if sampled := output.sampled_token_ids:
                # A quick copy, since vLLM cuts an answer's last round short in place.
                emitted = msgpack.encode(sampled)
        except Exception:
            self.fail()
        now = time.monotonic()
        ended = self._ended_in_step = {}
        try:
            results = self._update.original(scheduled, output, *args, **kwargs)
        finally:
            self._ended_in_step = None
        reporter.link.later(reporter.report, now, ended, scheduled, output, emitted, results)
        return results

    def _enter_schedule_if_needed(self) -> None:
        has_mark_to_place = self._mark not in (None, self._placed_mark)
        if self._resident_orders or self._k.wanted < self._k.launched or has_mark_to_place:
            self._schedule.enter()

    def _change_link(self) -> None:
        """A specview that comes in mid-answer is told of each request, and how far it is."""
        link = self._seen_link = self.link
        if link is None:
            self._reporter = None
            return
        reporter = self._reporter = StepReporter(link, self._k.launched, lambda: self._mark)
        try:
            for request in self._scheduler.requests.values():
                if not request.is_finished():  # a KV connector keeps finished ones for a while
                    reporter.link.later(reporter.send_added, request, len(request.output_token_ids))
        except Exception:
            self.fail()


class StepReporter:
    """Makes messages of what the hook has set aside, on one link's thread."""

    def __init__(self, link: Link, launched_k: int, mark: Callable[[], str | None]) -> None:
        self.link = link
        self._launched_k = launched_k
        self._mark = mark
        self._steps: int | None = None  # since the mark
        self._unsent: SchedulerStep | None = None
        self._load = SchedulerLoad()
        self._load_due = 0.0

    def send_added(self, request: Any, tokens_so_far: int) -> None:
        if request.sampling_params is not None:
            earlier = list(request.output_token_ids[:tokens_so_far])
            self.link.send(facts.added(request, earlier, with_prompt=not self.link.full))

    def report(
        self,
        now: float,
        ended: dict[str, str],
        scheduled: Any,
        output: Any,
        emitted: bytes,
        results: dict[int, Any],
    ) -> None:
        mark = getattr(scheduled, MARK, None)
        if self._steps is None and mark and mark == self._mark():
            self._steps = 0
        if not (emitted or ended):
            return
        number = None
        if emitted and self._steps is not None and output.req_ids[0][0] != WARM_UP:
            self._steps += 1
            number = self._steps
        kept = {}
        for client_results in results.values():
            for result in client_results.outputs:
                kept[result.request_id] = len(result.new_token_ids)
        drafts = scheduled.scheduled_spec_decode_tokens
        step = SchedulerStep(
            now,
            ended,
            number,
            k=getattr(scheduled, LOWERED_K, self._launched_k),
            batch=output.req_ids,
            emitted=msgpack.decode(emitted) if emitted else [],
            drafted=getattr(output, "num_drafted_tokens_per_req", None),
            verified=getattr(output, "num_verified_tokens_per_req", None),
            kept=kept,
            slots={request: len(draft) for request, draft in drafts.items()},
            invalid=getattr(scheduled, "num_invalid_spec_tokens", None),
            resident=getattr(scheduled, CHOICE, (None,))[0],
        )
        self.send_step(step)

    def send_step(self, step: SchedulerStep) -> None:
        """While the backlog is full, keeps only the tokens, and counts the rounds as dropped."""
        if not self.link.full:
            self._send_unsent()
            self.link.send(step)
            return
        if self._unsent is None:
            self._unsent = SchedulerStep(step.time)
        unsent = self._unsent
        unsent.time = step.time
        unsent.ended.update(step.ended)
        for counted in step.rounds():
            unsent.dropped += 1
            unsent.missed.setdefault(counted.request, []).extend(counted.emitted[: counted.kept])

    def catch_up(self, scheduler: Any) -> None:
        self._send_unsent()
        now = time.monotonic()
        if now >= self._load_due:
            self._load_due = now + _LOAD_SECONDS
            load = facts.load(scheduler)
            if load != self._load:
                self._load = load
                self.link.send(load)

    def _send_unsent(self) -> None:
        if self._unsent:
            self.link.send(self._unsent)
            self._unsent = None
