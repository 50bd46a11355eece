"""Picks a method, a drafter and k: from a list, or typed as `METHOD [DRAFTER] [k=N]`."""

import re
import shlex
from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from specview.engine.backends import BACKENDS
from specview.engine.builtin.defaults import DEFAULT_DRAFTER, DEFAULT_TARGET
from specview.engine.drafters import bundled
from specview.engine.drafters.methods import METHODS, method_named
from specview.engine.live.source import EngineOptions
from specview.engine.preflight.local import local_drafters
from specview.engine.vllm.residents import how_to_make_instant
from specview.inspector.screens.background import in_background
from specview.inspector.screens.picker.modal import Picker, PickerRow
from specview.inspector.widgets.drawn import palette_of
from specview.sessions.acceptance.catalogue import CREDIT, DrafterPair, pairs_for
from specview.sessions.errors import UsageError
from specview.sessions.model.settings import MAX_K, NO_DRAFTER, Drafting

_K = re.compile(r"(?:k=)(.*)|(-?\d+)", re.IGNORECASE | re.DOTALL)
_METHOD_NAME = re.compile(r"\w+", re.ASCII)
_Entry = tuple[str, Drafting]  # the heading that a setting is listed under, and the setting


class DrafterPicker(Picker[Drafting]):
    """Dismisses with a Drafting whose method and k are set, or with None."""

    def __init__(
        self,
        model: str,
        engine: str,
        choices: Sequence[Drafting],
        current: Drafting | None,
        needs_restart: Callable[[Drafting], bool] | None = None,
    ) -> None:
        """With `needs_restart`, the rows say which choices are instant."""
        super().__init__(f"Drafter for {model}", "Filter, or type METHOD [DRAFTER] [k=N]")
        self._model = model
        self._backend = BACKENDS[engine]
        self._needs_restart = needs_restart
        self._current = current if current and current.method else None
        self._choices = list(choices)
        if self._current and self._current not in self._choices:
            for index, choice in enumerate(choices):
                if _same(choice, self._current):
                    self._choices[index] = self._current  # with the k that it has now
                    break
            else:
                self._choices.insert(0, self._current)
        self._pairs = [pair for pair in pairs_for(model) if self._backend.has(pair.method)]

    def on_mount(self) -> None:
        """Starts on the choice after the one in use, so that Enter alone steps through them."""
        draftings = [drafting for _, drafting in self._entries()]
        start = draftings.index(self._current) + 1 if self._current else 0
        if len(self._choices) > 1:
            start %= len(self._choices)
        self.relist(draftings[start])
        in_background(self, lambda: local_drafters(self._model), self.add_local, self.show_error)

    def rows(self, typed: str) -> list[PickerRow[Drafting]]:
        words, k = split_k(typed)
        matches = []
        for group, drafting in self._entries():
            name = f"{drafting.method} {drafting.drafter or ''}".lower()
            if not all(word.lower() in name for word in words):
                continue
            if k is not None and drafting.method != "none":
                drafting = replace(drafting, k=k)
            matches.append((group, drafting))
        try:
            parsed = parse_drafting(words, k, self._backend.name)
        except UsageError:
            if not matches:
                raise
        else:
            if not any(_same(parsed, drafting) for _, drafting in matches):
                # What may be only half a word goes last, after the rows that it matches.
                is_complete = parsed.method in METHODS or "/" in (parsed.drafter or "")
                matches.insert(0 if is_complete else len(matches), ("As typed", parsed))
        return [self._row_of(group, drafting) for group, drafting in matches]

    def choose(self, value: Drafting) -> None:
        if value.method and value.k is not None:
            self.dismiss(value)
            return
        self.say("Reading the drafter's config…", palette_of(self).muted)
        options = EngineOptions(self._backend.name, self._model, value)
        in_background(self, lambda: self._backend.infer(options), self._inferred, self.show_error)

    def _inferred(self, drafting: Drafting) -> None:
        if self.is_active:  # not cancelled, nor chosen twice
            self.dismiss(drafting)

    def _entries(self) -> list[_Entry]:
        entries = [("This run", choice) for choice in self._choices]
        for group, drafting in self._offers():
            if not any(_same(drafting, listed) for _, listed in entries):
                entries.append((group, drafting))
        return entries

    def _offers(self) -> Iterator[_Entry]:
        if bundled.drafts_for(self._model):
            for drafting in bundled.DRAFTINGS.values():
                if self._backend.has(drafting.method):
                    yield "Bundled", drafting
        for method in METHODS.values():
            suits_any_target = method.drafter == "never" and not method.only_inside_targets
            if suits_any_target and self._backend.has(method.name):
                yield "No download", Drafting(method.name, None, method.default_k)
        for pair in self._pairs:
            yield "From AMD's study", Drafting(pair.method, pair.drafter, pair.best_k)
        if self._model == DEFAULT_TARGET:
            k = METHODS["draft_model"].default_k
            yield "The default pair", Drafting("draft_model", DEFAULT_DRAFTER, k)
        for drafting in self.local:
            if self._backend.has(drafting.method):
                yield "On this machine", drafting

    def _row_of(self, group: str, drafting: Drafting) -> PickerRow[Drafting]:
        method = method_named(drafting.method or "")
        pair = next((pair for pair in self._pairs if _same(pair, drafting)), None)
        note, detail = "", f"{method.title}: {method.summary}."
        if drafting.method is None:
            detail = "The method is read from the drafter's config."
        elif bundled.drafting_like(drafting):
            detail += " A tiny one that comes with specview, for teaching and tests."
        elif pair and pair.speedup:
            note = f"AMD: {pair.speedup:.2f}× at k={pair.best_k}"
            detail = f"AMD's figure, not yours: the mean of four workloads. {CREDIT}"
        elif drafting.drafter and any(_same(drafting, local) for local in self.local):
            detail += " It is in your Hugging Face cache, and its sizes match the target's."
        elif pair and pair.drafter:
            detail += " It is downloaded on first use."
        if self._current and drafting == self._current:
            note = f"in use · {note}" if note else "in use"
        elif self._needs_restart and drafting.method and drafting.k is not None:
            if self._needs_restart(drafting):
                detail += f" It restarts vLLM. {how_to_make_instant(drafting)}"
            else:
                note = f"instant · {note}" if note else "instant"
        title = f"{drafting.method or 'auto'} "
        if method.name != "none":
            title += "k=auto" if drafting.k is None else f"k={drafting.k}"
        if drafting.drafter:
            subject = drafting.drafter
        elif method.name in ("mtp", "dspark"):
            subject = "the target's own layers"
        else:
            subject = method.summary
        return PickerRow(drafting, group, title, as_typed(drafting), subject, note, detail)


def _same(first: Drafting | DrafterPair, second: Drafting) -> bool:
    """Returns whether the two have the same method and drafter, whatever their k."""
    return (first.method, first.drafter) == (second.method, second.drafter)


def split_k(text: str) -> tuple[list[str], int | None]:
    """Splits typed text into the words other than k, and k."""
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise UsageError("A quote is still open.") from error
    rest, k = [], None
    for word in words:
        if match := _K.fullmatch(word):
            digits = match[1] or match[2] or ""
            if not re.fullmatch(r"[0-9]{1,3}", digits) or int(digits) > MAX_K:
                raise UsageError(f"k is a whole number from 0 to {MAX_K}.")
            k = int(digits)
        elif word != "-k":
            rest.append(word)
    return rest, k


def parse_drafting(words: list[str], k: int | None, engine: str) -> Drafting:
    """Parses `METHOD [DRAFTER]`. For a drafter alone the method is None, until it is inferred."""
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
