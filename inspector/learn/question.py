"""A question that the learner answers before the next page does."""

from dataclasses import dataclass

from rich.text import Text

from specview.sessions.report.drawing.palette import Palette


@dataclass
class Question:
    choices: tuple[str, ...]
    guess: int | None = None  # an audience, or someone with a clicker, leaves it open

    def move(self, by: int) -> None:
        if self.guess is not None:
            self.guess = (self.guess + by) % len(self.choices)
        elif by > 0:
            self.guess = 0
        else:
            self.guess = len(self.choices) - 1

    def rows(self, palette: Palette) -> list[Text]:
        rows = []
        for index, choice in enumerate(self.choices):
            if index == self.guess:
                rows.append(Text.assemble((f"◉ {choice}", f"bold {palette.accent}")))
            else:
                rows.append(Text.assemble(("○ ", palette.muted), choice))
        return rows

    def verdict(self, right: int | None, palette: Palette) -> list[Text]:
        """Two rows: the guess, and then the answer, once there is one."""
        guessed = Text()
        told = Text()
        if self.guess is not None:
            guessed.append(f"Your guess: {self.choices[self.guess]}.", palette.muted)
        if right is not None and right == self.guess:
            told.append("✓ Right.", f"bold {palette.green}")
        elif right is not None and self.guess is not None:
            told.append(f"✗ Measured: {self.choices[right]}.", f"bold {palette.red}")
        return [guessed, told]
