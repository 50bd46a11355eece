"""Where a server is, from URLs as people paste them."""

import ipaddress
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from urllib.parse import unquote, urlsplit

from specview.sessions.errors import UsageError

API_KEY_VARIABLE = "VLLM_API_KEY"
MAX_SERVERS = 1000
_VLLM_TAIL = re.compile(
    r"(?:/v1(?:/models|/completions|/chat/completions)?)?(?:/metrics|/health|/docs)?$"
)
_PROMETHEUS_TAIL = re.compile(r"(?:/api/v1(?:/query)?|/graph|/query|/targets|/metrics)?$")


@dataclass(frozen=True)
class Address:
    """Where a server is, with what is safe to show kept apart from what is secret."""

    root: str  # scheme, host, port and path prefix: safe to show and to record
    name: str
    query: str = field(default="", repr=False)  # can hold a token
    login: tuple[str, str] | None = field(default=None, repr=False)
    ours: bool = False  # specview started it
    socket_path: str | None = None

    def url(self, path: str) -> str:
        if self.query:
            return f"{self.root}{path}?{self.query}"
        return self.root + path

    @property
    def is_loopback(self) -> bool:
        return is_loopback_host(urlsplit(self.root).hostname or "")


def is_loopback_host(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return address.is_loopback or address.is_unspecified


def api_key() -> str | None:
    """Gives the key for servers that already run, without the line end that a file left on it."""
    key = os.environ.get(API_KEY_VARIABLE, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise UsageError(
            f"{API_KEY_VARIABLE} holds characters that no API key has.", "Copy the key again."
        )
    return key or None


def server_addresses(texts: Iterable[str]) -> tuple[Address, ...]:
    """Returns each server once, however it was spelled. One argument may list several."""
    by_root = {}
    for text in texts:
        for url in _split(text):
            address = _parse(url, _VLLM_TAIL)
            by_root[address.root] = address
    if len(by_root) > MAX_SERVERS:
        raise UsageError(
            f"{len(by_root):,} servers are more than the limit of {MAX_SERVERS:,}.",
            "Read a fleet of that size through --prometheus URL.",
        )
    names = [address.name for address in by_root.values()]
    addresses = []
    for address in by_root.values():
        if names.count(address.name) > 1:  # only the scheme tells them apart
            address = replace(address, name=address.root)
        addresses.append(address)
    return tuple(addresses)


def prometheus_address(text: str) -> Address:
    """A query in the URL is the state of Prometheus's own page, and is dropped."""
    return replace(_parse(text.strip(), _PROMETHEUS_TAIL), query="")


def _split(text: str) -> list[str]:
    may_hold_a_secret = "@" in text or "?" in text  # whose commas separate nothing
    return text.split() if may_hold_a_secret else text.replace(",", " ").split()


def _parse(text: str, tail: re.Pattern[str]) -> Address:
    """Reads a URL or a bare port. `tail` matches the page that a pasted URL may end with."""
    spelled = text.strip("<>\"'")
    if re.fullmatch(r":?\d{2,5}", spelled):
        spelled = f"localhost:{spelled.lstrip(':')}"
    try:
        parts = urlsplit(spelled if "://" in spelled else f"http://{spelled}")
        if "@" in parts.path + parts.query + parts.fragment:
            raise _bad_url(text, "write / ? # and @ in a password as %2F %3F %23 and %40")
        port, host = parts.port, parts.hostname or ""
        host.encode("idna")
    except ValueError:
        raise _bad_url(text, "its host or port is not valid") from None
    if parts.scheme not in ("http", "https"):
        raise _bad_url(text, "only http and https are supported")
    if not re.fullmatch(r"[\w.:%-]+", host) or not spelled.isprintable():
        raise _bad_url(text, "it has no valid host")
    name = f"[{host}]" if ":" in host else host
    if port is not None:
        name += f":{port}"
    name += tail.sub("", parts.path.rstrip("/"), count=1)
    login = (unquote(parts.username or ""), unquote(parts.password or ""))
    return Address(f"{parts.scheme}://{name}", name, parts.query, login if any(login) else None)


def _bad_url(text: str, why: str) -> UsageError:
    without_secrets = text.rpartition("@")[2].partition("?")[0]
    return UsageError(
        f"Cannot use {without_secrets[:200]!r} as a URL: {why}.",
        "Give one such as http://localhost:8000.",
    )
