"""What every format is written from. Text is withheld here, before any format sees it."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from specview.sessions.errors import SpecviewError
from specview.sessions.export.withheld import with_text_withheld
from specview.sessions.findings import Finding, find
from specview.sessions.inputs import events_of
from specview.sessions.inputs.prompts.recorded import is_from_client
from specview.sessions.model.events import Event, Round
from specview.sessions.model.request import Request
from specview.sessions.model.server_ids import named
from specview.sessions.model.session import Session
from specview.sessions.report.drawing.palette import DARK, LIGHT, Palette
from specview.sessions.store.reader import RecordingHeader, RecordingReader
from specview.sessions.store.redact import without_secrets, without_text
from specview.sessions.text.figures import plural

WITHHELD = "The evidence quotes the text, so it is left out."


def header_of(path: Path, encoding: str | None = None) -> RecordingHeader | None:
    if not path.is_file():  # a pipe can be read only once
        return None
    try:
        with RecordingReader(path, encoding) as reader:
            return reader.header
    except SpecviewError:
        return None


class Excerpt(NamedTuple):
    """As much of an answer as is drawn."""

    request: Request
    rounds: list[Round]


class Worst(NamedTuple):
    """How many of the answers that were drafted worst: a number, or else a share."""

    number: int = 0
    share: float = 0.0


@dataclass
class ExportSource:
    """The file to export, and the options that say how much of it to show."""

    path: Path
    redact: bool = False
    limit: int | None = None  # on the tokens drawn, thrown-away drafts included
    only: tuple[str, ...] = ()  # the requests to draw or train on, by number or id; empty: all
    theme: str | None = None
    encoding: str | None = None
    worst: Worst | None = None
    hide_clients: bool = False  # leave out the text that came from other clients of a server
    warnings: list[str] = field(default_factory=list)

    @cached_property
    def header(self) -> RecordingHeader | None:
        """The recording's header. None for a log, a /metrics page or a benchmark result."""
        return header_of(self.path, self.encoding)

    @property
    def permissions(self) -> os.stat_result:
        try:
            return self.path.stat()
        except OSError as error:
            message = f"Cannot read {self.path}: {error.strerror}."
            raise SpecviewError(message, "Check the file's name.") from error

    @property
    def redacted(self) -> bool:
        return self.redact or bool(self.header and self.header.redacted)

    @property
    def palette(self) -> Palette:
        return LIGHT if self.theme == "light" else DARK

    def events(self) -> Iterator[Event]:
        """Every event, for a copy of the recording. It honours `redact`, but not `hide_clients`."""
        events = map(without_secrets, events_of(self.path, self.warnings, self.encoding))
        return map(without_text, events) if self.redact else events

    @cached_property
    def session(self) -> Session:
        """The file's session, without any text that this export must not show."""
        whole = self._whole_session
        if self.redact:
            return with_text_withheld(whole, whole.requests)
        if self.client_requests:
            return with_text_withheld(whole, self.client_requests)
        return whole

    @cached_property
    def client_requests(self) -> frozenset[int]:
        """The requests whose text is left out because it came from other clients."""
        if self.redacted or not self.hide_clients:
            return frozenset()
        session = self._whole_session
        clients, unknown = set(), set()
        for request in session.requests.values():
            if is_from_client(session, request):
                clients.add(request.id)
            elif not request.outline.author:  # its start was on a damaged line: it may be anybody's
                unknown.add(request.id)
        return frozenset(clients | unknown) if clients else frozenset()

    @property
    def privacy_note(self) -> str:
        """Says what text was left out, and how to include it."""
        if not self.client_requests:
            return ""
        requests = self.session.requests
        starts = (requests[number].outline for number in self.client_requests)
        if any(started.external or started.author for started in starts):
            cause = "it came from other clients"
        else:
            cause = "this older sweep does not say whose prompts it sent"
        return (
            f"The text of {len(self.client_requests):,} of {plural(len(requests), 'request')} is "
            f"left out, with whatever could quote it, because {cause}. The figures cover them all. "
            "`specview export --with-text` includes it."
        )

    @cached_property
    def findings(self) -> list[Finding]:
        findings = find(self._whole_session)
        if self.session is self._whole_session:
            return findings
        # A loop shows only in the text. Leaving that finding out would flatter the figures.
        safe = {(finding.code, finding.segment): finding for finding in find(self.session)}
        return [
            safe.get((finding.code, finding.segment)) or replace(finding, evidence=WITHHELD)
            for finding in findings
        ]

    @property
    def title(self) -> str:
        models = (launch.started.model for launch in self.session.launches.values())
        return ", ".join(dict.fromkeys(filter(None, models))) or self.path.name

    @cached_property
    def excerpts(self) -> list[Excerpt]:
        """The answers to draw, from the first until the token limit is reached."""
        excerpts = []
        tokens_left = self.limit or float("inf")
        for request in self.wanted:
            rounds = []
            for round_ in request.rounds:
                if tokens_left <= 0:
                    break
                rounds.append(round_)
                tokens_left -= round_.drafted + 1
            if rounds:
                excerpts.append(Excerpt(request, rounds))
            if tokens_left <= 0:
                break
        return excerpts

    @property
    def omission(self) -> str:
        """Says so if not every token is drawn."""
        drawn = sum(round_.kept for _, rounds in self.excerpts for round_ in rounds)
        requests = self.session.requests
        shown = (requests[number] for number in requests if number not in self.client_requests)
        if drawn >= sum(request.tokens for request in shown if request.rounds):
            return ""
        return (
            f"Only {drawn:,} of {plural(self.session.tokens, 'output token')} are drawn "
            "(see --limit and --request). The figures cover them all."
        )

    @property
    def wanted(self) -> Iterator[Request]:
        requests = self.session.requests
        if self.only:
            return (requests[number] for number in self._named)
        return (requests[number] for number in requests if number not in self.client_requests)

    @cached_property
    def _named(self) -> list[int]:
        """Ids are looked up in the whole file, since hiding a request's text hides its id too."""
        requests = self._whole_session.requests
        return [number for name in self.only for number in named(requests, name, self.path)]

    @property
    def sample_note(self) -> str:
        note = self.session.requests.sample_note
        return note and f"{note} The figures cover them all."

    @cached_property
    def _whole_session(self) -> Session:
        events = events_of(self.path, self.warnings, self.encoding, as_stored=True)
        return Session(map(without_secrets, events))
