"""On a server that others use: consent before k changes, --read-only, and what is recorded."""

import contextlib
import signal

import pytest
from msgspec.structs import replace
from textual import events

from specview.engine.conductor import Conductor, RunPlan
from specview.engine.live.feed import Feed
from specview.engine.live.steering import parse_change
from specview.engine.vllm.attach.fleet import AttachOptions
from specview.engine.vllm.attach.probed import ProbedSource
from specview.engine.vllm.client.address import server_addresses
from specview.inspector.cli.main import main
from specview.inspector.screens.app import SpecviewApp
from specview.inspector.screens.watching.live import LiveScreen
from specview.sessions import load
from specview.sessions.errors import SpecviewError
from specview.sessions.model.settings import Prompt, Sampling
from specview.sessions.store.writer import Recorder
from tests.engine.vllm.attach.test_probed import ask, k_of
from tests.engine.vllm.fake.model import is_recited
from tests.engine.vllm.fake.options import DRAFTING, fake_options
from tests.engine.vllm.processes import free_port, wait_until
from tests.engine.vllm.served import Served
from tests.support.screens import live_app, settled, text_on, until

QUESTION, RECORDING = "Change k for every client", "recording clients' text"


@pytest.fixture
def server(tmp_path):
    with Served(fake_options(tmp_path), tmp_path / "probe") as served:
        yield served


@contextlib.asynccontextmanager
async def attached_app(server, read_only=False, no_text=False, changes=()):
    options = AttachOptions(server_addresses([server.url]), timeout=60, read_only=read_only)
    feed = Feed(Recorder.create(None, redact=no_text))
    conductor = Conductor(
        ProbedSource(options, server.folder, True, feed), RunPlan(changes=changes)
    )
    try:
        conductor.start()
        async with SpecviewApp(LiveScreen(conductor)).run_test(notifications=True) as pilot:
            await until(pilot, "Attached through the probe")
            await settled(pilot)
            yield pilot, conductor
    finally:
        conductor.close()


async def test_the_first_key_that_would_change_k_asks_and_later_ones_do_not(server):
    async with attached_app(server) as (pilot, conductor):
        await pilot.press("+")  # which cannot change it
        await until(pilot, "can only lower")
        await pilot.press("-")
        await until(pilot, QUESTION)
        await pilot.press("escape")
        await settled(pilot)
        assert conductor.drafting.k == k_of(server) == 3
        await pilot.press("-")
        await until(pilot, QUESTION)
        await pilot.press("enter")
        await until(pilot, lambda: k_of(server) == 2)
        await pilot.press("-")
        await until(pilot, lambda: k_of(server) == 1)


def test_a_sampled_capture_that_fills_up_still_equals_the_servers_counters(server, tmp_path):
    recording = tmp_path / "capture.jsonl"
    with server.specview(recording, "--sample", "50%", "--max-size", "10kB") as process:
        before = server.totals()
        for _ in range(20):
            ask(server, 20)
        wait_until(lambda: recording.read_text().count('"event":"done"') == 20)
        process.send_signal(signal.SIGINT)
        assert process.wait() == 0
    counted = server.totals() - before
    session = load(recording).session
    (tally,) = (traffic.tally for traffic in session.traffic)
    assert (tally.rounds, tally.accepted) == (counted["rounds"], counted["accepted"])
    assert 0 < len(session.requests.in_full) < 10 and len(session.requests) == 20


async def test_at_is_consent_already(server):
    async with attached_app(server, changes=[parse_change("999999:k=1")]) as (pilot, _):
        await pilot.press("-")
        await until(pilot, lambda: k_of(server) == 2)


async def test_no_key_changes_k_or_sends_a_prompt_when_read_only(server):
    async with attached_app(server, read_only=True) as (pilot, conductor):
        await pilot.press("-", "enter", "a", "enter", "r")
        pilot.app.post_message(events.Paste("Hello"))
        await settled(pilot)
        assert not pilot.app.screen.box.text
        assert "Read-only" in text_on(pilot.app)
        assert k_of(server) == 3 and not conductor.asked


def test_a_read_only_source_sends_nothing_to_generate_and_still_sees_the_clients(server):
    def generated():
        lines = server.client.get("/metrics").text.splitlines()
        return [line for line in lines if line.startswith("vllm:generation_tokens_total")]

    before = generated()
    with server.attach(read_only=True) as driver:
        with pytest.raises(SpecviewError, match="k is never changed"):
            driver.source.configure(replace(DRAFTING, k=1))
        with pytest.raises(SpecviewError, match="no prompt is sent"):
            driver.source.submit(Prompt.of("Go"), Sampling())
        assert generated() == before
        ask(server, 30)
        answer = driver.finish(1)
    assert is_recited(answer) and answer.rounds[-2].draft_text
    wait_until(lambda: generated() != before)


@pytest.mark.parametrize("words", ["--at 5:k=1", "--prompt Hello", "--max-tokens 9"])
def test_read_only_refuses_an_option_that_contradicts_it(words, tmp_path, capsys):
    command = ["attach", "localhost:9", "--probe", str(tmp_path), "--read-only", *words.split()]
    assert main(command) == 2
    said = capsys.readouterr().err
    assert "--read-only" in said and words.split()[0] in said


@pytest.mark.parametrize("no_text", [False, True])
async def test_the_header_says_when_clients_text_is_recorded(server, no_text):
    async with attached_app(server, no_text=no_text) as (pilot, _):
        await until(pilot, "● watching" if no_text else RECORDING)


@pytest.mark.parametrize("serving", [False, True])
async def test_the_header_says_so_too_when_our_own_server_has_a_port(tmp_path, serving):
    options = fake_options(tmp_path, port=free_port() if serving else None)
    async with live_app(options, (80, 24), Recorder.create(None)) as (pilot, _):
        await until(pilot, RECORDING if serving else "● ready")


def test_a_headless_attach_says_that_clients_text_is_recorded(server, capsys):
    words = ["attach", server.url, "--probe", str(server.folder), "--headless", "--duration", "0.1"]
    assert main([*words, "--read-only"]) == 0
    assert "Recording other clients' prompts" in capsys.readouterr().err
