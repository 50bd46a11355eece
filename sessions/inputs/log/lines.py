"""Puts a log back as the server wrote it: one record to a line, and the oldest first.

Text here has one character for each byte, since searching text is faster than searching bytes.
"""

import re
import tempfile
from calendar import timegm
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, pairwise
from pathlib import Path

MAX_LINE_BYTES = 1 << 20
_HEAD_BYTES = 1 << 18
_STAMP = re.compile(r"(0[1-9]|1[0-2])-(\d\d)[ T](\d\d):(\d\d):(\d\d)")
_HALF_A_YEAR = 182 * 86400
_JSON_START = re.compile(r'\s*(?:\[\s*)*(?:\{\s*)?"')
# Inside a string a quote is escaped, so these stand only between records.
_BETWEEN_RECORDS = re.compile(r'[}\]], ?[{\[]"')
_BETWEEN_STRINGS = re.compile(r'", ?"')

# Of the lines that people wrap, and that are worth putting together again.
_PHRASES = (
    "SpecDecoding metrics:",
    "Speculative metrics:",
    "Avg generation throughput: ",
    "Avg generation tput: ",
    "non-default args: ",
    "LLM engine",
    "Decode batch",
    "draft acceptance ",
)
_SUBJECT = re.compile("|".join(phrase.replace(" ", " ?") for phrase in _PHRASES))
_RESPACED = {phrase.replace(" ", ""): phrase for phrase in _PHRASES}
_NEW_RECORD = re.compile(
    r"INFO|WARNING|ERROR|DEBUG|pid=|\d:\d\d:\d\d|\d\.\d\d\.\d{3}\.|slot |srv |statistics| time ="
    r"|Traceback|rror|xception| fault|ASSERT|Killed|dumped|terminate|server_args=|Capturing"
    r"|CRITICAL|exited|topping"
    r"|^[^\w%}\])]*$|^```|^\$ "
)
_FIRST_FIELD = "Mean acceptance length"  # at which people start a quoted line
_MOST_PIECES = 200
_RECORD = r"(?:INFO|WARNING|ERROR|DEBUG) \d\d-\d\d |\([\w-]{1,40} pid=\d"
_NATIVE = r"Capturing CUDA|Memory access fault by|/\S{1,300} fatal error: "  # they have no prefix
_NEXT_ON_THE_LINE = re.compile(rf"(?<=[^ |\n])(?<!\d\)) (?={_RECORD}|{_NATIVE})")
_OF_ITS_OWN = rf".*(?:{_RECORD})|{_NATIVE}|\[|Traceback|  File|    |$"
_TERMINAL_WIDTHS = range(40, 301)


def stamp_of(line: str) -> int | None:
    found = _STAMP.search(line)
    return timegm((2025, *map(int, found.groups()))) if found else None  # vLLM prints no year


def whole_lines(path: Path, blocks: Iterable[bytes], warnings: list[str]) -> Iterator[str]:
    """Blocks that end in a line break. Only the last may lack one, as the file did."""
    unended, too_long = "", False
    separator: re.Pattern[str] | None = None
    for number, block in enumerate(blocks):
        text = unended + block.decode("latin-1")
        if "\r" in text:
            text = text.replace("\r\n", "\n").replace("\r", "\n")
        if "\xa0" in text:  # no-break spaces, in a log copied from a web page
            text = text.replace("\xc2\xa0", " ")
        if number == 0 and (start := _JSON_START.match(text)):
            of_strings = "".join(start[0].split()) == '["'
            separator = _BETWEEN_STRINGS if of_strings else _BETWEEN_RECORDS
        if separator:
            text = _unpacked(text, separator)
        end = text.rfind("\n") + 1
        yield text[:end]
        too_long |= len(text) - end > MAX_LINE_BYTES
        unended = text[end:][-MAX_LINE_BYTES:]
    yield unended
    if too_long:
        warnings.append(f"{path}: a line is longer than 1 MB, the limit, and only its end is read.")


def _unpacked(text: str, separator: re.Pattern[str]) -> str:
    """A JSON export can hold many records on a line, and many lines in a record."""
    if "\\" in text:
        text = text.replace("\\\\", "").replace("\\n", "\n").replace("\\r", "\n")
    if separator is _BETWEEN_RECORDS and not any(end in text and f"{end}," in text for end in "}]"):
        return text
    return separator.sub('"\n"', text)


def as_written(blocks: Iterator[str]) -> Iterator[str]:
    """The start of the file tells whether it was wrapped, or exported newest first."""
    head = ""
    for text in blocks:
        head += text
        if len(head) >= _HEAD_BYTES:
            break
    blocks, sample = chain([head], blocks), head[: head.find("\n", _HEAD_BYTES) + 1 or None]
    if any(len(_NEXT_ON_THE_LINE.findall(line)) > 1 for line in sample.split("\n", 50)[:50]):
        # Markdown shows a log outside a code block as one paragraph.
        blocks = (_NEXT_ON_THE_LINE.sub("\n", text) for text in blocks)
    elif edge := _terminal_edge(sample):
        refill = partial(edge.sub, lambda full: full[1] or f"{full[2]} ")
        blocks, sample = map(refill, blocks), refill(sample)
    if (mended := "".join(_unwrapped([sample]))) != sample:
        blocks = _unwrapped(blocks)
    return _reversed(blocks) if _is_newest_first(mended.split("\n")) else blocks


def _terminal_edge(sample: str) -> re.Pattern[str] | None:
    """Matches a line that fills the terminal, but for a trimmed space, and goes on in the next."""
    lengths = Counter(len(line) for line in sample.split("\n") if line.isascii())
    width = max(lengths, default=0)
    if width not in _TERMINAL_WIDTHS or not re.search(_RECORD, sample):
        return None
    edge = re.compile(rf"^(?:(.{{{width}}})|(.{{{width - 1}}}))\n(?!{_OF_ITS_OWN})", re.M)
    filled = sum(bool(full) for full, _ in edge.findall(sample))  # few, where an editor wrapped
    return edge if filled > max(1, len(re.findall(rf"\n(?!{_OF_ITS_OWN})", sample)) / 2) else None


def _unwrapped(blocks: Iterable[str]) -> Iterator[str]:
    pieces: list[str] = []
    has_subject = False
    for text in blocks:
        done = []
        for line in re.findall(r"[^\n]*\n|[^\n]+", text):
            names_subject = bool(_SUBJECT.search(line))
            again = _FIRST_FIELD in line and any(_FIRST_FIELD in piece for piece in pieces)
            if (
                again
                or (has_subject and names_subject)
                or _NEW_RECORD.search(line)
                or len(pieces) >= _MOST_PIECES
            ):
                done.append(_joined(pieces))
                pieces, has_subject = [], False
            pieces.append(line)
            has_subject |= names_subject
        yield "".join(done)
    yield _joined(pieces)


def _joined(pieces: list[str]) -> str:
    """A terminal breaks inside a word and an editor at a space. Fields read without spaces."""
    if len(pieces) > 1:
        whole = "".join(piece.strip() for piece in pieces)
        if subject := _SUBJECT.search(whole):
            phrase = _RESPACED[subject[0].replace(" ", "")]
            return f"{whole[: subject.start()]}{phrase}{whole[subject.end() :]}\n"
        if _FIRST_FIELD in whole:
            return f"{whole}\n"
    return "".join(pieces)


def _is_newest_first(lines: list[str]) -> bool:
    """An export can put a time of its own, in another zone, on the lines between the server's."""
    for some in (filter(_SUBJECT.search, lines), lines):
        stamps = filter(None, map(stamp_of, some))
        steps = [b - a for a, b in pairwise(stamps) if 0 < abs(b - a) < _HALF_A_YEAR]
        if steps:
            return sum(step < 0 for step in steps) > 0.7 * len(steps)
    return False


def _reversed(blocks: Iterable[str]) -> Iterator[str]:
    """Through a file, since the log may be larger than the memory, and come from a pipe."""
    with tempfile.TemporaryFile() as spool:
        ends = [0]
        for text in filter(None, blocks):
            lines = text.removesuffix("\n").split("\n")
            ends.append(ends[-1] + spool.write("\n".join([*lines[::-1], ""]).encode("latin-1")))
        for start, end in reversed(list(pairwise(ends))):
            spool.seek(start)
            yield spool.read(end - start).decode("latin-1")
