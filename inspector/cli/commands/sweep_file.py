"""`specview sweep FILE`: a capture or an earlier sweep fills in what was not typed."""

import argparse
import os
import re
from collections.abc import Sequence
from dataclasses import replace

from msgspec import structs

from specview.engine.backends import BUILTIN, VLLM
from specview.engine.drafters import bundled
from specview.engine.drafters.methods import SUBFOLDER, canonical_name, options_for_method
from specview.engine.live.source import EngineOptions
from specview.engine.preflight.config import infer
from specview.engine.sweep.from_recording import promising_rivals, recorded_sweep
from specview.engine.sweep.plan import Variant, with_k
from specview.engine.vllm.container import variables_of
from specview.engine.vllm.harmless import harmless_part
from specview.engine.vllm.reading import with_config_file
from specview.engine.vllm.recorded_launch import RecordedLaunch
from specview.engine.vllm_arguments import (
    K_KEY,
    SPECULATIVE_CONFIG,
    SPECULATIVE_FLAGS,
    VllmArguments,
)
from specview.inspector.profiles import ExplicitOptions
from specview.inspector.terminal.streams import say, warn
from specview.sessions.acceptance.configuration import runs_on_transformers
from specview.sessions.errors import UsageError
from specview.sessions.inputs.prompts import holds_recording, read_recording
from specview.sessions.model.settings import Drafting, Setting
from specview.sessions.speed.latency import METRICS
from specview.sessions.speed.measurement import slo_of
from specview.sessions.store.examples import recording_named
from specview.sessions.text.escapes import one_line
from specview.sessions.text.figures import joined
from specview.sessions.whatif.settings import as_change_from

_MOST_REPEATS, _MOST_LAUNCHES = 1000, 100  # as for the options


def sweep_file(args: argparse.Namespace) -> "SweepFile | None":
    """FILE, or else a recording given as --prompts to a sweep that names no model."""
    if args.file is None and args.prompts and not _names_a_model(args):
        is_recording = holds_recording(recording_named(args.prompts), args.encoding)
        if is_recording and not args.prompt and not args.prompt_field:
            args.file, args.prompts = args.prompts, None
    return SweepFile(args) if args.file else None


def _names_a_model(args: argparse.Namespace) -> bool:
    drafters = [args.drafter, *(text.partition("=")[2] for text in args.method)]
    return bool(
        args.model or args.url or bundled.NAME in drafters or args.given.vllm.has("--config")
    )


class SweepFile:
    """Reads the file, and puts its model, flags, requests and load under the typed options."""

    def __init__(self, args: argparse.Namespace) -> None:
        self._args = args
        self._typed: ExplicitOptions = args.given
        self.path = recording_named(args.file)
        self.session = read_recording(self.path, args.encoding, warn)
        if not self.session.launches:
            raise UsageError(
                f"{self.path} holds no launch.", "Name a model, and give the file as --prompts."
            )
        self._recorded = recorded_sweep(self.session)
        self._pasted: Drafting | None = None  # by the speculative config after --
        self._keys: dict[str, object] = {}  # typed speculative keys that name no drafter
        self._has_typed_rivals = bool(args.method or args.drafter)
        self.notes: list[str] = []
        self._fill_in_load()
        if not args.url:
            self._fill_in_launch()

    def _fill_in_load(self) -> None:
        args, recorded = self._args, self._recorded
        if not args.concurrency and not args.request_rate:
            sizes = (load.concurrency for load in recorded.loads if load.concurrency)
            rates = (load.request_rate for load in recorded.loads if load.request_rate)
            args.concurrency = list(dict.fromkeys(sizes))
            args.request_rate = [list(rates)]
            if not recorded.is_sweep:
                say(
                    f"The capture's usual concurrency is {args.concurrency[0]}. To send its "
                    "requests at their own times, add --request-rate recorded."
                )
        contexts = [load.context for load in recorded.loads if load.context]
        if contexts and not (args.prompts or args.prompt):
            raise UsageError(
                f"{self.path} was swept with --context, so it holds its prompts only as filled.",
                "Give the prompts again, with --prompts FILE.",
            )
        args.context = args.context or [contexts]
        args.slo = args.slo or [[term for term in slo_of(self.session) if term.metric in METRICS]]
        if self.session.output_checks:
            args.check_output = True
        if plan := self.session.plan:
            if "--repeats" not in self._typed.options:
                args.repeats = min(max(plan.repeats, 1), _MOST_REPEATS)
            if args.launches is None and plan.launches > 1 and not args.url:
                args.launches = min(plan.launches, _MOST_LAUNCHES)

    def _fill_in_launch(self) -> None:
        args, typed, server = self._args, self._typed, self._recorded.server
        if any(setting.against for setting in self._recorded.settings):
            raise UsageError(
                f"{self.path} measured running servers, and no address is taken from a file.",
                "Give each --url again.",
            )
        arguments = with_config_file(typed.vllm, typed.overruled, warn, typed.wrapper)
        self._read_configs(arguments)
        self._typed = typed = replace(typed, vllm=arguments.without(*SPECULATIVE_FLAGS))
        args.model = args.model or arguments.value("--model") or server.model
        if not args.model:
            raise UsageError(
                f"{self.path} names no model that may be taken from a file.",
                "Name it, as in `specview sweep MODEL --from FILE`.",
            )
        wants_vllm = args.vllm or args.launcher or arguments.words
        was_builtin = self._recorded.launch.started.engine == BUILTIN.name
        args.engine = args.engine or (BUILTIN if was_builtin and not wants_vllm else VLLM).name
        ready = self._recorded.launch.ready
        if args.engine == VLLM.name:
            args.given = replace(
                typed, vllm=self._arguments_over(server), variables=self._variables_over(server)
            )
        elif ready and runs_on_transformers(self._recorded.launch):
            args.dtype = args.dtype or ready.details.get("dtype")
        if was_builtin:
            server.has_flags = True  # it has none to lack
        args.method = [self._with_known_drafter(text) for text in args.method]
        if not self._has_typed_rivals:
            args.method = ["none"]  # so that no drafter is inferred

    def _read_configs(self, arguments: VllmArguments) -> None:
        """A config after -- is one more setting. It gives no keys to those of --method."""
        config = arguments.speculative_config(warn)
        if _names_a_drafter(config):
            method, drafter = config.pop("method", None), config.pop("model", None)
            self._pasted = Drafting(method, drafter, config.pop(K_KEY, None), config)
        else:
            self._keys = config
        text = self._args.speculative_config or ""
        own = VllmArguments.parse([f"{SPECULATIVE_CONFIG}={text}"]).speculative_config()
        if _names_a_drafter(own):
            self._has_typed_rivals = True
        self._keys = own | self._keys

    def _arguments_over(self, server: RecordedLaunch) -> VllmArguments:
        return self._typed.vllm.over(server.arguments.without(*self._typed.overruled))

    def _variables_over(self, server: RecordedLaunch) -> dict[str, str]:
        """The user's own environment also wins over the file. For a container, that is its -e."""
        wrapper = self._typed.wrapper
        if wrapper and wrapper.image:
            own = variables_of(wrapper)
            recorded = {name: value for name, value in server.variables.items() if name not in own}
            return recorded | self._typed.variables
        recorded = {name: os.environ.get(name, value) for name, value in server.variables.items()}
        return recorded | self._typed.variables

    def _known(self) -> list[Drafting]:
        """The draftings that a --method may take its drafter and keys from, the likeliest first."""
        recorded = self._recorded
        ran = [traffic.setting.drafting for traffic in reversed(self.session.traffic)]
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
        typed = structs.replace(typed, options=typed.options | self._keys_without_k())
        own = options_for_method(typed)
        for known in self._known():
            if (known.method, known.drafter) == (typed.method, typed.drafter):
                return structs.replace(typed, options=_keys_over(own, known.options))
        return structs.replace(typed, options=own)

    def _keys_without_k(self) -> dict[str, object]:
        own_keys = ("method", "model", K_KEY)
        return {key: value for key, value in self._keys.items() if key not in own_keys}

    def draftings(self, options: EngineOptions, typed: Sequence[Drafting]) -> list[Drafting]:
        """What to launch besides the baseline. `typed` has what the options name."""
        recorded = self._recorded
        always = []
        if self._pasted:
            pasted = infer(replace(options, drafting=self._pasted))
            always.append(pasted)
            # An older capture knows its method and k, and the pasted config has the rest.
            current = recorded.current
            is_current = current and (current.method, current.k) == (pasted.method, pasted.k)
            if current is None and not recorded.is_sweep and not recorded.server.has_flags:
                is_current = recorded.launch.started.engine == "attach"
            if is_current and not recorded.server.has_flags:
                recorded.current = pasted
        captured = recorded.current
        if captured is None and not recorded.is_sweep and not self._has_typed_rivals:
            captured = recorded.server.drafting
        if captured and captured.k:
            always.insert(0, captured)
        if self._has_typed_rivals:
            rivals = [self._with_known_keys(drafting) for drafting in typed]
        elif recorded.is_sweep:
            rivals = self._under_the_options(recorded.draftings_of(self._first_variant))
        elif self._args.k and always:
            rivals = self._under_the_options(always)
        else:
            rivals = self._under_the_options(promising_rivals(self.session, recorded) + always)
        draftings: list[Drafting] = []
        for drafting in (*always, *rivals):
            if captured and not _differs_beyond_matching(drafting, captured):
                drafting = as_change_from(captured, drafting, recorded.launch)
            if drafting.k and drafting not in draftings:
                draftings.append(drafting)
        if not draftings:
            raise UsageError(
                f"{self.path} has no drafter to measure, and its what-if finds none.",
                "Name one with --method, as in --method ngram.",
            )
        return draftings

    @property
    def _first_variant(self) -> str | None:
        return self._recorded.settings[0].variant

    def _under_the_options(self, draftings: Sequence[Drafting]) -> list[Drafting]:
        """The file's draftings with the typed ks and speculative keys."""
        typed_k = self._keys.get(K_KEY)
        ks = self._args.k or ([typed_k] if isinstance(typed_k, int) else [])
        changed = []
        for drafting in draftings:
            keys = options_for_method(structs.replace(drafting, options=self._keys_without_k()))
            drafting = structs.replace(drafting, options=_keys_over(keys, drafting.options))
            for k in ks or [min(drafting.k or 0, self._args.max_k or drafting.k or 0)]:
                if k and with_k(drafting, k) not in changed:
                    changed.append(with_k(drafting, k))
        return changed

    def variants(
        self, options: EngineOptions, draftings: Sequence[Drafting], typed: Sequence[Variant]
    ) -> list[Variant]:
        """The typed variants, or else an earlier sweep's. What runs today is always among them."""
        variants = list(typed) or self._earlier_variants(options, draftings)
        current = self._recorded.current
        if variants and current and not any(variant.name is None for variant in variants):
            variants.insert(0, Variant(None, options, [current] if current.k else []))
        return variants

    def _earlier_variants(
        self, options: EngineOptions, draftings: Sequence[Drafting]
    ) -> list[Variant]:
        recorded = self._recorded
        names = list(dict.fromkeys(setting.variant for setting in recorded.settings))
        if not any(names):
            return []
        variants = []
        for name in names:
            server = recorded.variants.get(name)
            if server is None or set(server.left) - set(recorded.server.left):
                why = "was never launched" if server is None else "has more than harmless tuning"
                raise UsageError(
                    f"In {self.path}, the variant {one_line(str(name), 64)} {why}.",
                    "Give each --variant again.",
                )
            own = draftings
            if name != self._first_variant and not self._has_typed_rivals:
                own = self._under_the_options(recorded.draftings_of(name))
            varied = replace(
                options,
                vllm_args=self._arguments_over(server).without("--model").words,
                env=self._variables_over(server),
            )
            variants.append(Variant(name, varied, own))
        return variants

    def current(self, model: str) -> Setting | None:
        drafting = self._recorded.current
        return Setting(model, drafting) if drafting and not self._args.url else None

    def account(self, options: EngineOptions) -> None:
        """Says how the launches differ from the recorded one, and asks for its secrets."""
        args, server = self._args, self._recorded.server
        given = {*self._typed.options, *options.variables}
        given.update(argument.flag for argument in self._typed.vllm)
        if options.launcher:
            given.update(["--launcher", *re.findall(r"\w+", options.launcher)])
        if self._typed.vllm.words:
            server.has_flags = True  # the user has given what the file lacks
        self.notes += server.notes(given)
        if self._recorded.current and (changed := self._changed_from(server, options)):
            self.notes.append(
                f"The current setting is measured with your {joined(changed)}, "
                "and so not quite as it was recorded."
            )
        if self._recorded.launch.started.engine == "attach" and not self._recorded.current:
            self.notes.append(
                "The recording does not give the server's drafter, so the answer is against no "
                "drafter. Give its --speculative-config after --."
            )
        for note in self.notes:
            warn(note)
        if not (args.dry_run or args.force):
            server.require_secrets(given)
        elif missing := server.missing_secrets(given):
            warn(one_line(f"The recorded server had a secret in {joined(missing)}.", 500))

    @staticmethod
    def _changed_from(server: RecordedLaunch, options: EngineOptions) -> list[str]:
        """The recorded flags and variables that now have another value."""
        names = [name for name, value in server.variables.items() if options.variables.get(name) != value]
        now = [harmless_part(argument)[0] for argument in options.arguments]
        for argument in server.arguments:
            if list(argument.words) not in now:
                names.append(argument.flag)
        return names


def _names_a_drafter(config: dict[str, object]) -> bool:
    return any(config.get(key) for key in ("method", "model", SUBFOLDER))


def _keys_over(typed: dict[str, object], recorded: dict[str, object]) -> dict[str, object]:
    """The two bounds of an n-gram match go together, so typing one replaces both."""
    if any(key.startswith("prompt_lookup") for key in typed):
        recorded = _without_matching(recorded)
    return recorded | typed


def _without_matching(options: dict[str, object]) -> dict[str, object]:
    return {key: value for key, value in options.items() if not key.startswith("prompt_lookup")}


def _differs_beyond_matching(drafting: Drafting, other: Drafting) -> bool:
    """The same match lengths can be written in several ways, which must not count as two rivals."""
    return _without_matching(drafting.options) != _without_matching(other.options)
