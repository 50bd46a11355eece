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


def _late(name: str) -> Callable[..., Any]:
    """Imported when it is called, so that a command pays only for the engine that it uses."""
    return lambda *arguments: pkgutil.resolve_name(f"specview.engine.{name}")(*arguments)


_AGAINST_SCHEDULE = _late("vllm.checks:against_schedule")


@dataclass
class Backend:
    name: str  # as --engine takes it, and as its recordings give it
    title: str
    create: Callable[[EngineOptions, Feed], Source]
    require: Callable[[str | None], object]  # given --vllm, raises if the engine is not installed
    stages: tuple[str, ...] = ("start",)  # of a start, in order
    methods: tuple[str, ...] | None = None  # None: any, also those that METHODS lacks
    serves: bool = False  # people deploy it, on GPUs, and it takes the arguments after --
    version: Callable[[], str] = lambda: ""
    check: Callable[[EngineOptions], list[Problem]] = lambda options: []
    # Why a schedule of k by batch size must not be recommended; empty where it may be.
    against_schedule: Callable[[EngineOptions], str] = _AGAINST_SCHEDULE
    # A model and a setting give the setting with the drafter that the model carries, if any.
    find_drafter: Callable[[str, Drafting], Drafting] = lambda model, drafting: drafting
    # A setting and a model give the setting that the engine will report.
    settle: Callable[[Drafting, str], Drafting] = lambda drafting, model: drafting
    # What was measured on an engine that serves nothing is deployed on vLLM.
    deploy_command: Callable[[EngineOptions], str] = command.deploy_command

    def has(self, method: str | None) -> bool:
        return self.methods is None or method in self.methods

    def missing(self) -> SpecviewError | None:
        try:
            self.require(None)
        except SpecviewError as error:
            return error
        return None

    def require_for(self, options: EngineOptions) -> None:
        """What lies behind a launcher shows only once it is started."""
        if not options.launcher:
            self.require(options.vllm)

    def infer(self, options: EngineOptions) -> Drafting:
        """Fills in a method or k that is None. May read config files, from the hub too."""
        from specview.engine.preflight.config import infer

        return infer(options, own_layers=self.serves)

    def vet(self, options: EngineOptions, force: bool) -> list[Problem]:
        """Raises what is certain to fail, and returns the rest."""
        problems = self.check(options)
        for problem in problems:
            if problem.certain and not force:
                next_step = f"{problem.next_step} To launch anyway, add --force."
                raise SpecviewError(problem.message, next_step)
        return problems

    def check_drafting(self, drafting: Drafting) -> None:
        """Refuses a method that it does not have, or a drafter that the method cannot take."""
        name = drafting.method or ""
        if name not in METHODS and not (self.has(name) and re.fullmatch(r"\w+", name, re.ASCII)):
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
    create=_late("vllm.source:VllmSource"),
    require=find_vllm,
    stages=("start", "download", "load", "compile", "capture"),
    serves=True,
    version=installed_version,
    check=_late("vllm.checks:check"),
    find_drafter=_late("preflight.config:with_subfolder"),
)
BUILTIN = Backend(
    "torch",
    "built-in engine",
    create=_late("builtin.source:BuiltinSource"),
    require=lambda program: require_torch(),
    stages=("start", "download", "load"),
    methods=tuple(name for name, method in METHODS.items() if method.builtin),
    settle=settle,
)
BACKENDS = {backend.name: backend for backend in (VLLM, BUILTIN)}  # in order of preference


def default_backend() -> Backend:
    """With none installed it is ours, whose refusal says what to install."""
    return next((backend for backend in BACKENDS.values() if not backend.missing()), BUILTIN)


def create_source(options: EngineOptions, feed: Feed) -> Source:
    """Not yet started."""
    return BACKENDS[options.engine].create(options, feed)
