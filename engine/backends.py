"""The engines that specview can launch. To add one, write its class and list it in BACKENDS.

Each imports its engine late, so that a run pays only for its own.
"""

from abc import ABC, abstractmethod

from specview.engine.feed import Feed
from specview.engine.methods import METHODS
from specview.engine.preflight.problem import Problem
from specview.engine.source import EngineOptions, Source
from specview.sessions.errors import SpecviewError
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


# The first that is installed is the default.
BACKENDS: dict[str, Backend] = {backend.name: backend for backend in (Vllm(), Builtin())}


def create_source(options: EngineOptions, feed: Feed) -> Source:
    return BACKENDS[options.engine].create(options, feed)
