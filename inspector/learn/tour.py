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
_CRAMPED = 26  # rows; a taller page has a blank line under its notes


class Tour:
    """Every chapter's pages in one row, and which of them is on show."""

    def __init__(self, presenting: bool = False) -> None:
        self.presenting = presenting
        self.chapters = [chapter() for chapter in CHAPTERS]
        self.pages: list[tuple[Chapter, int]] = []  # each as its chapter and its step in that
        for chapter in self.chapters:
            self.pages += [(chapter, step) for step in range(chapter.steps)]
        self.page = 0
        self.seconds = 0.0  # of the slide's own time
        self.moving = False

    @property
    def chapter(self) -> Chapter:
        chapter, _ = self.pages[self.page]
        return chapter

    @property
    def step(self) -> int:
        _, step = self.pages[self.page]
        return step

    @property
    def dials(self) -> tuple[str, ...]:
        return self.chapter.dials_at(self.step)

    @property
    def question(self) -> Question | None:
        return self.chapter.question_at(self.step)

    def go_to(self, page: int) -> None:
        self.page = min(max(page, 0), len(self.pages) - 1)
        self.seconds = 0.0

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
        above = spare // 2
        page = [*head, *_blank(above), *picture, *_blank(spare - above), *foot]
        margin = Text(" " * ((width - inner) // 2))
        return _blank((height - tall) // 2) + [margin + row for row in page]

    def progress(self, width: int, palette: Palette) -> Text:
        number = self.chapters.index(self.chapter) + 1
        title = Text.assemble(
            (" specview  ", f"bold {palette.accent}"),
            ("Learn  ", "bold"),
            f"{number}. {self.chapter.title}",
        )
        dots = Text()
        for page, (_, step) in enumerate(self.pages):
            colour = palette.accent if page <= self.page else palette.faint
            if step == 0:  # a new chapter
                dots.append(" ", colour)
            dots.append("●" if page == self.page else "•", colour)
        return Text.assemble(apart(title, dots, width - 1), style=f"on {palette.panel}")

    def _slide(self, width: int, height: int, palette: Palette) -> Slide:
        return self.chapter.slide(self.step, SlideArea(width, height, palette, self.seconds))

    def _words(
        self, slide: Slide, width: int, height: int, palette: Palette
    ) -> tuple[list[Text], list[Text]]:
        """Returns the rows above the picture, and those below it."""
        head = wrapped(Text.assemble((slide.headline, f"bold {palette.accent}")), width)
        credit = wrapped(Text.assemble((slide.credit, palette.muted)), width)
        notes = []
        if self.presenting:
            for row in (*head, *credit):
                row.rstrip()
                row.align("center", width)
        else:
            notes = wrapped(Text(slide.notes), width)
            notes += _blank(_NOTE_ROWS - len(notes))  # holds the picture still from page to page
            if height > _CRAMPED:
                notes.append(Text())
        return [Text(), *head, Text()], [Text(), *notes, *credit]


def _blank(rows: int) -> list[Text]:
    return [Text()] * rows
