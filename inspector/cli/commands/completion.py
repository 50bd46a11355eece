"""specview completion: prints a completion script for a shell."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=("bash", "zsh", "tcsh", "fish"), help="your shell")
    parser.epilog = 'For bash, put this in ~/.bashrc: eval "$(specview completion bash)"'


def run(args: argparse.Namespace) -> int:
    import shtab

    parser = args.build_parser()
    _complete_files(parser, shtab.FILE)
    print(shtab.complete(parser, shell=args.shell))
    return 0


def _complete_files(parser: argparse.ArgumentParser, files: object) -> None:
    """Tells shtab which arguments are file names, going by their metavars."""
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for subparser in action.choices.values():
                _complete_files(subparser, files)
        elif str(action.metavar).startswith(("FILE", "PATH", "OUT")):
            vars(action)["complete"] = files
