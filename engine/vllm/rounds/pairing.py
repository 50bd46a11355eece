"""Matches the worker's drafts to the scheduler's steps, which arrive by separate connections."""

from collections import deque
from collections.abc import Iterator

from specview.engine.vllm.probe.messages import Drafts, RequestAdded, SchedulerStep

_UNPAIRED_DRAFTS_KEPT = 8192


class DraftPairing:
    """Holds the scheduler's messages back until the drafts with the same step number are in."""

    def __init__(self) -> None:
        self.waiting: deque[RequestAdded | SchedulerStep] = deque()
        self.expects_drafts = False
        self._drafts: deque[Drafts] = deque(maxlen=_UNPAIRED_DRAFTS_KEPT)

    def add(self, message: RequestAdded | SchedulerStep | Drafts) -> None:
        if isinstance(message, Drafts):
            self._drafts.append(message)
            self.expects_drafts = True
        else:
            self.waiting.append(message)

    def ready(self) -> Iterator[tuple[RequestAdded | SchedulerStep, Drafts | None]]:
        """Yields the scheduler's messages in order, up to a step whose drafts may still come."""
        while self.waiting:
            message = self.waiting[0]
            drafts = None
            if isinstance(message, SchedulerStep) and message.number is not None:
                self._discard_drafts_before(message.number)
                if self._drafts:
                    drafts = self._pop_drafts_of(message)
                elif self.expects_drafts:
                    return
            yield self.waiting.popleft(), drafts

    def _discard_drafts_before(self, number: int) -> None:
        while self._drafts and self._drafts[0].number < number:
            self._drafts.popleft()

    def _pop_drafts_of(self, step: SchedulerStep) -> Drafts | None:
        oldest = self._drafts[0]
        if oldest.number == step.number and oldest.batch == step.batch:
            return self._drafts.popleft()
        return None
