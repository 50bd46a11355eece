"""Causes that are planted in a real vLLM each come out as the largest part."""

import json
import os
import shutil

import pytest

from specview.inspector.cli.main import main
from tests.engine.sweep import planted
from tests.rig import RIG_ENV, RIG_FLAGS, SMALL, rig_vllm

pytestmark = pytest.mark.rig

SHARED = " ".join(f"Rule {number} is to be kind." for number in range(100))
COLOURS = "red green blue " * 4


def install_the_plugin(folder):
    metadata = folder / "planted-1.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: planted\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[vllm.general_plugins]\nplanted = planted:plant\n")
    shutil.copy(planted.__file__, folder)


def test_a_slow_drafter_and_a_lost_prefix_cache_are_each_the_largest_part(
    tmp_path, monkeypatch, capsys
):
    install_the_plugin(tmp_path / "plugin")
    path = os.pathsep.join([RIG_ENV["PYTHONPATH"], str(tmp_path / "plugin")])
    for name, value in (RIG_ENV | {"PYTHONPATH": path}).items():
        monkeypatch.setenv(name, value)
    saved = tmp_path / "sweep.jsonl"
    words = ["sweep", SMALL, "--vllm", rig_vllm(), "--method", "ngram", "-k", "1,2", "--raw"]
    words += [f"--prompt={SHARED}\nList {number}: {COLOURS.strip()}" for number in range(5)]
    words += ["--max-tokens", "7", "--repeats", "1", "--launches", "1", "--dtype", "float32"]
    assert main([*words, "--save", str(saved), "--json", "--", *RIG_FLAGS]) == 0

    rows = {row["k"]: row for row in json.loads(capsys.readouterr().out)["settings"]}
    assert rows[planted.SLOW_DRAFTER_K]["losses"]["largest"] == "round_cost"
    assert rows[planted.NO_PREFIX_CACHE_K]["losses"]["largest"] == "prefix_cache"
    assert main(["report", str(saved)]) == 0
    report = capsys.readouterr().out
    assert "Next, for lost prefix hits" in report and "Next, for the round's cost" in report
