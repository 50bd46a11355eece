"""Reads YAML, which holds its prompts in the same shapes as JSON does."""

import json
import re
from collections.abc import Iterator
from typing import Any

import yaml

from specview.sessions.inputs.prompts.records import BadRecord
from specview.sessions.text.escapes import one_line

MAX_CHARACTERS = 4 << 20  # PyYAML parses less than a megabyte a second
_MAX_EXPANDED_CHARACTERS = 256 << 20  # each alias counts in full
_VALUE_CHARACTERS = 64  # what a value costs besides its text
_HASH_IN_TEXT = re.compile(r" +#\S")
_USE_JSON = "Save the prompts as JSON Lines."
_USE_QUOTES = "Put that prompt in quotes."


def yaml_values(text: str) -> Iterator[tuple[int, int | None, Any]]:
    """Each value's line, where the list that holds it opens, and the value, like `json_values`."""
    if len(text) > MAX_CHARACTERS:
        raise BadRecord(0, f"a YAML file may hold up to {MAX_CHARACTERS >> 20} MB", _USE_JSON)
    try:
        yield from _values(text)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 0
        next_step = "Fix that line. A prompt with a colon or a quote in it needs quotes around it."
        raise BadRecord(line, f"not valid YAML: {error.problem}", next_step) from None
    except RecursionError:
        raise BadRecord(0, "the YAML is nested too deeply", _USE_JSON) from None
    except (yaml.YAMLError, ValueError, TypeError, LookupError, AttributeError) as error:
        # PyYAML raises plain errors for a value that does not suit its type, such as a date.
        raise BadRecord(0, f"not valid YAML: {one_line(str(error), 100)}", _USE_JSON) from None


def _values(text: str) -> Iterator[tuple[int, int | None, Any]]:
    for document in yaml.compose_all(text, yaml.SafeLoader):
        if _checked_size(document, text, {}) > _MAX_EXPANDED_CHARACTERS:
            raise BadRecord(_line(document), "its aliases make the YAML too large", _USE_JSON)
        if isinstance(document, yaml.SequenceNode):
            for item in document.value:
                yield _line(item), document.start_mark.index, _as_json(item)
        elif isinstance(document, yaml.MappingNode):
            yield _line(document), None, _as_json(document)
        elif document.value:  # YAML would join all its lines into one prompt
            next_step = "Start each prompt with `- `, or save the prompts as JSON Lines."
            raise BadRecord(_line(document), "this is text, and no YAML list", next_step)


def _as_json(node: yaml.Node) -> Any:
    """The node's value as JSON holds it, with dates and keys as text."""
    value = yaml.SafeLoader("").construct_document(node)
    return json.loads(json.dumps(value, default=str))


def _checked_size(node: yaml.Node, text: str, sizes: dict[int, int]) -> int:
    """The node's size with its aliases written out. Refuses text that YAML would silently drop."""
    if id(node) in sizes:
        return sizes[id(node)]
    size = _VALUE_CHARACTERS
    if isinstance(node, yaml.ScalarNode):
        if node.style is None and _HASH_IN_TEXT.match(text, node.end_mark.index):
            raise BadRecord(_line(node), "YAML drops the text after this line's #", _USE_QUOTES)
        size += len(node.value)
    elif isinstance(node, yaml.MappingNode):
        _refuse_repeated_keys(node)
        for key, value in node.value:
            size += _checked_size(key, text, sizes) + _checked_size(value, text, sizes)
    else:
        size += sum(_checked_size(item, text, sizes) for item in node.value)
    sizes[id(node)] = size
    return size


def _refuse_repeated_keys(mapping: yaml.MappingNode) -> None:
    seen = set()
    for key, _ in mapping.value:
        if not isinstance(key, yaml.ScalarNode):
            raise BadRecord(_line(key), "YAML takes these brackets for a key", _USE_QUOTES)
        if key.value in seen:
            cause = f"`{one_line(key.value, 40)}` is given twice, and YAML keeps only the last"
            raise BadRecord(_line(key), cause, "Make a list: start each entry with `- `.")
        seen.add(key.value)


def _line(node: yaml.Node) -> int:
    return int(node.start_mark.line) + 1
