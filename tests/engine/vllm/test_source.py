"""What the source does around the engine, on the fake: queues, restarts, fall-backs."""

import json
import socket

import pytest
from msgspec.structs import replace

from specview.engine.live.feed import Feed
from specview.engine.vllm.source import VllmSource
from specview.sessions.errors import SpecviewError, UsageError
from specview.sessions.model import events as ev
from specview.sessions.model.notices import still_true
from specview.sessions.model.settings import NO_DRAFTER, Drafting, Prompt, Sampling
from specview.sessions.store.writer import Recorder
from tests.engine.vllm.fake.model import is_recited
from tests.engine.vllm.fake.options import DRAFTING, fake_options
from tests.engine.vllm.processes import free_port
from tests.engine.vllm.truth import (
    after_rounds,
    assert_counts_equal_vllms,
    assert_nothing_amiss,
    client_for,
    our_totals,
    vllm_totals,
)

NGRAM = Drafting("ngram", None, 2)
LONG = 400


def ask_and_change(driver, drafting):
    with after_rounds(driver, {3: lambda: driver.source.configure(drafting)}):
        answer = driver.ask("Go", LONG)
    assert (answer.ended.reason, answer.tokens) == ("length", LONG), driver.story()
    assert is_recited(answer) and "\ufffd" not in answer.text[4:]
    return [driver.session.segments[segment].drafting for segment in answer.segments]


def endings(driver):
    return [launch.ended and launch.ended.reason for launch in driver.session.launches.values()]


def messages(driver, level):
    return " ".join(notice.message for notice in driver.session.notices if notice.level == level)


def test_k_changes_with_no_restart_up_to_the_launched_maximum(fake):
    driver, higher = fake(), replace(DRAFTING, k=5)
    assert ask_and_change(driver, higher) == [DRAFTING, higher]
    assert endings(driver) == [None]
    assert driver.source.needs_restart(replace(DRAFTING, k=6))
    assert not driver.source.needs_restart(replace(DRAFTING, k=0))
    assert_counts_equal_vllms(driver)
    assert_nothing_amiss(driver)


@pytest.mark.parametrize("drafting", [replace(DRAFTING, k=7), NGRAM, Drafting("future", "new", 2)])
def test_a_higher_k_or_another_method_restarts_and_the_answer_goes_on(fake, drafting):
    driver = fake()
    assert ask_and_change(driver, drafting) == [DRAFTING, drafting]
    assert endings(driver) == ["stopped", None]
    assert_counts_equal_vllms(driver)
    assert_nothing_amiss(driver)


def test_a_restart_names_what_the_rest_of_an_answer_goes_without(fake):
    driver, body = fake(), {"presence_penalty": 1.0, "response_format": {"type": "json_object"}}
    prompt = replace(Prompt.of("Go"), body=body | {"top_k": 5})
    with after_rounds(driver, {3: lambda: driver.source.configure(NGRAM)}):
        answer = driver.finish(driver.source.submit(prompt, Sampling(), LONG))
    said = messages(driver, "warning")
    assert answer.tokens == LONG and all(name in said for name in body) and "top_k" not in said


def test_concurrent_requests_cross_to_a_new_k_in_one_new_segment(fake):
    driver = fake(concurrency=8)
    with after_rounds(driver, {40: lambda: driver.source.configure(replace(DRAFTING, k=1))}):
        numbers = [driver.submit("Go" * n, 100) for n in range(1, 25)]
        answers = [driver.finish(number) for number in numbers]
    assert all(map(is_recited, answers))
    assert [segment.drafting.k for segment in driver.session.segments.values()] == [3, 1]
    running = peak = 0
    for event in driver.events:
        running += isinstance(event, ev.RequestStarted) - isinstance(event, ev.RequestEnded)
        peak = max(peak, running)
    assert peak == 8
    assert_counts_equal_vllms(driver)


def test_a_failed_start_shows_vllms_cause_and_brings_the_previous_engine_back(fake):
    driver = fake()
    assert ask_and_change(driver, replace(DRAFTING, drafter="broken")) == [DRAFTING, DRAFTING]
    assert endings(driver) == ["stopped", "failed", None]
    (error,) = [notice for notice in driver.session.notices if notice.level == "error"]
    assert "vocabulary" in error.message and error.detail.startswith("ValueError: Target")
    assert driver.session.drafting == DRAFTING


def test_a_failed_first_start_ends_the_queue_and_another_setting_still_works(fake):
    driver = fake(drafting=replace(DRAFTING, drafter="broken"))
    assert driver.ask("Go", 5).ended.reason == "error"
    assert driver.ask("Go", 5).ended.reason == "error"
    assert "not running" in messages(driver, "error")
    driver.source.configure(NGRAM)
    assert driver.ask("Go", 5).ended.reason == "length"


def test_a_start_shows_its_stage_and_cancelling_it_brings_the_previous_engine_back(fake):
    driver = fake()
    driver.wait_until_ready()
    driver.source.configure(replace(DRAFTING, drafter="endless"))
    number = driver.submit("Go", 5)
    driver.wait_for(lambda: 2 in driver.session.launches and driver.session.stage)
    driver.wait_for(lambda: driver.session.stage.stage == "load")
    assert driver.session.stage.fraction == 0.5
    driver.source.cancel_launch()
    assert driver.finish(number).ended.reason == "length"
    assert endings(driver) == ["stopped", "cancelled", None]


@pytest.mark.parametrize("action", ["cancel_launch", "close"])
def test_giving_up_the_first_start_cancels_what_was_queued(fake, action):
    driver = fake(drafting=replace(DRAFTING, drafter="endless"))
    number = driver.submit("Go", 5)
    driver.wait_for(lambda: driver.session.log)
    getattr(driver.source, action)()
    assert driver.finish(number).ended.reason == "cancelled"
    assert endings(driver) == ["cancelled"]


def test_a_request_after_close_is_started_and_cancelled(fake):
    driver = fake()
    driver.source.close()
    assert driver.ask("Go", 5).ended.reason == "cancelled"


def test_with_no_drafter_every_round_is_one_plain_token(fake):
    driver = fake(drafting=NO_DRAFTER)
    assert [(r.drafted, r.estimated) for r in driver.ask("Go", 5).rounds] == [(0, False)] * 5
    assert "--speculative-config" not in driver.session.launch.started.command


def test_an_older_release_has_its_drafts_cut_and_each_round_keeps_to_its_k(fake):
    driver, lower = fake("old-release"), replace(DRAFTING, k=1)
    assert ask_and_change(driver, lower) == [DRAFTING, lower]
    assert endings(driver) == [None]
    for round_ in driver.session.requests[1].rounds[1:]:
        assert round_.drafted == driver.session.segments[round_.segment].drafting.k
    assert_counts_equal_vllms(driver)


@pytest.mark.parametrize(("method", "differs"), [("eagle3", False), ("dflash", True)])
def test_a_lowered_k_is_said_once_not_to_be_fairly_timed(fake, method, differs):
    drafting = replace(DRAFTING, method=method)
    driver = fake(drafting=drafting, max_k=3)
    driver.ask("Go", 5)
    assert "fairly" not in messages(driver, "info")
    for k in (2, 1):
        driver.source.configure(replace(drafting, k=k))
        driver.ask("Go", 5)
    said = messages(driver, "warning" if differs else "info")
    assert said.count("not fairly timed") == 1 and ("drafts differently" in said) == differs


def test_the_notice_of_a_lowered_k_stands_only_while_k_is_lowered(fake):
    driver = fake(drafting=replace(DRAFTING, k=2), max_k=3)
    for k, is_lowered in ((2, True), (3, False), (1, True), (4, False)):
        driver.source.configure(replace(DRAFTING, k=k))
        driver.wait_for(lambda k=k: driver.session.drafting.k == k)
        driver.ask("Go", 5)
        standing = still_true(driver.session.notices[:], driver.session)
        assert any("not fairly timed" in notice.message for notice in standing) == is_lowered


@pytest.mark.parametrize("kind", ["inspect", "measure"])
@pytest.mark.parametrize("planned", [NO_DRAFTER, NGRAM])
def test_what_vllm_says_that_it_runs_wins_over_the_plan(fake, kind, planned):
    runs = {"method": "eagle3", "model": "its-own", "num_speculative_tokens": 4}
    driver = fake(kind=kind, drafting=planned, env={"FAKE_SPECULATIVE": json.dumps(runs)})
    driver.ask("Go", 30)
    (segment,) = driver.session.segments.values()
    assert segment.drafting == driver.session.drafting == Drafting("eagle3", "its-own", 4)
    assert "vLLM runs eagle3 k=4, its-own" in messages(driver, "warning")
    assert_counts_equal_vllms(driver)


def test_the_probe_joins_the_plugins_that_the_user_allows(fake):
    driver = fake(env={"VLLM_PLUGINS": "theirs"})
    driver.wait_until_ready()
    assert driver.session.launch.capabilities.draft_text


@pytest.mark.parametrize(
    ("fault", "changes", "said"),
    [
        ("silent-probe", {}, "did not report"),
        ("", {"vllm_args": ("--data-parallel-size=2",)}, "data parallel"),
        ("", {"env": {"SPECVIEW_NO_PROBE": "1"}}, "SPECVIEW_NO_PROBE"),
    ],
)
def test_without_the_probe_counters_and_estimates_stand_in_and_it_says_so(
    fake, fault, changes, said
):
    driver = fake(fault, **changes)
    answer = driver.ask("Go", 60)
    assert is_recited(answer) and "你好🙂" in answer.text
    assert all(round_.estimated and round_.drafted <= 3 for round_ in answer.rounds)
    assert our_totals(driver) == vllm_totals(driver) != {}
    assert not driver.session.launch.capabilities.draft_text
    assert said in messages(driver, "warning")


def test_an_unknown_model_runner_leaves_exact_counts_without_rejected_text(fake):
    driver = fake("no-worker")
    assert is_recited(driver.ask("Go", 60))
    assert_counts_equal_vllms(driver)
    assert not driver.session.launch.capabilities.draft_text
    assert "model runner" in messages(driver, "warning")


def test_measuring_salts_each_request_and_settles_counts_before_going_idle(fake, tmp_path):
    log = tmp_path / "requests"
    driver = fake(kind="measure", concurrency=2, env={"FAKE_REQUESTS": str(log)})
    for number in [driver.submit("Go", 40) for _ in range(5)]:
        driver.finish(number)
    assert our_totals(driver) == vllm_totals(driver) != {}
    (segment,) = driver.session.segments.values()
    assert (segment.drafting, segment.started.concurrency) == (DRAFTING, 2)
    assert segment.tokens_per_second > 0
    bodies = [json.loads(line) for line in log.read_text().splitlines()]
    assert len({body["cache_salt"] for body in bodies if "max_tokens" in body}) == 5


def test_measuring_with_no_counters_says_that_acceptance_is_not_known(fake):
    driver = fake(kind="measure", vllm_args=("--disable-log-stats",))
    assert is_recited(driver.ask("Go", 10))
    assert "no counters" in messages(driver, "warning")


def test_a_model_with_no_chat_template_takes_prompts_as_they_are(fake):
    driver = fake("no-template")
    assert [driver.ask("Go", 3).started.prompt_tokens for _ in range(2)] == [2, 2]
    assert messages(driver, "info").count("no chat template") == 1


def test_an_answer_takes_what_the_context_leaves(fake):
    driver = fake(raw=True, vllm_args=("--max-model-len", "10"))
    assert [driver.ask("Go", limit).tokens for limit in (None, 50)] == [8, 8]
    assert driver.ask("0123456789", 1).ended.reason == "error"
    assert "10 tokens, and the context holds 10" in messages(driver, "error")


def test_a_refused_request_shows_vllms_words_and_the_engine_goes_on(fake):
    driver = fake()
    assert driver.ask("Go", 3, Sampling(temperature=-1)).ended.reason == "error"
    assert "non-negative" in driver.session.notices[-1].detail
    assert driver.ask("half a pair: \ud83d", 3).ended.reason == "error"
    assert driver.ask("Go", 3).ended.reason == "length"


def test_the_port_is_served_again_after_a_restart(fake):
    driver = fake(port=free_port())
    ask_and_change(driver, NGRAM)
    with client_for(driver) as client:
        client.post("/v1/completions", json={"prompt": list(b"From afar"), "max_tokens": 9})
    other = driver.finish(2)
    assert (other.started.external, other.prompt.text, other.tokens) == (True, "From afar", 9)


def test_a_port_in_use_is_refused_before_anything_starts(fake):
    refused = pytest.raises(SpecviewError, match="in use by another program")
    with socket.create_server(("127.0.0.1", 0)) as taken, refused:
        fake(vllm_args=("--port", str(taken.getsockname()[1])))


def test_a_port_is_refused_while_another_specview_still_loads(fake):
    port = free_port()
    fake(port=port, drafting=replace(DRAFTING, drafter="endless"))
    with pytest.raises(SpecviewError, match="in use by another specview"):
        fake(port=port)


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"drafting": Drafting("eagle3", None, 3)}, "needs a drafter"),
        ({"drafting": Drafting("ngram", None, 257)}, "out of range"),
        ({"drafting": Drafting("mtp", None, 2, {"synthetic_acceptance_rates": [1]})}, "positions"),
        ({"vllm_args": ("--port", "http")}, "not a port"),
    ],
)
def test_a_setting_that_cannot_work_is_refused_on_the_spot(tmp_path, changes, said):
    with pytest.raises(UsageError, match=said):
        VllmSource(fake_options(tmp_path, **changes), Feed())


def test_the_recording_has_the_command_and_variables_and_no_secret(fake, tmp_path):
    secrets = ["sk-pasted-key", "from-the-env", "in-the-config"]
    driver = fake(
        recorder=Recorder.create(tmp_path / "run.jsonl"),
        drafting=replace(DRAFTING, options={"loader": {"access_key": secrets[2]}}),
        vllm_args=("--api-key", secrets[0]),
        env={"HF_TOKEN": secrets[1], "VLLM_ROCM_USE_AITER": "1"},
    )
    driver.ask("Go", 5)
    assert not driver.source.needs_restart(replace(driver.session.drafting, k=1))
    driver.close()
    everything = (tmp_path / "run.jsonl").read_text() + "".join(driver.session.log)
    assert [secret for secret in secrets if secret in everything] == []
    started = driver.session.launch.started
    assert started.env["VLLM_ROCM_USE_AITER"] == "1"
    assert started.command[:3] == (driver.options.vllm, "serve", driver.options.model)
    assert driver.session.launch.ready.versions["vllm"] == "0.35.0"
