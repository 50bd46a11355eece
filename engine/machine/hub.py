"""Looks up a model's files in its folder, the Hugging Face cache or the hub. It saves nothing."""

import json
import os
import re
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any

import huggingface_hub as hub
from huggingface_hub import constants

MAX_BYTES = 64 << 20  # the weight index of a large mixture of experts has tens of MB
HUB_SECONDS = 4.0  # for a file that can be done without
_HUB_ID = re.compile(r"(\w[\w.-]{0,95}/)?\w[\w.-]{0,95}", re.ASCII)
_silent_hubs: set[str] = set()  # not asked again, so that being offline costs only one wait
_is_local_only = ContextVar("is_local_only", default=False)


@contextmanager
def local_only(wanted: bool = True) -> Iterator[None]:
    """Keeps `read_json` and `file_sizes` off the network: remote files read as missing."""
    token = _is_local_only.set(wanted or _is_local_only.get())
    try:
        yield
    finally:
        _is_local_only.reset(token)


def is_hub_id(model: str) -> bool:
    return bool(_HUB_ID.fullmatch(model)) and not os.path.exists(model)


def local_file(model: str, name: str, revision: str | None = None) -> Path | None:
    """A model's file in its folder or in the Hugging Face cache, if it is there."""
    if not model:
        return None
    path: object = os.path.join(os.path.expanduser(model), name)
    if is_hub_id(model):
        with suppress(OSError, ValueError):
            # It gives a marker, and no path, for a file that is known not to exist.
            path = hub.try_to_load_from_cache(model, name, revision=revision)
    return Path(path) if isinstance(path, str) and os.path.isfile(path) else None


def read_json(model: str, name: str) -> dict[str, Any] | None:
    """A model's JSON file, from this machine or the hub, without adding it to the cache.

    It is None if it cannot be read: the engine will report that in its own words.
    """
    with suppress(OSError, ValueError, RecursionError):
        if path := local_file(model, name):
            with path.open("rb") as file:
                content = file.read(MAX_BYTES)
        elif _can_ask(model):
            content = _peek(model, name)
        else:
            return None
        document = json.loads(content)
        if isinstance(document, dict):
            return document
    return None


def file_sizes(model: str, names: Collection[str]) -> list[int] | None:
    """The sizes of a model's files; None unless all are on this machine or listed by the hub."""
    paths = [local_file(model, name) for name in names]
    with suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
        if all(paths):
            return [path.stat().st_size for path in paths if path]
        if _can_ask(model):
            listing = json.loads(_fetch(f"{constants.ENDPOINT}/api/models/{model}/tree/main"))
            listed = {file["path"]: file["size"] for file in listing}
            return [int(listed[name]) for name in names]
    return None


def has_weights(model: str) -> bool:
    """Whether the model's config and some weights are on this machine."""
    config = local_file(model, "config.json")
    if config is None:
        return False
    return any(config.parent.glob("*.safetensors")) or any(config.parent.glob("*.bin"))


def can_be_had(model: str) -> bool:
    """Whether the model is on this machine, or can be downloaded."""
    return has_weights(model) or (is_hub_id(model) and bool(_peek(model, "config.json")))


def cached_models() -> list[str]:
    """The hub ids whose weights are in the Hugging Face cache."""
    folders = sorted(Path(constants.HF_HUB_CACHE).glob("models--*"))
    ids = (folder.name.removeprefix("models--").replace("--", "/", 1) for folder in folders)
    return [model for model in ids if has_weights(model)]


def _can_ask(model: str) -> bool:
    return is_hub_id(model) and not _is_local_only.get()


def _peek(model: str, name: str) -> bytes:
    """Fetches a file but bypasses the cache, whose `main` could move to a weightless snapshot."""
    try:
        return _fetch(hub.hf_hub_url(model, name))
    except ValueError:  # not an id that the hub allows
        return b""


@cache
def _fetch(url: str) -> bytes:
    """The body at a URL, or nothing on any failure.

    It waits on a thread, since no timeout covers a DNS look-up or a reply that trickles.
    """
    if constants.HF_HUB_OFFLINE or constants.ENDPOINT in _silent_hubs:
        return b""
    try:
        token = None if constants.HF_HUB_DISABLE_IMPLICIT_TOKEN else hub.get_token()
    except (OSError, ValueError):  # an unreadable token
        return b""
    headers = {"Range": f"bytes=0-{MAX_BYTES}"}
    if token:
        headers["Authorization"] = f"Bearer {token}"
    replies: list[bytes] = []

    def fetch() -> None:
        with suppress(Exception):  # the hub's HTTP library differs from one version to the next
            response = hub.get_session().get(url, headers=headers, timeout=HUB_SECONDS)
            replies.append(response.content if response.status_code < 300 else b"")

    thread = threading.Thread(target=fetch, daemon=True)
    thread.start()
    thread.join(HUB_SECONDS)
    if not replies:
        _silent_hubs.add(constants.ENDPOINT)
        return b""
    return replies[0]
