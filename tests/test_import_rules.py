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


def test_no_two_classes_share_a_name():
    homes = defaultdict(list)
    for folder in FORBIDDEN:
        for path in (ROOT / folder).rglob("*.py"):
            for node in ast.parse(path.read_text()).body:
                if isinstance(node, ast.ClassDef):
                    homes[node.name.lstrip("_")].append(path)
    assert homes
    assert {name: paths for name, paths in homes.items() if len(paths) > 1} == {}
