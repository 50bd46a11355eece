"""The tour's screen: keys, the clock, and presentation mode."""

import time
from collections.abc import Callable

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding

from specview.inspector.learn.chapters import CHAPTERS
from specview.inspector.learn.chapters.draft_length import DraftLength
from specview.inspector.learn.tour import Tour
from specview.inspector.widgets.drawn import StatelessPanel
from specview.inspector.widgets.frame import AppScreen, KeyBar
from specview.sessions.report.drawing.lines import wrapped
from specview.sessions.report.drawing.palette import Palette

_FRAME_SECONDS = 1 / 15
_PRESENTED_PACE = 0.4
_NARROWEST = 60


class SlideView(StatelessPanel[Tour]):
    DEFAULT_CSS = "SlideView { height: 1fr; }"

    def picture(self, width: int, palette: Palette, tour: Tour) -> list[Text]:
        if width < _NARROWEST:
            words = f"The tour needs {_NARROWEST} columns, and is best at 80 by 24."
            return wrapped(Text(words), width)
        top = [] if tour.presenting else [tour.progress(width, palette)]
        return top + tour.rows(width, self.size.height - len(top), palette)


class LearnScreen(AppScreen[None]):
    HELP = (
        "## The tour\n\nA number key opens that chapter.\n\n"
        + "".join(f"{n}. {chapter.title}\n" for n, chapter in enumerate(CHAPTERS, 1))
        + "\nPresentation mode hides the notes and the bars, and plays slowly. A clicker's "
        "Page Down and Page Up turn the pages. For a wall, enlarge the terminal's font until "
        "it is about 80 by 24."
    )
    KEYS_OF_OTHER_SCREENS = {
        "m,x,b,i,o,s": "The tour plays recordings. specview run starts an engine.",
        "w,v,d,c,slash": "That key works in specview replay, which plays the tour's recordings.",
    }
    BINDINGS = [
        Binding("right,space,enter,pagedown", "turn(1)", "Next", key_display="→"),
        Binding("left,backspace,pageup", "turn(-1)", "Back", key_display="←"),
        Binding("up", "dial('another', -1)", "Another", key_display="↑↓"),
        Binding("down", "dial('another', 1)", show=False),
        Binding("up", "dial('k', -1)", "k", key_display="↑↓"),
        Binding("down", "dial('k', 1)", show=False),
        Binding("up", "guess(-1)", "Guess", key_display="↑↓"),
        Binding("down", "guess(1)", show=False),
        Binding("plus,equals_sign", "dial('cost', 1)", "Cost", key_display="+-"),
        Binding("minus", "dial('cost', -1)", show=False),
        Binding("r", "turn(0)", "Again", tooltip="Play this page from its start"),
        Binding("p", "present", "Present", tooltip="Only the picture, at a slow pace"),
        *(Binding(str(n), f"chapter({n})", show=False) for n in range(1, len(CHAPTERS) + 1)),
        Binding("q,escape", "dismiss", "Quit"),
    ]

    def __init__(
        self,
        presenting: bool = False,
        chapter: int = 1,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        super().__init__()
        self.tour = Tour(presenting)
        self.tour.open_chapter(chapter)
        self._clock = clock
        self._last_tick = clock()

    def compose(self) -> ComposeResult:
        yield SlideView()
        yield KeyBar()

    def on_mount(self) -> None:
        self.set_interval(_FRAME_SECONDS, self._tick)
        self._show_mode()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "guess":
            return self.tour.question is not None
        if action == "dial":
            return parameters[0] in self.tour.dials
        return True

    def why_not_key(self, key: str) -> str:
        # These keys have several bindings, so the reason belongs to the key and not to an action.
        if key in ("up", "down"):
            return "This page has nothing to choose. Press → for the next one."
        if key in ("plus", "equals_sign", "minus"):
            chapter = CHAPTERS.index(DraftLength) + 1
            return f"+ and - change the cost of a guess, in chapter {chapter}."
        return super().why_not_key(key)

    def action_turn(self, by: int) -> None:
        page = self.tour.page + by
        if page < 0:
            self.explain("This is the first page. Press → to go on.")
        elif page >= len(self.tour.pages):
            self.explain("This is the last page. Press q to leave the tour.")
        else:
            self.tour.go_to(page)
            self._changed()

    def action_chapter(self, number: int) -> None:
        self.tour.open_chapter(number)
        self._changed()

    def action_dial(self, dial: str, by: int) -> None:
        self.tour.chapter.turn(dial, by)
        self.action_turn(0)

    def action_guess(self, by: int) -> None:
        if question := self.tour.question:
            question.move(by)
        self._changed()

    def action_present(self) -> None:
        self.tour.presenting = not self.tour.presenting
        self._show_mode()

    def _show_mode(self) -> None:
        self.query_one(KeyBar).display = not self.tour.presenting
        self.app.clear_notifications()
        if self.tour.presenting:  # the footer is gone
            self.notify("→ next   ← back   p notes   q quit", timeout=4)
        self._changed()

    def _changed(self) -> None:
        self._last_tick = self._clock()
        self.refresh_bindings()
        self.query_one(SlideView).show(self.tour)

    def _tick(self) -> None:
        tour = self.tour
        now = self._clock()
        passed = now - self._last_tick
        self._last_tick = now
        if tour.moving and self.is_active:
            tour.seconds += passed * (_PRESENTED_PACE if tour.presenting else 1)
            self.query_one(SlideView).redraw()
