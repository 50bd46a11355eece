"""What a server prints as it starts: its settings, how far it has come, and its back ends.

Only named values are taken from those lines, since others can hold keys and tokens.
"""

import re
from functools import lru_cache
from typing import NamedTuple

from specview.sessions.model.settings import MAX_K, Drafting
from specview.sessions.store.redact import hide_secrets

VLLM, LLAMA_CPP, SGLANG = "vLLM", "llama.cpp", "SGLang"
_MAX_CHARACTERS = 1 << 16
_SPECULATIVE = re.compile(
    r"""speculative_config['"]?\s*[:=]\s*['"]?"""
    r"(\{(?:[^{}]|\{[^{}]*\})*+\}|SpeculativeConfig\([^()]*\))"
)
_VERSION = re.compile(r"LLM engine \(v([\w.+-]{1,60})\)")
_DETAILS = (
    *("tensor_parallel_size", "data_parallel_size", "api_server_count"),
    *("quantization", "attention_backend", "port", "dtype"),
)
_OPTIONS = ("attention_backend", "rejection_sample_method")  # of the speculative config
_DEFAULTS = ("1", "auto")
_LOADING_GGUF = re.compile(r"\w*: loading (draft )?model '([^']{1,300})'")
# The stage, its sign in a line, and the detail to show. The first that matches wins.
_STAGES = (
    ("capture", r"Capturing|[Pp]rofiling CUDA graph", "capturing graphs"),
    (
        "compile",
        r"Dynamo bytecode|Compiling a graph|torch\.compile takes|\[aiter\].*build",
        "compiling",
    ),
    ("compile", r"Model loading took|Warming up model", "profiling and compiling"),
    ("load", r"Loading (draft|speculat)|Loading .*drafter", "loading the drafter"),
    ("load", r"Loading \w+ checkpoint|Starting to load model|Loading model", "loading weights"),
    ("load", r"Time spent downloading", "loading weights"),
    ("download", r"Downloading|Fetching \d+ files|\.safetensors: +\d+%", "downloading"),
    ("download", r"Using model weights format", "downloading any weights that are not cached"),
)
_PERCENT = re.compile(r"(\d{1,3})%(?:\|| Completed)")
_BACKEND_ROW = re.compile(r"\] +attention +\| +\d+ \| (\w+)")
_BACKEND = re.compile(
    r"(?:Using|Overriding with) (?:\w+\.)?([A-Z][A-Z_0-9]{3,})\b(?: attention)? ?(?:backend|out of)"
)


class Startup(NamedTuple):
    """The settings that a server printed as it started."""

    model: str = ""
    drafting: Drafting = Drafting()
    version: str = ""
    details: tuple[tuple[str, str], ...] = ()

    def filled_from(self, later: "Startup") -> "Startup":
        """These settings, with gaps filled from the engine's line, which has what vLLM inferred."""
        model = self.model or later.model
        method = self.drafting.method or later.drafting.method
        drafter = self.drafting.drafter or later.drafting.drafter
        if drafter == model:
            drafter = None
        k = self.drafting.k or later.drafting.k
        return Startup(
            model,
            Drafting(method, drafter, k, self.drafting.options),
            self.version or later.version,
            tuple((dict(later.details) | dict(self.details)).items()),
        )


@lru_cache(maxsize=64)
def read_startup(text: str) -> Startup:
    text = text[:_MAX_CHARACTERS].replace("\\", "")  # quotes are escaped inside a JSON line
    if loaded := _LOADING_GGUF.match(text):
        path = hide_secrets(loaded[2])
        if loaded[1]:
            return Startup(drafting=Drafting(drafter=path))
        return Startup(path)
    if text.startswith("server_args="):
        return _sglang_startup(text)
    inside = ""  # the speculative config
    rest = text
    if config := _SPECULATIVE.search(text):
        inside = config[1]
        rest = text.replace(config[0], "")
    k = _value("num_spec(?:ulative)?_tokens", inside or rest) or ""
    options = {name: _value(name, inside) for name in _OPTIONS}
    drafting = Drafting(
        _value("method", inside),
        _value("(?:draft_)?model", inside) or _value("speculative_model", rest),
        int(k) if k.isdecimal() and 0 < int(k) <= MAX_K else None,
        {name: value for name, value in options.items() if value},
    )
    version = _VERSION.search(rest)
    details = []
    for name in _DETAILS:
        value = _value(name, rest)
        if value and value not in _DEFAULTS:
            details.append((name, value.removeprefix("torch.")))
    model = _value("model_tag", rest) or _value("model", rest) or ""
    return Startup(model, drafting, version[1] if version else "", tuple(details))


def _sglang_startup(text: str) -> Startup:
    method = _value("speculative_algorithm", text)
    tokens = _value("speculative_num_draft_tokens", text) or ""  # with the target's own
    k = int(tokens) - 1 if tokens.isdecimal() and 1 < int(tokens) <= MAX_K else None
    drafter = _value("speculative_draft_model_path", text)
    drafting = Drafting(method.lower(), drafter, k) if method else Drafting()
    return Startup(_value("model_path", text) or "", drafting)


def _value(name: str, text: str) -> str | None:
    """The value of a setting, whether it is printed as JSON, a dict or keyword arguments."""
    match = re.search(
        rf"""(?<![\w.-]){name}['"]?\s*[:=]\s*(?:['"]([^'"]{{1,300}})['"]|([\w.]{{1,40}}))""", text
    )
    if not match or match[2] in ("None", "null"):
        return None
    return hide_secrets(match[1] or match[2])


def stage_of(line: str) -> tuple[str, str, float | None] | None:
    """The loading stage that a line shows, its detail, and the fraction done if that is given."""
    if "non-default args" in line or "with config:" in line:
        return None
    for stage, sign, detail in _STAGES:
        if re.search(sign, line):
            percent = _PERCENT.search(line)
            fraction = min(int(percent[1]) / 100, 1.0) if percent else None
            return stage, detail, fraction
    return None


class AttentionBackends:
    """Collects the attention back ends that vLLM names as it starts."""

    def __init__(self) -> None:
        self.named: dict[str, str] = {}
        self._tables = 0

    def read(self, line: str) -> None:
        """Reads a line. From vLLM 0.35, each model has a table of them, the target's first."""
        if row := _BACKEND_ROW.search(line):
            self.named.setdefault("attention" if self._tables < 2 else "drafter attention", row[1])
        elif "Backends selected for" in line:
            self._tables += 1
        elif not self._tables and (chosen := _BACKEND.search(line)):
            named = self.named.get("attention in the log", "").split()
            self.named["attention in the log"] = " ".join(dict.fromkeys([*named, chosen[1]]))
