import gzip

import pytest

from specview.sessions.store.writer import Recorder
from tests.engine.vllm.attach.conftest import Attached
from tests.engine.vllm.attach.fake_vllm import Engine, chunk, page

KEY = "key-that-must-not-leak"


def drip(request):
    request.wfile.write(b"HTTP/1.1 200 OK\r\nX-Slow: ")
    while not request.server.fake.stopped.wait(0.02):
        request.wfile.write(b"a")


def flood(request):
    request.begin()
    while True:
        request.wfile.write(b"# more\n" * 100_000)


def flood_gzipped(request):
    content = gzip.compress(bytes(40 << 20), 1)
    request.send_response(200)
    request.send_header("Content-Encoding", "gzip")
    request.end_headers()
    request.wfile.write(content)


def saying(text, status=200, **headers):
    return lambda request: request.reply(text, status, **headers)


@pytest.mark.parametrize(
    ("route", "cause", "next_step"),
    [
        (None, "404 Not Found for /metrics", "path prefix"),
        (saying("", 401), "401 Unauthorized", "VLLM_API_KEY"),
        (saying("", 503), "503 Service Unavailable", "--wait"),
        (saying("<html>Sign in</html>"), "not a metrics page", "login"),
        (saying(""), "not a metrics page", "URL"),
        (saying("# TYPE up gauge\nup 1\n"), "none of vLLM's counters", "--disable-log-stats"),
        (saying("\nprometheus_build_info 1\n"), "is a Prometheus", "--prometheus"),
        (saying(page(Engine(0))), "without a drafter", "--speculative-config"),
        (saying("vllm:generation_tokens_total NaN\n"), "damaged", "curl"),
        (saying("", 302, Location="/metrics"), "302 Found", "redirects to"),
        (lambda request: request.wfile.write(b"SSH-2.0\r\n\r\n"), "speak HTTP", "port"),
        (flood, "more than 32 MB", "URL"),
        (flood_gzipped, "more than 32 MB", "URL"),
    ],
)
def test_a_server_that_cannot_be_watched_gives_the_cause(serve, refusal, route, cause, next_step):
    server = serve()
    server.routes["/metrics"] = route
    error = refusal(server.url)
    assert server.name in error.message
    assert cause in error.message
    assert next_step in error.next_step


def chunked(request, content):
    request.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
    request.wfile.write(b"%x\r\n%s\r\n0\r\n\r\n" % (len(content), content))


def compressed(request, content):
    content = gzip.compress(content, 1)
    request.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n")
    request.wfile.write(b"Content-Length: %d\r\n\r\n%s" % (len(content), content))


def hanging_up(request, content):
    request.reply(content.decode())
    request.close_connection = True


@pytest.mark.parametrize("send", [chunked, compressed, hanging_up])
def test_a_page_is_read_however_a_gateway_sends_it(serve, attach, send):
    server = serve()
    server.routes["/metrics"] = lambda request: send(request, page(*server.engines).encode())
    driver = attach(server.url)
    for rounds in (1, 2, 3):
        server.engines[0].step(1)
        driver.wait_for_rounds(rounds)
    assert [notice.level for notice in driver.session.notices] == ["info"]


def test_a_page_that_is_cut_short_is_not_counted(serve, refusal):
    def cut(request):
        request.reply(page(Engine()), **{"Content-Length": 1 << 20})
        request.close_connection = True

    server = serve()
    server.routes["/metrics"] = cut
    assert "broke off its reply" in refusal(server.url).message


def test_a_reply_that_drips_for_ever_is_given_up(serve, refusal):
    server = serve()
    server.routes["/metrics"] = drip
    assert "no whole reply within 0.2 s" in refusal(server.url, timeout=0.2).message


def test_https_to_a_plain_port_suggests_http(serve, refusal):
    error = refusal(f"https://{serve().name}")
    assert "http://" in error.next_step


def test_a_wrong_model_lists_the_right_ones(serve, refusal):
    assert "org/model" in refusal(serve().url, model="other").next_step


def test_each_servers_cause_is_listed_when_none_can_be_watched(serve, refusal):
    down, plain = serve(), serve(Engine(0))
    down.stop()
    error = refusal(down.url, plain.url)
    assert "connection refused" in error.detail
    assert "without a drafter" in error.detail


def test_a_starting_server_is_waited_for_and_a_wrong_key_is_not(serve, attach, refusal):
    server = serve()
    server.routes["/metrics"] = lambda r: server.metrics(r) if server.seen[2:] else r.reply("", 503)
    assert not attach(server.url, wait=3600).notices("503")
    server.routes["/metrics"] = saying("", 401)
    assert "It refused VLLM_API_KEY" in refusal(server.url, wait=3600, api_key=KEY).next_step


def test_a_failed_start_can_be_tried_again(serve):
    server = serve(Engine(0))
    with Attached(server.url) as driver:
        driver.wait_for(lambda: driver.session.launch and driver.session.launch.ended)
        server.engines = [Engine()]
        driver.source.start()
        driver.source.wait_until_attached()
    assert len(driver.segments) == 1


@pytest.mark.parametrize("login", ["", "ann:hunter2@"])
def test_credentials_do_not_follow_a_redirect_to_another_origin(serve, attach, login):
    server, other = serve(), serve()
    server.routes["/metrics"] = saying("", 307, Location="/moved")
    server.routes["/moved"] = saying("", 307, Location=f"{other.url}/metrics")
    server.routes["/v1/chat/completions"] = saying("", 307, Location=f"{other.url}/taken")
    driver = attach(f"http://{login}{server.name}", api_key=KEY)
    assert driver.ask("hello", 5).ended.reason == "error"
    sent = "Basic YW5uOmh1bnRlcjI=" if login else f"Bearer {KEY}"
    assert {(path, header) for path, header, _ in server.seen + other.seen} == {
        ("/metrics", sent),
        ("/moved", sent),
        ("/metrics", None),
        ("/v1/chat/completions", sent),
    }


def test_no_credential_reaches_the_recording(serve, attach, tmp_path):
    keyed, private = serve(), serve()
    keyed.routes["/v1/chat/completions"] = lambda r: r.stream(chunk((1, "a")), {"error": KEY})
    private.routes["/metrics"] = saying("hunter2 and sig=s3cr3t are wrong", 403)
    urls = keyed.url, f"http://ann:hunter2@{private.name}/?sig=s3cr3t"
    driver = attach(*urls, api_key=KEY, recorder=Recorder.create(tmp_path / "a.jsonl"))
    driver.ask("hello", 5)
    driver.wait_for_notice("403")
    recorded = (tmp_path / "a.jsonl").read_text()
    assert "are wrong" in recorded
    assert not [secret for secret in (KEY, "hunter2", "ann:", "s3cr3t") if secret in recorded]
