"""The engines that specview can launch. To add one, write its class and list it in BACKENDS.

Each imports its engine late, so that a run pays only for its own.
"""

import difflib
import re
from abc import ABC, abstractmethod

from specview.engine.feed import Feed
from specview.engine.methods import METHODS, method_named
from specview.engine.preflight.problem import Problem
from specview.engine.source import EngineOptions, Source
from specview.sessions.errors import SpecviewError, UsageError
from specview.sessions.settings import Drafting


class Backend(ABC):
    name: str  # as --engine takes it, and as its recordings give it
    title: str
    stages: tuple[str, ...] = ("start",)  # of a start, in order
    methods: tuple[str, ...] | None = None  # None: any, also those that METHODS lacks
    serves = False  # it is a server that people deploy on GPUs, and takes the arguments after --

    @abstractmethod
    def create(self, options: EngineOptions, feed: Feed) -> Source:
        """Not yet started."""

    @abstractmethod
    def require(self, program: str | None = None) -> None:
        """Raises if it is not installed. Starts no process."""

    def version(self) -> str:
        """Of the installed engine; empty where it is not known. May take a second."""
        return ""

    def check(self, options: EngineOptions) -> list[Problem]:
        """What stands against a launch, the certain problems first."""
        return []

    def settle(self, drafting: Drafting, model: str) -> Drafting:
        """The setting as the engine will report it."""
        return drafting

    def deploy_command(self, options: EngineOptions) -> str:
        """For a shell. What was measured on an engine that serves nothing is deployed on vLLM."""
        from specview.engine.vllm.command import deploy_command

        return deploy_command(options)

    def has(self, method: str | None) -> bool:
        return self.methods is None or method in self.methods

    def check_drafting(self, drafting: Drafting) -> None:
        """Refuses a method that it does not have, or a drafter that the method cannot take."""
        name = drafting.method or ""
        if name not in METHODS and not (self.has(name) and re.fullmatch(r"\w+", name, re.ASCII)):
            close = difflib.get_close_matches(name, METHODS, 1)
            advice = f"Did you mean {close[0]}?" if close else f"Use one of {', '.join(METHODS)}."
            raise UsageError(f"Unknown method '{name}'.", advice)
        if not self.has(name):
            raise UsageError(
                f"The {self.title} has {', '.join(self.methods or ())}. The others need vLLM.",
                f"{name} needs vLLM on PATH, or --vllm PATH. Or pick one of those methods.",
            )
        method = method_named(name)
        if method.lacks_drafter(drafting.drafter):
            message = f"{name} needs a drafter: a hub id or a folder."
            raise UsageError(message, "Name it with --drafter ID.")
        if method.drafter == "never" and drafting.drafter:
            raise UsageError(f"{name} takes no drafter.", "Leave it out, or pick another method.")

    def infer(self, options: EngineOptions) -> Drafting:
        """Fills in a method or k that is None. May read config files, from the hub too."""
        from specview.engine.preflight.inference import infer

        return infer(options, own_layers=self.has("mtp"))

    def missing(self) -> SpecviewError | None:
        try:
            self.require()
        except SpecviewError as error:
            return error
        return None


class Vllm(Backend):
    name = "vllm"
    title = "vLLM"
    stages = ("start", "download", "load", "compile", "capture")
    serves = True

    def create(self, options: EngineOptions, feed: Feed) -> Source:
        from specview.engine.vllm.source import VllmSource

        return VllmSource(options, feed)

    def require(self, program: str | None = None) -> None:
        from specview.engine.vllm.program import find_vllm

        find_vllm(program)

    def version(self) -> str:
        """A wrapper is not run for it, since that might start a container."""
        from specview.engine.vllm.program import find_vllm, vllm_python
        from specview.engine.vllm.releases import examine

        program = find_vllm(None)
        return examine(program).version if vllm_python(program) else ""

    def check(self, options: EngineOptions) -> list[Problem]:
        from specview.engine.vllm.checks import check

        return check(options)


class Builtin(Backend):
    name = "torch"
    title = "built-in engine"
    stages = ("start", "download", "load")
    methods = tuple(name for name, method in METHODS.items() if method.builtin)

    def create(self, options: EngineOptions, feed: Feed) -> Source:
        from specview.engine.builtin.source import BuiltinSource

        return BuiltinSource(options, feed)

    def require(self, program: str | None = None) -> None:
        from specview.engine.builtin.defaults import require_torch

        require_torch()

    def settle(self, drafting: Drafting, model: str) -> Drafting:
        from specview.engine.builtin.drafting import settle

        return settle(drafting, model)


# In order of preference.
BACKENDS: dict[str, Backend] = {backend.name: backend for backend in (Vllm(), Builtin())}


def default_backend() -> Backend:
    """With none installed it is ours, whose refusal says what to install."""
    return next((one for one in BACKENDS.values() if not one.missing()), BACKENDS[Builtin.name])


def create_source(options: EngineOptions, feed: Feed) -> Source:
    return BACKENDS[options.engine].create(options, feed)
