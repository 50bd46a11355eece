"""A figure in large type, three rows high, to match the start screen's name."""

_CHARACTERS = "0123456789.×?"
_GLYPHS = (
    "█▀█|▀█ |▀▀█|▀▀█|█ █|█▀▀|█▀▀|▀▀█|█▀█|█▀█| |   |▀▀▄",
    "█ █| █ |█▀▀| ▀█|▀▀█|▀▀█|█▀█|  █|█▀█|▀▀█| |▀▄▀| ▀ ",
    "▀▀▀|▀▀▀|▀▀▀|▀▀▀|  ▀|▀▀▀|▀▀▀|  ▀|▀▀▀|▀▀▀|▀|▀ ▀| ▀ ",
)


def large(figure: str) -> list[str]:
    """The three rows of the figure. A character with no glyph is drawn as a question mark."""
    rows = []
    for row in _GLYPHS:
        glyphs = dict(zip(_CHARACTERS, row.split("|"), strict=True))
        rows.append(" ".join(glyphs.get(character, glyphs["?"]) for character in figure))
    return rows
