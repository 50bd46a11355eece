from pathlib import Path

import pytest

from tests.tiers import MAIN_JOB, NOT_FAST, belongs

ROOT = Path(__file__).parents[1]


def test_every_listed_path_exists():
    assert [path for path in (*NOT_FAST, *MAIN_JOB) if not (ROOT / path).exists()] == []


@pytest.mark.parametrize("needs_models", [False, True])
def test_every_test_runs_once_between_the_main_tier_and_the_rest(needs_models):
    for file in ROOT.glob("tests/**/test_*.py"):
        path = file.relative_to(ROOT).as_posix()
        assert belongs("main", path, needs_models) != belongs("rest", path, needs_models)
        assert belongs("main", path, needs_models) or not belongs("fast", path, needs_models)
