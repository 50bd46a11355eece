import ast
import graphlib
import re
import subprocess
import sys
import tomllib
from collections import defaultdict
from itertools import takewhile
from pathlib import Path

import pytest

from tests.engine.vllm.fake.options import fake_options
from tests.support.terminal import Terminal

ROOT = Path(__file__).parents[1]
FORBIDDEN = {
    "sessions": (
        "specview.engine",
        "specview.inspector",
        "textual",
        "torch",
        "transformers",
        "vllm",
    ),
    "engine": ("specview.inspector", "textual"),
    "inspector": ("torch", "transformers", "vllm"),
}
# Imported only inside vLLM's environment, or only where the vendor's library is already there.
FOREIGN = {"vllm", "amdsmi", "pynvml"}


def imports_of(folder):
    for path in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from ((path, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield from ((path, f"{node.module}.{alias.name}") for alias in node.names)


@pytest.mark.parametrize("folder", FORBIDDEN)
def test_each_folder_keeps_to_its_imports(folder):
    found = list(imports_of(folder))
    banned = tuple(f"{name}." for name in (*FORBIDDEN[folder], "tests", "benchmarks"))
    assert found
    assert [(path, name) for path, name in found if f"{name}.".startswith(banned)] == []


def test_no_files_or_folders_import_each_other_in_a_circle():
    """Late imports count too. An import is an edge between the two neighbours where paths part."""
    needs = defaultdict(set)
    for folder in FORBIDDEN:
        for path, name in imports_of(folder):
            importer = ("specview", *path.relative_to(ROOT).with_suffix("").parts)
            imported = tuple(name.split("."))
            pairs = zip(importer, imported, strict=False)
            depth = len(list(takewhile(lambda pair: pair[0] == pair[1], pairs))) + 1
            needs[importer[:depth]].add(imported[:depth])
    assert ("specview", "sessions") in needs["specview", "engine"]
    graphlib.TopologicalSorter(needs).prepare()


def test_only_the_probe_imports_vllm():
    paths = {path for path, name in imports_of("engine") if name.split(".")[0] == "vllm"}
    assert paths and [path for path in paths if "probe" not in path.parts] == []


def test_every_import_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    requirements = project["dependencies"] + extras["torch"] + extras["parquet"]
    declared = {re.split(r"[<>=\[]", line)[0].replace("-", "_") for line in requirements}
    declared = {"yaml" if name == "pyyaml" else name for name in declared}
    imported = {name.split(".")[0] for folder in FORBIDDEN for _, name in imports_of(folder)}
    assert imported - sys.stdlib_module_names - declared - FOREIGN == {"specview"}


@pytest.mark.parametrize("argv", [[], ["run"], ["sweep"], ["replay"], ["attach"], ["doctor"]])
def test_reading_the_command_line_imports_nothing_heavy(argv):
    code = "import sys; from specview.inspector.cli.main import build_parser;"
    code += f"build_parser({argv}); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"textual", "plotext", "torch", "httpx", "aiohttp", "huggingface_hub"} & set(loaded)


# Ends the process as the app paints its first frame, and writes down what it had imported.
UNTIL_THE_FIRST_FRAME = """
import os, sys
from pathlib import Path
from specview.inspector.cli.main import main
from specview.inspector.screens.app import SpecviewApp

def list_modules(app):
    if len(app.screen_stack) > 1 and app.screen.is_mounted:
        Path(os.environ["MODULES"]).write_text(" ".join(sys.modules))
        os._exit(0)

SpecviewApp.post_display_hook = list_modules
main()
"""
NOT_FOR_A_FIRST_FRAME = {
    "torch",
    "markdown_it",
    "tomllib",
    "importlib.metadata",
    "specview.sessions.whatif",
    "specview.sessions.report.document",
    "specview.inspector.screens.breakdown",
    "specview.inspector.screens.picker",
    "specview.inspector.screens.sweep",
}


def modules_at_the_first_frame(folder, *argv, env=None):
    listed = folder / "modules"
    program = [sys.executable, "-c", UNTIL_THE_FIRST_FRAME]
    with Terminal(*argv, program=program, env={"MODULES": str(listed), **(env or {})}) as terminal:
        assert terminal.wait_for_exit() == 0
    return set(listed.read_text().split())


@pytest.mark.parametrize("argv", [[], ["replay", "tour"]])
def test_a_first_frame_waits_for_nothing_that_it_does_not_show(argv, tmp_path):
    loaded = modules_at_the_first_frame(tmp_path, *argv)
    assert not loaded & {*NOT_FOR_A_FIRST_FRAME, "aiohttp", "specview.engine.vllm.source"}


def test_the_first_frame_of_a_run_waits_for_no_findings_or_speedups(tmp_path):
    fake = fake_options(tmp_path)
    argv = ["run", fake.model, "--vllm", fake.vllm, "--method", "ngram", "-k", "3"]
    loaded = modules_at_the_first_frame(tmp_path, *argv, env=fake.env)
    assert "specview.inspector.screens.watching.live" in loaded
    judges = {"specview.sessions.findings", "specview.sessions.speed.decision"}
    assert not loaded & (NOT_FOR_A_FIRST_FRAME | judges)


def test_no_two_classes_share_a_name():
    homes = defaultdict(list)
    for folder in FORBIDDEN:
        for path in (ROOT / folder).rglob("*.py"):
            for node in ast.parse(path.read_text()).body:
                if isinstance(node, ast.ClassDef):
                    homes[node.name.lstrip("_")].append(path)
    assert homes
    assert {name: paths for name, paths in homes.items() if len(paths) > 1} == {}
