"""Lists what the user docs let a program depend on, a promise to a line.

At a release, `python -m tests.released.surface` adds that release's promises to promises/. A Python
name that the docs do not show is no promise, and may change freely.
"""

import argparse
import importlib
import json
import os
import pkgutil
import tempfile
from pathlib import Path

from textual.binding import Binding

import specview.inspector
from specview.inspector.cli.main import build_parser
from specview.inspector.screens.app import SpecviewApp
from specview.sessions import load
from specview.sessions.errors import SpecviewError
from tests.engine.vllm.fake.options import fake_options
from tests.support.cli import specview as command
from tests.support.vllm_files import bench_result, falling, windows_log

HERE = Path(__file__).parent
SWEEP = HERE / "fixtures" / "sweep.jsonl.gz"
SCREENS = ("Live", "Replay", "Compare", "Breakdown", "Learn", "Start", "Sweep", "Browser")
# A live sweep fills these only under some timings.
TIMING_DEPENDENT = ("sweep: findings.", "sweep: settings.losses.", "sweep: decisions.leader.")
# Their keys are the user's or the machine's, not ours.
OPEN_OBJECTS = {"env", "versions", "categories", "options", "variables", "vllm", "gpus"}


def flags(_folder):
    commands = next(a for a in build_parser()._actions if isinstance(a, argparse._SubParsersAction))
    for name, parser in commands.choices.items():
        for action in parser._actions:
            value = "" if action.nargs == 0 else " VALUE"
            for flag in action.option_strings or [action.dest.upper()]:
                yield f"{name} {flag}{value if action.option_strings else ''}"
                yield from (f"{name} {flag} {choice}" for choice in action.choices or ())


def keys(_folder):
    classes = {}
    for module in pkgutil.walk_packages(specview.inspector.__path__, "specview.inspector."):
        if not module.name.endswith("__main__"):
            classes |= vars(importlib.import_module(module.name))
    for name in SCREENS:
        for owner in (*classes[f"{name}Screen"].__mro__, SpecviewApp):
            if owner.__module__.startswith("specview"):
                for binding in Binding.make_bindings(vars(owner).get("BINDINGS", [])):
                    yield f"{name} {binding.key}"


def json_keys(folder):
    (log := folder / "vllm.log").write_text(windows_log([(500, falling(0.7, 3))] * 3))
    (base := folder / "base.json").write_text(bench_result(1000))
    (drafted := folder / "k3.json").write_text(bench_result(1500, falling(0.7, 3)))
    fake = fake_options(folder, step_seconds=0.006)
    sweep = ["sweep", fake.model, "--vllm", fake.vllm, "--method", "eagle3=drafter", "-k", "3"]
    sweep += [
        "--prompt",
        "Hello",
        "--max-tokens",
        "40",
        "--check-output",
        "--launches",
        "1",
        "--json",
    ]
    commands = {
        "report": ["report", "tour", "--json"],
        "report of a sweep": ["report", SWEEP, "--json"],
        "report of a log": ["report", log, "--json"],
        "advise": ["advise", SWEEP, "--json"],
        "advise on benchmarks": ["advise", base, drafted, "--json"],
        "compare": ["compare", "code-edit", "--json"],
        "export": ["export", "sampled", "--format", "json"],
        "doctor": ["doctor", "--vllm", fake.vllm, "--json"],
        "dry run": [*sweep, "--dry-run"],
        "sweep": sweep,
    }
    for name, arguments in commands.items():
        printed = command(*arguments, env=os.environ | fake.env).stdout
        found = (f"{name}: {path}" for path in paths(json.loads(printed)))
        yield from (key for key in found if not key.startswith(TIMING_DEPENDENT))
    header = command("export", "sampled", "--format", "csv").stdout.lstrip("\ufeff").splitlines()[0]
    yield from (f"csv: {at} {column}" for at, column in enumerate(header.split(",")))


def python_names(folder):
    run = load("tour")
    tables = {name: getattr(run, name) for name in ("segments", "requests", "findings", "summary")}
    tables |= {name: getattr(run, name) for name in ("kind", "warnings")}
    tables |= {"rounds()": list(run.rounds()), "tokens()": list(run.tokens())}
    tables["advice()"] = load(SWEEP).advice()
    for by in ("prompt", "category", "position", "context", "thinking", "code"):
        tables[f"breakdown({by})"] = run.breakdown(by)
    yield from (f"load: {path}" for path in paths(tables))
    try:
        load(folder / "no-such-file")
    except SpecviewError as error:
        for attribute in ("message", "next_step"):
            if hasattr(error, attribute):
                yield f"SpecviewError.{attribute}"


def paths(value, above=""):
    if isinstance(value, dict):
        for key, inner in value.items():
            yield f"{above}{key}"
            if key not in OPEN_OBJECTS:
                yield from paths(inner, f"{above}{key}.")
    elif isinstance(value, list):
        for inner in value:
            yield from paths(inner, above)


KINDS = (flags, keys, json_keys, python_names)


def promised(kind):
    path = HERE / "promises" / f"{kind.__name__}.txt"
    return path, set(path.read_text().splitlines())


if __name__ == "__main__":
    for kind in KINDS:
        path, earlier = promised(kind)
        with tempfile.TemporaryDirectory() as folder:
            os.environ["SPECVIEW_DATA_DIR"] = folder
            path.write_text("\n".join(sorted(earlier | set(kind(Path(folder))))) + "\n")
