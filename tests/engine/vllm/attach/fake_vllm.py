"""Stand-ins on loopback for faults and load. The rig's tests cover a real server."""

import contextlib
import gzip
import json
import re
import socket
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from specview.sessions.inputs.metrics import NAME_PATTERN

# Saved from the rig after two answers with n-gram drafts of 4.
REAL_PAGE = Path(__file__).with_name("vllm-0.35-metrics.txt.gz")
_UNREAD_LINES = re.sub(
    rf"(?m)^(?:(?:{NAME_PATTERN})\{{|process_start_time_seconds ).*\n",
    "",
    gzip.decompress(REAL_PAGE.read_bytes()).decode(),
)


class Engine:
    """Counts as vLLM does. With k = 0 it has no drafter."""

    def __init__(self, k=3, model="org/model", index=0):
        self.k, self.model, self.index = k, model, index
        self.counts = Counter()

    def step(self, *accepted, k=None, times=1, seconds=0.01):
        """A batch with one request for each of `accepted`."""
        k, counts = k or self.k, self.counts.copy()
        counts["iteration_tokens_total_count"] += times
        for count in accepted:
            counts["spec_decode_num_drafts_total"] += times
            counts["spec_decode_num_draft_tokens_total"] += k * times
            counts["spec_decode_num_accepted_tokens_total"] += count * times
            counts["generation_tokens_total"] += (count + 1) * times
            counts["inter_token_latency_seconds_count"] += times
            counts["inter_token_latency_seconds_sum"] += seconds * times
            for position in range(count):
                counts[position] += times
        self.counts = counts
        return self

    def series(self):
        counts, labels = self.counts, {"engine": str(self.index), "model_name": self.model}
        names = ["generation_tokens_total", "iteration_tokens_total_count"]
        names += [f"inter_token_latency_seconds_{end}" for end in ("count", "sum")]
        if self.k:
            kinds = ("drafts", "draft_tokens", "accepted_tokens")
            names += [f"spec_decode_num_{kind}_total" for kind in kinds]
        for name in names:
            yield f"vllm:{name}", labels, counts[name]
        for position in range(self.k):
            name = "vllm:spec_decode_num_accepted_tokens_per_pos_total"
            yield name, labels | {"position": str(position)}, counts[position]


def page(*engines, started=None):
    lines = [] if started is None else [f"process_start_time_seconds {started:.11e}"]
    for engine in engines:
        for name, labels, value in engine.series():
            written = ",".join(f"{key}={json.dumps(label)}" for key, label in labels.items())
            lines.append(f"{name}{{{written}}} {float(value)}")
    return _UNREAD_LINES + "\n".join(lines) + "\n"


def chunk(*tokens, finish=None):
    """A chat chunk of (id, text) tokens."""
    choice = {
        "delta": {"content": "".join(text for _, text in tokens)},
        "logprobs": {"content": [{"token": text} for _, text in tokens]},
        "token_ids": [token_id for token_id, _ in tokens],
        "finish_reason": finish,
    }
    return {"choices": [choice]}


class Request(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        fake = self.server.fake
        length = int(self.headers.get("Content-Length") or 0)
        self.body = json.loads(self.rfile.read(length)) if length else None
        fake.seen.append((self.path, self.headers.get("Authorization"), self.body))
        fake.connections.add(self.connection)
        with contextlib.suppress(OSError):
            route = fake.routes.get(self.path.partition("?")[0])
            route(self) if route else self.reply("{}", 404)

    do_POST = do_GET

    def reply(self, text, status=200, **headers):
        content = text.encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def begin(self):
        """A reply of no stated length."""
        self.send_response(200)
        self.send_header("Connection", "close")
        self.end_headers()

    def stream(self, *chunks):
        self.begin()
        for one in chunks:
            self.wfile.write(f"data: {json.dumps(one, ensure_ascii=False)}\n\n".encode())

    def hang(self):
        self.server.fake.stopped.wait()

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    def handle_error(self, *_):
        """Clients hang up on purpose."""


class FakeServer:
    def __init__(self, *engines, port=0):
        self.engines = list(engines) or [Engine()]
        self.started = None
        self.routes = {"/metrics": self.metrics}
        self.seen = []  # (path, authorization, body)
        self.connections = set()
        self.port = port
        self.start()
        self.name = f"127.0.0.1:{self.port}"
        self.url = f"http://{self.name}"

    def metrics(self, request):
        request.reply(page(*self.engines, started=self.started))

    def start(self):
        self.stopped = threading.Event()
        self._server = _Server(("127.0.0.1", self.port), Request)
        self._server.fake, self.port = self, self._server.server_port
        threading.Thread(target=self._server.serve_forever, args=(60,), daemon=True).start()

    def stop(self):
        if self.stopped.is_set():
            return
        self.stopped.set()
        self._server.socket.shutdown(socket.SHUT_RDWR)  # wakes the accepting thread
        self._server.shutdown()
        self._server.server_close()
        for connection in list(self.connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
