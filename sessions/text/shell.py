"""Commands to paste into a shell. Their words may come from someone else's recording."""

import re
import shlex
from collections.abc import Iterable, Mapping

_SHELL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


def shell_command(variables: Mapping[str, str], words: Iterable[str]) -> str:
    """One line that runs `words` with `variables`, and nothing else, whatever they hold."""
    quoted = {name: shlex.quote(value) for name, value in variables.items()}
    return " ".join([*shell_assignments(quoted), shlex.join(words)])


def shell_assignments(quoted_values: Mapping[str, str]) -> list[str]:
    """The words that set variables before a command. The values are quoted already."""
    words = [f"{shlex.quote(name)}={value}" for name, value in quoted_values.items()]
    if all(map(_SHELL_NAME.fullmatch, quoted_values)):
        return words
    # A shell would take an assignment to any other name for the program to run.
    return ["env", "--", *words]
