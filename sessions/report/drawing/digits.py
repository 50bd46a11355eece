"""A figure in large type, three rows high, to match the start screen's name."""

_CHARACTERS = "0123456789.×?"
_GLYPHS = (
    "█▀█|▀█ |▀▀█|▀▀█|█ █|█▀▀|█▀▀|▀▀█|█▀█|█▀█| |   |▀▀▄",
    "█ █| █ |█▀▀| ▀█|▀▀█|▀▀█|█▀█|  █|█▀█|▀▀█| |▀▄▀| ▀ ",
    "▀▀▀|▀▀▀|▀▀▀|▀▀▀|  ▀|▀▀▀|▀▀▀|  ▀|▀▀▀|▀▀▀|▀|▀ ▀| ▀ ",
)


def large(figure: str) -> list[str]:
    places = [_CHARACTERS.index(one if one in _CHARACTERS else "?") for one in figure]
    return [" ".join(row.split("|")[at] for at in places) for row in _GLYPHS]
