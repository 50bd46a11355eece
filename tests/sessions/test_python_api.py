import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from specview.sessions import load
from tests.support.made_up import made_up_run, record
from tests.support.vllm_files import bench_result


def test_the_tables_of_a_real_recording_agree_with_each_other():
    run = load("tour")
    accepted = sum(segment["accepted"] for segment in run.segments)
    assert accepted == sum(round_["accepted"] for round_ in run.rounds()) > 0
    assert accepted == Counter(token["fate"] for token in run.tokens())["accepted"]
    assert accepted == sum(row["accepted"] for row in run.breakdown("position"))
    kept = [token["token_id"] for token in run.tokens() if token["kept"]]
    assert kept == [token for request in run.requests for token in request["token_ids"]]


def test_a_cut_recording_opens_with_a_warning(tmp_path):
    path = record(tmp_path / "run.jsonl", made_up_run())
    path.write_bytes(path.read_bytes()[:-300])
    with pytest.warns(UserWarning, match="cut short"):
        assert len(load(str(path)).requests) == 3


def test_advice_takes_several_files(tmp_path):
    (tmp_path / "plain").write_text(bench_result(1000))
    (tmp_path / "drafted").write_text(bench_result(1500, [0.8]))
    assert load(tmp_path / "plain").advice(load(tmp_path / "drafted"))["best_k"] == 1


def test_the_documented_example_runs(capsys):
    page = (Path(__file__).parents[2] / "docs" / "reference.md").read_text()
    exec(re.search(r"```python\n(.*?)```", page, re.S)[1], {})
    assert "draft_model" in capsys.readouterr().out


def test_importing_the_package_loads_nothing_else_of_ours():
    code = "import sys, specview.sessions; print(*sorted(sys.modules))"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert [name for name in loaded if name.startswith(("specview.", "msgspec"))] == [
        "specview.sessions"
    ]


def test_a_rejected_token_comes_with_its_odds_and_the_token_that_was_wanted():
    tokens = list(load("positions").tokens())
    rejected = [token for token in tokens if token["fate"] == "rejected"]
    corrections = [token for token in tokens if token["fate"] == "correction"]
    assert [(row["wanted_id"], row["wanted_text"], row["wanted_prob"]) for row in rejected] == [
        (row["token_id"], row["text"], row["target_prob"]) for row in corrections
    ]
    assert rejected and all(row["target_prob"] <= row["wanted_prob"] for row in rejected)
    assert all(row["miss"] and row["wanted_kind"] and row["drafter_prob"] for row in rejected)
    assert len({tuple(token) for token in tokens}) == 1
