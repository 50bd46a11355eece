"""What vLLM logs as it starts: how far it has come, and the attention back ends that it chose."""

import re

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


def stage_of(line: str) -> tuple[str, str, float | None] | None:
    if "non-default args" in line or "with config:" in line:
        return None
    for stage, sign, detail in _STAGES:
        if re.search(sign, line):
            percent = _PERCENT.search(line)
            return stage, detail, min(int(percent[1]) / 100, 1.0) if percent else None
    return None


class AttentionBackends:
    def __init__(self) -> None:
        self.named: dict[str, str] = {}
        self._tables = 0

    def read(self, line: str) -> None:
        """From 0.35, each model's back ends are in a table, the target's first."""
        if row := _BACKEND_ROW.search(line):
            self.named.setdefault("attention" if self._tables < 2 else "drafter attention", row[1])
        elif "Backends selected for" in line:
            self._tables += 1
        elif not self._tables and (chosen := _BACKEND.search(line)):
            named = self.named.get("attention in the log", "").split()
            self.named["attention in the log"] = " ".join(dict.fromkeys([*named, chosen[1]]))
