"""The scheduler's hook: the requests, which rounds count, and live k."""

import time
from collections.abc import Callable
from typing import Any

from msgspec import msgpack

from . import facts
from .link import Hook, Link
from .live_k import LiveK
from .messages import LOWERED_K, MARK, WARM_UP, Load, Orders, SchedulerReady, Step
from .seam import Seam

_LOAD_SECONDS = 0.25
_packed = msgpack.Encoder().encode


class SchedulerHook(Hook):
    name = "scheduler"

    def __init__(self, scheduler: Any) -> None:
        self._scheduler = scheduler
        self._k = LiveK(scheduler)
        self._engine = facts.engine(scheduler.vllm_config)
        self._vocabulary = facts.vocabulary(scheduler.vllm_config)  # now, while nothing decodes
        self._mark: str | None = None
        self._placed_mark: str | None = None
        # Follows `link`, but only between steps, so that none is told in part.
        self._reporter: Reporter | None = None
        self._seen_link: Link | None = None
        self._ended_in_step: dict[str, str] | None = None
        self._schedule = Seam(scheduler, "schedule", self.schedule)
        self.seams = self._add, self._free, self._update = (
            Seam(scheduler, "add_request", self.add_request),
            Seam(scheduler, "_free_request", self.free_request),
            Seam(scheduler, "update_from_output", self.update_from_output),
        )

    def obey(self, orders: Orders) -> None:
        self._k.want(orders.k)
        self._mark = orders.mark
        self._enter_schedule_if_needed()

    def greeting(self) -> SchedulerReady:
        lags, lowest = self._k.by_lookup, self._k.lowest
        return SchedulerReady(self._engine, lags, time.monotonic(), *self._vocabulary, lowest)

    def catch_up(self, link: Link) -> None:
        if (reporter := self._reporter) and reporter.link is link:
            reporter.catch_up(self._scheduler)

    def schedule(self, *args: Any, **kwargs: Any) -> Any:
        """In place only while k is lowered, or the mark waits for a step."""
        live_k = self._k
        try:
            k = live_k.apply()
        except Exception:
            k = live_k.launched
            self.fail()
        scheduled = self._schedule.own(*args, **kwargs)
        try:
            if k < live_k.launched:
                setattr(scheduled, LOWERED_K, k)
            if (mark := self._mark) != self._placed_mark and scheduled.total_num_scheduled_tokens:
                self._placed_mark = mark
                setattr(scheduled, MARK, mark)
        except Exception:
            self.fail()
        if k == live_k.launched:
            self._schedule.leave()
            self._enter_schedule_if_needed()  # an order may just have come
        return scheduled

    def add_request(self, request: Any, *args: Any, **kwargs: Any) -> Any:
        if self.link is not self._seen_link:
            self._change_link()
        if reporter := self._reporter:
            reporter.link.later(reporter.send_added, request, 0)
        return self._add.own(request, *args, **kwargs)

    def free_request(self, request: Any, *args: Any, **kwargs: Any) -> Any:
        """Every request leaves through Scheduler._free_request, aborted ones too."""
        if reporter := self._reporter:
            try:
                ended = {request.request_id: str(request.get_finished_reason())}
                if self._ended_in_step is None:
                    reporter.link.later(reporter.send_step, Step(time.monotonic(), ended))
                else:
                    self._ended_in_step |= ended
            except Exception:
                self.fail()
        return self._free.own(request, *args, **kwargs)

    def update_from_output(self, scheduled: Any, output: Any, *args: Any, **kwargs: Any) -> Any:
        """A round counts in /metrics exactly when this returns tokens for its request."""
        if self.link is not self._seen_link:
            self._change_link()
        if (reporter := self._reporter) is None or not reporter.link.working:
            return self._update.own(scheduled, output, *args, **kwargs)
        emitted = b""
        try:
            if sampled := output.sampled_token_ids:
                emitted = _packed(sampled)  # the quickest copy; vLLM cuts the last round's in place
        except Exception:
            self.fail()
        now = time.monotonic()
        ended = self._ended_in_step = {}
        try:
            if args or kwargs:
                results = self._update.own(scheduled, output, *args, **kwargs)
            else:  # a call with no stars is quicker on cold caches
                results = self._update.own(scheduled, output)
        finally:
            self._ended_in_step = None
        reporter.link.put(
            (Reporter.report, reporter, now, ended, scheduled, output, emitted, results)
        )
        return results

    def _enter_schedule_if_needed(self) -> None:
        if self._k.wanted < self._k.launched or self._mark not in (None, self._placed_mark):
            self._schedule.enter()

    def _change_link(self) -> None:
        """A specview that comes in mid-answer is told of each request, and how far it is."""
        link = self._seen_link = self.link
        reporter = self._reporter = (
            Reporter(link, self._k.launched, lambda: self._mark) if link else None
        )
        if reporter is None:
            return
        try:
            for request in self._scheduler.requests.values():
                if not request.is_finished():  # a KV connector keeps finished ones for a while
                    reporter.link.later(reporter.send_added, request, len(request.output_token_ids))
        except Exception:
            self.fail()


class Reporter:
    """Makes messages of what the hook has set aside, on one link's thread."""

    def __init__(self, link: Link, launched_k: int, mark: Callable[[], str | None]) -> None:
        self.link = link
        self._launched_k, self._mark = launched_k, mark
        self._steps: int | None = None  # since the mark
        self._unsent: Step | None = None
        self._load, self._load_due = Load(), 0.0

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
        if (
            self._steps is None
            and (mark := getattr(scheduled, MARK, None))
            and mark == self._mark()
        ):
            self._steps = 0
        if not (emitted or ended):
            return
        number = None
        if emitted and self._steps is not None and output.req_ids[0][0] != WARM_UP:
            number = self._steps = self._steps + 1
        clients = list(results.values())
        slots = scheduled.scheduled_spec_decode_tokens
        whole = Step(
            now,
            ended,
            number,
            getattr(scheduled, LOWERED_K, self._launched_k),
            output.req_ids,
            msgpack.decode(emitted) if emitted else [],
            getattr(output, "num_drafted_tokens_per_req", None),
            getattr(output, "num_verified_tokens_per_req", None),
            {each.request_id: len(each.new_token_ids) for to in clients for each in to.outputs},
            dict(zip(slots, map(len, slots.values()), strict=True)),
            getattr(scheduled, "num_invalid_spec_tokens", None),
        )
        self.send_step(whole)

    def send_step(self, step: Step) -> None:
        """With no room, keeps only what the text needs, and counts the rest as dropped."""
        if not self.link.full:
            self._send_unsent()
            self.link.send(step)
            return
        unsent = self._unsent = self._unsent or Step(step.time)
        unsent.time = step.time
        unsent.ended.update(step.ended)
        for counted in step.rounds():
            unsent.dropped += 1
            unsent.missed.setdefault(counted.request, []).extend(counted.emitted[: counted.kept])

    def catch_up(self, scheduler: Any) -> None:
        self._send_unsent()
        if (now := time.monotonic()) >= self._load_due:
            self._load_due = now + _LOAD_SECONDS
            if (load := facts.load(scheduler)) != self._load:
                self._load = load
                self.link.send(load)

    def _send_unsent(self) -> None:
        if self._unsent:
            self.link.send(self._unsent)
            self._unsent = None
