"""Prints answers as they arrive, one request after another."""

from rich.console import COLOR_SYSTEMS, Console
from rich.style import Style

from specview.sessions.drawing.palette import DROPPED_CLOSE, DROPPED_OPEN, PLAIN_MARKS, Palette
from specview.sessions.events import Round
from specview.sessions.request import Request
from specview.sessions.session import Session
from specview.sessions.text import one_line
from specview.sessions.tokens import Fate, stream_of

_PROMPT_CHARACTERS = 200


class StreamPrinter:
    """In colour on a terminal, and with marks in place of colour anywhere else."""

    def __init__(self, console: Console, palette: Palette) -> None:
        self._console, self._palette = console, palette
        self._colours = None if console.no_color else COLOR_SYSTEMS.get(console.color_system or "")
        self._styles = {fate: palette.fate(fate) for fate in Fate}
        self._styles[Fate.PLAIN] = Style(bold=True)  # in the terminal's own ink
        self._place = 0  # of the request being printed
        self._round: int | None = None  # the next to print; None before the prompt
        self._segment: int | None = None

    @property
    def mid_answer(self) -> bool:
        return self._round is not None

    def catch_up(self, session: Session, final: bool = False) -> None:
        requests, parts = session.requests, []
        while self._place < len(requests):
            request = requests[requests.ids[self._place]]
            if self._round is None:
                parts.append(self._opening(request))
                self._round, self._segment = 0, None
            for round_ in request.rounds[self._round :]:
                if self._segment not in (None, round_.segment):
                    label = one_line(session.segments[round_.segment].label)
                    parts.append(self._paint(f" ◆ {label} ◆ ", self._palette.yellow))
                self._segment = round_.segment
                parts.append(self._tokens(round_))
            self._round = len(request.rounds)
            if not (request.ended or final):
                break
            parts.append("\n\n")
            self._place, self._round = self._place + 1, None
        if parts:
            self._console.file.write("".join(parts))
            self._console.file.flush()

    def _opening(self, request: Request) -> str:
        prompt = f"> {one_line(request.prompt.text, _PROMPT_CHARACTERS)}"
        legend = "  ".join(self._token(fate.value, fate) for fate in Fate if fate is not Fate.PLAIN)
        return (
            f"{legend}\n\n" * (self._place == 0) + self._paint(prompt, self._palette.accent) + "\n"
        )

    def _tokens(self, round_: Round) -> str:
        tokens = stream_of(round_)
        accepted = "".join(token.shown for token in tokens if token.fate is Fate.ACCEPTED)
        dropped = [token for token in tokens if not token.kept]
        own = "".join(self._token(t.shown, t.fate) for t in tokens if t.from_target)
        text = self._token(accepted, Fate.ACCEPTED)
        if dropped:
            fates = dict.fromkeys(token.fate for token in dropped)
            runs = (("".join(t.shown for t in dropped if t.fate is f), f) for f in fates)
            inner = "".join(self._token(*run) for run in runs)
            text += f"{DROPPED_OPEN}{inner}{DROPPED_CLOSE}" if self._colours else inner
        return text + own

    def _token(self, text: str, fate: Fate) -> str:
        if self._colours:
            return self._styles[fate].render(text, color_system=self._colours)
        opening, closing = PLAIN_MARKS.get(fate, ("", ""))
        return f"{opening}{text}{closing}"

    def _paint(self, text: str, colour: str) -> str:
        return Style(color=colour).render(text, color_system=self._colours)
