"""Bare `specview`: the start screen, which ends in another command."""

import argparse
import sys

from specview.engine.backends import default_backend
from specview.inspector.cli.imports import collector_paused
from specview.inspector.screens.start.menu import (
    Setup,
    command_line,
    found,
    installed_engines,
    prompt_offers,
)
from specview.inspector.terminal.capabilities import is_interactive
from specview.sessions.text.escapes import printable


def run(args: argparse.Namespace) -> int | list[str]:
    """Returns an exit status, or the arguments of the command that the user chose."""
    if not is_interactive():
        print(printable(_without_a_terminal()))
        return 0
    with collector_paused():
        from specview.inspector.screens.app import show
        from specview.inspector.screens.start.screen import StartScreen

    argv = show(StartScreen())
    if not isinstance(argv, list):
        return 0
    print(printable(f"$ {command_line(argv)}"), file=sys.stderr)
    return argv


def _without_a_terminal() -> str:
    engines = installed_engines()
    things = ", ".join(words for _, words in found(engines))
    lines = [f"Found: {things}."]
    if error := default_backend().missing():
        lines += [error.message, error.next_step]
    commands = [
        ("Check vLLM, ROCm and the GPUs", ["doctor"]),
        ("In a terminal: play a bundled recording", ["replay", "tour"]),
        ("In a terminal: take the tour", ["learn"]),
        ("See every command", ["--help"]),
    ]
    if engines:
        one_liner = next(offer for offer in prompt_offers() if "\n" not in offer.body)
        argv = [*Setup(engines[0]).argv, "--headless", *one_liner.argv]
        commands.insert(0, ("Run real speculative decoding", argv))
    for purpose, argv in commands:
        lines += ["", f"# {purpose}", command_line(argv)]
    return "\n".join(lines)
