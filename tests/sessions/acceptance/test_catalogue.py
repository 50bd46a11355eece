import json

import pytest

from specview.inspector.cli.main import main
from specview.sessions.acceptance.catalogue import amd_sweeps, pairs, pairs_for, published
from tests.support import vllm_files as made


def test_forty_panels_are_bundled_and_each_is_of_a_listed_pair():
    rows = amd_sweeps()
    assert len({(row.target, row.method, row.workload) for row in rows}) == 40
    assert all(len(row.per_position) == row.k for row in rows)
    measured = {(pair.target, pair.method) for pair in pairs() if pair.speedup}
    assert measured == {(row.target, row.method) for row in rows}


def test_the_best_k_has_the_highest_mean_over_the_workloads():
    [dspark] = [pair for pair in pairs_for("Qwen/Qwen3-8B") if pair.method == "dspark"]
    assert (dspark.best_k, dspark.speedup) == (7, pytest.approx(1.4425))


@pytest.mark.parametrize("model", ["/models/qwen3-8b/", "/c/models--Qwen--Qwen3-8B/snapshots/0a"])
def test_a_local_copy_gets_the_same_pairs(model):
    assert pairs_for(model) == pairs_for("Qwen/Qwen3-8B") != []


def test_a_quantised_copy_gets_the_drafters_without_the_figures():
    assert [pair.speedup for pair in pairs_for("Qwen/Qwen3-8B-FP8")] == [None] * 3
    assert pairs_for("Qwen/Qwen3-8B-Base") == []


@pytest.mark.parametrize(
    ("model", "method", "drafter", "k", "has"),
    [
        ("/models/Qwen3-8B-FP8", "dflash", "/models/Qwen3-8B-DFlash-b16/", 7, True),
        ("Qwen/Qwen3-8B", None, "z-lab/Qwen3-8B-DFlash-b16", 7, True),
        ("Qwen/Qwen3.5-27B", "qwen3_5_mtp", "Qwen/Qwen3.5-27B", 3, True),
        ("Qwen/Qwen3-8B", "dflash", "someone/another-dflash", 7, False),
        ("Qwen/Qwen3-8B", "dflash", "z-lab/Qwen3-8B-DFlash-b16", 6, False),
        ("Qwen/Qwen3-8B", None, None, 7, False),
        ("Qwen/Qwen3-8B", "ngram", None, 3, False),
    ],
)
def test_amds_figures_are_given_only_for_their_pair_at_that_k(model, method, drafter, k, has):
    assert (published(model, method, drafter, k) is not None) == has


def test_a_report_and_advice_put_amds_accepted_length_beside_the_users(tmp_path, capsys):
    start = made.start_message(3, "dflash", model_tag="Qwen/Qwen3-8B")
    start = start.replace("org/drafter", "z-lab/Qwen3-8B-DFlash-b16")
    (path := tmp_path / "log").write_text(made.logged(start) + made.windows_log([(500, [0.5] * 3)]))
    theirs = {
        row.workload: row.mean_accepted_length
        for row in amd_sweeps()
        if (row.target, row.method, row.k) == ("Qwen/Qwen3-8B", "dflash", 3)
    }
    for command in ("report", "advise"):
        assert main([command, str(path)]) == 0
        printed = " ".join(capsys.readouterr().out.split())
        assert f"{theirs['GSM8K']:.2f} on GSM8K" in printed and "2.50" in printed
        assert "Exploring Speculative Decoding in vLLM on AMD GPUs" in printed
    main(["report", str(path), "--json"])
    (segment,) = json.loads(capsys.readouterr().out)["segments"]
    assert segment["amd_study"]["accepted_length"] == theirs
