import json

import pytest

from specview.engine.audit.scorers import options_without_drafter
from specview.engine.live.source import EngineOptions
from specview.engine.vllm.recorded_launch import recorded_launch
from specview.engine.vllm_arguments import VllmArguments
from specview.sessions.model import events as ev
from specview.sessions.model.session import Launch
from specview.sessions.model.settings import NO_DRAFTER, Drafting, Sampling
from tests.rig import SMALL
from tests.support.cli import specview
from tests.support.driver import Driver
from tests.support.made_up import record


def test_the_scorer_is_the_recorded_server_with_no_drafter_and_nothing_harmful():
    flags = "-tp 2 --kv-cache-dtype fp8 --max-logprobs 0 --logprobs-mode raw_logits"
    flags += " --trust-remote-code --speculative-config {}"
    command = ("vllm", "serve", "made-up/model", *flags.split())
    started = ev.LaunchStarted(0, 1, "attach", "made-up/model", command=command)
    launch = Launch(started, ev.LaunchReady(0, 1, details={"dtype": "float16"}))
    given = VllmArguments.parse(["--tensor-parallel-size", "4"])
    options = options_without_drafter(launch, recorded_launch(launch), "m", given, None, None)
    assert (options.drafting, options.dtype) == (NO_DRAFTER, "float16")
    assert " ".join(options.vllm_args) == (
        "--kv-cache-dtype fp8 --tensor-parallel-size 4 --max-logprobs 100"
    )


@pytest.mark.engine
def test_a_recording_of_the_built_in_engine_is_scored_by_it(tmp_path):
    options = EngineOptions("torch", SMALL, Drafting("ngram", None, 3), dtype="float32")
    with Driver(options) as driver:
        driver.ask("Explain how rain forms.", 110)
        driver.ask("Explain why bread rises.", 110, Sampling(0.7, 0.9, seed=1))
    done = specview("audit", record(tmp_path / "run.jsonl", driver.events), "--json")
    data = json.loads(done.stdout)
    assert (done.returncode, data["verdict"], data["tokens"]) == (0, "sound", driver.session.tokens)
    assert data["near_tie"] == 0.01
