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
_LINES_SAMPLED = 50
_STAMP = re.compile(r"(0[1-9]|1[0-2])-(\d\d)[ T](\d\d):(\d\d):(\d\d)")
_HALF_A_YEAR = 182 * 86400
_JSON_START = re.compile(r'\s*(?:\[\s*)*(?:\{\s*)?"')
# Inside a string a quote is escaped, so these stand only between records.
_BETWEEN_RECORDS = re.compile(r'[}\]], ?[{\[]"')
_BETWEEN_STRINGS = re.compile(r'", ?"')

# The phrases of those lines that are worth joining again after they were wrapped.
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
# A line with any of these starts a record, and does not continue a wrapped one.
_NEW_RECORD = re.compile(
    r"INFO|WARNING|ERROR|DEBUG|pid=|\d:\d\d:\d\d|\d\.\d\d\.\d{3}\.|slot |srv |statistics| time ="
    r"|Traceback|[Ee]rror|[Ee]xception| fault|ASSERT|Killed|dumped|terminate|server_args="
    r"|Capturing|CRITICAL|exited|[Ss]topping|No available shared|grammar rejected|advance FSM"
    r"|^[^\w%}\])]*$|^```|^\$ "
)
_FIRST_FIELD = "Mean acceptance length"  # where people start when they quote a metrics line
_MOST_PIECES = 200  # of one wrapped line
_RECORD = r"(?:INFO|WARNING|ERROR|DEBUG) \d\d-\d\d |\([\w-]{1,40} pid=\d"
_NATIVE = r"Capturing CUDA|Memory access fault by|/\S{1,300} fatal error: "  # they have no prefix
_NEXT_ON_THE_LINE = re.compile(rf"(?<=[^ |\n])(?<!\d\)) (?={_RECORD}|{_NATIVE})")
_OF_ITS_OWN = rf".*(?:{_RECORD})|{_NATIVE}|\[|Traceback|  File|    |$"
_TERMINAL_WIDTHS = range(40, 301)
_BACKWARD_SHARE = 0.7  # of the steps in time, above which a log is taken to be newest first


def stamp_of(line: str) -> int | None:
    """The line's timestamp, in seconds. vLLM prints no year, so only differences mean anything."""
    match = _STAMP.search(line)
    if not match:
        return None
    return timegm((2025, *map(int, match.groups())))


def whole_lines(path: Path, blocks: Iterable[bytes], warnings: list[str]) -> Iterator[str]:
    """The file as blocks that end in a line break. Only the last may lack one, as the file did."""
    unended = ""
    too_long = False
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
        if len(text) - end > MAX_LINE_BYTES:
            too_long = True
        unended = text[end:][-MAX_LINE_BYTES:]
    yield unended
    if too_long:
        warnings.append(f"{path}: a line is longer than 1 MB, the limit, and only its end is read.")


def _unpacked(text: str, separator: re.Pattern[str]) -> str:
    """Splits a JSON export, which can hold many records on a line and many lines in a record."""
    if "\\" in text:
        text = text.replace("\\\\", "").replace("\\n", "\n").replace("\\r", "\n")
    # Most exports have a record on each line, and this spares them the slow search.
    if separator is _BETWEEN_RECORDS and not any(end in text and f"{end}," in text for end in "}]"):
        return text
    return separator.sub('"\n"', text)


def as_written(blocks: Iterator[str]) -> Iterator[str]:
    """Undoes wrapping and newest-first order, where the start of the file shows either."""
    head = ""
    for text in blocks:
        head += text
        if len(head) >= _HEAD_BYTES:
            break
    blocks = chain([head], blocks)
    sample = head
    if (end := head.find("\n", _HEAD_BYTES)) >= 0:
        sample = head[: end + 1]
    first_lines = sample.split("\n", _LINES_SAMPLED)[:_LINES_SAMPLED]
    if any(len(_NEXT_ON_THE_LINE.findall(line)) > 1 for line in first_lines):
        # Markdown shows a log outside a code block as one paragraph.
        blocks = (_NEXT_ON_THE_LINE.sub("\n", text) for text in blocks)
    elif edge := _terminal_edge(sample):
        rejoin = partial(edge.sub, _without_break)
        blocks = map(rejoin, blocks)
        sample = rejoin(sample)
    unwrapped_sample = "".join(_unwrapped([sample]))
    if unwrapped_sample != sample:
        blocks = _unwrapped(blocks)
    if _is_newest_first(unwrapped_sample.split("\n")):
        blocks = _reversed(blocks)
    return blocks


def _without_break(match: re.Match[str]) -> str:
    """A line that the terminal broke. One that is a character short gets its space back."""
    full_line, trimmed_line = match.groups()
    return full_line or f"{trimmed_line} "


def _terminal_edge(sample: str) -> re.Pattern[str] | None:
    """A pattern for the lines that a terminal broke at its edge, or None if none did.

    Such a line fills the terminal, but for a trimmed space, and goes on in the next.
    """
    lengths = Counter(len(line) for line in sample.split("\n") if line.isascii())
    width = max(lengths, default=0)
    if width not in _TERMINAL_WIDTHS or not re.search(_RECORD, sample):
        return None
    edge = re.compile(rf"^(?:(.{{{width}}})|(.{{{width - 1}}}))\n(?!{_OF_ITS_OWN})", re.M)
    filled = sum(bool(full_line) for full_line, _ in edge.findall(sample))
    continued = len(re.findall(rf"\n(?!{_OF_ITS_OWN})", sample))
    if filled > max(1, continued / 2):  # an editor wraps at spaces, so few of its lines are full
        return edge
    return None


def _unwrapped(blocks: Iterable[str]) -> Iterator[str]:
    """The text with the pieces of each wrapped record joined."""
    pieces: list[str] = []
    has_subject = False
    for text in blocks:
        done = []
        for line in re.findall(r"[^\n]*\n|[^\n]+", text):
            names_subject = bool(_SUBJECT.search(line))
            repeats_field = _FIRST_FIELD in line and any(_FIRST_FIELD in piece for piece in pieces)
            if (
                repeats_field
                or (has_subject and names_subject)
                or _NEW_RECORD.search(line)
                or len(pieces) >= _MOST_PIECES
            ):
                done.append(_joined(pieces))
                pieces = []
                has_subject = False
            pieces.append(line)
            has_subject |= names_subject
        yield "".join(done)
    yield _joined(pieces)


def _joined(pieces: list[str]) -> str:
    """The pieces as one line if they hold figures or settings, and otherwise as they were.

    A terminal breaks inside a word and an editor at a space. Joining with no space suits both,
    since the patterns of the fields take their spaces as optional.
    """
    if len(pieces) > 1:
        whole = "".join(piece.strip() for piece in pieces)
        if subject := _SUBJECT.search(whole):
            phrase = _RESPACED[subject[0].replace(" ", "")]
            return f"{whole[: subject.start()]}{phrase}{whole[subject.end() :]}\n"
        if _FIRST_FIELD in whole:
            return f"{whole}\n"
    return "".join(pieces)


def _is_newest_first(lines: list[str]) -> bool:
    """Whether time runs backwards.

    The server's own lines decide if they can, since an export may stamp the lines between them in
    another time zone.
    """
    for candidates in (filter(_SUBJECT.search, lines), lines):
        stamps = filter(None, map(stamp_of, candidates))
        steps = [later - earlier for earlier, later in pairwise(stamps)]
        steps = [step for step in steps if 0 < abs(step) < _HALF_A_YEAR]
        if steps:
            return sum(step < 0 for step in steps) > _BACKWARD_SHARE * len(steps)
    return False


def _reversed(blocks: Iterable[str]) -> Iterator[str]:
    """The lines in reverse, by way of a file, since a piped log may be larger than the memory."""
    with tempfile.TemporaryFile() as spool:
        ends = [0]
        for text in filter(None, blocks):
            lines = text.removesuffix("\n").split("\n")
            backwards = "\n".join(reversed(lines)) + "\n"
            spool.write(backwards.encode("latin-1"))
            ends.append(spool.tell())
        for start, end in reversed(list(pairwise(ends))):
            spool.seek(start)
            yield spool.read(end - start).decode("latin-1")
