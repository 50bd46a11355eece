"""The draftings of `specview sweep FILE`: what runs today, and its rivals."""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from msgspec import structs

from specview.engine.drafters.methods import SCHEDULE, canonical_name, options_for_method
from specview.engine.live.source import EngineOptions
from specview.engine.preflight.inference import infer
from specview.engine.sweep.from_recording import RecordedSweep, promising_rivals
from specview.engine.sweep.plan import with_k
from specview.engine.vllm.recorded_launch import harmless_drafting
from specview.engine.vllm_arguments import K_KEY, SPECULATIVE_CONFIG, VllmArguments
from specview.inspector.cli.commands.plan import names_a_drafter
from specview.inspector.terminal.streams import warn
from specview.sessions.model.session import Session
from specview.sessions.model.settings import Drafting
from specview.sessions.whatif.settings import reusing_options_of

Keys = dict[str, Any]  # of a speculative config


class FileRivals:
    """Puts the typed drafting options over those of a file."""

    def __init__(
        self,
        args: argparse.Namespace,
        after_dashes: VllmArguments,
        session: Session,
        recorded: RecordedSweep,
    ) -> None:
        self._args = args
        self._session = session
        self._recorded = recorded
        own_config = VllmArguments.parse([f"{SPECULATIVE_CONFIG}={args.speculative_config or ''}"])
        keys = own_config.speculative_config()
        # Whether the command line names the rivals. If it does not, the file suggests them.
        self.are_typed = bool(args.method or args.drafter or names_a_drafter(keys))
        # A whole config after -- is one more setting. It gives no keys to the others.
        self._pasted: Drafting | None = None
        pasted = after_dashes.speculative_config(warn)
        if names_a_drafter(pasted):
            method, drafter = pasted.pop("method", None), pasted.pop("model", None)
            self._pasted = Drafting(method, drafter, pasted.pop(K_KEY, None), pasted)
        else:
            keys |= pasted
        self._ks: list[int] = args.k or []
        if not args.k and keys.get(K_KEY):
            self._ks = [keys[K_KEY]]
        self._keys = {key: keys[key] for key in keys if key not in ("method", "model", K_KEY)}

    def methods(self) -> list[str]:
        """The values of --method, each with the drafter that the file has for it."""
        if not self.are_typed:
            return ["none"]  # so that no drafter is inferred
        return [self._with_known_drafter(text) for text in self._args.method]

    def draftings(self, options: EngineOptions, typed: Sequence[Drafting]) -> list[Drafting]:
        """What to launch besides the baseline. `typed` has what the options name.

        A config after -- that completes the captured one also becomes the setting to beat.
        """
        recorded = self._recorded
        pasted = self._pasted and infer(replace(options, drafting=self._pasted))
        if pasted and self._completes_the_capture(pasted):
            recorded.current = pasted
        captured = recorded.current
        if captured is None and not recorded.is_sweep and not self.are_typed:
            captured = recorded.server.drafting
        # These are measured whatever the rivals are.
        required = [drafting for drafting in (captured, pasted) if drafting and drafting.k]
        if self.are_typed:
            rivals = [self._with_known_keys(drafting) for drafting in typed]
        elif recorded.is_sweep:
            rivals = self.of_variant(recorded.first_drafting_variant)
        elif self._ks and required:
            rivals = self._under_the_options(required)
        else:
            rivals = self._under_the_options(promising_rivals(self._session, recorded) + required)
        draftings: list[Drafting] = []
        for drafting in (*required, *rivals):
            if captured and drafting not in required:
                drafting = _without_its_schedule(drafting, captured)
            # The same match lengths can be written in several ways, which are not two settings.
            if captured and _without_ngram_bounds(drafting.options) == _without_ngram_bounds(
                captured.options
            ):
                drafting = reusing_options_of(captured, drafting, recorded.launch)
            if drafting not in draftings:
                draftings.append(drafting)
        return draftings

    def of_variant(self, name: str | None) -> list[Drafting]:
        """The draftings of one variant of an earlier sweep."""
        return self._under_the_options(self._recorded.draftings_of(name))

    def _completes_the_capture(self, pasted: Drafting) -> bool:
        """Whether a pasted config is the captured server's own, in fuller form than the file's."""
        recorded, current = self._recorded, self._recorded.current
        if current is None:
            return recorded.is_of_a_server
        if not recorded.server.has_flags:
            return (current.method, current.k) == (pasted.method, pasted.k)
        return harmless_drafting(pasted)[0] == current

    def _known(self) -> list[Drafting]:
        """The draftings that a --method may take its drafter and keys from, the likeliest first."""
        session, recorded = self._session, self._recorded
        ran = [traffic.setting.drafting for traffic in reversed(session.traffic)]
        if session.race:
            ran += session.race.drafters
        known = [self._pasted, recorded.server.drafting, *recorded.harmless(ran)]
        return [drafting for drafting in known if drafting]

    def _with_known_drafter(self, text: str) -> str:
        if "=" in text or self._args.drafter:
            return text
        for drafting in self._known():
            if drafting.method == canonical_name(text.strip().lower()) and drafting.drafter:
                return f"{text}={drafting.drafter}"
        return text

    def _with_known_keys(self, typed: Drafting) -> Drafting:
        keys = options_for_method(structs.replace(typed, options=typed.options | self._keys))
        for known in self._known():
            if (known.method, known.drafter) == (typed.method, typed.drafter):
                return structs.replace(typed, options=_keys_over(keys, known.options))
        return structs.replace(typed, options=keys)

    def _under_the_options(self, draftings: Sequence[Drafting]) -> list[Drafting]:
        """The file's draftings with the typed ks and speculative keys."""
        changed = []
        for drafting in draftings:
            keys = options_for_method(structs.replace(drafting, options=self._keys))
            drafting = structs.replace(drafting, options=_keys_over(keys, drafting.options))
            own_k = drafting.k or 0
            for k in self._ks or [min(own_k, self._args.max_k or own_k)]:
                if k and with_k(drafting, k) not in changed:
                    changed.append(with_k(drafting, k))
        return changed


def _without_its_schedule(rival: Drafting, captured: Drafting) -> Drafting:
    """The captured schedule of k by batch size would overrule a rival's own k."""
    if rival.k == captured.k or rival.options.get(SCHEDULE) != captured.options.get(SCHEDULE):
        return rival
    keys = {key: value for key, value in rival.options.items() if key != SCHEDULE}
    return structs.replace(rival, options=keys)


def _keys_over(typed: Keys, recorded: Keys) -> Keys:
    """The two bounds of an n-gram match go together, so typing one replaces both."""
    if typed != _without_ngram_bounds(typed):
        recorded = _without_ngram_bounds(recorded)
    return recorded | typed


def _without_ngram_bounds(keys: Keys) -> Keys:
    return {key: value for key, value in keys.items() if not key.startswith("prompt_lookup")}
