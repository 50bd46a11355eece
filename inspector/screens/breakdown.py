"""Where it fails: acceptance split several ways, with a way from each row to its tokens."""

import asyncio
import time

from rich.text import Text
from textual import on, work
from textual.app import ComposeResult
from textual.binding import Binding
from textual.events import Resize
from textual.widgets import Static, Tab, Tabs

from specview.inspector.screens.background import error_to_show
from specview.inspector.widgets.document_table import DocumentTable
from specview.inspector.widgets.drawn import palette_of
from specview.inspector.widgets.frame import AppScreen, KeyBar, TitleBar, TitlePart
from specview.sessions.acceptance.breakdown import Breakdown, Split, traffic_with_drafts
from specview.sessions.acceptance.rejections import Place
from specview.sessions.model.session import Session
from specview.sessions.model.tokens import Fate
from specview.sessions.report.breakdown import (
    ROWS_SHOWN,
    PlacedTable,
    kinds_table,
    no_match_note,
    rejections_table,
    split_table,
    traffic_table,
)
from specview.sessions.text.escapes import one_line
from specview.sessions.text.figures import plural

_WIDE = 110
_WORK_SECONDS = 0.01  # between two chances for keys and frames
_REDRAW_SECONDS = 1.0
_ROUNDS_BEFORE = 40
_NO_TEXT = "This recording holds no text, so this is not available from this source."
# For each tab: its split (None: of the rejections), and what to say when it has no row.
_TABS: dict[str, tuple[Split | None, str]] = {
    "Prompt": (Split.PROMPT, "No round had a draft."),
    "Category": (Split.CATEGORY, "These prompts have no category. A prompt file can name one."),
    "Traffic": (Split.KIND, "No round had a draft."),
    "Position": (Split.POSITION, "No round had a draft."),
    "Context": (Split.CONTEXT, "The prompts' lengths are not available from this source."),
    "Thinking": (Split.THINKING, _NO_TEXT),
    "Code": (Split.CODE, _NO_TEXT),
    "Kinds": (None, "The rejected tokens' text and odds are not available from this source."),
    "Pairs": (None, "The text of rejected tokens is not available from this source."),
}


class BreakdownScreen(AppScreen[Place | None]):
    """Dismisses with a request's id and the index of one of its rounds, or with None."""

    HELP = """\
# Where it fails

The share of drafted tokens that were accepted, for one setting at a time. Where two rows' 95%
intervals overlap widely, their difference may be chance.

- **Traffic** splits the requests three ways: tool call, structured or text; by sampling; and by
  their turn in a conversation. It also covers those that `--sample` kept without text.
- **Position** and **Context** count tokens: into the answer, and of prompt and answer together.
- **Thinking** follows the model's thinking tags. **Code** is what stands in Markdown fences.
- **Kinds** groups the rejections. In a *near-tie* the draft was at least half as likely as the
  target's favourite. Otherwise the *target* was *unsure* if its favourite had under 50%. If it was
  sure, the draft was a *runner-up*, or a *blunder* if under a tenth as likely. Then come the kinds
  of token that the target wanted, where *missed* is the share of such tokens that the drafter
  got wrong.
- **Pairs** puts the token that was drafted beside the one that the target wanted. Pairs that
  many answers share come first, and a loop's repeats count once in the order.

Enter goes to the row's first rejection in the token stream.
"""
    DEFAULT_CSS = """
    BreakdownScreen #empty { height: 1fr; padding: 1 2; color: $text-muted; }
    BreakdownScreen #example { height: 2; padding: 0 1; background: $surface; }
    """
    BINDINGS = [
        Binding("enter", "jump", "Go to the tokens", priority=True),
        Binding("left,shift+tab", "turn(-1)", "Previous split", show=False, priority=True),
        Binding("right,tab", "turn(1)", "Split", key_display="←→", priority=True),
        Binding("up", "move(-1)", "Previous row", show=False),
        Binding("down", "move(1)", "Next row", show=False),
        Binding("pageup", "page(-1)", "Page up", show=False),
        Binding("pagedown", "page(1)", "Page down", show=False),
        Binding("home", f"move(-{ROWS_SHOWN})", "First row", show=False),
        Binding("end", f"move({ROWS_SHOWN})", "Last row", show=False),
        Binding("s", "next_setting", "Setting"),
        Binding("r", "read", "Refresh"),
        Binding("escape,q", "dismiss(None)", "Back"),
    ]

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self._choices = traffic_with_drafts(session)
        current = session.current_segment
        self._traffic = session.traffic_of(current.id) if current else None
        self._breakdown: Breakdown | None = None
        self._reading = False
        self._failure = ""  # why the rounds could not be read
        self._places: list[Place] = []
        self._table = DocumentTable()
        self._tabs = Tabs(*(Tab(name, id=name) for name in _TABS))
        self._tabs.can_focus = False

    def compose(self) -> ComposeResult:
        yield TitleBar()
        yield self._tabs
        yield self._table
        yield Static(id="empty", markup=False)
        yield Static(id="example")
        yield KeyBar()

    def on_mount(self) -> None:
        self.app.theme_changed_signal.subscribe(self, lambda _: self._draw())
        self.action_read()

    def why_not(self, action: str) -> str:
        if action == "next_setting" and len(self._choices) < 2:
            return "No other setting has drafted."
        return ""

    def action_turn(self, step: int) -> None:
        names = list(_TABS)
        self._tabs.active = names[(names.index(self._tab) + step) % len(names)]

    def action_next_setting(self) -> None:
        if self._traffic is not None:
            following = self._choices.index(self._traffic) + 1
            self._traffic = self._choices[following % len(self._choices)]
            self.action_read()

    def action_read(self) -> None:
        self._choices = traffic_with_drafts(self._session)
        if self._traffic not in self._choices:
            self._traffic = self._choices[-1] if self._choices else None
        if self._traffic is not None:
            self._breakdown = Breakdown(self._session, self._traffic)
            self._reading = True
            self._failure = ""
            self._read(self._breakdown)
        self.refresh_bindings()
        self._draw()

    def action_move(self, rows: int) -> None:
        self._table.move_to(self._table.cursor + rows)

    def action_page(self, pages: int) -> None:
        self.action_move(pages * max(self._table.size.height - 2, 1))

    @on(DocumentTable.Chosen)
    def action_jump(self) -> None:
        if self._places:
            self.dismiss(self._places[self._table.cursor])

    def on_tabs_tab_activated(self) -> None:
        self._table.cursor = 0
        self._draw()

    @property
    def _tab(self) -> str:
        return self._tabs.active or next(iter(_TABS))

    @work(exclusive=True)
    async def _read(self, breakdown: Breakdown) -> None:
        try:
            await self._read_in_slices(breakdown)
        except Exception as error:  # Textual would end the app
            failure = error_to_show(error)
            self._failure = one_line(f"{failure.message} {failure.next_step}")
            self._breakdown = None  # a part of the rounds would pass for all of them
        self._reading = False
        self._draw()

    async def _read_in_slices(self, breakdown: Breakdown) -> None:
        """Runs on the screen's own thread, which is the one that changes a live session."""
        resumed_at = drawn_at = time.monotonic()
        for _ in breakdown.steps():
            now = time.monotonic()
            if now - resumed_at <= _WORK_SECONDS:
                continue
            if now - drawn_at > _REDRAW_SECONDS:
                self._draw()
                drawn_at = now
            await asyncio.sleep(_WORK_SECONDS / 4)
            resumed_at = time.monotonic()

    @on(Resize)
    def _draw(self) -> None:
        placed = self._placed_table(self._breakdown) if self._breakdown else None
        self._places = placed.places if placed else []
        self._table.display = bool(self._places)
        empty = self.query_one("#empty", Static)
        empty.display = not self._places
        empty.update(self._why_empty())
        if placed:
            self._table.show(placed.table, range(len(self._places)), self._table.cursor)
        self.query_one(TitleBar).show([TitlePart("Where it fails", "text"), *self._subject()])
        self._draw_example()

    def _placed_table(self, breakdown: Breakdown) -> PlacedTable:
        split, _ = _TABS[self._tab]
        bar_width = 24 if self.size.width >= _WIDE else 12
        if self._tab == "Traffic":
            splits = (Split.KIND, Split.SAMPLING, Split.TURN)
            return traffic_table(breakdown, splits, bar_width, ROWS_SHOWN // len(splits))
        if split:
            return split_table(breakdown, split, bar_width)
        if self._tab == "Kinds":
            return kinds_table(breakdown)
        return rejections_table(breakdown.ranking, breakdown.ranking.top(ROWS_SHOWN))

    def _why_empty(self) -> str:
        if self._failure:
            return self._failure
        breakdown = self._breakdown
        if breakdown is None and any(traffic.tally.drafted for traffic in self._session.traffic):
            return (
                "Single rounds are not available from this source: it gives only totals. "
                "`specview run` records every round."
            )
        if breakdown is None:
            return "No round has had a draft yet."
        if self._reading:
            return "Reading the rounds…"
        split, lacking = _TABS[self._tab]
        if split is None and not breakdown.ranking.rejected:
            return no_match_note(breakdown.ranking) or "No draft token was rejected."
        return lacking

    def _subject(self) -> list[TitlePart]:
        if self._breakdown is None:
            return []
        traffic, read = self._breakdown.traffic, self._breakdown.rounds
        state = plural(read, "round")
        if self._reading:
            state = f"reading, {read / traffic.whole.all_rounds:.0%}"
        if no_match := self._breakdown.ranking.no_match:
            state += f", {no_match:,} with no match"
        requests = self._session.requests
        if requests.sample_note and self._tab not in ("Category", "Traffic"):
            state = f"{len(requests.in_full):,} of {plural(len(requests), 'request')} have text"
        return [TitlePart(traffic.label, "yellow"), TitlePart(state, right=True)]

    @on(DocumentTable.Picked)
    def _draw_example(self) -> None:
        example, palette = self.query_one("#example", Static), palette_of(self)
        example.update("")
        if not self._places:
            return
        request_id, index = self._places[self._table.cursor]
        if not self._session.requests[request_id].rounds:  # it was kept as totals
            return
        first = max(index - _ROUNDS_BEFORE, 0)
        *before, round_ = self._session.requests[request_id].rounds[first : index + 1]
        if not (round_.has_rejection and len(round_.draft_text) > round_.accepted):
            return
        lead = "".join(earlier.kept_text for earlier in before)
        lead += "".join(round_.draft_text[: round_.accepted])
        ending = Text.assemble(
            (one_line(round_.draft_text[round_.accepted]), palette.fate(Fate.REJECTED)),
            " → ",
            (one_line(round_.token_text), palette.fate(Fate.CORRECTION)),
        )
        text = Text(one_line(lead))
        room = max(self.size.width - ending.cell_len - 3, 0)
        while text.cell_len > room:  # a character is one or two cells wide
            text = text[max((text.cell_len - room) // 2, 1) :]
        was_cut = len(text) < len(lead) or first > 0
        start = "…" if was_cut else ""
        example.update(Text.assemble(("Its first rejection\n", palette.muted), start, text, ending))
