"""The id under which a server's client knows a request, and the way from it to the request."""

import re
from collections.abc import Iterable
from pathlib import Path

from specview.sessions.errors import SpecviewError
from specview.sessions.model.request import Request, Requests
from specview.sessions.text.escapes import one_line

_LONGEST_ID = 200  # a client chooses it, with X-Request-Id
# vLLM puts a choice's number before the id where n > 1, and 8 random digits after it.
_ENGINE_ID = re.compile(r"(?:\d+_(?=(?:chat)?cmpl-))?(.+?)(?:-[0-9a-f]{8})?", re.S)
# It also numbers the prompts of a completion, and the steps of a response.
_NUMBERED_PART = re.compile(r"(cmpl-.+)-\d+|(resp_[0-9a-f]+)_\d+", re.S)


def client_id(engine_id: str) -> str:
    """The `id` of the response, from the longer one that vLLM's engine and its log use."""
    match = _ENGINE_ID.fullmatch(engine_id)
    name = match[1] if match else engine_id
    if part := _NUMBERED_PART.fullmatch(name):
        name = part[1] or part[2]
    return name[:_LONGEST_ID]


def named(requests: Requests, name: str, path: Path) -> list[int]:
    """The requests that --request means: by specview's number, or else by the server's id."""
    if re.fullmatch(r"\d{1,16}", name) and int(name) in requests:
        return [int(name)]
    if found := requests_with_id(requests.values(), name):
        return [request.id for request in found]
    raise SpecviewError(
        f"{path} has no request {one_line(name, _LONGEST_ID)}.",
        "`specview report --json` lists the requests, with their numbers and ids.",
    )


def requests_with_id(requests: Iterable[Request], wanted: str) -> list[Request]:
    """The requests with this response id, X-Request-Id or engine id. Several can share one."""
    wanted = wanted.strip()
    if not wanted:
        return []
    spellings = {wanted, f"chatcmpl-{wanted}", f"cmpl-{wanted}"}
    shortened = client_id(wanted)
    exact, by_engine_id = [], []
    for request in requests:
        if request.outline.id in spellings:
            exact.append(request)
        elif request.outline.id == shortened:
            by_engine_id.append(request)
    return exact or by_engine_id
