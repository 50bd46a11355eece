"""Recorded drafts, filling in slow motion on one clock, and then what the target made of them."""

from rich.text import Text

from specview.inspector.learn.chapters.methods import recording
from specview.inspector.learn.chapters.methods.recording import LONG, NAMES, Meeting
from specview.inspector.learn.drawing import beside, boxed, centred, label, text_before, word
from specview.inspector.learn.slide import Slide, SlideArea
from specview.sessions.model.tokens import Fate, Token, tokens_of
from specview.sessions.report.drawing.bars import block
from specview.sessions.text.figures import duration

CREDIT = "Draft times are medians, in slow motion."
_MARGIN = 9
_WIDEST_CELL = 15
_COUNTDOWN, _SLOWEST_DRAFT, _PAUSE = 0.5, 3.0, 0.7  # seconds on the screen
_LINKS = {"mtp": "→", "eagle3": "→", "dflash": " ", "dspark": "⇢"}
_SIGNS = {Fate.ACCEPTED: "✓ ", Fate.REJECTED: "✗ "}


class SlowDraft:
    """One moment of one method's round."""

    def __init__(self, method: str, meeting: Meeting, area: SlideArea) -> None:
        self.method = method
        self.meeting = meeting
        self.area = area
        self.in_sequence = _LINKS[method] == "→"
        self.round = recording.round_at(method, meeting)
        self.seconds = recording.draft_seconds(method)
        # Its share of the slowest method's time, and how much of that has gone by.
        self.share = self.seconds / max(map(recording.draft_seconds, NAMES))
        self.gone = min(max(area.seconds - _COUNTDOWN, 0) / _SLOWEST_DRAFT, self.share)
        self.judged = area.seconds >= _COUNTDOWN + _SLOWEST_DRAFT + _PAUSE
        self.cell = min((area.width - _MARGIN) // (LONG + 1) - 3, _WIDEST_CELL)

    def so_far(self) -> Text:
        rounds = recording.lane_of(self.method).request.rounds
        before = text_before(rounds, self.meeting[self.method], (self.cell + 3) * LONG)
        return label("so far", _MARGIN, self.area.palette.muted) + before

    def boxes(self, name: str, style: str) -> list[Text]:
        palette = self.area.palette
        link = _LINKS[self.method]
        done = self.gone / self.share
        filled = int(done * LONG)
        if filled < LONG and not self.in_sequence:
            filled = 0  # a block's tokens all come at the end of its pass
        *draft, own = tokens_of(self.round)
        blocks = [_on_the_middle_row(label(name, _MARGIN - 1, style))]
        for position, token in enumerate(draft):
            arrow = Text(link if 0 < position < filled else " ", palette.accent)
            blocks += [_on_the_middle_row(arrow), self._box(token, position < filled)]
        added = Text()
        if self.judged:
            added.append(" + ", palette.muted)
            added.append(word(own.text or ""), palette.fate(own.fate))
        added.truncate(self.cell + 3, overflow="ellipsis", pad=True)
        return beside(*blocks, _on_the_middle_row(added))

    def time(self, name: str = "") -> Text:
        palette = self.area.palette
        line = label(name, _MARGIN, palette.muted)
        line += block(self.gone, (self.cell + 3) * 3, palette.accent)
        if self.gone == self.share:
            passes = f"{LONG} passes" if self.in_sequence else "1 pass"
            if self.method == "dspark":
                passes += " + head"
            line.append(f" {duration(self.seconds)}", "bold")
            line.append(f", {passes}", palette.muted)
        return line

    def _box(self, token: Token, drafted: bool) -> list[Text]:
        palette = self.area.palette
        text = word(token.text or "")
        if not drafted:
            return boxed(centred("", self.cell), palette.faint)
        if not self.judged:
            return boxed(centred(text, self.cell, "bold"), palette.accent)
        ink = palette.ink(token.fate)
        sign = _SIGNS.get(token.fate, "")
        cell = Text.assemble((sign, ink), (text, palette.fate(token.fate)))
        cell.truncate(self.cell, overflow="ellipsis")
        cell.align("center", self.cell)
        return boxed(cell, ink)


def _on_the_middle_row(text: Text) -> list[Text]:
    return [Text(" " * text.cell_len), text, Text(" " * text.cell_len)]


def side_by_side(meeting: Meeting, area: SlideArea) -> Slide:
    drafts = [SlowDraft(method, meeting, area) for method in NAMES]
    rows = [drafts[0].so_far()]
    for draft in drafts:
        boxes = draft.boxes(NAMES[draft.method], "bold")
        roomy = area.height > 5 * len(NAMES)
        rows += [Text(), *(boxes if roomy else boxes[1:2]), draft.time()]
    return Slide(
        "Four drafts after the same words: token by token, or a block at once",
        rows,
        "A guess made in sequence follows from the one before it. A block's guesses are made side "
        "by side, so they can repeat or clash. After the + is the target's own token. Press ↑ ↓ "
        "for other rounds. The better ones come first.",
        recording.credit(CREDIT),
        not drafts[0].judged,
    )
