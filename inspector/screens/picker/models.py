"""The dialog that picks a target model."""

import os

from specview.engine.backends import BACKENDS
from specview.engine.builtin.defaults import DEFAULT_TARGET
from specview.engine.drafters import bundled
from specview.engine.preflight.local import local_targets
from specview.inspector.screens.background import in_background
from specview.inspector.screens.picker.modal import Picker, PickerRow
from specview.sessions.acceptance.catalogue import pairs, pairs_for
from specview.sessions.errors import UsageError

_DETAILS = {
    "The default": "Small enough for any laptop, and it has a drafter of its own family.",
    "With bundled drafters": "Smaller still. specview comes with a tiny drafter of each method.",
    "On this machine": "In your Hugging Face cache: nothing to download.",
    "From AMD's study": "A large model with trained drafters. It is downloaded on first use.",
    "As typed": "A Hugging Face id, or a folder.",
}


class ModelPicker(Picker[str]):
    def __init__(self, engine: str, current: str) -> None:
        super().__init__("Model", "Filter, or type a Hugging Face id or a folder")
        self._engine_has_method = BACKENDS[engine].has
        self._amd_targets = [
            pair.target for pair in pairs() if self._engine_has_method(pair.method)
        ]
        self._current = current

    def on_mount(self) -> None:
        self.relist(self._current)
        in_background(self, local_targets, self.add_local, self.show_error)

    def rows(self, typed: str) -> list[PickerRow[str]]:
        groups = {DEFAULT_TARGET: "The default", bundled.TARGET: "With bundled drafters"}
        for model in (*self.local, *self._amd_targets):
            group = "On this machine" if model in self.local else "From AMD's study"
            groups.setdefault(model, group)
        groups.setdefault(self._current, "As typed")
        words = typed.lower().split()
        if typed.startswith("-"):
            raise UsageError("Type a Hugging Face id, or a folder.")
        rows = []
        for model, group in groups.items():
            if all(word in model.lower() for word in words):
                rows.append(self._row_of(model, group))
        if typed and typed not in groups:
            # What may be only half a name goes last, after the rows that it matches.
            place = 0 if "/" in typed else len(rows)
            rows.insert(place, self._row_of(os.path.expanduser(typed), "As typed"))
        return rows

    def _row_of(self, model: str, group: str) -> PickerRow[str]:
        known = [pair.method for pair in pairs_for(model)]
        if bundled.drafts_for(model):
            known = [*bundled.DRAFTINGS, *known]
        methods = " · ".join(filter(self._engine_has_method, known))
        note = "in use" if model == self._current else ""
        return PickerRow(model, group, model, model, methods, note, _DETAILS[group])
