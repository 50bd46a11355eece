"""`specview audit --url`, against a toy server that answers as vLLM does."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from specview.inspector.cli.main import main
from specview.sessions.model.settings import Sampling
from specview.sessions.store.writer import Recorder
from tests.support.made_up import record
from tests.support.toy_target import MODEL, ToyScorer, ToyServer


class ScoringHandler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, body, status=200):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def do_GET(self):
        self.reply({"data": [{"id": "served", "root": self.server.model}]})

    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.answered += 1
        ids, top = body["prompt"], body.get("prompt_logprobs") or body["logprobs"]
        if server.answered > server.fails_after:
            return self.reply({"error": {"message": "out of memory"}}, 500)
        if top > server.max_logprobs:
            words = f"logprobs of {top}, which is greater than max allowed: {server.max_logprobs}"
            return self.reply({"error": {"message": f"Requested prompt {words}"}}, 400)
        if "logprobs" in body:
            scores = ToyScorer().decode_greedily(ids, body["max_tokens"], top)
            rows = [{f"token_id:{key}": value for key, value in row_of(s).items()} for s in scores]
            choice = {"token_ids": [s.token for s in scores], "logprobs": {"top_logprobs": rows}}
        else:
            rows = [self.prompt_row(score) for score in ToyScorer().score(ids, 2, top)]
            choice = {"prompt_logprobs": [None, None, *rows] if server.gives_scores else None}
        return self.reply({"choices": [choice]})

    def prompt_row(self, score):
        server = self.server
        return {
            token: {
                "logprob": logprob + server.offset,
                "decoded_token": f"{server.spelling}{token}",
            }
            for token, logprob in row_of(score).items()
        }


def row_of(score):
    return {score.token: score.logprob} | dict(zip(score.top_ids, score.top_logprobs, strict=True))


@pytest.fixture
def scorer():
    with HTTPServer(("127.0.0.1", 0), ScoringHandler) as server:
        server.model, server.spelling, server.offset = f"/models/{MODEL}", " w", 0
        server.max_logprobs, server.gives_scores = 20, True
        server.answered, server.fails_after = 0, 1000
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def sound(tmp_path):
    return str(record(tmp_path / "sound.jsonl", ToyServer().answer(5).events))


@pytest.fixture
def faulty(tmp_path):
    server = ToyServer().answer(3, Sampling())
    server.unchecked = 0.5
    return str(record(tmp_path / "a fault.jsonl", server.answer(3, Sampling()).events))


def words_of(text):
    return " ".join(text.split())


@pytest.mark.parametrize("max_logprobs", [20, 5])
def test_a_sound_recording_exits_0_after_the_cost_is_told(scorer, sound, capsys, max_logprobs):
    scorer.max_logprobs = max_logprobs
    assert main(["audit", sound, "--url", scorer.url]) == 0
    out, err = capsys.readouterr()
    assert "Sound" in out and "would have seen" in words_of(out)
    assert "about 5 requests, one at a time" in err


def test_a_faulty_recording_exits_3_with_its_token_and_a_next_step(scorer, faulty, capsys):
    assert main(["audit", faulty, "--url", scorer.url, "--json"]) == 3
    data = json.loads(capsys.readouterr().out)
    [fault] = data["faults"]
    assert (data["verdict"], fault["test"], fault["request"]) == ("faulty", "impossible_token", 4)
    assert main(["audit", faulty, "--url", scorer.url]) == 3
    out = words_of(capsys.readouterr().out)
    assert f"token {fault['index'] + 1}," in out and "The target wanted" in out
    assert f"specview replay '{faulty}'" in out and "restart the server" in out
    assert f"--request 4 --token {fault['index'] + 1} " in out


def test_a_small_limit_is_undecided(scorer, sound, capsys):
    assert main(["audit", sound, "--url", scorer.url, "--limit", "150", "--json"]) == 1
    data = json.loads(capsys.readouterr().out)
    assert data["verdict"] == "undecided" and data["tokens"] <= 150


def test_a_scorer_that_fails_part_way_leaves_the_audit_undecided(scorer, sound, capsys):
    scorer.fails_after = 8
    assert main(["audit", sound, "--url", scorer.url]) == 1
    out, err = capsys.readouterr()
    assert "The audit stopped after 4" in words_of(out) and "out of memory" in err


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"model": "made-up/other"}, "serves made-up/other, and the recording is of made-up/toy"),
        ({"spelling": " v"}, "another tokenizer"),
        ({"max_logprobs": 0}, "refuses logprobs"),
        ({"gives_scores": False}, "does not give prompt_logprobs"),
        ({"offset": 20}, "gives logits"),
    ],
)
def test_a_server_that_cannot_score_the_recording_is_named(scorer, sound, capsys, change, words):
    vars(scorer).update(change)
    assert main(["audit", sound, "--url", scorer.url]) == 1
    out, err = capsys.readouterr()
    assert words in err and not out


def test_a_file_without_token_ids_is_refused_before_any_launch(tmp_path, capsys):
    recorder = Recorder.create(tmp_path / "redacted.jsonl", redact=True)
    recorder.write(ToyServer().answer(1).events)
    recorder.close()
    (tmp_path / "server.log").write_text("INFO SpecDecoding metrics: Mean acceptance length: 2.5\n")
    for name, words in (("redacted.jsonl", "is redacted"), ("server.log", "not a specview")):
        assert main(["audit", str(tmp_path / name)]) == 1
        err = capsys.readouterr().err
        assert words in err and "needs each token's id" in err
