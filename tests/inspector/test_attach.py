import json
import signal
import subprocess
import time

import pytest

from specview.inspector.cli.main import main
from specview.sessions.store.writer import saved_recordings
from tests.engine.vllm.attach.fake_vllm import Engine, FakeServer, chunk
from tests.support.cli import SPECVIEW


@pytest.fixture
def server():
    """Makes 100 rounds for each reading."""
    server = FakeServer(Engine(2))

    def metrics(request):
        server.engines[0].step(2, 1, 1, 0, times=25)
        server.metrics(request)

    server.routes["/metrics"] = metrics
    server.routes["/v1/chat/completions"] = lambda request: request.stream(
        chunk((1, "Private")), chunk((2, " answer"), (3, "."), finish="stop")
    )
    yield server
    server.stop()


def report(capsys, path):
    capsys.readouterr()
    assert main(["report", str(path), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_a_timed_run_prints_its_report_and_records(server, capsys):
    assert main(["attach", f"{server.name}/v1/", "--headless", "--duration", "0.1"]) == 0
    assert "75.0%" in capsys.readouterr().out
    (segment,) = report(capsys, *saved_recordings())["segments"]
    assert (segment["k"], segment["per_position"]) == (2, [0.75, 0.25])
    assert segment["rounds"] >= 100


def test_a_prompt_uses_the_key_and_no_text_keeps_it_out_of_the_recording(
    server, capsys, monkeypatch, tmp_path
):
    monkeypatch.setenv("VLLM_API_KEY", "sesame\n")
    flags = ["--prompt", "Private question", "--max-tokens", "7", "--no-text", "--headless"]
    assert main(["attach", server.url, *flags, "--save", str(tmp_path / "a")]) == 0
    assert "answer" in capsys.readouterr().out
    ((header, body),) = [(header, body) for _, header, body in server.seen if body]
    assert (header, body["max_tokens"]) == ("Bearer sesame", 7)
    recorded = (tmp_path / "a").read_text()
    assert "Private" not in recorded
    assert "sesame" not in recorded


def test_ctrl_c_ends_a_headless_run_with_its_report(server):
    command = [*SPECVIEW, "attach", server.url, "--headless", "--interval", "0.05"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        while len(server.seen) < 25 and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        try:
            printed, _ = process.communicate(timeout=60)
        finally:
            process.kill()
    assert "75.0%" in printed
    assert process.returncode == 0


def test_nothing_to_watch_fails_and_leaves_no_recording(server, capsys):
    server.stop()
    assert main(["attach", server.url, "--wait", "0"]) == 1
    captured = capsys.readouterr()
    assert "connection refused" in captured.err
    assert (captured.out, saved_recordings()) == ("", [])


@pytest.mark.parametrize(
    "arguments",
    [
        "",
        "URL --prometheus URL",
        "--prometheus URL --prompt hi",
        "URL --match a",
        "URL --interval 0",
    ],
)
def test_wrong_usage_is_refused_before_any_request(server, arguments):
    assert main(["attach", *arguments.replace("URL", server.url).split()]) == 2
    assert not server.seen
