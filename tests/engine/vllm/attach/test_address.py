import pytest
from hypothesis import given
from hypothesis import strategies as st

from specview.engine.vllm.client.address import MAX_SERVERS, prometheus_address, server_addresses
from specview.sessions.errors import UsageError


@pytest.mark.parametrize(
    ("pasted", "root"),
    [
        ("gpu1:8000", "http://gpu1:8000"),
        ("8000", "http://localhost:8000"),
        (" HTTP://GPU1:8000/ ", "http://gpu1:8000"),
        ("http://gpu1:8000/v1/", "http://gpu1:8000"),
        ("gpu1:8000/metrics", "http://gpu1:8000"),
        ("gpu1:8000/v1/metrics", "http://gpu1:8000"),
        ("<http://gpu1:8000/v1/chat/completions>", "http://gpu1:8000"),
        ("https://gateway.example/team/llama/v1", "https://gateway.example/team/llama"),
        ("https://gateway.example/v1/llama/v1", "https://gateway.example/v1/llama"),
        ("[::1]:8000/v1", "http://[::1]:8000"),
    ],
)
def test_pasted_urls_lead_to_the_servers_root(pasted, root):
    assert [address.root for address in server_addresses([pasted])] == [root]


def test_a_server_named_twice_is_watched_once():
    found = server_addresses(["a:1/v1,b:1", "http://a:1/metrics https://b:1"])
    assert [address.name for address in found] == ["a:1", "http://b:1", "https://b:1"]


def test_credentials_are_kept_for_requests_and_out_of_names():
    (address,) = server_addresses(["https://ann:p%2Fw,d@gpu1/v1?token=abc"])
    assert address.login == ("ann", "p/w,d")
    assert address.url("/metrics") == "https://gpu1/metrics?token=abc"
    assert not any(secret in repr(address) for secret in ("ann", "w,d", "abc"))


@pytest.mark.parametrize(
    "pasted",
    ["http://", "ftp://a", "a:port", "a:99999", "a..b", "ann:hunter2/x@a", "u:1#hunter2@a"],
)
def test_an_unusable_url_is_refused_without_repeating_its_password(pasted):
    with pytest.raises(UsageError) as raised:
        server_addresses([pasted])
    assert "hunter2" not in raised.value.message


def test_too_many_servers_are_sent_to_prometheus():
    with pytest.raises(UsageError, match="limit"):
        server_addresses(f"gpu{number}" for number in range(MAX_SERVERS + 1))


@pytest.mark.parametrize("tail", ["", "/", "/graph?g0.expr=up", "/api/v1/query", "/targets"])
def test_prometheus_is_found_from_any_of_its_pages(tail):
    assert prometheus_address(f"prom:9090/p{tail}").url("/x") == "http://prom:9090/p/x"


@given(st.text("ab1:/@?#[].%- \né\0", max_size=16))
def test_any_text_is_an_address_or_a_usage_error(text):
    try:
        found = server_addresses([text])
    except UsageError:
        return
    assert all(a.root.startswith("http://") and "@" not in a.root for a in found)
