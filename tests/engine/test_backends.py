"""A back end is one row of a table, and the rest of the program follows it."""

import ast
import json
from pathlib import Path

import pytest

from specview.engine.backends import BACKENDS, Backend
from specview.inspector.cli.main import main
from specview.inspector.screens.app import SpecviewApp
from specview.inspector.screens.start.screen import StartScreen
from specview.sessions.errors import Problem
from specview.sessions.store.writer import saved_recordings
from tests.engine.preflight.models import hub_cache  # noqa: F401
from tests.engine.sweep.scripted import Script
from tests.inspector.test_picker import shown, until

ROOT = Path(__file__).parents[2]
BRIEF = ["/no/model", "--engine", "abacus", "--prompt", "go", "--max-tokens", "12"]


@pytest.fixture
def script(monkeypatch):
    """Adds a back end, and changes nothing else."""
    script, too_long = Script(), Problem("The abacus is too short.", "Lower k.", certain=True)
    abacus = Backend(
        "abacus",
        "Abacus",
        create=script,
        require=lambda program: None,
        methods=("ngram", "none"),
        serves=True,
        version=lambda: "1.2",
        check=lambda options: [too_long] * (options.drafting.k > 5),
        deploy_command=lambda options: f"abacus --beads {options.drafting.k}",
    )
    monkeypatch.setitem(BACKENDS, "abacus", abacus)
    return script


def test_a_new_back_end_is_swept_checked_and_deployed(script, capsys):
    assert (
        main(
            ["sweep", *BRIEF, "--method", "ngram", "-k", "2,6", "--repeats", "2", "--launches", "1"]
        )
        == 0
    )
    assert script.started == [(0, 1), (2, 1)]
    printed = capsys.readouterr()
    assert "The abacus is too short" in printed.err and "abacus --beads 0" in printed.out


def test_a_new_back_end_gives_its_own_command(script, capsys):
    assert main(["sweep", *BRIEF, "--method", "ngram", "-k", "2", "--dry-run", "--json"]) == 0
    launches = json.loads(capsys.readouterr().out)["launches"]
    assert [launch["command"] for launch in launches] == ["abacus --beads 0", "abacus --beads 2"]


def test_a_new_back_end_runs(script):
    assert main(["run", *BRIEF, "--method", "ngram", "-k", "2", "--headless"]) == 0
    assert script.started == [(2, 1)] and saved_recordings()


@pytest.mark.parametrize(
    ("more", "status", "words"),
    [("--method suffix", 2, "Abacus has ngram, none"), ("--method ngram -k 6", 1, "too short")],
)
def test_a_new_back_end_refuses_what_it_cannot_run(script, capsys, more, status, words):
    assert main(["run", *BRIEF, *more.split()]) == status
    assert words in capsys.readouterr().err and not script.started


async def test_a_new_back_end_is_on_the_start_screen(script):
    async with SpecviewApp(StartScreen()).run_test(size=(140, 45)) as pilot:
        await until(pilot, lambda: "Abacus 1.2" in shown(pilot.app))
        await pilot.press(*"e" * (sum(not backend.missing() for backend in BACKENDS.values()) - 1))
        await until(pilot, lambda: "Engine   Abacus" in shown(pilot.app))


def test_no_code_compares_with_the_name_of_a_back_end():
    found = [
        f"{path.relative_to(ROOT)}:{node.lineno}"
        for folder in ("engine", "inspector", "sessions")
        for path in (ROOT / folder).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Compare)
        and any(
            isinstance(part, ast.Constant) and part.value in BACKENDS for part in ast.walk(node)
        )
    ]
    assert found == []
