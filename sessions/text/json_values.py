"""Reads JSON Lines, a JSON list, or values one after another, and knows each one's line."""

import json
import re
from collections.abc import Iterator
from typing import Any

_decode = json.JSONDecoder(strict=False).raw_decode  # unlike msgspec, it takes vLLM's NaN
_BETWEEN = re.compile(r"(?:[\s,\ufeff\x1e]++|(?:```|#|//)[^\n]*+)*+")  # comments and fences too
_LINE_THEN_ANOTHER = re.compile(r'\{ *"[^\n]*+(?<!\[)\n++\{')


def next_value(text: str, at: int = 0) -> int:
    """The offset of the next value from `at` on, past white space, commas and comments."""
    between = _BETWEEN.match(text, at)
    return between.end() if between else at


def json_values(text: str) -> Iterator[tuple[int, int | None, Any]]:
    """Each value's line, where the list that holds it opens, and the value.

    Raises JSONDecodeError, whose `msg` is a cause for the user.
    """
    line = 1
    lines_counted_to = 0
    opened = None  # the offset of the bracket of the list that is being read
    end = 0
    while (at := next_value(text, end)) < len(text):
        line += text.count("\n", lines_counted_to, at)
        lines_counted_to = at
        end = at + 1  # past a bracket; a value moves it further
        if opened is None and text[at] == "[":
            opened = at
        elif opened is not None and text[at] == "]":
            opened = None
        else:
            value, end = _value_at(text, at, line)
            yield line, opened, value
    if opened is not None:
        raise json.JSONDecodeError("the list that opens here never closes", text, opened)


def _value_at(text: str, at: int, line: int) -> tuple[Any, int]:
    try:
        return _decode(text, at)
    except json.JSONDecodeError as error:
        # A line of JSON Lines that stops early only fails once the parser is in the next one.
        if error.lineno > line and _LINE_THEN_ANOTHER.match(text, at):
            cause = "not valid JSON: a quote or a bracket is not closed"
        elif error.pos >= len(text.rstrip()):
            cause = "not valid JSON: the file ends inside this entry"
        else:
            words = error.msg.removesuffix(" at").removesuffix(" starting").lower()
            cause = f"not valid JSON: {words} at column {error.colno}"
            at = error.pos
    except RecursionError:
        cause = "the JSON is nested too deeply, past about 900 levels"
    except ValueError:
        cause = "a number has thousands of digits"
    raise json.JSONDecodeError(cause, text, at)
