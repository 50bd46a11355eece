"""A plain `vllm serve` with the probe on PYTHONPATH, and the `openai` client as its traffic."""

import contextlib
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import openai
import pytest

from specview.sessions.inputs import load_file
from tests.engine.vllm.processes import wait_until
from tests.engine.vllm.served import Served, sandbox
from tests.engine.vllm.truth import assert_nothing_amiss, our_totals
from tests.rig import TWO_RANKS, rig_options

pytestmark = pytest.mark.rig

K = 3


@pytest.fixture(params=["plain", "two ranks in a sandbox"])
def server(request, tmp_path):
    folder = tmp_path / "probe"
    if request.param == "plain":
        spawn = {"VLLM_WORKER_MULTIPROC_METHOD": "spawn"}  # so each process loads the plugin anew
        served = Served(rig_options("eagle3", K, env=spawn), folder)
    else:
        options = rig_options("eagle3", K, flags=("-tp", "2"), env=TWO_RANKS)
        served = Served(options, folder, sandbox("--ro-bind", folder, "/tmp/in"), "/tmp/in")
    served.ranks = 1 if request.param == "plain" else 2
    with served:
        yield served


def ask(server, tokens, enough=None):
    """With `enough`, the client hangs up once that is set."""
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0) as client:
        extra = {"return_token_ids": True, "ignore_eos": True, "temperature": 0}
        chunks = client.completions.create(
            model="", prompt="Go on", max_tokens=tokens, stream=True, extra_body=extra
        )
        ids = []
        for chunk in chunks:
            ids += chunk.choices[0].token_ids
            if enough and enough.is_set():
                return ids
    assert len(ids) == tokens
    return ids


def test_specview_comes_changes_k_is_killed_and_comes_again(server, tmp_path):
    recording = tmp_path / "first.jsonl"

    def recorded():
        return SimpleNamespace(session=load_file(recording).session, events=())

    ask(server, 2)
    before = server.totals()
    enough = threading.Event()
    with ThreadPoolExecutor() as pool, contextlib.ExitStack() as at_the_end:
        at_the_end.callback(enough.set)
        with server.specview(recording, "--at", "2:k=1") as first:
            answers = list(pool.map(ask, [server] * 2, [13, 14]))
            wait_until(lambda: not recorded().session.requests.running)
            wait_until(lambda: our_totals(recorded()) == server.totals() - before != {})
            session, before = recorded().session, server.totals()
            long = pool.submit(ask, server, 1000, enough)
            wait_until(lambda: server.totals() != before)
            first.send_signal(signal.SIGKILL)
        with server.attach() as second:
            second.wait_for(lambda: our_totals(second)["rounds"] > 4)
            enough.set()
            joined, heard = second.finish(1), long.result()
            assert joined.token_ids[: len(heard)] == heard
            ask(server, 1)  # no draft; the counters have covered the long answer by its end
            second.finish(2)
            before, seen = server.totals(), our_totals(second)
            ask(server, 5)
            second.finish(3)
            wait_until(lambda: our_totals(second) - seen == server.totals() - before != {})
            assert_nothing_amiss(second)

    assert sorted((r.token_ids for r in session.requests.values()), key=len) == answers
    assert [segment.drafting.k for segment in session.segments.values()] == [K, 1]
    for round_ in (round_ for request in session.requests.values() for round_ in request.rounds):
        assert round_.drafted in (0, session.segments[round_.segment].drafting.k)
        assert len(round_.draft_ids) == len(round_.target_probs) == round_.drafted
    assert joined.rounds[0].estimated and len(joined.rounds[-1].target_probs) == K
    assert second.session.drafting == session.launch.started.drafting
    assert second.session.drafting.method == "eagle3"
    assert len(second.session.launch.ready.devices) == server.ranks


def test_a_read_only_visit_sends_no_request_and_counts_a_clients_exactly(tmp_path):
    with Served(rig_options("eagle3", K), tmp_path / "probe") as server:
        with server.attach(read_only=True) as driver:
            assert '"POST /v1/' not in server.log.read_text()
            ids = ask(server, 14)
            answer = driver.finish(1)
            wait_until(lambda: our_totals(driver) == server.totals() != {})
        assert server.log.read_text().count('"POST /v1/') == 1
    assert answer.token_ids == ids and answer.rounds[-2].draft_text
