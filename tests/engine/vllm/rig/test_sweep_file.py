"""From a capture of a plain `vllm serve` to an answer, with nothing typed twice. Real weights."""

import json
import os
from dataclasses import replace

import pytest

from specview.engine.vllm_arguments import SPECULATIVE_CONFIG, VllmArguments
from specview.sessions import load
from specview.sessions.model.settings import Drafting
from tests.engine.vllm.processes import wait_until
from tests.engine.vllm.served import Served
from tests.rig import RIG_ENV, SMALL, rig_options, rig_vllm
from tests.support.cli import specview

pytestmark = pytest.mark.rig

CURRENT = Drafting("ngram", None, 2, {"prompt_lookup_min": 3, "prompt_lookup_max": 4})
CITY = {"type": "object", "properties": {"city": {"enum": ["Oslo", "Lima"]}}, "required": ["city"]}
SYSTEM = {"role": "system", "content": "You are an agent. Answer briefly."}
REQUESTS = [
    {"content": "Repeat this twice: red green blue pink gold red green blue pink gold"},
    {"content": "Is it warm in Lima?", "structured_outputs": {"json": CITY}},
    {"content": "Continue: 1, 2, 3,", "presence_penalty": 0.5},
]


def tuning_of(launch):
    arguments = VllmArguments.parse(launch.started.command[3:])
    arguments = arguments.without("--host", "--port", "--uds", SPECULATIVE_CONFIG)
    return {argument.flag: argument.values for argument in arguments}


def test_a_sweep_of_a_capture_launches_the_same_server_and_answers_against_it(tmp_path):
    (tmp_path / "serve.yaml").write_text("seed: 7\n")
    flags = ("--config", str(tmp_path / "serve.yaml"))
    options = rig_options("ngram", flags=flags)
    options = replace(options, drafting=CURRENT)
    path = tmp_path / "agent.jsonl"
    with Served(options, tmp_path / "probe") as server, server.specview(path, "--read-only"):
        for request in REQUESTS:
            body = dict(request, model=SMALL, temperature=0, max_tokens=16)
            body["messages"] = [SYSTEM, {"role": "user", "content": body.pop("content")}]
            server.client.post("/v1/chat/completions", json=body).raise_for_status()
        wait_until(lambda: path.read_bytes().count(b'"event":"done"') == len(REQUESTS))
    capture = load(path).session
    assert capture.launch.started.drafting == CURRENT
    assert tuning_of(capture.launch)["--seed"] == ("7",)
    assert "TORCHINDUCTOR_COMPILE_THREADS" not in capture.launch.started.env  # vLLM sets that

    # The rig's own variables belong to its program. vLLM's must come from the file.
    env = os.environ | {name: RIG_ENV[name] for name in RIG_ENV if not name.startswith("VLLM_")}
    command = ["sweep", path, "--vllm", rig_vllm(), "--save", tmp_path / "sweep.jsonl", "--json"]
    done = specview(*command, "--launches", "1", env=env, timeout=900)
    assert done.returncode == 0, done.stderr
    (against,) = json.loads(done.stdout)["against_current"]
    assert (against["current"]["method"], against["current"]["k"]) == ("ngram", 2)
    assert against["interval"][0] < against["speedup"] < against["interval"][1]

    sweep = load(tmp_path / "sweep.jsonl").session
    for launch in sweep.launches.values():
        assert tuning_of(launch) == tuning_of(capture.launch)
        assert launch.started.env == capture.launch.started.env
    assert CURRENT in [launch.started.drafting for launch in sweep.launches.values()]
    captured = {request.prompt_ids for request in capture.requests.values()}
    assert {request.prompt_ids for request in sweep.requests.values()} == captured
