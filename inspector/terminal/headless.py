"""What a headless run prints as it goes: answers one after another, and a fleet's progress."""

from collections.abc import Iterable

from rich.console import COLOR_SYSTEMS, Console
from rich.style import Style

from specview.sessions.acceptance.fleet import ReplicaStanding, headline, standings
from specview.sessions.model.request import Request
from specview.sessions.model.session import Session
from specview.sessions.model.tokens import Fate
from specview.sessions.report.drawing.palette import Palette
from specview.sessions.report.drawing.stream import (
    Piece,
    legend,
    pieces_by_round,
    plain,
    plain_legend,
)
from specview.sessions.text import figures
from specview.sessions.text.escapes import one_line

_PROMPT_CHARACTERS = 200
_REPLICAS_NAMED = 3


class StreamPrinter:
    """Prints answers as they grow: in colour on a terminal, and with marks anywhere else."""

    def __init__(self, console: Console, palette: Palette) -> None:
        self._file = console.file
        self._colours = None if console.no_color else COLOR_SYSTEMS.get(console.color_system or "")
        self._styles = palette.styles | {Fate.PLAIN: Style(bold=True)}  # in the terminal's own ink
        self._request_index = 0  # the index of the request being printed
        self._request: Request | None = None  # that request, once its prompt is printed
        self._printed = 0  # how many of its rounds are
        self._estimated = False  # whether the request's latest rounds are estimates

    @property
    def mid_answer(self) -> bool:
        return self._request is not None

    def catch_up(self, session: Session, final: bool = False) -> None:
        """Prints what is new. With `final`, an unfinished answer does not hold up the next."""
        requests = session.requests
        parts = []
        while self._request_index < len(requests.in_full):
            request = requests[requests.in_full[self._request_index]]
            is_over = bool(request.ended or final)
            parts += self._start_of(request)
            parts += self._new_rounds(session, request, is_over)
            if not is_over:
                break
            parts.append("\n\n")
            self._request = None
            self._request_index += 1
        if parts:
            self._file.write("".join(parts))
            self._file.flush()

    def _start_of(self, request: Request) -> list[str]:
        """The text that opens an answer: its prompt, or a note that it is printed again."""
        parts = []
        if self._request is None:
            if self._request_index == 0:
                parts += [self._paint(legend()) if self._colours else plain_legend(), "\n\n"]
            prompt = f"> {one_line(request.prompt.text, _PROMPT_CHARACTERS)}"
            parts += [self._paint([Piece(prompt, "prompt")]), "\n"]
            self._printed = 0
        elif request is not self._request and self._printed and self._estimated:
            # A new Request means that the server's exact counts have replaced the estimate.
            parts += ["\n\n", self._paint([Piece("As the server counted it:", "prompt")]), "\n"]
            self._printed = 0
        self._request = request
        return parts

    def _new_rounds(self, session: Session, request: Request, is_over: bool) -> list[str]:
        previous = request.rounds[self._printed - 1] if self._printed else None
        fresh = request.rounds[self._printed :]
        if fresh:
            self._estimated = any(round_.estimated for round_ in fresh)
        if self._estimated and not (self._colours or is_over):
            return []  # a file can wait for the server's own count, and have the answer once
        self._printed = len(request.rounds)
        return [self._paint(pieces) for pieces in pieces_by_round(session, fresh, previous)]

    def _paint(self, pieces: Iterable[Piece]) -> str:
        if not self._colours:
            return plain(pieces)
        return "".join(
            self._styles[piece.kind].render(piece.text, color_system=self._colours)
            for piece in pieces
        )


def progress(session: Session) -> str:
    """A line about recent traffic only, so that a change shows however long the run has been."""
    rows = standings(session, recent=True)
    if len(rows) == 1:
        parts = _single_server_words(rows[0])
    else:
        lagging = [row.explanation for row in rows if row.low]
        parts = [headline(rows), *lagging[:_REPLICAS_NAMED]]
    rounds = sum(segment.tally.rounds for segment in session.segments.values())
    if not any(row.tally.rates for row in rows):
        parts.insert(0, f"{figures.plural(rounds, 'round')} so far")
    return one_line(" · ".join(parts))


def _single_server_words(row: ReplicaStanding) -> list[str]:
    if row.trouble or not (row.tally.rounds or row.tally.rates):
        return [row.verdict]
    positions = " ".join(map(figures.percent, row.tally.per_position or ()))
    length = figures.number(row.tally.mean_accepted_length, 2)
    parts = [f"lately: accepted length {length}", positions]
    if row.speed is not None:
        parts.append(f"{figures.speed(row.speed)} tok/s (observed)")
    return [part for part in parts if part]
