"""The settings that a benchmark result names beside its figures.

vLLM saves none by itself. `vllm bench sweep` adds each parameter that it varied, spelled as the
user wrote it, and --metadata adds any key.
"""

import re
from collections.abc import Mapping
from typing import Any

import msgspec

from specview.sessions.model.settings import MAX_K, Drafting
from specview.sessions.store.redact import drafting_without_secrets

_CONFIG = "speculative_config"
_K = "num_speculative_tokens"
# Keys outside the speculative config, each with the key inside it that it stands for.
_SHORTHANDS = {
    "method": "method",
    "spec_method": "method",
    "spec_model": "model",
    "spec_tokens": _K,
    "rejection_sample_method": "rejection_sample_method",
}
_DATASET_KEYS = ("dataset_name", "dataset")
_DATASET_NAME = re.compile(r"[\w./-]{1,100}")


def drafting_named(fields: Mapping[str, Any]) -> Drafting:
    """As much of the drafting as the result names."""
    config: dict[str, Any] = {}
    for key, value in _in_one_spelling(fields).items():
        if key == _CONFIG:
            config |= _as_object(value)
        elif key.startswith(f"{_CONFIG}."):
            config[key.partition(".")[2]] = value
        elif key in _SHORTHANDS:
            config.setdefault(_SHORTHANDS[key], value)
    method, drafter, k = (config.pop(key, None) for key in ("method", "model", _K))
    k = int(k) if re.fullmatch(r"[0-9]{1,3}", str(k)) else 0
    drafting = Drafting(
        method if isinstance(method, str) and method not in ("", "none") else None,
        drafter if isinstance(drafter, str) else None,
        k if 0 < k <= MAX_K else None,
        config,
    )
    return drafting_without_secrets(drafting)


def dataset_named(fields: Mapping[str, Any]) -> str:
    """The name of the result's data set, or "" if it has none."""
    named = _in_one_spelling(fields)
    for key in _DATASET_KEYS:
        name = named.get(key)
        if isinstance(name, str) and _DATASET_NAME.fullmatch(name):
            return name.lower()
    return "random" if named.get("random_input_len") or named.get("random_output_len") else ""


def _in_one_spelling(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {key.lstrip("-").replace("-", "_"): value for key, value in fields.items()}


def _as_object(value: Any) -> dict[str, Any]:
    """The config, which may be given as JSON text. Anything else names nothing."""
    try:
        text = value if isinstance(value, str) else msgspec.json.encode(value)
        return msgspec.json.decode(text, type=dict[str, Any])
    except (msgspec.DecodeError, TypeError, UnicodeError, RecursionError):
        return {}
