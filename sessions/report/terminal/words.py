"""A Document's words and tones as styled text that cannot act on a terminal."""

from rich.text import Text

from specview.sessions.report.document import Tone, Words, phrases_of
from specview.sessions.report.drawing.palette import Palette
from specview.sessions.text.escapes import one_line


def style_of(tone: Tone, palette: Palette) -> str:
    return {
        "plain": "",
        "strong": "bold",
        "quiet": palette.muted,
        "good": palette.green,
        "caution": palette.yellow,
        "bad": palette.red,
    }[tone]


def colour_of(tone: Tone, palette: Palette) -> str:
    """The colour of a bar, which needs one even where words would have none."""
    return palette.accent if tone in ("plain", "strong") else style_of(tone, palette)


def text_of(words: Words, palette: Palette, tone: Tone = "plain") -> Text:
    text = Text()
    for phrase in phrases_of(words, tone):
        text.append(one_line(phrase.text), style_of(phrase.tone, palette))
    return text
