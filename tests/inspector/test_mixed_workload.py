"""Prompts of several temperatures are never labelled with one of them."""

import json
import os

from specview.inspector.cli.main import main
from specview.sessions import load
from tests.engine.vllm.fake.options import fake_options
from tests.support.cli import specview


def test_a_sweep_of_two_temperatures_names_neither_in_any_command(tmp_path, capsys):
    requests = [{"prompt": "Hello", "temperature": 0.7}, {"prompt": "Goodbye"}]
    prompts, saved = tmp_path / "prompts.jsonl", tmp_path / "sweep.jsonl"
    prompts.write_text("\n".join(map(json.dumps, requests)))
    options = fake_options(tmp_path)
    arguments = ["sweep", options.model, "--vllm", options.vllm, "--method", "eagle3=drafter"]
    arguments += ["-k", "3", "--launches", "1", "--prompts", prompts, "--max-tokens", "40"]
    done = specview(*arguments, "--save", saved, env=os.environ | options.env)
    assert done.returncode == 0 and "T=0.7" not in done.stdout + done.stderr
    results = load(saved)
    assert [setting["sampling"] for setting in results.settings] == [None, None]
    assert results.summary["speedups"]
    for command in (["advise"], ["compare", "--headless"], ["whatif"], ["report"]):
        assert main([*command, str(saved)]) == 0
        # Only the breakdown may name a temperature: that of a row's own requests.
        assert "T=0.7" not in capsys.readouterr().out.partition("Where it fails")[0]
