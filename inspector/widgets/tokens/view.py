"""The token stream of one request."""

from dataclasses import dataclass

from textual import events
from textual.binding import Binding
from textual.containers import Container
from textual.geometry import Region
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip

from specview.inspector.widgets.drawn import palette_of, retitle, set_rows
from specview.inspector.widgets.tokens.layout import PlacedPiece, Spot, TokenLayout, TokenPainter
from specview.sessions.acceptance.rejections import is_filler
from specview.sessions.model.request import Request
from specview.sessions.model.session import Session
from specview.sessions.model.tokens import Fate, stream_of
from specview.sessions.report.drawing.palette import Palette
from specview.sessions.report.drawing.stream import ENDINGS, Piece, change_to, legend, styled
from specview.sessions.text.escapes import one_line, printable, without_middle
from specview.sessions.text.figures import plural

# Only a window of rounds is laid out, so a frame costs the same however long the answer is.
_WINDOW_PAGES = 8
_SHORT_ANSWER = 120  # rounds
_CELLS_A_TOKEN = 4
_SPARE_ROUNDS = 8
_PROMPT_CHARACTERS = 1200
_TURNS_SHOWN = 12
_LEGEND_CELLS = 60
_ESTIMATED = (
    Piece("likely accepted  ", Fate.ACCEPTED),
    Piece("target's  ", Fate.PLAIN),
    Piece("estimated from the stream", "note"),
)


class TokenView(ScrollView, can_focus=True):
    """Shows an answer's tokens. It follows the newest, until the user scrolls or selects one."""

    DEFAULT_CSS = """
    TokenView { overflow: hidden auto; scrollbar-gutter: stable; background: transparent; }
    """
    BINDINGS = [
        Binding("left", "move(-1)", show=False),
        Binding("right", "move(1)", show=False),
        Binding("up", "move_row(-1)", show=False),
        Binding("down", "move_row(1)", show=False),
        Binding("home", "first", show=False),
        Binding("end", "follow", show=False),
    ]

    @dataclass
    class Selected(Message):
        spot: Spot | None

    def __init__(self) -> None:
        super().__init__()
        self.selected: Spot | None = None
        self.drafts = True
        self.placeholder = ""
        self._session = Session()
        self._request: Request | None = None
        self._token_layout = TokenLayout(0, True)
        self._first_round = self._end_round = 0  # the rounds laid out
        self._ending_shown = False
        self._following = True
        self._painter: TokenPainter | None = None

    def show(self, session: Session, request_id: int | None) -> None:
        """Cheap to call on every frame: it lays out only what is new."""
        request = None if request_id is None else session.requests.get(request_id)
        shown = self._request
        self._session = session
        self._request = request
        if request is not shown:
            # After a seek or a recount the same request is another object, and the cursor stays.
            same = request and shown and request.outline == shown.outline
            self._lay_out_last_page()
            if not (same and self.selected and self.selected.round < self._round_count):
                self.select(None)
        elif self._round_count - self._first_round <= _WINDOW_PAGES * self._rounds_per_page:
            self._extend(self._round_count)
        elif self._following:
            self._lay_out_last_page()

    def show_drafts(self, drafts: bool) -> None:
        self.drafts = drafts
        first = min(self._first_round, self._end_round - self._rounds_per_page)
        self._lay_out(first, self._end_round)

    def select(self, spot: Spot | None) -> None:
        """Puts the cursor on that token. With None, the view follows the newest token again."""
        changed = spot != self.selected
        self.selected = spot
        self._following = spot is None
        if spot and not self._first_round <= spot.round < self._end_round:
            page = self._rounds_per_page
            self._lay_out(spot.round - page // 2, spot.round + page)
        elif spot is None and self._end_round < self._round_count:
            self._lay_out_last_page()
        self._keep_in_view()
        if changed:
            self.refresh()
            self.post_message(self.Selected(spot))

    def action_move(self, step: int) -> None:
        if not self._request or not self._round_count:
            return
        if self.selected is None:  # either arrow starts from the last token
            self._move_back(self._request, Spot(self._round_count, 0))
        elif step < 0:
            self._move_back(self._request, self.selected)
        else:
            self._move_forward(self._request, self.selected)

    def _move_back(self, request: Request, start: Spot) -> None:
        for index in range(min(start.round, self._round_count - 1), -1, -1):
            for spot in reversed(self._spots_shown(request, index)):
                if spot < start:
                    self.select(spot)
                    return

    def _move_forward(self, request: Request, start: Spot) -> None:
        for index in range(start.round, self._round_count):
            for spot in self._spots_shown(request, index):
                if spot > start:
                    self.select(spot)
                    return

    def action_move_row(self, step: int) -> None:
        cursor = self._locate(self.selected) if self.selected else None
        if cursor is None:
            self.action_move(-1)
            return
        column, row = cursor
        end = len(self._token_layout.rows) if step > 0 else -1
        for y in range(row + step, end, step):
            spot = self._spot_at(column, y)
            if spot not in (None, self.selected):
                self.select(spot)
                return
        self.action_move(step)

    def action_first(self) -> None:
        self.select(Spot(0, 0) if self._round_count else None)

    def action_follow(self) -> None:
        self.select(None)

    def on_resize(self) -> None:
        if self._token_layout.width != self.scrollable_content_region.width:
            first = self._first_round
            if self._following:
                first = self._end_round - self._rounds_per_page
            self._lay_out(first, self._end_round)
        self._keep_in_view()

    def on_click(self, event: events.Click) -> None:
        if offset := event.get_content_offset(self):
            self.select(self._spot_at(offset.x, offset.y + self.scroll_offset.y))

    def watch_show_vertical_scrollbar(self) -> None:
        """Textual leaves the bar at the top if it appears after the scroll."""
        self.vertical_scrollbar.position = self.scroll_y

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        at_end = new_value >= self.max_scroll_y
        at_tail = self._following or self._end_round == self._round_count
        self._following = at_end and at_tail and self.selected is None
        if new_value == 0 and self._first_round and not at_end:
            self.call_later(self._turn_page, self._first_round)
        elif at_end and self._end_round < self._round_count:
            self.call_later(self._turn_page, self._end_round - 1)

    def render_lines(self, crop: Region) -> list[Strip]:
        """Bypasses Textual's row cache, which a scroll empties. It draws no border or padding."""
        if self._painter is None:
            self._painter = TokenPainter(palette_of(self), self.rich_style, self.get_line_filters())
        top = self.scroll_offset.y
        width = self.outer_size.width
        strips = []
        for y in range(top + crop.y, top + crop.bottom):
            strip = self._painter.paint(self._row_at(y), width, self.selected)
            strips.append(strip.crop(crop.x, crop.right))
        return strips

    @property
    def shows_prompt(self) -> bool:
        return not (self._first_round or self.scroll_offset.y)

    @property
    def _rounds_per_page(self) -> int:
        """The rounds that about fill the view. A short answer is one page, to scroll freely."""
        request = self._request
        if request is None or self._round_count <= _SHORT_ANSWER:
            return _SHORT_ANSWER
        dropped = request.tally.drafted - request.tally.accepted if self.drafts else 0
        cells = _CELLS_A_TOKEN * (request.tokens + dropped) / self._round_count
        return int(self.size.area / max(cells, 1)) + _SPARE_ROUNDS

    @property
    def _round_count(self) -> int:
        return len(self._request.rounds) if self._request else 0

    def notify_style_update(self) -> None:
        super().notify_style_update()
        self._painter = None

    def _spots_shown(self, request: Request, index: int) -> list[Spot]:
        round_ = request.rounds[index]
        previous = request.rounds[index - 1] if index else None
        drafts = self.drafts and not is_filler(self._session, round_, previous)
        tokens = enumerate(stream_of(round_))
        return [Spot(index, place) for place, token in tokens if token.kept or drafts]

    def _turn_page(self, edge: int) -> None:
        """Scrolling reached the edge of the window: moves the window, and stays on that round."""
        at_top = edge == self._first_round
        still_at_edge = self.scroll_y == 0 if at_top else edge == self._end_round - 1
        if self._following or not still_at_edge:
            return
        self._lay_out(edge - self._rounds_per_page, edge + self._rounds_per_page)
        if location := self._locate(Spot(edge, 0)):
            _, row = location
            top = row if at_top else row - self.size.height + 1
            self.scroll_to(y=top, animate=False, immediate=True, force=True)

    def _lay_out_last_page(self) -> None:
        self._lay_out(self._round_count - self._rounds_per_page, self._round_count)

    def _lay_out(self, first: int, end: int) -> None:
        """Starts the layout anew, with the rounds from `first` up to `end`."""
        layout = TokenLayout(self.scrollable_content_region.width or 80, self.drafts)
        self._token_layout = layout
        self._first_round = self._end_round = max(first, 0)
        self._ending_shown = False
        if self._request is None:
            layout.add_paragraph(self.placeholder, "note")
        elif self._request.outline.totals_only:
            layout.add_paragraph(_totals_note(self._request), "note")
            layout.new_row()
        elif self._first_round:
            layout.add_paragraph(f"↑ {plural(self._first_round, 'earlier round')}", "note")
        else:
            for message in self._request.prompt.messages[-_TURNS_SHOWN:]:
                text = without_middle(message.content.strip(), _PROMPT_CHARACTERS)
                if message.role == "user":
                    layout.add_paragraph(f"❯ {text}", "prompt")
                else:
                    layout.add_paragraph(f"{printable(message.role)}: {text}", "note")
                layout.new_row()
        self._extend(end, force=True)
        if self._first_round and len(layout.rows) <= self.size.height + 1:
            # The tokens were short, and left nothing to scroll: lay out twice as many rounds.
            self._lay_out(min(2 * first - end, first - 1), end)

    def _extend(self, end: int, force: bool = False) -> None:
        """Lays out the rounds up to `end`, and how the answer ended if that is all of them."""
        request = self._request
        layout = self._token_layout
        end = min(end, self._round_count)
        ended = None
        if request and end == self._round_count and not self._ending_shown:
            ended = request.ended
        if not (force or ended or end > self._end_round):
            return
        if request:
            previous = request.rounds[self._end_round - 1] if 0 < self._end_round <= end else None
            for index in range(self._end_round, end):
                round_ = request.rounds[index]
                if self.drafts and previous and previous.segment != round_.segment:
                    change = change_to(self._session, round_.segment)
                    layout.add_word(change.text, change.kind)
                layout.add_round(index, round_, is_filler(self._session, round_, previous))
                previous = round_
        self._end_round = end
        if ended:
            self._ending_shown = True
            if ending := ENDINGS.get(ended.reason):
                layout.add_paragraph(f"■ {ending}", "error" if ended.reason == "error" else "note")
        row_count = len(layout.rows)
        if not layout.rows[-1]:
            row_count -= 1
        following = self._following  # a change of size scrolls, which would reset it
        set_rows(self, row_count)
        self._following = following
        if following:
            self._keep_in_view()
        self.refresh()

    def _keep_in_view(self) -> None:
        if self._following:
            self.scroll_end(animate=False, immediate=True, force=True, x_axis=False)
        elif self.selected:
            location = self._locate(self.selected)
            if location:
                _, row = location
                self.scroll_to_region(Region(0, row, 1, 1), animate=False, immediate=True)

    def _locate(self, spot: Spot) -> tuple[int, int] | None:
        """The column and row of that token, or of the next one where it is hidden."""
        for y, row in enumerate(self._token_layout.rows):
            if row and row[-1].spot and row[-1].spot < spot:
                continue
            x = 0
            for piece in row:
                if piece.spot and piece.spot >= spot:
                    return x, y
                x += piece.width
        return None

    def _row_at(self, y: int) -> list[PlacedPiece]:
        rows = self._token_layout.rows
        return rows[y] if y < len(rows) else []

    def _spot_at(self, x: int, y: int) -> Spot | None:
        """The token at that column and row, or the nearest one in the row."""
        spot = None
        for piece in self._row_at(y):
            spot = piece.spot or spot
            x -= piece.width
            if x < 0 and spot:
                break
        return spot


class AnswerBox(Container):
    """The token view's border: the prompt on top once it has scrolled away, the legend below."""

    _legend: tuple[bool, str, Palette] | None = None

    def show(self, request: Request | None, estimated: bool, drafter: str = "") -> None:
        """`estimated`: the colours come from the stream's chunks, which hold no drafts.

        `drafter` names the racing drafter whose drafts are shown.
        """
        title = f"Answer {request.id}" if request else "Answer"
        if request and drafter:
            title += f", as {one_line(drafter)} would draft it"
        if request and request.prompt.text and not self.query_one(TokenView).shows_prompt:
            title += f" · ❯ {one_line(request.prompt.text, 200)}"
        retitle(self, title, None)
        gap = " " if 0 < self.size.width < _LEGEND_CELLS else "  "
        palette = palette_of(self)
        if self._legend != (estimated, gap, palette):
            self._legend = estimated, gap, palette
            self.border_subtitle = styled(_ESTIMATED if estimated else legend(gap), palette)


def _totals_note(request: Request) -> str:
    name = one_line(request.outline.id) or "this request"
    return f"Only the totals of {name} were kept, because of --sample or --max-size."
