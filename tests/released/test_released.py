"""What a release offered keeps working, and what it stored still opens."""

import json
import os
import shutil
from pathlib import Path

import pytest

from specview.inspector.cli.main import main
from tests.released.surface import HERE, KINDS, SWEEP, promised


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)
def test_every_promise_is_kept(kind, tmp_path):
    _, promises = promised(kind)
    assert promises and sorted(promises - set(kind(tmp_path))) == []


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["report", "tour"], 0),
        (["report", "no-such-file"], 1),
        (["report"], 2),
        (["export", "tour"], 2),
        (["run", "-k", "-1"], 2),
    ],
)
def test_exit_statuses_stay(arguments, status):
    assert main(arguments) == status


def test_a_stored_sweep_gives_the_speed_ups_that_it_measured(capsys):
    assert main(["report", str(SWEEP), "--json"]) == 0
    speedups = json.loads(capsys.readouterr().out)["speedups"]
    measured = {1: 1.0866, 3: 0.8272}
    assert {row["k"]: row["speedup"] for row in speedups} == pytest.approx(measured, abs=1e-4)


def test_a_stored_profile_opens_whole(capsys, monkeypatch, tmp_path):
    os.makedirs(os.environ["SPECVIEW_CONFIG_DIR"])
    shutil.copy(HERE / "fixtures" / "profiles.toml", os.environ["SPECVIEW_CONFIG_DIR"])
    monkeypatch.chdir(tmp_path)
    for folder in ("target", "drafter"):
        os.mkdir(folder)
    assert main(["sweep", "--profile", "agent", "--dry-run", "--json"]) == 0
    plan = json.loads(capsys.readouterr().out)
    system, user = plan["prompts"][0]["messages"]
    assert (system["content"], user["content"]) == ("Be brief.", "Hello")
    assert [(row["method"], row["k"]) for row in plan["launches"]] == [("none", 0), ("eagle3", 3)]
    for part in ("vllm serve target", "--tensor-parallel-size 8", "--max-model-len 8192"):
        assert part in plan["launches"][1]["command"]


def test_a_stored_profile_keeps_its_container(capsys):
    folder = Path(os.environ["SPECVIEW_CONFIG_DIR"])
    folder.mkdir()
    shutil.copy(HERE / "fixtures" / "profiles-with-a-container.toml", folder / "profiles.toml")
    assert main(["sweep", "--profile", "rocm", "--dry-run", "--json"]) == 0
    command = json.loads(capsys.readouterr().out)["launches"][1]["command"]
    assert command.startswith("docker run --name vllm -p 8000:8000 --device /dev/kfd -e HF_TOKEN ")
    assert "vllm/vllm-openai-rocm /models/target" in command and '"ngram"' in command


def stored_report(name, capsys):
    assert main(["report", str(HERE / "fixtures" / name), "--json"]) == 0
    printed = capsys.readouterr()
    assert not printed.err
    return json.loads(printed.out)


def test_a_stored_race_gives_its_ranking(capsys):
    rows = stored_report("race.jsonl.gz", capsys)["race"]
    accepted = [("mtp", 294), ("eagle3", 284), ("dspark", 234), ("dflash", 209), ("ngram", 27)]
    assert [(row["method"], row["accepted"]) for row in rows] == accepted


def test_a_stored_sweep_with_a_plan_gives_its_speed_ups_and_losses(capsys):
    rows = stored_report("sweep-of-a-race.jsonl.gz", capsys)["speedups"]
    measured = {"mtp": 0.8944, "eagle3": 1.0729}
    assert {row["method"]: row["speedup"] for row in rows} == pytest.approx(measured, abs=1e-4)
    assert {row["losses"]["largest"] for row in rows} == {"round_cost"}


def test_a_stored_capture_counts_the_requests_that_it_kept_without_text(capsys):
    report = stored_report("capture.jsonl.gz", capsys)
    (setting,) = report["settings"]
    assert (setting["rounds"], setting["drafted"], setting["accepted"]) == (269, 807, 65)
    assert [request["kind"] for request in report["requests"]] == ["text"] * 8


def test_a_stored_capture_gives_a_sweep_its_server_requests_and_load(capsys):
    assert main(["sweep", str(HERE / "fixtures" / "capture.jsonl.gz"), "--dry-run", "--json"]) == 0
    plan = json.loads(capsys.readouterr().out)
    assert (plan["current"]["method"], plan["current"]["k"]) == ("ngram", 3)
    assert len(plan["prompts"]) == 7 and plan["settings"][0]["concurrency"] == 4
    assert "--max-model-len 1024 --max-num-seqs 4" in plan["launches"][0]["command"]


def test_a_stored_race_on_vllm_keeps_its_ranking_and_the_drafter_put_in_use(capsys):
    report = stored_report("race-in-a-container.jsonl.gz", capsys)
    rounds = [("eagle3", 151), ("dspark", 169), ("dflash", 177), ("ngram", 279)]
    assert [(row["method"], row["rounds"]) for row in report["race"]] == rounds
    assert (report["settings"][-1]["method"], report["settings"][-1]["accepted"]) == ("dspark", 25)


def test_the_sweep_after_a_race_asks_only_for_what_the_file_cannot_give(capsys):
    assert main(["report", str(HERE / "fixtures" / "race-in-a-container.jsonl.gz")]) == 0
    printed = " ".join(capsys.readouterr().out.split())
    assert "ran in a container" in printed and "also had" not in printed


def test_a_stored_sweep_of_a_capture_keeps_its_audit_and_what_ran_then(capsys):
    name = "audited-sweep-of-a-capture.jsonl.gz"
    (decision,) = stored_report(name, capsys)["decisions"]
    assert decision["against_current"]["current"]["method"] == "ngram"
    assert decision["against_current"]["speedup"] == pytest.approx(0.74, abs=0.01)
    assert main(["report", str(HERE / "fixtures" / name)]) == 0
    printed = " ".join(capsys.readouterr().out.split())
    assert "only 82 tokens" in printed and "same output as the baseline (4 answers)" in printed
