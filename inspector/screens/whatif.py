"""What if: settings that never ran, and one answer as each of them would have drafted it."""

import contextlib
from functools import partial
from typing import NamedTuple

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Container, Horizontal

from specview.inspector.screens.background import in_background
from specview.inspector.widgets.cards.card import Box, Card, CardArea
from specview.inspector.widgets.document_table import DocumentTable
from specview.inspector.widgets.drawn import StatelessPanel, retitle
from specview.inspector.widgets.frame import AppScreen, KeyBar, TitleBar, TitlePart
from specview.inspector.widgets.tokens.view import TokenView
from specview.sessions.errors import SpecviewError
from specview.sessions.model.request import Request
from specview.sessions.model.session import Session
from specview.sessions.model.settings import Drafting
from specview.sessions.report.document import Document
from specview.sessions.report.drawing.lines import wrapped
from specview.sessions.report.drawing.palette import Palette
from specview.sessions.report.drawing.positions import PositionCurve, position_chart
from specview.sessions.report.terminal import document_lines
from specview.sessions.report.whatif import subject, what_if_notes, what_if_table
from specview.sessions.text.escapes import one_line
from specview.sessions.text.figures import plural
from specview.sessions.whatif.rounds import imagined
from specview.sessions.whatif.rows import WhatIfRow
from specview.sessions.whatif.table import samplings_of, what_if
from specview.sessions.whatif.verdict import WhatIf

_COLUMNS_FOR_A_CHART = 116
_NOTHING = (
    "There is nothing to replay yet. A what-if needs an answer with its token ids, or a drafter's "
    "acceptance by position at a k above 1."
)


class _ScreenClosed(Exception):
    """The screen was closed while its table was being worked out."""


class _WhatIfSelection(NamedTuple):
    sampling: str | None
    row: int
    request: int


class WhatIfScreen(AppScreen[Drafting | None]):
    """Dismisses with the setting to apply, or with None."""

    HELP = """\
# What if

A greedy answer does not depend on the drafter, so other drafters can be replayed over the answers
so far. Nothing in the table ran, except the rows marked *recorded*. ★ marks those worth measuring.

- **tok/round** counts all rounds, so it compares between methods. **length** counts only those
  that had a draft. Neither is a speed-up.
- An **exact** row has the very rounds that the engine would make. For an **estimated** one, the
  notes say what is not known.
- Rows are ranked only over the same text, and get no ★ from too little of it. The others are
  listed as *not ranked*.
- A **speed-up** is a prediction, and shows only where that method's rounds were timed.

In a what-if, ▪ is a rejected token whose text is not known. `specview whatif` also replays model
drafters, and takes any k.
"""
    DEFAULT_CSS = """
    WhatIfScreen {
        .box {
            height: 1fr; width: 1fr; padding: 0 0 0 1; border: round $border-blurred;
            border-title-color: $foreground; border-title-style: bold;
            border-subtitle-color: $text-muted; border-subtitle-align: left;
        }
        #imagined { border: dashed $warning; border-title-color: $warning; }
        _WhatIfHeadline { padding: 0 1; }
        Horizontal, TokenView { height: 1fr; }
        #top { height: 36vh; display: none; }
        DocumentTable { width: 2fr; }
    }
    """
    BINDINGS = [
        Binding("enter", "apply", "Apply", tooltip="Draft this way from now on"),
        Binding("down", "move(1)", "Setting", key_display="↑↓"),
        Binding("up", "move(-1)", "Previous setting", show=False),
        Binding("right_square_bracket,right", "follow(1)", "Answer", key_display="←→"),
        Binding("left_square_bracket,left", "follow(-1)", "Previous answer", show=False),
        Binding("n", "notes", "Notes", tooltip="What is not known, and the sweep to run"),
        Binding("s", "next_sampling", "Sampling", tooltip="Count only one sampling's traffic"),
        Binding("d", "toggle_drafts", "Drafts", tooltip="Hide or show the rejected tokens"),
        Binding("pagedown", "turn(1)", "Scroll down", show=False),
        Binding("pageup", "turn(-1)", "Scroll up", show=False),
        Binding("escape,q", "dismiss(None)", "Back"),
    ]

    def __init__(
        self, session: Session, request: int | None, recording: str | None, *, live: bool
    ) -> None:
        """The screen copies the session, so that another thread can work on it."""
        super().__init__()
        self._session = session.fork()
        self._request = request
        self._recording = recording
        self._live = live
        self._result: WhatIf | None = None
        self._samplings: list[str | None] = [None, *samplings_of(session)]  # None: all of them
        self._sampling: str | None = None
        self._requests: list[Request] = []
        self._progress = ("reading the answers", 0.0)
        self._closed_by_user = False
        self._imagining = False  # an answer is being replayed under the chosen setting
        self._header = TitleBar()
        self._headline = _WhatIfHeadline()
        self._settings = DocumentTable()
        self._chart = Box(classes="box")
        self._real = TokenView()
        self._imagined = TokenView()
        self._real.can_focus = self._imagined.can_focus = False
        self._real_box = Container(self._real, classes="box")
        self._imagined_box = Container(self._imagined, id="imagined", classes="box")
        self._answers = Horizontal(self._real_box, self._imagined_box)
        self._notes = Box(classes="box")

    def compose(self) -> ComposeResult:
        yield from (self._header, self._headline, Horizontal(self._settings, self._chart, id="top"))
        yield from (self._answers, self._notes, KeyBar())

    def on_mount(self) -> None:
        self._answers.display = False
        self._imagined.placeholder = "This row is estimated from the rounds of other answers."
        self._waiting = self.set_interval(0.2, self._draw_progress)
        self._draw_progress()
        in_background(self, self._work_out, self._show, self._show_failure)

    def on_unmount(self) -> None:
        self._closed_by_user = True

    def why_not(self, action: str) -> str:
        if action == "apply" and not self._live:
            return "No engine here can take another setting. The notes have the sweep to run."
        if action in ("apply", "move") and self._row is None:
            return "There is no setting to choose yet."
        if action == "next_sampling" and len(self._samplings) <= 2:
            return "All of this traffic has the same sampling."
        if action in ("follow", "notes", "toggle_drafts") and not self._requests:
            return "There is no answer to show."
        if action == "follow" and len(self._requests) == 1:
            return "There is no other answer."
        return ""

    def action_apply(self) -> None:
        self.dismiss(self._row.drafting if self._row else None)

    def action_move(self, step: int) -> None:
        self._settings.move_to(self._settings.cursor + step)

    def action_follow(self, step: int) -> None:
        ids = [request.id for request in self._requests]
        self._request = ids[(ids.index(self._request or 0) + step) % len(ids)]
        self._draw_answers()

    def action_next_sampling(self) -> None:
        if self._result is None or self._result.sampling != self._sampling:
            return  # the last one is still being worked out
        following = self._samplings.index(self._sampling) + 1
        self._sampling = self._samplings[following % len(self._samplings)]
        self._waiting.resume()
        in_background(self, self._work_out, self._show, self._show_failure)

    def action_notes(self) -> None:
        self._answers.display, self._notes.display = self._notes.display, self._answers.display

    def action_toggle_drafts(self) -> None:
        for view in (self._real, self._imagined):
            view.show_drafts(not view.drafts)

    def action_turn(self, step: int) -> None:
        for view in (self._real, self._imagined, self._notes):
            view.scroll_relative(y=step * max(view.size.height - 1, 1), animate=False, force=True)

    def on_resize(self) -> None:
        self._chart.display = self.size.width >= _COLUMNS_FOR_A_CHART

    def on_document_table_picked(self) -> None:
        if self._result and (row := self._row):
            self._chart.show(partial(_chart_card, self._result.name(row), row))
        self._draw_answers()

    @property
    def _row(self) -> WhatIfRow | None:
        if self._result and self._result.rows:
            return self._result.rows[self._settings.cursor]
        return None

    def _work_out(self) -> WhatIf | None:
        def progress(what: str, share: float) -> None:
            self._progress = what, share
            if self._closed_by_user:
                raise _ScreenClosed

        with contextlib.suppress(_ScreenClosed):
            return what_if(self._session, progress=progress, sampling=self._sampling)
        return None

    def _draw_progress(self) -> None:
        what, share = self._progress
        self._header.show(
            [TitlePart("What if", "text"), TitlePart(f"{what}, {share:.0%}", right=True)]
        )
        self._notes.show(lambda area: Card("", area.note("Replaying other drafters…")))

    def _show_failure(self, error: SpecviewError) -> None:
        if self._result:  # only another sampling failed, so the table on show stays
            self._sampling = self._result.sampling
            self._show(self._result)
            self.show_error(error)
            return
        self._waiting.pause()
        self._header.show([TitlePart("What if", "text"), TitlePart("failed", "red", right=True)])
        words = one_line(f"{error.message} {error.next_step}")
        self._notes.show(lambda area: Card("", area.note(words)))

    def _show(self, result: WhatIf | None) -> None:
        if result is None:
            return
        self._waiting.pause()
        self._result = result
        parts = [TitlePart("What if", "text"), TitlePart(result.answers.model, rank=1)]
        self._header.show([*parts, TitlePart(subject(result), right=True)])
        self._notes.show(partial(_notes_card, result, self._recording))
        answers = result.answers.answers if result.rows else []
        self._requests = [answer.request for answer in answers]
        self._answers.display = bool(answers)
        self._notes.display = not answers
        self._headline.display = self.query_one("#top").display = bool(result.rows)
        self.refresh_bindings()
        if not result.rows:
            return
        self._headline.show(*result.headline)
        ids = list(result.sample.spans) or [request.id for request in self._requests]
        if ids and self._request not in ids:
            self._request = ids[-1]
        table, places = what_if_table(result)
        cursor = result.rows.index(result.picks[0]) if result.picks else 0
        self._settings.show(table, places, cursor)

    def _draw_answers(self) -> None:
        row, result = self._row, self._result
        if not (row and result and self._requests and self._request is not None):
            return
        request = self._session.requests[self._request]
        self._real.show(self._session, request.id)
        ran = dict.fromkeys(self._session.segments[n].drafting.label for n in request.segments)
        title = one_line(f"Answer {request.id} as it ran: {', '.join(ran)}")
        retitle(self._real_box, title, plural(len(request.rounds), "round"))
        self._imagined_box.border_subtitle = "replaying…"
        if not self._imagining:  # one at a time, however fast the keys come
            self._imagining = True
            choice = self._choice
            work = partial(imagined, row, result.answers, request)
            in_background(self, work, partial(self._imagine, choice), self._not_imagined)

    @property
    def _choice(self) -> _WhatIfSelection:
        sampling = self._result.sampling if self._result else None
        return _WhatIfSelection(sampling, self._settings.cursor, self._request or 0)

    def _imagine(self, choice: _WhatIfSelection, session: Session | None) -> None:
        self._imagining = False
        if choice != self._choice or self._row is None:
            self._draw_answers()
        else:
            self._draw_imagined(session)

    def _not_imagined(self, error: SpecviewError) -> None:
        self._imagining = False
        self._imagined_box.display = False
        self.show_error(error)

    def _draw_imagined(self, session: Session | None) -> None:
        assert self._result and self._row
        row, view = self._row, self._imagined
        self._imagined_box.display = True
        view.show(session or Session(), self._request)
        foot = plural(session.rounds, "round") if session else ""
        ran_in = self._session.requests[self._choice.request].segments
        if session and row.source and not row.source.segments.keys() >= set(ran_in):
            foot = f"only where {one_line(row.source.setting.drafting.label)} ran"
        elif session:
            foot = f"would take {foot}" if row.exact else f"would take about {foot}"
        retitle(
            self._imagined_box,
            one_line(f"What if: {self._result.name(row)} k={row.drafting.k}"),
            foot,
        )


def _chart_card(name: str, row: WhatIfRow, area: CardArea) -> Card:
    curve = PositionCurve(row.figures.position_estimates, area.palette.yellow)
    rows = position_chart([curve], area.width, area.height, area.palette)
    return Card(one_line(f"{name} k={row.drafting.k}"), rows, "would be accepted, by position")


def _notes_card(result: WhatIf, recording: str | None, area: CardArea) -> Card:
    if not result.rows:
        return Card("", area.note(_NOTHING))
    notes = Document(what_if_notes(result, recording))
    lines = document_lines(notes, area.width, area.palette)
    # A document leaves a command whole, but a box cannot scroll sideways.
    return Card("Notes", [row for line in lines for row in wrapped(line, area.width)])


class _WhatIfHeadline(StatelessPanel[str, str]):
    def picture(self, width: int, palette: Palette, answer: str, limit: str) -> list[Text]:
        words = Text.assemble((one_line(answer), "bold"), " ", (limit, palette.muted))
        return [*wrapped(words, width), Text()]
