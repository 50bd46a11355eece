"""The settings that a benchmark result names beside its figures.

vLLM saves none by itself. `vllm bench sweep` adds each parameter that it varied, spelled as the
user wrote it, and --metadata adds any key.
"""

import json
import re
from collections.abc import Mapping
from typing import Any

import msgspec

from specview.sessions.model.settings import MAX_K, Drafting
from specview.sessions.store.redact import drafting_without_secrets, hide_secrets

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
# A sweep writes its parameters after this key. In its CSV, so are figures that the first row lacks.
_BEFORE_PARAMETERS = "run_number"
# Figures, names, and the parameters that are read as the drafting or the load.
_NO_VARIANT = re.compile(
    rf"_?benchmark_name|max_concurrency|request_rate|num_prompts|{_CONFIG}(\..*)?"
    r"|spec_decode_\w+|total_\w+|tokenizer_id|(mean|median|std|p[\d.]+)_\w+_ms"
)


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
    method = config.pop("method", None)
    drafter = config.pop("model", None)
    k_text = str(config.pop(_K, None))
    k = int(k_text) if re.fullmatch(r"[0-9]{1,3}", k_text) else 0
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


def parameters_named(fields: Mapping[str, Any]) -> str:
    """What else `vllm bench sweep` varied, as flags. It tells variants from repeats."""
    named = _in_one_spelling(fields)
    keys = list(named)
    if _BEFORE_PARAMETERS not in keys:
        return ""
    parameters = keys[keys.index(_BEFORE_PARAMETERS) + 1 :]
    flags = []
    for key in sorted(parameters):
        if key in _SHORTHANDS or _NO_VARIANT.fullmatch(key) or named[key] is None:
            continue
        flags.append(f"--{key.replace('_', '-')}={_as_flag_value(named[key])}")
    return " ".join(map(hide_secrets, flags))


def _as_flag_value(value: Any) -> str:
    """One spelling for the JSON and the CSV, where a column with gaps has 8.0 for 8."""
    if isinstance(value, list | dict):
        return json.dumps(value, separators=(",", ":"), skipkeys=True, default=str)
    return re.sub(r"^(\d+)\.0$", r"\1", str(value))


def _in_one_spelling(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {key.lstrip("-").replace("-", "_"): value for key, value in fields.items()}


def _as_object(value: Any) -> dict[str, Any]:
    """The config, which may be given as JSON text. Anything else names nothing."""
    try:
        text = value if isinstance(value, str) else msgspec.json.encode(value)
        return msgspec.json.decode(text, type=dict[str, Any])
    except (msgspec.DecodeError, TypeError, UnicodeError, RecursionError):
        return {}
