"""The `specview` command. It imports only the subcommand that runs, to start quickly."""

import argparse
import gc
import importlib
import io
import os
import sys
from collections.abc import Collection, Sequence
from types import ModuleType
from typing import Any, NoReturn

from specview.inspector.cli.imports import collector_paused
from specview.sessions import __version__
from specview.sessions.errors import INTERRUPTED, SpecviewError, UsageError

COMMANDS = {
    "run": "watch a drafter live, on vLLM or the built-in engine",
    "sweep": "measure speed and latency against a no-drafter baseline, at your load",
    "attach": "watch servers that already run, through /metrics or the probe",
    "probe": "write the plugin that lets `attach` see every token of a server",
    "replay": "play a recording, or browse the saved ones",
    "compare": "put recordings or segments side by side",
    "report": "print the figures and findings of a recording, log, /metrics dump or benchmark",
    "advise": "pick the best k from recordings or `vllm bench serve` results",
    "whatif": "try another drafter or k on a recording, with no server",
    "audit": "test whether the target alone could have written a recording's answers",
    "export": "write a recording as HTML, SVG, CSV, JSON, an asciicast or Markdown",
    "learn": "take a ten-minute tour of speculative decoding",
    "doctor": "check vLLM, ROCm and the GPUs",
    "completion": "print a shell completion script",
}
_LAUNCHING = ("run", "sweep")


class _CommandParser(argparse.ArgumentParser):
    """A parser that raises UsageError and takes no abbreviations, which a new flag could break."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        raise UsageError(message, f"See `{self.prog} --help`.")


def build_parser(loaded: Collection[str] = COMMANDS) -> argparse.ArgumentParser:
    """The whole parser. Only the `loaded` subcommands are imported and get their arguments."""
    parser = _CommandParser(
        prog="specview",
        description="See what speculative decoding accepts and rejects, and whether it pays. "
        "With no command, opens the start screen.",
    )
    parser.set_defaults(build_parser=build_parser)  # for the completion scripts
    parser.add_argument("--version", action="store_true", help="print the version and exit")
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND")
    for name, summary in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        if name in loaded:
            _add_arguments(subparser, name)
    return parser


def parse(argv: Sequence[str]) -> argparse.Namespace:
    if argv and argv[0] == "audit" and "--" in argv:
        end = argv.index("--")
        args = parse(argv[:end])
        args.vllm_args = list(argv[end + 1 :])
        return args
    if not argv or argv[0] not in _LAUNCHING:
        return build_parser(argv[:1]).parse_args(argv)
    from specview.inspector.cli.explicit_options import parse_launch

    parser = _CommandParser(prog=f"specview {argv[0]}", description=COMMANDS[argv[0]])
    parser.set_defaults(command=argv[0], version=False)
    _add_arguments(parser, argv[0])
    return parse_launch(parser, argv[1:])


def _add_arguments(parser: argparse.ArgumentParser, command: str) -> None:
    if command in _LAUNCHING:
        from specview.inspector.cli.commands import options

        if command == "run":
            options.add_run_arguments(parser)
        else:
            options.add_sweep_arguments(parser)
    else:
        _module_of(command).add_arguments(parser)


def favour_latency() -> None:
    """Keeps a key's repaint prompt (benchmarks/app_load.py). Call before Textual is imported."""
    # Young collections stay short, and a full one, which stalls the screen, comes once in minutes.
    gc.set_threshold(2000, 1, 500)
    # Keys and repaints each pass through a thread, which waits this long for the GIL.
    sys.setswitchinterval(0.001)
    # The least time between two repaints. Nothing is painted unless it has changed.
    os.environ.setdefault("TEXTUAL_FPS", "240")


def main(argv: Sequence[str] | None = None) -> int:
    favour_latency()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")  # an ASCII locale must not crash us
    try:
        status = _run(sys.argv[1:] if argv is None else argv)
        sys.stdout.flush()
    except SpecviewError as error:
        return _fail(error)
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:  # as under `| head`; keeps Python from complaining at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        return _fail(SpecviewError(str(error), "Check the disk's space and the permissions."))
    return status


def _fail(error: SpecviewError) -> int:
    from specview.inspector.terminal.streams import tell

    tell(error)
    return error.exit_status


def _run(argv: Sequence[str]) -> int:
    with collector_paused():
        args = parse(argv)
    if args.version:
        print("specview", __version__)
        return 0
    with collector_paused():
        command = _module_of(args.command or "start")
    result: int | list[str] = command.run(args)  # the start screen ends in another command
    return result if isinstance(result, int) else _run(result)


def _module_of(command: str) -> ModuleType:
    return importlib.import_module(f"specview.inspector.cli.commands.{command}")
