"""Changes of k or method, given ahead of time with `--at`."""

from collections.abc import Sequence
from dataclasses import dataclass

from specview.engine.methods import method_named
from specview.sessions.errors import UsageError
from specview.sessions.settings import MAX_K, NO_DRAFTER, Drafting

_FORM = "Write it as --at 40:k=2, or --at 40:method=eagle3,drafter=ID,k=3."


@dataclass(frozen=True)
class Change:
    after_tokens: int
    method: str | None = None
    drafter: str | None = None
    k: int | None = None

    def applied_to(self, current: Drafting, known: Sequence[Drafting] = ()) -> Drafting:
        """A method named without its drafter takes the one that it has among `known`."""
        method = self.method or current.method or "none"
        if method == "none":
            if self.k or self.drafter:
                raise UsageError("There is no drafter, so no k to change.", "Name a method too.")
            return NO_DRAFTER
        drafters = (d.drafter for d in (current, *known) if d.method == method)
        drafter = self.drafter or next(drafters, None)
        k = self.k
        if k is None:
            k = current.k or method_named(method).default_k
        options = next((d.options for d in (current, *known) if d.options), {})
        return Drafting(method, drafter, k, options)


def parse_change(text: str) -> Change:
    count, _, settings = text.partition(":")
    values: dict[str, str] = {}
    for setting in settings.split(","):
        name, _, value = (part.strip() for part in setting.partition("="))
        if name.lower() not in ("method", "drafter", "k") or not value:
            raise UsageError(f"Cannot read --at {text}.", _FORM)
        values[name.lower()] = value
    k = _whole_number(values["k"], text) if "k" in values else None
    if k is not None and k > MAX_K:
        raise UsageError(f"In --at {text}, k is out of range.", f"Use 0 to {MAX_K}.")
    method = values["method"].lower() if "method" in values else None
    return Change(_whole_number(count, text), method, values.get("drafter"), k)


def _whole_number(digits: str, text: str) -> int:
    digits = digits.strip()
    if not (digits.isascii() and digits.isdigit() and len(digits) < 16):
        raise UsageError(f"In --at {text}, '{digits}' is not a whole number from 0 up.", _FORM)
    return int(digits)
