"""The client that carries a sweep's load, against replies given byte for byte."""

import asyncio
import gzip
import json
import ssl
import subprocess
import time
from contextlib import asynccontextmanager
from itertools import pairwise

import pytest
import uvloop
from hypothesis import given
from hypothesis import strategies as st

from specview.engine.vllm.client.address import Address
from specview.engine.vllm.client.api import COMPLETIONS, Client
from specview.engine.vllm.client.departure import Departure
from specview.sessions.errors import SpecviewError

CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
UNSIZED = b"HTTP/1.1 200 OK\r\n\r\n"


def event(token, finish=None):
    choice = {"text": "\u2028", "token_ids": [token], "finish_reason": finish}
    return b"data: %s\n\n" % json.dumps({"choices": [choice]}, ensure_ascii=False).encode()


def chunks(*blocks):
    return b"".join(b"%x\r\n%s\r\n" % (len(block), block) for block in blocks)


EVENTS = (event(1), event(2), event(3, "stop"))
BODY = b"".join(EVENTS)


class Server:
    """Sends `pieces`, of which a number is a pause, and hangs up."""

    def __init__(self, *pieces):
        self.pieces, self.hung_up = pieces, asyncio.Event()
        self.connected = self.asked = self.head = None

    async def answer(self, reader, writer):
        self.connected = time.monotonic()
        try:
            self.head = await reader.readuntil(b"\r\n\r\n")
            self.asked = time.monotonic()
            if self.head.startswith(b"POST"):
                await reader.readuntil(b"}")
            for piece in self.pieces:
                if piece is None:
                    await reader.read()
                elif isinstance(piece, bytes):
                    writer.write(piece)
                    await writer.drain()
                else:
                    await asyncio.sleep(piece)
        except (OSError, asyncio.IncompleteReadError):
            pass
        finally:
            writer.close()
            self.hung_up.set()

    @asynccontextmanager
    async def running(self, tls=None):
        async with await asyncio.start_server(self.answer, "127.0.0.1", 0, ssl=tls) as listener:
            yield f"{'https' if tls else 'http'}://127.0.0.1:{listener.sockets[0].getsockname()[1]}"


async def follow(url, departure=None, key=None, ours=False):
    """Each token, and when it came."""
    client, taken = Client(Address(url, "server", ours=ours), 5, key, busy=True), []
    try:
        await client.follow(
            COMPLETIONS, {}, lambda chunk, at: taken.append((*chunk.token_ids, at)), departure
        )
    finally:
        await client.close()
    return taken


async def tokens_from(*pieces):
    async with Server(*pieces).running() as url:
        return [token for token, _ in await follow(url)]


@given(st.sets(st.integers(1, 330), max_size=6))
def test_it_does_not_matter_where_a_reply_is_cut(cuts):
    reply = CHUNKED + chunks(*EVENTS, b"data: [DONE]\n\n", b"")
    places = [0, *sorted(cuts), len(reply)]
    pieces = [part for span in pairwise(places) for part in (reply[slice(*span)], 0.001)]
    assert asyncio.run(tokens_from(*pieces)) == [1, 2, 3]


@pytest.mark.parametrize(
    "pieces",
    [
        (UNSIZED + BODY,),
        (b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % len(BODY), BODY, None),
        (b"HTTP/1.1 103 Early Hints\r\nContent-Length: 0\r\n\r\n", 0.01, UNSIZED + BODY),
        (UNSIZED + BODY + b"data: [DONE]\n\n", None),
        (b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n\r\n", gzip.compress(BODY)),
    ],
    ids=["unsized", "sized and kept open", "after a hint", "done and kept open", "compressed"],
)
async def test_each_way_to_end_a_reply(pieces):
    assert await tokens_from(*pieces) == [1, 2, 3]


@pytest.mark.parametrize(
    ("pieces", "words"),
    [
        ((), "broke off its reply"),
        ((b"SSH-2.0-OpenSSH\r\n", None), "does not speak HTTP"),
        ((CHUNKED + chunks(*EVENTS),), "broke off its reply"),
        ((CHUNKED + chunks(event(1), b""),), "without finishing an answer"),
        ((CHUNKED, 0.02, chunks(b"data: 3\n"), None), "something other than an answer"),
        ((CHUNKED, 0.02, chunks(b'data: {"error": "dead"}\n'), None), "failed in mid-answer"),
        ((b"HTTP/1.1 200 OK\r\n" + b"A: b\r\n" * 300_000, None), "broke off its reply"),
        ((b"HTTP/1.1 400 No\r\nContent-Length: 2\r\n\r\nno", None), "answered 400"),
    ],
    ids=range(8),
)
async def test_a_bad_reply_is_named(pieces, words):
    with pytest.raises(SpecviewError, match=words):
        await tokens_from(*pieces)


async def test_a_request_connects_ahead_and_leaves_no_sooner_than_it_is_due():
    server, sent = Server(CHUNKED, chunks(event(1)), 0.05, chunks(event(2, "stop"), b"")), []
    async with server.running() as url:
        due = time.monotonic() + 1
        (_, first), (_, second) = await follow(
            url, Departure(due, lambda: sent.append(time.monotonic()))
        )
    assert server.connected < due <= sent[0] <= server.asked <= first < second


def test_no_request_leaves_early_on_the_event_loop_of_a_sweep():
    async def lateness(url, due):
        sent = []
        await follow(url, Departure(due, lambda: sent.append(time.monotonic())))
        return sent[0] - due

    async def send_many():
        async with Server(UNSIZED + BODY).running() as url:
            first = time.monotonic() + 0.1
            return await asyncio.gather(*(lateness(url, first + 0.0031 * n) for n in range(30)))

    assert min(uvloop.run(send_many())) >= 0


async def test_a_request_that_is_cancelled_before_its_time_is_never_sent():
    server, sent = Server(), []
    async with server.running() as url:
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0.3):
                await follow(url, Departure(time.monotonic() + 0.4, lambda: sent.append(1)))
        await server.hung_up.wait()
        await asyncio.sleep(0.2)
    assert server.connected and not server.head and not sent


async def test_cancelling_a_stream_hangs_up():
    server = Server(CHUNKED, chunks(event(1)), None)
    async with server.running() as url:
        client = Client(Address(url, "server"), 5, busy=True)
        received = asyncio.Queue()
        following = asyncio.create_task(
            client.follow(COMPLETIONS, {}, lambda chunk, _: received.put_nowait(chunk))
        )
        assert (await received.get()).token_ids == [1]
        following.cancel()
        await asyncio.wait_for(server.hung_up.wait(), 10)
        await client.close()


async def test_a_key_with_a_line_break_is_not_sent():
    server = Server()
    async with server.running() as url:
        with pytest.raises(SpecviewError) as refusal:
            await follow(url, key="hush\r\nX-Other: 1")
    assert not server.connected and "line break" in refusal.value.message


async def test_a_certificate_is_checked_unless_the_server_is_ours(tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=made-up"]
    subprocess.run([*request, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    async with Server(CHUNKED + chunks(*EVENTS, b"")).running(tls) as url:
        assert len(await follow(url, ours=True)) == 3
        with pytest.raises(SpecviewError, match="certificate that is not trusted"):
            await follow(url)


async def test_a_proxy_carries_it_and_it_still_waits_for_its_time(monkeypatch):
    proxy, sent = Server(UNSIZED + BODY), []
    async with proxy.running() as url:
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("http_proxy", url)
        due = time.monotonic() + 0.2
        taken = await follow("http://server.invalid", Departure(due, lambda: sent.append(1)))
    assert proxy.head.startswith(b"POST http://server.invalid/v1/completions ")
    assert len(taken) == 3 and sent == [1] and proxy.asked >= due


def redirect(status, location):
    return b"HTTP/1.1 %d Moved\r\nContent-Length: 0\r\nLocation: %s\r\n\r\n" % (
        status,
        location.encode(),
    )


@pytest.mark.parametrize("status", [301, 302, 307, 308])
async def test_a_prompt_and_its_key_follow_a_redirect_within_the_server(status):
    server, sent = Server(redirect(status, "/moved")), []
    answer = server.answer

    async def redirect_once(reader, writer):
        await answer(reader, writer)
        server.pieces = [UNSIZED + BODY]

    server.answer = redirect_once
    async with server.running() as url:
        taken = await follow(url, Departure(time.monotonic(), lambda: sent.append(1)), "hush")
    assert len(taken) == 3 and sent == [1]
    assert server.head.startswith(b"POST /moved ") and b"Bearer hush" in server.head


async def test_a_prompt_is_not_redirected_to_another_origin():
    other = Server(UNSIZED + BODY)
    async with other.running() as elsewhere:
        server = Server(redirect(307, f"{elsewhere}/taken?sig=s3cr3t"))
        async with server.running() as url:
            with pytest.raises(SpecviewError) as refusal:
                await follow(url, key="hush")
    assert not other.connected
    assert f"redirects to {elsewhere}/taken:" in refusal.value.next_step


async def test_a_unix_socket_carries_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # a socket's path must be short
    async with await asyncio.start_unix_server(Server(UNSIZED + BODY).answer, "api.sock"):
        client = Client(Address("http://localhost", "vLLM", ours=True, socket_path="api.sock"), 5)
        tokens = []
        await client.follow(COMPLETIONS, {}, lambda chunk, _: tokens.append(chunk.token_ids))
        await client.close()
    assert tokens == [[1], [2], [3]]


@pytest.mark.parametrize(
    ("scheme", "words"), [("http", "through the proxy"), ("socks5", "not an http")]
)
async def test_a_proxy_that_fails_is_named_without_its_password(monkeypatch, scheme, words):
    async with Server(b"HTTP/1.1 407 No\r\nContent-Length: 0\r\n\r\n").running() as url:
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("https_proxy", url.replace("http://", f"{scheme}://ann:hunter2@"))
        with pytest.raises(SpecviewError, match=words) as refusal:
            await follow("https://server.invalid")
    assert "hunter2" not in f"{refusal.value.message} {refusal.value.detail}"
