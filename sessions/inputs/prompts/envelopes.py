"""Finds another API's request in a record, and makes the record a chat request."""

from collections.abc import Callable
from typing import Any

from specview.sessions.inputs.prompts.records import by_name
from specview.sessions.inputs.prompts.responses_api import as_chat_request, is_responses_request

Json = dict[str, Any]
# The keys that hold a request: in OpenAI's batch files, in logs, and in NeMo Gym's data sets.
_ENVELOPES = ("body", "request", "responses_create_params")
_ANTHROPIC_BATCH = "params"


def holds_other_request(fields: Json) -> bool:
    return _anthropic_batch_entry(fields) is not None or _responses_request(fields) is not None


def as_chat_record(line: int, fields: Json, note: Callable[[str], None]) -> Json:
    """The record with such a request's fields as its own. Any other record is unchanged."""
    if entry := _anthropic_batch_entry(fields):
        return entry
    if request := _responses_request(fields):
        return as_chat_request(line, request, note)
    return fields


def _anthropic_batch_entry(fields: Json) -> Json | None:
    entry = _opened(fields, _ANTHROPIC_BATCH)
    return entry if entry and "messages" in entry else None


def _responses_request(fields: Json) -> Json | None:
    enveloped = [_opened(fields, key) for key in _ENVELOPES]
    for request in [*enveloped, fields]:
        if request and is_responses_request(request, fields.get("url")):
            return request
    return None


def _opened(fields: Json, envelope: str) -> Json | None:
    """The record with the envelope's fields in its place, or None if it has no such envelope."""
    inner = fields.get(envelope)
    if not isinstance(inner, dict):
        return None
    return {key: value for key, value in fields.items() if key != envelope} | by_name(inner)
