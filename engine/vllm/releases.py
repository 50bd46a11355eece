"""What works on which release of vLLM."""

import re
from dataclasses import dataclass
from pathlib import Path

from specview.engine.tools import ask, json_in
from specview.engine.vllm.program import find_vllm, vllm_python

Version = tuple[int, int]

OLDEST: Version = (0, 23)
NEWEST: Version = (0, 35)


@dataclass(frozen=True)
class Release:
    since: Version
    draft_text: bool
    live_k: bool
    note: str
    restarting_methods: tuple[str, ...] = ()  # a lower k would kill their engine


# Before 0.32 a k schedule leaves the drafter at full length, or costs the full decode graphs.
RELEASES = (
    Release((0, 34), True, True, "rejected text, probabilities and live k"),
    Release(
        (0, 32),
        True,
        True,
        "rejected text, probabilities and live k; with suffix, k changes by restart",
        ("suffix", "ngram_gpu"),
    ),
    Release(OLDEST, True, False, "rejected text and probabilities; k changes by restart"),
    Release((0, 0), False, False, "older than 0.23: the probe is tried, and counters stand in"),
)

_LIVE_K_SEAMS = {
    "v1/core/sched/scheduler.py": "dynamic_sd_lookup",
    "v1/worker/gpu/model_runner.py": "num_spec_tokens_to_schedule",
}


def parse_version(text: str) -> Version | None:
    """None for a build from untagged source, which calls itself 0.1.dev or 0.0."""
    found = re.search(r"(?<![\d.])(\d{1,4})\.(\d{1,4})", text)
    version = (int(found[1]), int(found[2])) if found else (0, 0)
    return version if version > (0, 1) else None


def release_of(version: str) -> Release:
    """A version that cannot be read is taken for the newest."""
    parsed = parse_version(version) or NEWEST
    return next(release for release in RELEASES if parsed >= release.since)


@dataclass(frozen=True)
class Installation:
    program: str
    version: str  # empty where the program would not say
    has_live_k_seams: bool | None = None  # None where its source cannot be read

    def live_k(self, method: str | None) -> bool:
        release = release_of(self.version)
        return (
            release.live_k
            and method not in release.restarting_methods
            and self.has_live_k_seams is not False
        )


def examine(program: str) -> Installation:
    """Reads vLLM's files where it can, since importing vLLM takes many seconds."""
    python = vllm_python(program)
    facts = ask_inside(python, 30)[0] if python else {}
    if isinstance(version := facts.get("version"), str) and facts.get("package"):
        return Installation(program, version, has_live_k_seams(str(facts["package"])))
    return Installation(program, ask_version(program, 120)[0] or "")


def installed_version() -> str:
    """A wrapper is not run for it, since that might start a container."""
    program = find_vllm(None)
    return examine(program).version if vllm_python(program) else ""


def ask_inside(python: str, seconds: float, *flags: str) -> tuple[dict[str, object], str | None]:
    """What inside_script.py finds in that Python, and why it stopped early, if it did."""
    result = ask([python, str(Path(__file__).with_name("inside_script.py")), *flags], seconds)
    facts: dict[str, object] = {}
    for line in result.output.splitlines():
        if isinstance(said := json_in(line), dict):
            facts |= said
    return facts, result.failure


def ask_version(program: str, seconds: float) -> tuple[str | None, str | None]:
    """What `vllm --version` says, and its failure."""
    result = ask([program, "--version"], seconds)
    versions = re.findall(r"^\d+\.\d+\S{0,60}$", result.output, re.MULTILINE)
    return versions[-1] if versions else None, result.failure


def has_live_k_seams(package: str) -> bool:
    return all(mentions(Path(package, file), name) for file, name in _LIVE_K_SEAMS.items())


def mentions(path: Path, name: str) -> bool:
    try:
        return name.encode() in path.read_bytes()
    except OSError:
        return False
