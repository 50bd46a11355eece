"""What every format is written from. Redaction happens here, before any format sees an event."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from specview.sessions.analysis.findings import Finding, find
from specview.sessions.drawing.palette import DARK, LIGHT, Palette
from specview.sessions.errors import SpecviewError
from specview.sessions.events import Event, Round
from specview.sessions.figures import plural
from specview.sessions.importers import events_of
from specview.sessions.recording.reader import Header, RecordingReader
from specview.sessions.redact import (
    without_secrets,
    without_text,
)
from specview.sessions.request import Request
from specview.sessions.segment import Segment
from specview.sessions.session import Session

WITHHELD = "The evidence quotes the text, so it is left out."


def header_of(path: Path, encoding: str | None = None) -> Header | None:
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
class Document:
    path: Path
    redact: bool = False
    limit: int | None = None  # on the tokens drawn, thrown-away drafts included
    only: tuple[int, ...] = ()  # the requests to draw or train on; all of them if empty
    theme: str | None = None
    encoding: str | None = None
    worst: Worst | None = None
    warnings: list[str] = field(default_factory=list)

    @cached_property
    def header(self) -> Header | None:
        """None for a log, a /metrics page or a benchmark result."""
        return header_of(self.path, self.encoding)

    @property
    def redacted(self) -> bool:
        return self.redact or bool(self.header and self.header.redacted)

    @property
    def palette(self) -> Palette:
        return LIGHT if self.theme == "light" else DARK

    def events(self) -> Iterator[Event]:
        return map(without_text, self._events()) if self.redact else self._events()

    @property
    def session(self) -> Session:
        return self._folded[0]

    @property
    def segments(self) -> list[Segment]:
        return list(self.session.segments.values())

    @property
    def findings(self) -> list[Finding]:
        return self._folded[1]

    @property
    def title(self) -> str:
        models = (launch.started.model for launch in self.session.launches.values())
        return ", ".join(dict.fromkeys(filter(None, models))) or self.path.name

    @cached_property
    def excerpts(self) -> list[Excerpt]:
        """From the first, until the limit is reached."""
        excerpts, room = [], self.limit or float("inf")
        for request in self.wanted:
            rounds = []
            for round_ in request.rounds:
                if room <= 0:
                    break
                rounds.append(round_)
                room -= round_.drafted + 1
            if rounds:
                excerpts.append(Excerpt(request, rounds))
            if room <= 0:
                break
        return excerpts

    @property
    def omission(self) -> str:
        """Says so if not every token is drawn."""
        drawn = sum(round_.kept for _, rounds in self.excerpts for round_ in rounds)
        if drawn >= sum(request.tokens for request in self.session.requests.values()):
            return ""
        return (
            f"Only {drawn:,} of {plural(self.session.tokens, 'output token')} are drawn "
            "(see --limit and --request). The figures cover them all."
        )

    @property
    def wanted(self) -> Iterator[Request]:
        requests = self.session.requests
        for number in self.only:
            if number not in requests:
                raise SpecviewError(
                    f"{self.path} has no request {number}.",
                    "`specview report --json` lists the requests and their numbers.",
                )
        return (requests[number] for number in self.only or requests)

    @cached_property
    def _folded(self) -> tuple[Session, list[Finding]]:
        if not self.redact:
            session = Session(self._events())
            return session, find(session)
        # A loop shows only in the text. Leaving that finding out would flatter the figures.
        whole, bare = Session(), Session()
        for event in self._events():
            whole.apply(event)
            bare.apply(without_text(event))
        safe = {(found.code, found.segment): found for found in find(bare)}
        return bare, [
            safe.get((found.code, found.segment)) or replace(found, evidence=WITHHELD)
            for found in find(whole)
        ]

    def _events(self) -> Iterator[Event]:
        return map(without_secrets, events_of(self.path, self.warnings, self.encoding))
