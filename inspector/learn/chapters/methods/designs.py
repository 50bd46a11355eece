"""Each design: what it takes from the target, and how it drafts."""

from typing import Literal, NamedTuple

from rich.text import Text

from specview.inspector.learn.chapters.methods import recording
from specview.inspector.learn.chapters.methods.rounds import CREDIT, SlowDraft
from specview.inspector.learn.drawing import centred, label, spaced
from specview.inspector.learn.slide import Slide, SlideArea

_PARTS = ("late layers", "middle layers", "early layers", "KV cache")
_TARGET, _DRAFTER = 17, 24  # the widths of their boxes


class Design(NamedTuple):
    recorded_as: str | None
    name: str
    headline: str
    takes: tuple[str, str, str, str]  # from each of the target's parts
    takes_in_short: str
    drafter: tuple[str, ...]
    order: Literal["in sequence", "in parallel", "parallel, then in order"]
    notes: str


MTP = Design(
    "mtp",
    "Native MTP",
    "the target ships with its own drafter",
    ("last hidden state", "", "", ""),
    "its last hidden state",
    ("prediction layers", "inside the target's", "own checkpoint"),
    "in sequence",
    "Multi-token prediction layers come with the target, so there is nothing more to find or "
    "download. Each guess needs the one before it. In vLLM: method mtp, with no model.",
)
GEMMA = Design(
    None,
    "Gemma 4 MTP",
    "an assistant that shares the target's KV cache",
    ("activations", "", "", "shared"),
    "activations and KV cache",
    ("a separate", "assistant", "checkpoint"),
    "in sequence",
    "It reads the context from the target's cache, so it has none of its own to fill. It "
    "too guesses one token after another. In vLLM: method mtp, with the assistant as model.",
)
EAGLE3 = Design(
    "eagle3",
    "EAGLE-3",
    "a small network that reads three depths",
    ("hidden state", "hidden state", "hidden state", ""),
    "hidden states at three depths",
    ("a small network,", "trained for", "this one target"),
    "in sequence",
    "Early, middle and late states tell it more than the last one alone. Every further "
    "guess is another pass, so its drafting time grows with k. In vLLM: method eagle3.",
)
DFLASH = Design(
    "dflash",
    "DFlash",
    "the whole block in one pass",
    ("as keys, values", "as keys, values", "as keys, values", ""),
    "hidden states as keys and values",
    ("a network that", "fills in a", "masked block"),
    "in parallel",
    "One pass makes every guess, so a long draft costs little more than a short one. The "
    "price: no guess knows what was picked before it. In vLLM: method dflash.",
)
DSPARK = Design(
    "dspark",
    "DSpark",
    "a block at once, then a light pass in order",
    ("as keys, values", "as keys, values", "as keys, values", ""),
    "hidden states as keys and values",
    ("DFlash's kind of", "block, plus", "a light head"),
    "parallel, then in order",
    "The block comes in one pass. A cheap head then adjusts each token for the one before "
    "it, so that the guesses fit together. In vLLM: method dspark.",
)


def with_round(design: Design, meeting: recording.Meeting, area: SlideArea) -> Slide:
    assert design.recorded_as
    draft = SlowDraft(design.recorded_as, meeting, area)
    below = [draft.so_far(), *draft.boxes("draft", area.palette.muted), draft.time("time")]
    wiring = _wiring(design, area)
    indent = " " * ((max(row.cell_len for row in below) - wiring[0].cell_len) // 2)
    picture = [*(Text(indent) + row for row in wiring), Text(), *below]
    headline = f"{design.name}: {design.headline}"
    return Slide(headline, picture, design.notes, recording.credit(CREDIT), not draft.judged)


def alone(design: Design, area: SlideArea) -> Slide:
    credit = "A sketch, with no recording: this method needs a Gemma 4 target."
    return Slide(f"{design.name}: {design.headline}", _wiring(design, area), design.notes, credit)


def _wiring(design: Design, area: SlideArea) -> list[Text]:
    palette, gap = area.palette, min(area.width - _TARGET - _DRAFTER - 4, 28)
    edge, lit = palette.muted, palette.accent

    def rim(left: str, right: str, names: tuple[str, str]) -> Text:
        target = f"{left}{names[0]:─^{_TARGET}}{right}"
        drafter = f"{left}{names[1]:─^{_DRAFTER}}{right}"
        return Text.assemble((target, edge), " " * gap, (drafter, lit))

    lines = [rim("╭", "╮", (" target ", " drafter "))]
    for part, taken, words in zip(_PARTS, design.takes, (*design.drafter, "", ""), strict=False):
        lines.append(
            Text.assemble(
                ("│", edge),
                centred(part, _TARGET, "bold" if taken else palette.muted),
                ("├" if taken else "│", edge),
                (f"{f' {taken} ':─^{gap - 1}}▶" if taken else " " * gap, palette.yellow),
                ("│", lit),
                centred(words, _DRAFTER),
                ("│", lit),
            )
        )
    return [*lines, rim("╰", "╯", ("", ""))]


def overview(area: SlideArea) -> Slide:
    palette = area.palette
    rows = [
        label(design.name, 14, f"bold {palette.accent}")
        + label(design.takes_in_short, 35)
        + design.order
        for design in (MTP, GEMMA, EAGLE3, DFLASH, DSPARK)
    ]
    heading = Text(f"{'':14}{'takes from the target':35}drafts", palette.muted)
    return Slide(
        "All five look inside the target. They differ in how they draft",
        [heading, Text(), *spaced(rows, area.height - 2)],
        "The earlier chapters used two simpler kinds, which need only the text: a smaller model "
        "of the family, and n-gram lookup. Verification is the same for all, so none of them "
        "changes the output.",
        "A summary of the designs: nothing on this page is measured.",
    )
