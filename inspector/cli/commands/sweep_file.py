"""`specview sweep FILE`: a capture or an earlier sweep fills in what was not typed."""

import argparse
from collections.abc import Sequence
from dataclasses import replace

from specview.engine.live.source import EngineOptions
from specview.engine.sweep.from_recording import recorded_sweep
from specview.engine.sweep.plan import Variant
from specview.engine.vllm.address import ADDRESS_FLAGS
from specview.engine.vllm.harmless import harmless_part
from specview.engine.vllm.reading import with_config_file
from specview.engine.vllm.recorded_launch import RecordedLaunch
from specview.engine.vllm_arguments import (
    SPECULATIVE_FLAGS,
)
from specview.inspector.cli.commands.file_server import RecordedServer, prompts_choose_the_model
from specview.inspector.cli.commands.sweep_rivals import FileRivals
from specview.inspector.cli.explicit_options import ExplicitOptions
from specview.inspector.terminal.streams import say, warn
from specview.sessions.errors import UsageError
from specview.sessions.inputs.prompts import read_recording
from specview.sessions.model.settings import Drafting, Setting
from specview.sessions.speed.latency import METRICS
from specview.sessions.speed.measurement import slo_of
from specview.sessions.store.examples import recording_named
from specview.sessions.text.escapes import one_line
from specview.sessions.text.figures import joined

_MOST_REPEATS, _MOST_LAUNCHES = 1000, 100  # as for the options


def sweep_file(args: argparse.Namespace) -> "SweepFile | None":
    """FILE, or else a recording given as --prompts to a sweep that names no model."""
    if args.file is None and not (args.url or args.prompt) and prompts_choose_the_model(args):
        args.file, args.prompts = args.prompts, None
    return SweepFile(args) if args.file else None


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
        self._rivals = FileRivals(args, arguments, self.session, self._recorded)
        args.method = self._rivals.methods()
        typed = replace(typed, vllm=arguments.without(*SPECULATIVE_FLAGS))
        self._server = RecordedServer(args, typed, self._recorded.launch, server)
        self._server.fill_in()
        if not args.model:
            raise UsageError(
                f"{self.path} names no model that may be taken from a file.",
                "Name it, as in `specview sweep MODEL --from FILE`.",
            )

    def draftings(self, options: EngineOptions, typed: Sequence[Drafting]) -> list[Drafting]:
        """What to launch besides the baseline. `typed` has what the options name."""
        if draftings := self._rivals.draftings(options, typed):
            return draftings
        raise UsageError(
            f"{self.path} has no drafter to measure, and its what-if finds none.",
            "Name one with --method, as in --method ngram.",
        )

    def variants(
        self, options: EngineOptions, draftings: Sequence[Drafting], typed: Sequence[Variant]
    ) -> list[Variant]:
        """The typed variants, or else an earlier sweep's. What runs today is always among them."""
        variants = list(typed) or self._earlier_variants(options, draftings)
        current = self._recorded.current
        if not variants or current is None:
            return variants
        unchanged = next((variant for variant in variants if variant.name is None), None)
        own = list(unchanged.draftings) if unchanged else []
        if current.k and current not in own:
            own.insert(0, current)
        return [Variant(None, options, own), *(variant for variant in variants if variant.name)]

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
            if server is None or server.left_values != recorded.server.left_values:
                why = "differs by more than harmless tuning" if server else "was never launched"
                raise UsageError(
                    f"In {self.path}, the variant {one_line(name or 'as given', 64)} {why}.",
                    "Give each --variant again.",
                )
            flags = self._server.arguments_over(server).without("--model", *ADDRESS_FLAGS)
            varied = replace(
                options,
                vllm_args=flags.over(options.arguments).words,
                env=options.env | self._server.variables_over(server),
            )
            own = draftings if self._rivals.are_typed else self._rivals.of_variant(name)
            variants.append(Variant(name, varied, own))
        return variants

    def current(self, model: str) -> Setting | None:
        drafting = self._recorded.current
        return Setting(model, drafting) if drafting and not self._args.url else None

    def account(self, options: EngineOptions) -> None:
        """Says how the launches differ from the recorded one, and asks for its secrets."""
        server = self._recorded.server
        self.notes += self._server.notes(options)
        if self._recorded.current and (changed := self._changed_from(server, options)):
            self.notes.append(
                f"The current setting is measured with your {joined(changed)}, "
                "and so not quite as it was recorded."
            )
        if self._recorded.is_of_a_server and not self._recorded.current:
            self.notes.append(
                "The recording does not give the server's drafter, so the answer is against no "
                "drafter. Give its --speculative-config after --."
            )
        for note in self.notes:
            warn(note)
        self._server.ask_for_secrets(options)

    @staticmethod
    def _changed_from(server: RecordedLaunch, options: EngineOptions) -> list[str]:
        """The recorded flags and variables that now have another value."""
        names = [
            name for name, value in server.variables.items() if options.variables.get(name) != value
        ]
        now = [harmless_part(argument)[0] for argument in options.arguments]
        for argument in server.arguments:
            if list(argument.words) not in now:
                names.append(argument.flag)
        return names
