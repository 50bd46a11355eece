"""A recorded server, launched again under the options that were typed."""

import argparse
import os
import re
from dataclasses import replace

from specview.engine.backends import BUILTIN, VLLM
from specview.engine.drafters import bundled
from specview.engine.live.source import EngineOptions
from specview.engine.vllm.container import variables_of
from specview.engine.vllm.recorded_launch import RecordedLaunch
from specview.engine.vllm_arguments import VllmArguments
from specview.inspector.cli.explicit_options import ExplicitOptions
from specview.inspector.terminal.streams import warn
from specview.sessions.acceptance.configuration import runs_on_transformers
from specview.sessions.inputs.prompts import holds_recording
from specview.sessions.model.session import Launch
from specview.sessions.store.examples import recording_named
from specview.sessions.text.escapes import one_line
from specview.sessions.text.figures import joined


def prompts_choose_the_model(args: argparse.Namespace) -> bool:
    """Whether --prompts is a recording, and no other option names a model."""
    drafters = [args.drafter, *(text.partition("=")[2] for text in args.method)]
    if args.model or bundled.NAME in drafters or args.given.vllm.has("--config"):
        return False
    if not args.prompts or args.prompt_field:
        return False
    return holds_recording(recording_named(args.prompts), args.encoding)


class RecordedServer:
    """Puts the model, engine, flags and variables of a recorded launch under the typed ones."""

    def __init__(
        self,
        args: argparse.Namespace,
        typed: ExplicitOptions,
        launch: Launch,
        server: RecordedLaunch,
    ) -> None:
        self._args = args
        self._typed = typed
        self._launch = launch
        self._server = server

    def fill_in(self) -> None:
        """Sets the model, engine, flags and dtype in `args`, where they were not typed.

        It leaves `args.model` empty if there is none that may be taken.
        """
        args, typed, server = self._args, self._typed, self._server
        args.model = args.model or typed.vllm.value("--model") or server.model
        wants_vllm = args.vllm or args.launcher or typed.wrapper or args.given.vllm.words
        was_builtin = self._launch.started.engine == BUILTIN.name
        args.engine = args.engine or (BUILTIN if was_builtin and not wants_vllm else VLLM).name
        ready = self._launch.ready
        if args.engine == VLLM.name:
            args.given = replace(
                typed, vllm=self.arguments_over(server), variables=self.variables_over(server)
            )
        elif ready and runs_on_transformers(self._launch):
            args.dtype = args.dtype or ready.details.get("dtype")
        if was_builtin:
            server.has_flags = True  # it has none to lack

    def arguments_over(self, server: RecordedLaunch) -> VllmArguments:
        return self._typed.vllm.over(server.arguments.without(*self._typed.overruled))

    def variables_over(self, server: RecordedLaunch) -> dict[str, str]:
        """The user's own environment also wins over the file. For a container, that is its -e."""
        wrapper = self._typed.wrapper
        if wrapper and wrapper.image:
            own = variables_of(wrapper)
            recorded = {name: value for name, value in server.variables.items() if name not in own}
            return recorded | self._typed.variables
        recorded = {name: os.environ.get(name, value) for name, value in server.variables.items()}
        return recorded | self._typed.variables

    def notes(self, options: EngineOptions, *not_needed: str) -> list[str]:
        """Says what the launch lacks of the recorded one."""
        if self._typed.vllm.words:
            self._server.has_flags = True  # the user has given what the file lacks
        return list(self._server.notes({*self._given(options), *not_needed}))

    def ask_for_secrets(self, options: EngineOptions) -> None:
        given = self._given(options)
        if not (self._args.dry_run or self._args.force):
            self._server.require_secrets(given)
        elif missing := self._server.missing_secrets(given):
            warn(one_line(f"The recorded server had a secret in {joined(missing)}.", 500))

    def _given(self, options: EngineOptions) -> set[str]:
        """The names of the options, flags and variables that the launch has."""
        given = {*self._typed.options, *options.variables}
        given.update(argument.flag for argument in self._typed.vllm)
        if options.launcher:
            given.update(["--launcher", *re.findall(r"\w+", options.launcher)])
        return given
