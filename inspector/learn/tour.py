"""The tour's position, and the layout of the page that is on show."""

from rich.text import Text

from specview.inspector.learn.chapters import CHAPTERS
from specview.inspector.learn.question import Question
from specview.inspector.learn.slide import Chapter, Slide, SlideArea
from specview.sessions.report.drawing.lines import apart, wrapped
from specview.sessions.report.drawing.palette import Palette

_WIDEST, _WIDEST_PRESENTED = 104, 132
_TALLEST = 38
_LOWEST_PICTURE = 8
_NOTE_ROWS = 3


class Tour:
    def __init__(self, presenting: bool = False) -> None:
        self.presenting = presenting
        self.chapters = [chapter() for chapter in CHAPTERS]
        self.pages = [(chapter, step) for chapter in self.chapters for step in range(chapter.steps)]
        self.at = 0
        self.seconds = 0.0  # of the slide's own time
        self.moving = False

    @property
    def chapter(self) -> Chapter:
        return self.pages[self.at][0]

    @property
    def dials(self) -> tuple[str, ...]:
        return self.chapter.dials_at(self.pages[self.at][1])

    @property
    def question(self) -> Question | None:
        return self.chapter.question_at(self.pages[self.at][1])

    def go_to(self, page: int) -> None:
        self.at, self.seconds = min(max(page, 0), len(self.pages) - 1), 0.0

    def open_chapter(self, number: int) -> None:
        """Goes to a chapter's first page. Chapters are counted from 1."""
        self.go_to(self.pages.index((self.chapters[number - 1], 0)))

    def rows(self, width: int, height: int, palette: Palette) -> list[Text]:
        """The headline on top, the notes and the credit below, and the picture between."""
        inner = min(width - 4, _WIDEST_PRESENTED if self.presenting else _WIDEST)
        tall = height if self.presenting else min(height, _TALLEST)
        # The words decide how much room the picture has, so it is drawn twice.
        head, foot = self._words(self._slide(inner, tall, palette), inner, tall, palette)
        room = max(tall - len(head) - len(foot), _LOWEST_PICTURE)
        slide = self._slide(inner, room, palette)
        self.moving = slide.moving
        indent = (inner - max(row.cell_len for row in slide.picture)) // 2
        spare = room - len(slide.picture)
        picture = [Text(" " * indent) + row for row in slide.picture]
        page = [*head, *[Text()] * (spare // 2), *picture, *[Text()] * (spare - spare // 2), *foot]
        margin = Text(" " * ((width - inner) // 2))
        return [*[Text()] * ((height - tall) // 2), *(margin + row for row in page)]

    def progress(self, width: int, palette: Palette) -> Text:
        number = self.chapters.index(self.chapter) + 1
        title = Text.assemble(
            (" specview  ", f"bold {palette.accent}"),
            ("Learn  ", "bold"),
            f"{number}. {self.chapter.title}",
        )
        dots = Text()
        for at, (_, step) in enumerate(self.pages):
            colour = palette.accent if at <= self.at else palette.faint
            if step == 0:  # a new chapter
                dots.append(" ", colour)
            dots.append("●" if at == self.at else "•", colour)
        return Text.assemble(apart(title, dots, width - 1), style=f"on {palette.panel}")

    def _slide(self, width: int, height: int, palette: Palette) -> Slide:
        chapter, step = self.pages[self.at]
        return chapter.slide(step, SlideArea(width, height, palette, self.seconds))

    def _words(
        self, slide: Slide, width: int, height: int, palette: Palette
    ) -> tuple[list[Text], list[Text]]:
        """Returns the rows above the picture, and those below it."""
        gap = [Text()] if height > 26 or self.presenting else []
        head = wrapped(Text.assemble((slide.headline, f"bold {palette.accent}")), width)
        notes = wrapped(Text(slide.notes), width)
        notes += [Text()] * (_NOTE_ROWS - len(notes))  # holds the picture still from page to page
        notes = [] if self.presenting else [*notes, *gap]
        credit = wrapped(Text.assemble((slide.credit, palette.muted)), width)
        if self.presenting:
            for row in (*head, *credit):
                row.rstrip()
                row.align("center", width)
        return [Text(), *head, Text()], [Text(), *notes, *credit]
