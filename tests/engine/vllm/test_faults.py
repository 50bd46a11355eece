"""Kills, hangs and overload, on the fake. Seeds choose the moments."""

import random
import threading
import time
from pathlib import Path

import pytest
from msgspec.structs import replace

from specview.engine.vllm.running import launched
from specview.engine.vllm_arguments import VllmArguments
from specview.sessions.inputs import load_file
from specview.sessions.model import events as ev
from specview.sessions.model.settings import NO_DRAFTER, Drafting
from tests.engine.vllm.fake.model import is_recited
from tests.engine.vllm.fake.options import DRAFTING, fake_options
from tests.engine.vllm.processes import family, has_recorded, marked, start_host, wait_until
from tests.engine.vllm.truth import (
    after_rounds,
    assert_counts_equal_vllms,
    our_totals,
    vllm_totals,
)

ENDLESS = 90_000


def folder_of(launch_):
    return Path(VllmArguments.parse(launch_.started.command).value("--uds")).parent


def notices(driver, level):
    return [notice for notice in driver.session.notices if notice.level == level]


@pytest.mark.parametrize("seed", range(4))
def test_killing_specview_leaves_no_process_no_folder_and_a_whole_recording(tmp_path, seed):
    rng = random.Random(seed)
    host, recording = start_host(fake_options(tmp_path, "stubborn" * (seed == 0)), tmp_path)
    try:
        wait_until(lambda: marked(str(tmp_path)) and has_recorded(recording, "launch"))
        if seed % 2 == 0:
            wait_until(lambda: has_recorded(recording, "round"))
        time.sleep(rng.uniform(0, 0.3))  # the random moment, in the start or in an answer
    finally:
        host.kill()
        host.wait()
    wait_until(lambda: not marked(str(tmp_path)))
    session = load_file(recording).session
    assert not folder_of(session.launch).exists()
    assert all(map(is_recited, session.requests.values()))


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("victim", ["guard", "API server", "engine core"])
def test_killing_part_of_vllm_ends_every_answer_once_and_it_can_be_revived(
    fake, tmp_path, victim, seed
):
    driver = fake(concurrency=2, kind=["inspect", "measure"][seed])
    numbers = [driver.submit("Go", ENDLESS) for _ in range(3)]
    moment = random.Random(f"{victim} {seed}").randrange(1, 200)
    driver.wait_for(lambda: driver.session.rounds >= moment)
    family(driver)[["guard", "API server", "engine core"].index(victim)].kill()

    answers = [driver.finish(number) for number in numbers]
    assert [answer.ended.reason for answer in answers] == ["error"] * 3
    assert all(is_recited(answer) for answer in answers if answer.tokens)
    (error,) = notices(driver, "error")
    assert error.message.startswith("vLLM died") and error.next_step
    assert driver.session.launch.ended.reason == "died"
    assert not marked(str(tmp_path)) and not folder_of(driver.session.launch).exists()
    driver.source.start()
    assert driver.ask("Go", 5).ended.reason == "length"


def test_killing_vllm_while_it_starts_is_a_failed_start(fake):
    driver = fake(drafting=replace(DRAFTING, drafter="endless"))
    number = driver.submit("Go", 5)
    driver.wait_for(lambda: driver.session.log)
    family(driver)[1].kill()
    assert driver.finish(number).ended.reason == "error"
    assert notices(driver, "error")[0].message == "vLLM failed to start. It was killed."


@pytest.fixture
def hung(fake, monkeypatch):
    """A driver whose engine has stopped in mid-answer, and that answer's number."""
    driver = fake()
    number = driver.submit("Go", 1000)
    with after_rounds(driver, {3: lambda: family(driver)[1].suspend()}):
        driver.wait_until_ready()
        monkeypatch.setattr(launched, "STALL_WARNING_TICKS", 2)
        driver.wait_for(lambda: notices(driver, "warning"))
    assert "produced nothing" in notices(driver, "warning")[0].message
    return driver, number


def test_an_engine_that_hangs_can_be_restarted_and_the_answer_goes_on(hung):
    driver, number = hung
    driver.source.start()
    answer = driver.finish(number)
    assert answer.tokens == 1000 and is_recited(answer)
    assert len(driver.session.launches) == 2


@pytest.mark.parametrize("goes_on", [False, True])
def test_a_log_that_ends_in_a_hang_is_a_finding_unless_tokens_came_later(hung, goes_on):
    driver, number = hung
    speeds = "Avg prompt throughput: 0.0 tokens/s, Avg generation throughput: 0.0 tokens/s"
    with driver.source._server.process.folder.joinpath("log").open("a") as log:
        log.write(f"INFO Engine 000: {speeds}, Running: 1 reqs\n" * 3 + "the end\n")
    driver.wait_for(lambda: "the end" in driver.session.log)
    if goes_on:
        family(driver)[1].resume()
    else:
        driver.source.start()
    driver.finish(number)
    driver.source.close()
    driver.wait_for(lambda: driver.session.launches[1].ended)
    assert ("server_hung" in [notice.code for notice in driver.session.notices]) != goes_on


def test_an_engine_that_goes_on_by_itself_takes_the_warning_of_its_stall_back(hung):
    driver, _ = hung
    family(driver)[1].resume()
    driver.wait_for(lambda: driver.session.notices[-1].level == "info")
    assert [notice.topic for notice in driver.session.notices[-2:]] == ["stall", "stall"]


def test_an_engine_that_stays_hung_is_stopped(hung, monkeypatch):
    driver, number = hung
    monkeypatch.setattr(launched, "STALL_LIMIT_TICKS", 3)
    assert driver.finish(number).ended.reason == "error"
    assert "was stopped" in notices(driver, "error")[0].message


def test_an_exception_in_the_workers_hook_leaves_counts_exact(fake):
    driver = fake("worker-fault")
    assert is_recited(driver.ask("Go", 100))
    assert_counts_equal_vllms(driver)
    assert "a fault in the worker" in notices(driver, "warning")[0].detail


def test_an_exception_in_the_schedulers_hook_leaves_the_answer_whole_and_counters_go_on(fake):
    driver = fake("scheduler-fault")
    answer = driver.ask("Go", 100)
    assert answer.tokens == 100 and is_recited(answer)
    assert "AttributeError" in notices(driver, "warning")[0].detail
    assert driver.source.needs_restart(replace(DRAFTING, k=1))
    uncounted = vllm_totals(driver) - our_totals(driver)
    assert is_recited(driver.ask("Go", 100))
    assert vllm_totals(driver) - our_totals(driver) == uncounted


def test_vllm_never_waits_for_a_slow_consumer_and_every_lost_round_is_counted(fake, tmp_path):
    tokens = 40_000
    driver = fake(step_seconds=0, env={"FAKE_BACKLOG_BYTES": "1000"})
    answered = tmp_path / "answered"

    def stand_still_until_vllm_has_finished():
        wait_until(lambda: answered.exists() and answered.read_text() == str(tokens))

    with after_rounds(driver, {2: stand_still_until_vllm_has_finished}):
        answer = driver.ask("Go", tokens)
    assert answer.tokens == tokens and is_recited(answer)
    assert driver.session.dropped > 0
    assert our_totals(driver)["rounds"] + driver.session.dropped == vllm_totals(driver)["rounds"]


@pytest.mark.parametrize("seed", range(3))
def test_settings_hammered_during_a_restart_end_on_the_last_with_no_token_lost(fake, seed):
    rng, driver = random.Random(seed), fake(concurrency=2, step_seconds=0.01)
    numbers = [driver.submit("Go", ENDLESS) for _ in range(2)]
    driver.wait_for(lambda: driver.session.rounds)
    choices = [NO_DRAFTER, Drafting("ngram", None, 2), replace(DRAFTING, drafter="broken")]
    choices += [replace(DRAFTING, k=k) for k in (0, 1, 5, 9)]
    for _ in range(40):
        driver.source.configure(rng.choice(choices))
        driver.fold(rng.choice([0, 0.01, 0.2]))
    last = Drafting("suffix", None, 4)
    driver.source.configure(last)
    driver.wait_for(lambda: driver.session.current_segment.drafting == last)
    driver.source.cancel()

    answers = [driver.finish(number) for number in numbers]
    assert all(answer.ended.reason == "cancelled" and is_recited(answer) for answer in answers)
    lifecycle = [e for e in driver.events if isinstance(e, ev.LaunchStarted | ev.LaunchEnded)]
    assert all(isinstance(event, ev.LaunchEnded) for event in lifecycle[1::2])  # never two at once
    assert_counts_equal_vllms(driver)


def test_two_sources_at_once_see_only_their_own_rounds(fake):
    one, other = fake(), fake(drafting=Drafting("ngram", None, 1))
    numbers = one.submit("Go", 200), other.submit("Go on", 300)
    assert (one.finish(numbers[0]).tokens, other.finish(numbers[1]).tokens) == (200, 300)
    assert_counts_equal_vllms(one)
    one.close()
    assert is_recited(other.ask("Go", 20))
    assert_counts_equal_vllms(other)


def test_close_leaves_no_thread(fake):
    before = set(threading.enumerate())
    driver = fake()
    driver.ask("Go", 5)
    driver.close()
    wait_until(lambda: set(threading.enumerate()) <= before)
