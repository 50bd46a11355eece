"""`specview run --prompts RECORDING` with no model: the recording fills in its server."""

import argparse
import json
from dataclasses import replace

from msgspec import structs

from specview.engine.conductor import RunPlan
from specview.engine.drafters import bundled
from specview.engine.live.source import EngineOptions
from specview.engine.sweep.from_recording import recorded_sweep
from specview.engine.vllm.recorded_launch import FOR_CLIENTS
from specview.engine.vllm_arguments import K_KEY
from specview.inspector.cli.commands.file_server import RecordedServer, prompts_choose_the_model
from specview.inspector.cli.commands.plan import chooses_a_drafter
from specview.inspector.terminal.streams import say, warn
from specview.sessions.errors import UsageError
from specview.sessions.inputs.prompts import read_recording
from specview.sessions.model.settings import Drafting
from specview.sessions.store.examples import recording_named


def run_file(args: argparse.Namespace) -> "RunFile | None":
    return RunFile(args) if prompts_choose_the_model(args) else None


class RunFile:
    """Reads the recording, and puts its model, flags and drafter under the typed options."""

    def __init__(self, args: argparse.Namespace) -> None:
        path = recording_named(args.prompts)
        session = read_recording(path, args.encoding, warn)
        if not session.launches:
            raise UsageError(f"{path} holds no launch.", "Name a model.")
        recorded = recorded_sweep(session)
        self._server = RecordedServer(args, args.given, recorded.launch, recorded.server)
        self._server.fill_in()
        if not args.model:
            raise UsageError(
                f"{path} names no model that may be taken from a file.",
                "Name it, as in `specview run MODEL --prompts FILE`.",
            )
        say(f"The model and its flags are those of {path}. Name a model to take only its requests.")
        args.recording, args.prompts = (path, session), None
        self._drafting = recorded.server.drafting
        races_the_bundled = args.race and bundled.drafts_for(args.model)
        if not (races_the_bundled or chooses_a_drafter(args)):
            _fill_in_drafting(args, self._drafting)

    def with_recorded_keys(self, plan: RunPlan) -> RunPlan:
        """Gives the recorded drafter its further speculative keys, unless some were typed."""
        assert plan.options
        recorded = self._drafting
        choices = []
        for choice in plan.choices:
            drafter = (choice.method, choice.drafter)
            if recorded and drafter == (recorded.method, recorded.drafter) and not choice.options:
                choice = structs.replace(choice, options=recorded.options)
            choices.append(choice)
        return replace(plan, choices=choices, options=replace(plan.options, drafting=choices[0]))

    def account(self, options: EngineOptions) -> None:
        """Says how the launch differs from the recorded one, and asks for its secrets."""
        warn(*self._server.notes(options, *FOR_CLIENTS))  # nothing is deployed after a run
        self._server.ask_for_secrets(options)


def _fill_in_drafting(args: argparse.Namespace, drafting: Drafting | None) -> None:
    if drafting and drafting.k:
        config = {"method": drafting.method, "model": drafting.drafter, K_KEY: drafting.k}
        args.speculative_config = json.dumps(config | drafting.options)
