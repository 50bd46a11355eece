"""vLLM's HTTP API with known delays, on loopback, for load and faults.

python -m tests.engine.sweep.stand_in JSON  prints its URL; JSON holds the fields of Delays.
"""

import asyncio
import json
import subprocess
import sys
import time
import zlib
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

import httpx

CONTEXT = 4096
REFUSED_WORD = "forbidden"
_STREAM = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nConnection: close\r\n\r\n"
_CHUNK = (
    b'data: {"id":"cmpl-0123456789abcdef","object":"text_completion","created":1,"model":"m",'
    b'"choices":[{"index":0,"text":"%s","logprobs":null,"finish_reason":%s,"stop_reason":null,'
    b'"prompt_token_ids":null,"token_ids":%a}],"usage":null}\n\n'
)


@dataclass
class Delays:
    first_token: float = 0.01
    gap: float = 0.002
    k: int = 0  # every draft is accepted
    slots: int = 100_000  # requests beyond them wait
    dies_after: int | None = None  # answers
    others: int = 0  # tokens that it counts for other clients, with each answer
    model: str = "made-up/model"
    key: str | None = None  # that every request must bring
    token_ids: bool = True
    buffered: int = 0  # chunks of each answer that a proxy holds back, and then sends together


class StandIn:
    def __init__(self, delays):
        self.delays, self.slots = delays, asyncio.Semaphore(delays.slots)
        self.tokens = self.rounds = self.running = self.most_running = 0
        self.seen = []  # for each completion: when it arrived, and its body

    async def serve(self):
        server = await asyncio.start_server(self.answer, "127.0.0.1", 0, backlog=1024)
        print(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", flush=True)
        await server.serve_forever()

    async def answer(self, reader, writer):
        with suppress(OSError, asyncio.IncompleteReadError):
            head = (await reader.readuntil(b"\r\n\r\n")).decode().lower()
            length = head.partition("content-length: ")[2].partition("\r")[0]
            content = await reader.readexactly(int(length or 0))
            path, arrived = head.split()[1], time.monotonic()
            body = json.loads(content or "{}")
            if self.delays.key and f"authorization: bearer {self.delays.key}\r\n" not in head:
                self.reply(writer, {"error": "Unauthorized"}, 401)
            elif path != "/v1/completions":
                self.reply(writer, *self.page(path, body))
            elif ids_of(REFUSED_WORD)[0] in list(body["prompt"]):  # ids, or text
                self.reply(writer, {"error": {"message": "That word is [bold]not allowed."}}, 400)
            else:
                self.seen.append((arrived, body))
                async with self.slots:
                    await self.stream(writer, body["max_tokens"])
            await writer.drain()
        writer.close()

    def page(self, path, body):
        if path == "/tokenize":
            texts = [
                body.get("prompt", ""),
                *(message["content"] for message in body.get("messages", ())),
            ]
            return {"tokens": ids_of(" ".join(texts)), "max_model_len": CONTEXT}, 200
        pages = {
            "/health": "",
            "/version": {"version": "0.35.0"},
            "/v1/models": {"data": [{"id": "served", "root": self.delays.model}]},
            "/metrics": self.metrics(),
            "/seen": {"requests": self.seen, "most_running": self.most_running},
        }
        return pages.get(path, "{}"), 200 if path in pages else 404

    def metrics(self):
        k, series = self.delays.k, {"generation_tokens_total": self.tokens}
        series['cache_config_info{engine="0",kv_cache_size_tokens="%d"}' % (9000 - 1000 * k)] = 1  # noqa: UP031
        series['num_preemptions_total{engine="0"}'] = len(self.seen) if k else 0
        if k:
            series["spec_decode_num_drafts_total"] = self.rounds
            series["spec_decode_num_draft_tokens_total"] = self.rounds * k
            series["spec_decode_num_accepted_tokens_total"] = self.rounds * k
            name = "spec_decode_num_accepted_tokens_per_pos_total"
            series |= {f'{name}{{position="{at}"}}': self.rounds for at in range(k)}
        return "".join(f"vllm:{name} {float(value)}\n" for name, value in series.items())

    @staticmethod
    def reply(writer, page, status):
        content = (page if isinstance(page, str) else json.dumps(page)).encode()
        head = f"HTTP/1.1 {status} \r\nContent-Length: {len(content)}\r\nConnection: close\r\n\r\n"
        writer.write(head.encode() + content)

    async def stream(self, writer, tokens):
        delays, sent = self.delays, 0
        if len(self.seen) > (delays.dies_after or len(self.seen)):
            sys.exit()
        due = time.monotonic() + delays.first_token
        self.running += 1
        self.most_running = max(self.most_running, self.running)
        self.tokens += delays.others
        writer.write(_STREAM)
        held, chunks = b"", 0
        while sent < tokens and not writer.is_closing():
            await asyncio.sleep(due - time.monotonic())
            count = min(delays.k + 1 if sent else 1, tokens - sent)
            self.rounds += bool(sent)
            self.tokens += count
            sent, due = sent + count, due + delays.gap
            ending = b'"length"' if sent == tokens else b"null"
            ids = list(range(sent - count, sent)) if delays.token_ids else []
            data = _CHUNK % (b" word" * count, ending, ids)
            held, chunks = held + b"%x\r\n%s\r\n" % (len(data), data), chunks + 1
            if sent == tokens or chunks % (delays.buffered or 1) == 0:
                writer.write(held)
                held = b""
        self.running -= 1
        writer.write(b"e\r\ndata: [DONE]\n\n\r\n0\r\n\r\n")


def ids_of(text):
    """A word is a token."""
    return [zlib.crc32(word.encode()) >> 1 for word in text.split()]


@contextmanager
def stand_in(**delays):
    """Its URL. It is a process of its own, so that it takes none of the client's time."""
    command = [sys.executable, "-m", __name__, json.dumps(asdict(Delays(**delays)))]
    root = Path(__file__).parents[3]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=root) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.kill()


def seen_by(url):
    return httpx.get(f"{url}/seen", trust_env=False, timeout=60).json()


if __name__ == "__main__":
    asyncio.run(StandIn(Delays(**json.loads(sys.argv[1]))).serve())
