"""The start screen's text."""

from collections.abc import Sequence

from rich.text import Text

from specview.engine.backends import BACKENDS
from specview.inspector.screens.start.menu import Found, Offer, Setup, command_line
from specview.sessions.model.tokens import Fate
from specview.sessions.report.drawing.palette import Palette
from specview.sessions.text.escapes import one_line

TAGLINE = "Is this drafter making your model faster?"
_WORDMARK = (
    ("█▀▀ █▀█ █▀▀ █▀▀ ", "█ █ █ █▀▀ █   █"),
    ("▀▀█ █▀▀ █▀▀ █   ", "█ █ █ █▀▀ █ █ █"),
    ("▀▀▀ ▀   ▀▀▀ ▀▀▀ ", " ▀  ▀ ▀▀▀  ▀ ▀ "),
)
_PROMPT_SHOWN = 28


def masthead(palette: Palette) -> Text:
    legend = Text.assemble(
        ("Every token: ", palette.muted),
        ("accepted", palette.fate(Fate.ACCEPTED)),
        " ",
        ("rejected", palette.fate(Fate.REJECTED)),
        " ",
        ("corrected", palette.fate(Fate.CORRECTION)),
    )
    beside = (Text(TAGLINE, f"bold {palette.text}"), legend, Text())
    return Text("\n").join(
        Text.assemble((spec, palette.accent), (view, palette.green), "  ", words)
        for (spec, view), words in zip(_WORDMARK, beside, strict=True)
    )


def setup_table(found: Found, setup: Setup, engines: int, palette: Palette) -> Text:
    def value(main: str, more: str | None = None) -> Text:
        return Text.assemble(one_line(main), (f"  {one_line(more or '')}", palette.muted))

    marks = []
    for is_present, words in found:
        if is_present:
            marks.append(Text.assemble(("● ", palette.green), one_line(words)))
        else:
            marks.append(Text(f"○ {words}", palette.muted))
    drafting = setup.drafting
    usable = engines > 0
    engine = value(BACKENDS[setup.engine].title if usable else "none installed")
    drafter = value(drafting.label if drafting.method else "…", drafting.drafter)
    rows = (  # a row shows its key only where the key works
        ("c", "Found", Text("  ").join(marks)),
        ("e" if engines > 1 else "", "Engine", engine),
        ("m" if usable else "", "Model", value(setup.model)),
        ("d" if usable else "", "Drafter", drafter),
    )
    return Text("\n").join(
        Text.assemble((f"{key:<3}", f"bold {palette.accent}"), (f"{name:<9}", palette.muted), text)
        for key, name, text in rows
    )


def offer_lines(offers: Sequence[Offer], palette: Palette) -> list[Text]:
    width = max(len(offer.kind) for offer in offers)
    return [
        Text.assemble(
            (f" {offer.kind:<{width}}  ", f"bold {palette.blue}"),
            (one_line(offer.label, 200), palette.text),
        )
        for offer in offers
    ]


def command(argv: Sequence[str], palette: Palette) -> Text:
    """Draws a command with its prompt cut short. It is printed whole when the screen closes."""
    words = [
        one_line(word, _PROMPT_SHOWN if flag == "--prompt" else 400)
        for flag, word in zip(["", *argv], argv, strict=False)
    ]
    text = Text.assemble(("$ ", palette.accent), (command_line(words), palette.text))
    text.highlight_regex(r"(?<= )--?[a-z]+(?= )", palette.muted)
    return text
