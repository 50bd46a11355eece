"""Names and refuses the files that would give nonsense if each line were taken for a prompt."""

import re
from pathlib import Path

from specview.sessions.errors import SpecviewError
from specview.sessions.inputs.prompts.records import BadRecord, Record
from specview.sessions.text.files import encoding_of

EXPORT = "Save the prompts as JSON Lines, CSV or plain text."
_OR_ONE_A_LINE = (
    "Save the prompts as JSON Lines, CSV or YAML. If each line is one prompt after all, put the "
    "word `prompt` on a line above them."
)
_BY_SIGNATURE = (
    (rb"ARROW1|\xff\xff\xff\xff", "an Arrow file", "Save the prompts as Parquet or JSON Lines."),
    (rb"PK\x03\x04", "a zip archive or an Excel workbook", EXPORT),
    (rb"\xd0\xcf\x11\xe0", "an Excel or Word document", EXPORT),
    (
        rb"\x28\xb5\x2f\xfd|\xfd7zXZ|BZh\d1AY|7z\xbc\xaf|(?s:.{257})ustar[ \0]",
        "an archive",
        "Unpack it.",
    ),
    (rb"SQLite format 3\0", "an SQLite database", EXPORT),
    (rb"%PDF-", "a PDF document", EXPORT),
)
_BY_START = (
    (r"\{\\rtf", "a rich text document", EXPORT),
    (r"version https://git-lfs", "a Git LFS pointer", "Fetch the real file with `git lfs pull`."),
    (r"(?i)\s*<(?:!doctype html|html)", "a web page", "Download the raw file instead."),
    (r'\{"format": ?"specview"', "a recording in a pipe", "Name its file instead."),
)
# Each pattern is a whole line that nobody would send as a prompt.
_BY_FIRST_LINES = (
    (r"<\?xml.*|</?[\w:-]+(?: [^<>]*)?>|<(prompt|question)s?[ >].*</\1s?>", "XML or HTML"),
    (r"\[\[[\w.-]+\]\]|(?i:(?:prompt|question)\w*) *= *[\"'].*", "TOML or program code"),
    (r"\[[a-z][\w.-]*\]", "TOML or an INI file"),
    (
        r"[\w :\[\]]+= *(?:[\[({]|\[ *[\"'{].*\];?|\"\"\"|''')|\[ *'.*' *[\],]|[\[\]]",
        "program code",
    ),
    (r"#!/.*|curl +(?:-|[\"']?http).*", "a shell script"),
    (r"(?:INSERT INTO|CREATE TABLE) .*[;(]", "SQL"),
    (r"(?i:assistant|gpt): .*|#+ (?i:assistant|response):?", "the transcript of a chat"),
)
_RULE = r"(?=.*(?:---|===|\*\*\*|___|[─━═]{3}))[-=*_+|: \t─-╿]+"
_RULE_OR_FENCE = re.compile(rf"^(?:(?=[-=*_+|: \t─-╿]){_RULE}| *(?:```|~~~)[\w+-]* *)$", re.M)
_MARKDOWN_MARK = re.compile(r"^ *(?:#{1,6}|[-*+>]|\d+[.)]) ", re.M)


def refuse_other_files(path: Path, content: bytes) -> None:
    """Refuses a file by its first bytes, so that a binary one is not blamed on its encoding."""
    for signature, kind, next_step in _BY_SIGNATURE:
        if re.match(signature, content):
            raise SpecviewError(f"{path} is {kind}, not a prompt file.", next_step)
    start = content[:1000].decode(encoding_of(content), "replace")
    for pattern, kind, next_step in _BY_START:
        if re.match(pattern, start):
            raise SpecviewError(f"{path} is {kind}, not a prompt file.", next_step)


def refuse_markup(text: str, first_lines: list[Record], suffix: str) -> None:
    """Refuses code or markup in a text that is about to be read as one prompt on each line."""
    for line, content in first_lines:
        for pattern, kind in _BY_FIRST_LINES:
            if re.fullmatch(pattern, content[:10_000]):
                cause = f"this looks like {kind}, from which no prompts are read"
                raise BadRecord(line, cause, _OR_ONE_A_LINE)
    if match := _RULE_OR_FENCE.search(text):
        cause = "this line is a rule or a code fence, so the lines are not one prompt each"
        raise BadRecord(text.count("\n", 0, match.start()) + 1, cause, _OR_ONE_A_LINE)
    if suffix in (".md", ".markdown") and (match := _MARKDOWN_MARK.search(text)):
        cause = "this is a heading or a list, and of Markdown only a table is read"
        raise BadRecord(text.count("\n", 0, match.start()) + 1, cause, _OR_ONE_A_LINE)


def refuse_drawn_table(first_lines: list[Record], header_line: int) -> None:
    """Refuses a table from a database's console, which pads, wraps and cuts the cells."""
    below = [record for record in first_lines if record.line > header_line]
    if below and re.fullmatch(_RULE, below[0].value[:10_000]):
        cause = "this is a table drawn for a terminal, whose cells may be wrapped or cut"
        raise BadRecord(below[0].line, cause, EXPORT)
