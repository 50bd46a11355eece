"""The engines that specview can launch. To add one, give it a row in BACKENDS."""

import difflib
import pkgutil
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from specview.engine.builtin.defaults import require_torch
from specview.engine.builtin.drafting import settle
from specview.engine.drafters.methods import METHODS, method_named
from specview.engine.live.feed import Feed
from specview.engine.live.source import EngineOptions, Source
from specview.engine.vllm import command
from specview.engine.vllm.installation import find_vllm, installed_version
from specview.sessions.errors import Problem, SpecviewError, UsageError
from specview.sessions.model.settings import Drafting


def _lazily(name: str) -> Callable[..., Any]:
    """A function that is imported on its first call, so that unused engines cost no start-up."""
    return lambda *arguments: pkgutil.resolve_name(f"specview.engine.{name}")(*arguments)


_AGAINST_SCHEDULE = _lazily("vllm.checks:against_schedule")


@dataclass
class Backend:
    """An engine that can be launched: how to create it, and what it supports."""

    name: str  # as --engine takes it, and as its recordings give it
    title: str
    create: Callable[[EngineOptions, Feed], Source]
    require: Callable[[str | None], object]  # given --vllm, raises if the engine is not installed
    stages: tuple[str, ...] = ("start",)  # of a start, in order
    methods: tuple[str, ...] | None = None  # None: any, also those that METHODS lacks
    serves: bool = False  # it is a production server, and takes the arguments after --
    version: Callable[[], str] = lambda: ""
    check: Callable[[EngineOptions], list[Problem]] = lambda options: []
    # The reason not to recommend a schedule of k by batch size; empty if there is none.
    against_schedule: Callable[[EngineOptions], str] = _AGAINST_SCHEDULE
    # Adds to a setting the drafter that is stored inside the model's folder, if there is one.
    find_drafter: Callable[[str, Drafting], Drafting] = lambda model, drafting: drafting
    # Turns a requested setting into the one that the engine will report for this model.
    settle: Callable[[Drafting, str], Drafting] = lambda drafting, model: drafting
    # A setting is always deployed on vLLM, even if it was measured on the built-in engine.
    deploy_command: Callable[[EngineOptions], str] = command.deploy_command

    def has(self, method: str | None) -> bool:
        return self.methods is None or method in self.methods

    def missing(self) -> SpecviewError | None:
        """The error that says how to install this engine, or None if it is installed."""
        try:
            self.require(None)
        except SpecviewError as error:
            return error
        return None

    def require_for(self, options: EngineOptions) -> None:
        """Raises if the engine is not installed. Behind a launcher, that cannot be checked."""
        if not options.launcher:
            self.require(options.vllm)

    def infer(self, options: EngineOptions) -> Drafting:
        """Fills in a method or k that is None. May read config files, from the hub too."""
        from specview.engine.preflight.inference import infer

        return infer(options, own_layers=self.serves)

    def vet(self, options: EngineOptions, force: bool) -> list[Problem]:
        """Runs the pre-flight checks. Raises a problem that is certain to stop the launch."""
        problems = self.check(options)
        for problem in problems:
            if problem.certain and not force:
                next_step = f"{problem.next_step} To launch anyway, add --force."
                raise SpecviewError(problem.message, next_step)
        return problems

    def check_drafting(self, drafting: Drafting) -> None:
        """Refuses a method that this engine lacks, or a drafter that the method cannot take."""
        name = drafting.method or ""
        passes_through = self.has(name) and re.fullmatch(r"\w+", name, re.ASCII)
        if name not in METHODS and not passes_through:
            close = difflib.get_close_matches(name, METHODS, 1)
            advice = f"Did you mean {close[0]}?" if close else f"Use one of {', '.join(METHODS)}."
            raise UsageError(f"Unknown method '{name}'.", advice)
        if not self.has(name):
            raise UsageError(
                f"{name} needs vLLM. The {self.title} has {', '.join(self.methods or ())}.",
                "Put vLLM on PATH, or give --vllm PATH. Or pick one of those methods.",
            )
        method = method_named(name)
        if method.lacks_drafter(drafting):
            message = f"{name} needs a drafter: a hub id or a folder."
            raise UsageError(message, "Name it with --drafter ID.")
        if method.drafter == "never" and drafting.drafter:
            raise UsageError(f"{name} takes no drafter.", "Leave it out, or pick another method.")


VLLM = Backend(
    "vllm",
    "vLLM",
    create=_lazily("vllm.source:VllmSource"),
    require=find_vllm,
    stages=("start", "download", "load", "compile", "capture"),
    serves=True,
    version=installed_version,
    check=_lazily("vllm.checks:check"),
    find_drafter=_lazily("preflight.inference:with_subfolder"),
)
BUILTIN = Backend(
    "torch",
    "built-in engine",
    create=_lazily("builtin.source:BuiltinSource"),
    require=lambda program: require_torch(),
    stages=("start", "download", "load"),
    methods=tuple(name for name, method in METHODS.items() if method.builtin),
    settle=settle,
)
BACKENDS = {backend.name: backend for backend in (VLLM, BUILTIN)}  # in order of preference


def default_backend() -> Backend:
    """The first installed engine. With none, the built-in one, whose error says what to install."""
    for backend in BACKENDS.values():
        if not backend.missing():
            return backend
    return BUILTIN


def create_source(options: EngineOptions, feed: Feed) -> Source:
    """Creates the source for these options, without starting it."""
    return BACKENDS[options.engine].create(options, feed)
