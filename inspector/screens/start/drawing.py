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

    things = Text("  ").join(
        Text.assemble(("● ", palette.green), one_line(words))
        if there
        else Text(f"○ {words}", palette.muted)
        for there, words in found
    )
    engine = BACKENDS[setup.engine].title
    drafting, usable = setup.drafting, engines > 0
    drafter = value(drafting.label if drafting.method else "…", drafting.drafter)
    rows = (
        ("c", "Found", things),
        ("e" * (engines > 1), "Engine", value(engine if usable else "none installed")),
        ("m" * usable, "Model", value(setup.model)),
        ("d" * usable, "Drafter", drafter),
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
    """A prompt is cut short here. The whole command is printed when the screen closes."""
    words = [
        one_line(word, _PROMPT_SHOWN if flag == "--prompt" else 400)
        for flag, word in zip(["", *argv], argv, strict=False)
    ]
    text = Text.assemble(("$ ", palette.accent), (command_line(words), palette.text))
    text.highlight_regex(r"(?<= )--?[a-z]+(?= )", palette.muted)
    return text
