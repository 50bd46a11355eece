"""Our latencies against those of `vllm bench serve`, on one real server.

Both clients run at the same time, so whatever slows the machine slows both.
"""

import json
import math
import os
import subprocess
from statistics import fmean, median, variance

import pytest

from specview.inspector.cli.main import main
from specview.sessions.inputs import load_file
from tests.engine.vllm.served import Served
from tests.rig import RIG_ENV, SMALL, rig_options, rig_vllm

pytestmark = pytest.mark.rig

TOKENS = 12
PROMPTS = [f"{n}, {n + 1}, {n}, {n + 1}, {n}, {n + 1}, and then" for n in range(10, 34)]


def test_latencies_agree_with_vllm_bench_serve(tmp_path, capsys):
    reply = {"from": "gpt", "value": "so on"}
    turns = ([{"from": "human", "value": prompt}, reply] for prompt in PROMPTS)
    rows = [{"conversations": each, "ignore_eos": True} for each in turns]
    (tmp_path / "prompts.json").write_text(json.dumps(rows))
    with Served(rig_options("ngram", 2, dtype="float32"), tmp_path / "probe") as server:
        bench = [rig_vllm(), "bench", "serve", "--model", SMALL, "--base-url", server.url]
        bench += ["--dataset-name", "sharegpt", "--dataset-path", "prompts.json", "--ignore-eos"]
        bench += ["--disable-shuffle", "--temperature", "0", "--max-concurrency", "2"]
        bench += ["--num-prompts", str(len(PROMPTS)), "--sharegpt-output-len", str(TOKENS)]
        bench += ["--save-result", "--save-detailed", "--result-filename", "theirs.json"]
        bench += ["--percentile-metrics", "ttft,tpot,itl,e2el", "--disable-tqdm"]
        ours = ["sweep", "--url", server.url, "--prompts", str(tmp_path / "prompts.json"), "--raw"]
        ours += ["--concurrency", "2", "--max-tokens", str(TOKENS), "--repeats", "1", "--json"]
        env = os.environ | RIG_ENV | {"PYTHONUNBUFFERED": "1"}
        with subprocess.Popen(bench, stdout=subprocess.PIPE, cwd=tmp_path, env=env) as theirs:
            assert any(b"Starting main benchmark run" in line for line in theirs.stdout)
            assert main([*ours, "--save", str(tmp_path / "ours.jsonl")]) == 0
            theirs.communicate()
    printed = capsys.readouterr()
    [row], theirs = json.loads(printed.out)["settings"], (tmp_path / "theirs.json").read_text()
    theirs = json.loads(theirs)
    assert (row["k"], row["answered"], row["preemptions"]) == (2, len(PROMPTS), 0)
    assert f"KV cache size: {row['kv_cache_tokens']:,} tokens" in server.log.read_text()
    assert "tokens for other clients" in printed.err

    [trial] = load_file(tmp_path / "ours.jsonl").session.current_segment.trials
    answers = trial.waits.answers
    assert sum(answer.tokens for answer in answers) == theirs["total_output_tokens"]
    decoding = [sum(gaps) for gaps in theirs["itls"]]
    samples = {
        "ttft": ([answer.first_token for answer in answers], theirs["ttfts"]),
        "tpot": (
            [(answer.last_token - answer.first_token) / (TOKENS - 1) for answer in answers],
            [seconds / (TOKENS - 1) for seconds in decoding],
        ),
        "gap": (
            [gap for gap, count in trial.waits.gaps for _ in range(count)],
            [gap for gaps in theirs["itls"] for gap in gaps],
        ),
        "end_to_end": (
            [answer.last_token for answer in answers],
            [first + rest for first, rest in zip(theirs["ttfts"], decoding, strict=True)],
        ),
    }
    for name, (metric, pair) in zip(("ttft", "tpot", "itl", "e2el"), samples.items(), strict=True):
        # Each side's samples are those behind the figure that it reports.
        reported = row["latency"][metric]["p50"], theirs[f"median_{name}_ms"] / 1000
        assert reported == pytest.approx(tuple(map(median, pair)), rel=1e-3)
        logs = [[math.log(max(seconds, 1e-3)) for seconds in side] for side in pair]
        noise = math.sqrt(sum(variance(side) / len(side) for side in logs))
        print(f"{metric}: medians {reported[0]:.4f} and {reported[1]:.4f} s, noise {noise:.1%}")
        assert abs(fmean(logs[0]) - fmean(logs[1])) < 4 * noise + 0.05, metric
