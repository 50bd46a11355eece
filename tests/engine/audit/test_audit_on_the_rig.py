"""One run on real vLLM in bfloat16. It is sound at first, and then accepts drafts at random."""

import json

import msgspec
import pytest

from specview.engine.audit.runner import AuditRun
from specview.engine.audit.scorers import launched_scorer
from specview.sessions.audit.answers import AnswerSelection
from specview.sessions.audit.noise import NEAR_TIE
from specview.sessions.model import events as ev
from specview.sessions.model.session import Session
from specview.sessions.model.settings import Prompt, Sampling
from tests.rig import RIG_ENV, bundled_options, rig_options, rig_vllm
from tests.support.cli import specview
from tests.support.driver import GREEDY, Driver
from tests.support.made_up import record

pytestmark = pytest.mark.rig

SAMPLED = Sampling(temperature=0.7, top_p=0.9)
SYNTHETIC = {"rejection_sample_method": "synthetic", "synthetic_acceptance_rates": [0.8, 0.6, 0.5]}
TOPICS = ["how rain forms", "why bread rises", "what a compiler does", "how bees make honey"]


def answer_all(driver, topics, tokens, sampling):
    body = {"ignore_eos": True}
    prompts = [msgspec.structs.replace(Prompt.of(f"Explain {t}."), body=body) for t in topics]
    numbers = [driver.source.submit(prompt, sampling, tokens) for prompt in prompts]
    for number in numbers:
        assert driver.finish(number).tokens == tokens, driver.story()
    return numbers


def without_the_setting(event):
    if hasattr(event, "drafting"):
        drafting = msgspec.structs.replace(event.drafting, options={})
        event = msgspec.structs.replace(event, drafting=drafting)
    if isinstance(event, ev.LaunchStarted):
        words = [word if "synthetic" not in word else "{}" for word in event.command]
        event = msgspec.structs.replace(event, command=tuple(words))
    return event


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """The recording's path, its session, the requests of each part, and when the fault came."""
    options = bundled_options("eagle3", 3, dtype="bfloat16", concurrency=4)
    parts = {}
    with Driver(options) as driver:
        parts["sound greedy"] = answer_all(driver, TOPICS, 52, GREEDY)
        parts["sound sampled"] = answer_all(driver, TOPICS, 52, SAMPLED)
        planted_at = driver.session.t
        driver.source.configure(msgspec.structs.replace(options.drafting, options=SYNTHETIC))
        driver.wait_for(lambda: len(driver.session.launches) == 2)
        parts["synthetic greedy"] = answer_all(driver, TOPICS[:1], 40, GREEDY)
        parts["synthetic sampled"] = answer_all(driver, TOPICS[1:2], 40, SAMPLED)
    told = (ev.Notice, ev.LogLine, ev.Stage)
    events = [without_the_setting(event) for event in driver.events if not isinstance(event, told)]
    path = record(tmp_path_factory.mktemp("audit") / "run.jsonl", events)
    assert "synthetic" not in path.read_text()
    return path, Session(events), parts, planted_at


def test_sound_answers_pass_and_synthetic_acceptance_fails(run):
    _, session, parts, _ = run
    options = rig_options("none", kind="measure", dtype="bfloat16")
    verdicts = {}
    with launched_scorer(options, lambda event: None) as scorer:
        for name, requests in parts.items():
            audit = AuditRun(scorer, AnswerSelection(session, requests, 1000), NEAR_TIE)
            audit.run(lambda tokens: None)
            verdicts[name] = audit.result.verdict
            print(name, audit.result)
    assert verdicts == {
        "sound greedy": "sound",
        "sound sampled": "sound",
        "synthetic greedy": "faulty",
        "synthetic sampled": "faulty",
    }


def test_the_command_launches_the_recorded_server_and_dates_the_fault(run, monkeypatch):
    path, session, parts, planted_at = run
    for name, value in RIG_ENV.items():
        monkeypatch.setenv(name, value)
    done = specview("audit", path, "--vllm", rig_vllm(), "--json")
    assert done.returncode == 3, done.stderr
    print(done.stdout, done.stderr)
    fault = json.loads(done.stdout)["faults"][0]
    [first_faulty] = parts["synthetic greedy"]
    assert (fault["test"], fault["request"]) == ("impossible_token", first_faulty)
    assert planted_at < fault["since"] <= session.requests[first_faulty].ended.t
    assert "accepted draft" in fault["lies_in"]
