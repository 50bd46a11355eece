"""Every colour and style, in one place."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

from rich.color import Color, blend_rgb
from rich.style import Style

from specview.sessions.model.tokens import Fate


@dataclass(frozen=True)
class Palette:
    dark: bool
    background: str
    surface: str
    panel: str
    text: str
    muted: str
    faint: str
    accent: str
    green: str
    red: str
    blue: str
    yellow: str
    series: tuple[str, ...]

    @cached_property
    def styles(self) -> dict[str, Style]:
        """The style of each kind of text in a token stream.

        Without colour, the target's tokens are bold, and refused ones are struck or slanted.
        """
        return {
            Fate.ACCEPTED: Style(color=self.green),
            Fate.REJECTED: Style(color=self.red, strike=True),
            Fate.DISCARDED: Style(color=self.muted, italic=True),
            Fate.UNVERIFIED: Style(color=self.muted, italic=True),
            Fate.CORRECTION: Style(color=self.blue, bold=True, underline=True),
            Fate.BONUS: Style(color=self.blue, bold=True),
            Fate.PLAIN: Style(color=self.text, bold=True),
            "answer": Style(),
            "mark": Style(color=self.muted),
            "change": Style(color=self.yellow, reverse=True),
            "prompt": Style(color=self.accent),
            "note": Style(color=self.muted),
            "error": Style(color=self.red),
        }

    def fate(self, fate: Fate) -> Style:
        return self.styles[fate]

    def ink(self, fate: Fate) -> str:
        colour = self.styles[fate].color
        return colour.name if colour else self.text

    def level(self, level: str) -> str:
        return {"error": self.red, "warning": self.yellow}.get(level, self.muted)

    def nth(self, index: int) -> str:
        return self.series[index % len(self.series)]

    def heat(self, share: float) -> str:
        """A background colour that is greener for a larger share."""
        return _blend(self.panel, self.green, share)

    def faded(self, colour: str, share: float) -> str:
        """The colour, blended that share of the way into the background."""
        return _blend(colour, self.background, share)


@lru_cache(maxsize=1024)
def _blend(first: str, second: str, share: float) -> str:
    start, end = (Color.parse(colour).get_truecolor() for colour in (first, second))
    return blend_rgb(start, end, share).hex


# The green leans to teal and the red to orange, which red-green colour blindness still separates.
DARK = Palette(
    dark=True,
    background="#11151c",
    surface="#171d27",
    panel="#222a38",
    text="#dde3ec",
    muted="#8792a5",
    faint="#39445a",
    accent="#c4a7ff",
    green="#52d6a4",
    red="#ff7a66",
    blue="#6cb2ff",
    yellow="#f2c55c",
    series=("#c4a7ff", "#f2c55c", "#5fd4e6", "#f58fc4", "#a5d66b", "#ff9f5a"),
)
LIGHT = Palette(
    dark=False,
    background="#fbfbfd",
    surface="#f1f3f7",
    panel="#e2e6ee",
    text="#1c2330",
    muted="#667085",
    faint="#c2c9d6",
    accent="#6b3fd4",
    green="#00795a",
    red="#c8331c",
    blue="#0b5cd5",
    yellow="#8f6200",
    series=("#6b3fd4", "#a86f00", "#007b8f", "#bd2f7d", "#4d7c0f", "#c2510c"),
)
