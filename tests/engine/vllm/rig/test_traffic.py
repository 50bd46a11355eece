"""One engine on a port, started with pasted flags, under every kind of request."""

import openai
import psutil
import pytest

from specview.sessions.model.settings import Sampling
from tests.engine.vllm.processes import free_port
from tests.engine.vllm.truth import after_rounds, assert_counts_equal_vllms, assert_nothing_amiss
from tests.rig import rig_options
from tests.support.driver import Driver

pytestmark = pytest.mark.rig

KEY = "sk-not-to-be-recorded"


@pytest.fixture(scope="module")
def driver():
    pasted = ("--port", str(free_port()), "--api-key", KEY, "--served-model-name", "mine")
    with Driver(rig_options("eagle3", flags=pasted, concurrency=4)) as driver:
        driver.wait_until_ready()
        yield driver


@pytest.fixture(autouse=True)
def counts_stay_equal(driver):
    yield
    assert_counts_equal_vllms(driver)
    assert_nothing_amiss(driver)


@pytest.fixture
def client(driver):
    url = driver.session.launch.ready.details["serving"]
    with openai.OpenAI(base_url=url, api_key=KEY, max_retries=0) as client:
        yield client


def test_four_requests_share_steps(driver):
    numbers = [driver.submit(f"Question {n}", 8 + n) for n in range(4)]
    answers = [driver.finish(number) for number in numbers]
    assert [answer.tokens for answer in answers] == [8, 9, 10, 11]
    assert {r.t for r in answers[0].rounds} & {r.t for r in answers[3].rounds}


def test_a_chunked_prefill_gives_one_plain_round(driver):
    answer = driver.ask("word " * 300, 5)
    assert answer.started.prompt_tokens > 256
    assert [round_.seconds is None for round_ in answer.rounds].count(True) == 1
    assert answer.rounds[0].drafted == 0


def test_a_cancelled_request_keeps_the_rounds_that_were_in_flight(driver):
    with after_rounds(driver, {2: driver.source.cancel}):
        answer = driver.ask("Go on", 200)
    assert answer.ended.reason == "cancelled"


def test_sampling_has_a_segment_of_its_own(driver):
    sampling = Sampling(temperature=0.8, seed=3)
    answer = driver.ask("Go on", 6, sampling)
    assert driver.session.segments[answer.segments[0]].started.sampling == sampling


def test_the_openai_clients_request_appears_with_its_text(driver, client):
    number = len(driver.session.requests) + 1
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "你好 🙂"}]
    chunks = client.chat.completions.create(
        model="mine", messages=messages, max_tokens=8, temperature=0, stream=True
    )
    text = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    request = driver.finish(number)
    assert request.started.external
    assert [(m.role, m.content) for m in request.prompt.messages] == [
        (message["role"], message["content"]) for message in messages
    ]
    assert (request.text, request.ended.reason) == (text, "length")
    assert any(round_.draft_text for round_ in request.rounds)


def test_a_client_that_hangs_up_is_counted_to_the_end(driver, client):
    number = len(driver.session.requests) + 1
    with client.chat.completions.create(
        model="mine", messages=[{"role": "user", "content": "Go"}], max_tokens=200, stream=True
    ) as chunks:
        next(chunk for chunk in chunks if chunk.choices[0].delta.content)
    assert driver.finish(number).ended.reason == "cancelled"


def test_the_key_guards_the_port_and_is_in_no_event(driver, client):
    with pytest.raises(openai.AuthenticationError):
        client.with_options(api_key="wrong").models.list()
    assert "--api-key" in driver.session.launch.started.command
    assert KEY not in repr(driver.events)


def test_nothing_listens_beyond_loopback(driver):
    processes = psutil.Process().children(recursive=True)
    sockets = [each for process in processes for each in process.net_connections("tcp")]
    assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}


def test_both_attention_back_ends_are_recorded(driver):
    details = driver.session.launch.ready.details
    assert (details["attention"], details["drafter attention"]) == ("CPU_ATTN", "CPU_ATTN")
