"""The fake's command line and HTTP API."""

import argparse
import json
import os
import queue
import select
import socketserver
import subprocess
import sys
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler
from pathlib import Path

from tests.engine.vllm.fake import model
from tests.engine.vllm.fake.engine import FAULTS, Engine, Request, config_of

NO_TEMPLATE = "you must provide a chat template if the tokenizer does not define one."


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, body, status=200):
        self.send_response(status)
        self.end_headers()
        self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

    def do_GET(self):
        if self.path == "/version":
            return self.reply({"version": "0.35.0"})
        counters = dict(engine.scheduler.counters)
        series = {"generation_tokens_total": "tokens"}
        if k := engine.scheduler.num_spec_tokens:
            series["spec_decode_num_drafts_total"] = "drafts"
            series |= {f"spec_decode_num_{n}_tokens_total": n for n in ("draft", "accepted")}
            name = "spec_decode_num_accepted_tokens_per_pos_total"
            series |= {f'{name}{{position="{at}"}}': at for at in range(k)}
        page = "".join(f"vllm:{name} {counters.get(key, 0)}\n" for name, key in series.items())
        return self.reply("" if flags.disable_log_stats else page)

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if requests_log := os.environ.get("FAKE_REQUESTS"):
            with open(requests_log, "a") as file:
                print(json.dumps(body), file=file)
        if self.path != "/tokenize":
            self.complete(body)
        elif "messages" in body and "no-template" in FAULTS:
            self.reply({"error": {"message": NO_TEMPLATE}}, 400)
        else:
            tokens = list(body.get("prompt", "").encode())
            for message in body.get("messages", ()):
                tokens += [model.SPECIAL, *f"{message['role']}\n{message['content']}".encode()]
            self.reply({"tokens": tokens, "max_model_len": flags.max_model_len})

    def complete(self, body):
        if body.get("temperature", 0) < 0:
            return self.reply({"error": {"message": "temperature must be non-negative"}}, 400)
        name = f"cmpl-{body.get('request_id', 'other')}-0-{uuid.uuid4().hex[:8]}"
        request = Request(name, body)
        engine.inbox.put((engine.scheduler.add_request, request))
        answer, reason = [], None
        try:
            if body.get("stream"):
                self.reply("")
            while not reason and not select.select([self.connection], [], [], 0)[0]:
                try:
                    tokens, reason = request.outputs.get(timeout=0.05)
                except queue.Empty:
                    continue
                answer += tokens
                if body.get("stream"):
                    chunk = {"choices": [{"token_ids": tokens, "finish_reason": reason}]}
                    self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())
            if not body.get("stream"):
                self.reply({"choices": [{"token_ids": answer, "finish_reason": reason}]})
                Path(os.environ["TEST_MARK"], "answered").write_text(str(len(answer)))
        except OSError:
            pass
        return engine.inbox.put((engine.abort, request))


def watch(core):
    core.wait()
    print("ERROR 01-01 00:00:00 [core_client.py:1] RuntimeError: Engine core died.", flush=True)
    os._exit(1)


parser = argparse.ArgumentParser(allow_abbrev=False)
for flag in ("--uds", "--host", "--api-key", "--dtype", "--data-parallel-size", "--max-num-seqs"):
    parser.add_argument(flag)
parser.add_argument("words", nargs=2)
parser.add_argument("--port", type=int)
parser.add_argument("--max-model-len", type=int, default=model.CONTEXT)
parser.add_argument("--speculative-config", type=json.loads, default={})
parser.add_argument("--disable-log-stats", action="store_true")
flags = parser.parse_args()
print(f"INFO non-default args: {vars(flags)}")
spec = json.loads(os.environ.get("FAKE_SPECULATIVE", "null")) or flags.speculative_config
said = "method={method!r}, model={model!r}, num_spec_tokens={num_speculative_tokens}"
said = f"SpeculativeConfig({said.format(**{'model': None} | spec)})" if spec else None
print(f"INFO Initializing with config: model={flags.words[1]!r}, speculative_config={said}")

# Like vLLM's engine core, this does not notice its parent's death.
deaf = "trap '' TERM;" if "stubborn" in FAULTS else ""
core = subprocess.Popen(["sh", "-c", f"{deaf} exec sleep 3600"])
threading.Thread(target=watch, args=(core,), daemon=True).start()
print("Loading safetensors checkpoint shards:  50% Completed | 1/2", flush=True)
drafter = flags.speculative_config.get("model")
if drafter == "broken":
    sys.exit("ValueError: Target and draft model should have the same vocabulary size.")
if drafter == "narrow" and spec["num_speculative_tokens"] > 3:
    advice = "Consider increasing max_num_batched_tokens or decreasing num_speculative_tokens"
    sys.exit(f"ValueError: {advice}")
if drafter == "endless":
    time.sleep(3600)
engine = Engine(config_of(flags.words[1], spec, int(flags.data_parallel_size or 1)))
kind = socketserver.ThreadingUnixStreamServer if flags.uds else socketserver.ThreadingTCPServer
kind.allow_reuse_address, kind.daemon_threads, kind.request_queue_size = True, True, 256
server = kind(flags.uds or (flags.host, flags.port), Handler)
print("INFO Starting vLLM server on its address", flush=True)
server.serve_forever()
