"""Keeps untrusted text from acting on a terminal."""

import re

_ESCAPE_SEQUENCE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\))")
_INVISIBLE = (
    *range(0x80, 0xA0),  # C1 controls
    *range(0x2028, 0x202F),  # line separators and direction overrides
    *range(0x2066, 0x206A),  # direction isolates
    *range(0xD800, 0xE000),  # lone surrogates
)
_ONE_LINE = {
    **{code: chr(0x2400 + code) for code in range(0x20)},
    **dict.fromkeys(_INVISIBLE, "\ufffd"),
    0x7F: "\u2421",
    ord("\n"): "↵",
    ord("\t"): "⇥",
}
_FEWEST_WORTH_HIDING = 40  # characters: the line that says so takes about as many
_MANY_LINES = {**_ONE_LINE, ord("\n"): "\n", ord("\t"): "    "}


def printable(text: str) -> str:
    """Replaces control characters with symbols for them. Line breaks stay."""
    if text.isprintable():
        return text
    return text.replace("\r\n", "\n").translate(_MANY_LINES)


def one_line(text: str, limit: int | None = None) -> str:
    """As `printable`, with line breaks as pictures too, and at most `limit` characters."""
    if limit is not None and len(text) > limit:
        text = text[: max(limit - 1, 0)] + "…"
    return text if text.isprintable() else text.translate(_ONE_LINE)


def short_name(name: str, width: int) -> str:
    """Cuts a long name in the middle, since checkpoints and replicas differ at their ends."""
    if len(name) <= width:
        return name
    head = width // 3
    tail = width - head - 1
    return f"{name[:head]}…{name[-tail:]}"


def without_middle(text: str, limit: int) -> str:
    """As `printable`, with the middle of a text well over `limit` characters left out."""
    half = limit // 2
    hidden = len(text) - limit
    if hidden > _FEWEST_WORTH_HIDING:
        text = f"{text[:half]}\n… {hidden:,} characters left out …\n{text[-half:]}"
    return printable(text)


def strip_colours(text: str) -> str:
    """Removes the escape codes from a log, where they carry no meaning."""
    return _ESCAPE_SEQUENCE.sub("", text)
