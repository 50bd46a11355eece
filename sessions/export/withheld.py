"""A session as an export may show it: with every figure, and without some requests' text.

The text is dropped as it is read, which spares folding a large file a second time. A part of
Session that holds an event must be listed here, and a test looks for any that is not.
"""

from collections.abc import Container

from msgspec.structs import replace

from specview.sessions.model.request import Request, RequestLedger, Requests
from specview.sessions.model.session import Session
from specview.sessions.model.spool import Spool
from specview.sessions.store.redact import without_text


def with_text_withheld(whole: Session, hidden: Container[int]) -> Session:
    """Hides those requests, and what may quote any of them, such as the engine's error.

    The result is for reading, and takes no further event.
    """
    bare = whole.fork()
    bare.requests = _WithheldRequests(whole.requests, hidden)
    bare.notices = whole.notices.mapped(without_text)
    bare.output_checks = whole.output_checks.mapped(without_text)
    bare.failures = {setting: without_text(failed) for setting, failed in whole.failures.items()}
    bare.last_round = whole.last_round and without_text(whole.last_round)
    bare.log.clear()
    pools = [traffic.whole for traffic in bare.traffic]
    for segment in {*bare.segments.values(), *pools}:
        segment.trials = segment.trials.mapped(without_text)
    return bare


class _WithheldRequests(Requests):
    def __init__(self, whole: Requests, hidden: Container[int]) -> None:
        self._whole = whole
        self._hidden = hidden
        self.ledger = RequestLedger(Spool())  # gets each hidden start once it is asked for
        self.ids = whole.ids
        self.in_full = whole.in_full
        self.external = whole.external
        self.running = {number: self[number] for number in whole.running}

    def place(self, request: int) -> int:
        return self._whole.place(request)

    def __contains__(self, request: object) -> bool:
        return request in self._whole

    def __getitem__(self, request: int) -> Request:
        whole = self._whole[request]
        return self._without_text(whole) if request in self._hidden else whole

    def _without_text(self, whole: Request) -> Request:
        bare = whole.mapped(without_text)
        bare.starts = self.ledger.starts
        if bare.starts.find(whole.id) is None:
            bare.starts.add(without_text(replace(whole.outline, prompt=whole.prompt_settings)))
        bare.outline = bare.starts.outline(whole.id)
        return bare
