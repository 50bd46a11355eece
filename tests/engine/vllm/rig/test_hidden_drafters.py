"""Launches in which vLLM drafts though specview named no drafter."""

import json
import os
import shlex

import pytest

from specview.sessions.inputs import load_file
from tests.engine.builtin.tiny import SIZES, save_model
from tests.engine.builtin.tiny_heads import save_head
from tests.rig import RIG_ENV, RIG_FLAGS, rig_vllm
from tests.support.cli import specview

pytestmark = pytest.mark.rig


@pytest.fixture
def checkpoints(tmp_path):
    """A tiny target, and an EAGLE-3 for it in speculators' format."""
    sizes = SIZES | {"hidden_size": 128, "head_dim": 32, "max_position_embeddings": 1024}
    target = save_model(tmp_path / "target", "qwen3", **sizes)
    return target, save_head(tmp_path / "head", "eagle3-speculators", sizes, target).drafter


def test_a_speculators_checkpoint_as_the_model_is_recorded_as_its_own_method(checkpoints, tmp_path):
    _, head = checkpoints
    asked = ("--headless", "--raw", "--prompt", "Go on", "--max-tokens", "8")
    ours = ("run", "--vllm", rig_vllm(), *asked, "--save", tmp_path / "run.jsonl")
    done = specview(*ours, "--", "vllm", "serve", head, *RIG_FLAGS, env=os.environ | RIG_ENV)
    assert done.returncode == 0, done.stderr
    [segment] = load_file(tmp_path / "run.jsonl").session.segments.values()
    assert (segment.drafting.method, segment.drafting.k) == ("eagle3", 3) and segment.tally.drafted


def test_a_sweep_gives_no_speed_up_against_a_baseline_that_a_script_makes_draft(
    checkpoints, tmp_path
):
    """At an arrival rate, so that its requests also wait for their time on vLLM's own socket."""
    target, head = checkpoints
    config = json.dumps({"method": "eagle3", "model": head, "num_speculative_tokens": 2})
    script = tmp_path / "start-vllm"
    added = shlex.join(["--speculative-config", config])
    script.write_text(f'#!/bin/sh\nexec {shlex.quote(rig_vllm())} "$@" {added}\n')
    script.chmod(0o755)
    asked = ("--raw", "--prompt", "Go on", "--prompt", "And on", "--max-tokens", "6")
    grid = ("--method", f"eagle3={head}", "-k", "2", "--request-rate", "2", "--repeats", "1")
    ours = ("sweep", target, "--vllm", script, *asked, *grid, "--save", tmp_path / "sweep.jsonl")
    done = specview(*ours, "--json", "--", *RIG_FLAGS, env=os.environ | RIG_ENV)
    assert done.returncode == 1, done.stderr
    baseline, drafting = json.loads(done.stdout)["settings"]
    assert "no drafter, and drafted" in baseline["failure"]["message"]
    assert (drafting["answered"], drafting["speedup"]) == (2, None)
