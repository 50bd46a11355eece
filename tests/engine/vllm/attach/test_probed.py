"""`specview probe` and `attach --probe`, on the fake."""

import contextlib
import os
import signal
import socket
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml
from msgspec.structs import replace

from specview.engine.vllm.attach import probed
from specview.engine.vllm.probe import link
from specview.engine.vllm.probe_folder import prepare, release
from specview.inspector.cli.main import main
from specview.sessions.errors import SpecviewError
from specview.sessions.inputs import load_file
from specview.sessions.model.settings import Drafting
from tests.engine.vllm.fake.model import is_recited
from tests.engine.vllm.fake.options import DRAFTING, fake_options
from tests.engine.vllm.processes import has_recorded, wait_until
from tests.engine.vllm.served import Served
from tests.engine.vllm.truth import our_totals


@pytest.fixture
def serve(tmp_path):
    with contextlib.ExitStack() as stack:

        def start(*faults, folder="probe", **changes):
            options = fake_options(tmp_path, " ".join(faults), **changes)
            return stack.enter_context(Served(options, tmp_path / folder))

        yield start


def ask(server, tokens):
    body = {"prompt": list(b"From afar"), "max_tokens": tokens}
    return server.client.post("/v1/completions", json=body).json()["choices"][0]["token_ids"]


def k_of(server):
    """By vLLM's own counters, over one answer."""
    before = server.totals()
    ask(server, 12)
    growth = server.totals() - before
    return growth["drafted"] / growth["rounds"]


def test_it_joins_an_answer_half_way_changes_k_and_leaves_it_whole(serve):
    server = serve(step_seconds=0.02)
    with ThreadPoolExecutor() as pool:
        asked = pool.submit(ask, server, 500)
        wait_until(lambda: server.totals()["rounds"] > 3)
        with server.attach() as driver:
            driver.source.configure(replace(DRAFTING, k=1))
            answer = driver.finish(1)
            assert k_of(server) == 1
    assert answer.token_ids == asked.result() and is_recited(answer)
    assert answer.rounds[0].estimated and answer.rounds[-2].draft_text
    assert [driver.session.segments[each].drafting.k for each in answer.segments] == [3, 1]
    assert driver.session.launch.started.drafting == DRAFTING
    assert driver.session.launch.capabilities.live_k
    wait_until(lambda: k_of(server) == 3)


def test_counts_equal_the_servers_over_each_visit_and_typed_prompts_are_exact(serve):
    server = serve(folder="long" * 40)
    for _ in range(2):
        ask(server, 20)
        before = server.totals()
        with server.attach() as driver:
            ask(server, 50)
            typed = driver.ask("Go", 50)
            assert our_totals(driver) == server.totals() - before != {}
        assert is_recited(typed) and not any(round_.estimated for round_ in typed.rounds)
        assert [request.started.external for request in driver.session.requests.values()] == [1, 0]


@pytest.mark.parametrize("fault", ["", "old-release"])
def test_killing_specview_brings_the_launched_k_back_and_another_can_attach(serve, tmp_path, fault):
    server, recording = serve(fault), tmp_path / "run.jsonl"
    with server.specview(recording, "--at", "5:k=1") as process:
        wait_until(lambda: k_of(server) == 1 and has_recorded(recording, "done"))
        with pytest.raises(SpecviewError, match="Another specview"):
            server.attach()
        process.send_signal(signal.SIGKILL)
    wait_until(lambda: k_of(server) == 3)
    assert all(map(is_recited, load_file(recording).session.requests.values()))
    with server.attach() as driver:
        assert driver.session.drafting == DRAFTING


def test_a_specview_that_stands_still_loses_its_hold_on_k_and_then_attaches_again(
    serve, monkeypatch
):
    monkeypatch.setattr(probed, "LEASE_SECONDS", 3.0)
    server = serve()
    with server.attach() as driver:
        driver.source.configure(replace(DRAFTING, k=1))
        wait_until(lambda: k_of(server) == 1)
        with driver.feed.lock:  # the source's thread stops at its next event
            wait_until(lambda: k_of(server) == 3)
        driver.wait_for(lambda: 2 in driver.session.launches and driver.session.launch.ready)
        assert driver.session.drafting == DRAFTING


def test_a_server_that_restarts_is_followed(serve):
    server = serve()
    with server.attach() as driver:
        number = driver.submit("Go", 90_000)
        driver.wait_for(lambda: driver.session.rounds)
        server.kill()
        assert driver.finish(number).ended.reason == "error"
        server.start()
        driver.wait_for(lambda: driver.session.launch.ready and not driver.session.launch.ended)
        assert is_recited(driver.ask("Go", 20))
    assert "has gone" in " ".join(notice.message for notice in driver.session.notices)


def test_only_a_lower_k_can_be_asked_for(serve):
    with serve().attach() as driver:
        for drafting in (replace(DRAFTING, k=4), Drafting("ngram", None, 2)):
            with pytest.raises(SpecviewError, match="started with eagle3 k=3"):
                driver.source.configure(drafting)


def test_a_fault_in_the_probe_ends_the_visit_and_not_the_answer(serve):
    server = serve("scheduler-fault")
    with server.attach() as driver:
        driver.source.configure(replace(DRAFTING, k=1))
        assert len(ask(server, 100)) == 100
        driver.wait_for(lambda: driver.session.launch.ended)
        wait_until(lambda: k_of(server) == 3)
    assert "AttributeError" in driver.session.notices[-1].detail


def test_a_probe_from_another_release_is_named_as_such(serve, tmp_path):
    (metadata,) = prepare(str(tmp_path / "probe")).glob("*/METADATA")
    metadata.write_text(metadata.read_text().replace(release(), "0.0.9+feed"))
    server = serve()
    prepare(str(server.folder))  # too late for the server that runs
    with pytest.raises(SpecviewError, match=r"from specview 0\.0\.9\+feed, and this is"):
        server.attach()
    assert k_of(server) == 3


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"env": {"VLLM_PLUGINS": "theirs"}}, "no probe calls"),
        ({"vllm_args": ("--data-parallel-size", "2")}, "data parallel"),
    ],
)
def test_a_server_that_the_probe_cannot_follow_is_refused_with_the_cause(serve, changes, said):
    with pytest.raises(SpecviewError, match=said):
        serve(**changes).attach()


def test_a_probe_that_is_not_the_urls_is_refused(serve):
    one, other = serve(), serve(folder="other")
    with pytest.raises(SpecviewError, match="did not see a request"):
        one.attach(other.url)


def test_only_the_owner_and_root_can_reach_the_socket(serve):
    server = serve()
    with server.attach():
        modes = [path.stat().st_mode for path in (server.folder, server.folder / "probe.sock")]
    assert list(map(stat.S_IMODE, modes)) == [0o700, 0o600]
    assert not (server.folder / "probe.sock").exists()


def test_the_probe_does_not_call_a_socket_of_another_user(tmp_path, monkeypatch):
    with link.socket_path(tmp_path) as path, socket.create_server(path, family=socket.AF_UNIX):
        with link._connect(tmp_path):
            pass
        theirs = os.stat_result((0, 0, 0, 0, os.getuid() + 1, 0, 0, 0, 0, 0))
        monkeypatch.setattr(type(tmp_path), "lstat", lambda _: theirs)
        with pytest.raises(PermissionError), link._connect(tmp_path):
            pass


def test_the_printed_lines_name_an_awkward_folder_rightly(tmp_path, capsys):
    folder = tmp_path / "it's $HOME"
    assert main(["probe", str(folder)]) == main(["probe", str(folder)]) == 0
    lines = capsys.readouterr().out.splitlines()
    export = next(line for line in lines if "export" in line)
    script = f'PYTHONPATH=theirs; {export}; echo "$PYTHONPATH"'
    assert subprocess.check_output(["sh", "-c", script], text=True) == f"{folder}:theirs\n"
    at = lines.index("    volumes:")
    (volume,) = yaml.safe_load("\n".join(lines[at : at + 4]))["volumes"]
    assert volume.replace("$$", "$") == f"{folder}:/specview-probe:ro"


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        ("probe {here}", 2, "holds other files"),
        ("probe {here}/a:b", 2, "no colon"),
        ("probe {here}/file", 1, "Not a directory"),
        ("attach localhost:9 --probe {here}", 1, "no probe in"),
        ("attach localhost:9 localhost:19 --probe {here}", 2, "one server"),
        ("attach localhost:9 --at 5:k=1", 2, "needs the probe"),
        ("attach localhost:9 --probe {here} --at 5:method=ngram", 2, "only k"),
    ],
)
def test_bad_input_is_refused_in_words(tmp_path, capsys, words, status, said):
    (tmp_path / "file").touch()
    mode = tmp_path.stat().st_mode
    assert main(words.format(here=tmp_path).split()) == status
    assert said in capsys.readouterr().err
    assert tmp_path.stat().st_mode == mode
