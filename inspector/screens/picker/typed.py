"""A drafting as it is typed in the picker: `METHOD [DRAFTER] [k=N]`."""

import re
import shlex

from specview.engine.backends import BACKENDS
from specview.engine.methods import METHODS
from specview.sessions.errors import UsageError
from specview.sessions.settings import MAX_K, NO_DRAFTER, Drafting

_K = re.compile(r"(?:k=)(.*)|(-?\d+)", re.IGNORECASE | re.DOTALL)
_METHOD_NAME = re.compile(r"\w+", re.ASCII)


def split_k(text: str) -> tuple[list[str], int | None]:
    """The words other than k, and k."""
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise UsageError("A quote is still open.") from error
    rest, k = [], None
    for word in words:
        if found := _K.fullmatch(word):
            digits = found[1] or found[2] or ""
            if not re.fullmatch(r"[0-9]{1,3}", digits) or int(digits) > MAX_K:
                raise UsageError(f"k is a whole number from 0 to {MAX_K}.")
            k = int(digits)
        elif word != "-k":
            rest.append(word)
    return rest, k


def parse_drafting(words: list[str], k: int | None, engine: str) -> Drafting:
    """A drafter alone leaves the method None, for its config to tell."""
    if len(words) == 1 and "=" in words[0]:  # as --method takes it
        words = words[0].split("=", 1)
    if not 1 <= len(words) <= 2 or not all(words):
        raise UsageError("Type METHOD, then a drafter and k=N if you like.")
    if not _METHOD_NAME.fullmatch(words[0]):
        if len(words) == 2:
            raise UsageError("The method comes first, then the drafter.")
        return Drafting(None, words[0], k)
    method = words[0].lower() if words[0].lower() in METHODS else words[0]
    drafting = Drafting(method, words[1] if len(words) == 2 else None, k)
    BACKENDS[engine].check_drafting(drafting)
    return NO_DRAFTER if method == "none" else drafting


def as_typed(drafting: Drafting) -> str:
    k = None if drafting.k is None or drafting.method == "none" else f"k={drafting.k}"
    return shlex.join(word for word in (drafting.method, drafting.drafter, k) if word)
