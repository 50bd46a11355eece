"""The vLLM that would be launched: where it is, and what works on its release."""

import os
import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

import msgspec

from specview.engine.live.source import EngineOptions
from specview.engine.machine.tools import ask, json_in
from specview.engine.vllm import inside_script
from specview.sessions.errors import SpecviewError

_PYTHON = re.compile(r"python[\d.]*t?")
# pip and uv write this second line where the interpreter's path is too long or has a space.
_TRAMPOLINE = re.compile(r"""^'''exec' (?:"([^"]+)"|'([^']+)'|(\S+)) """, re.MULTILINE)
Version = tuple[int, int]

SECONDS = 120  # a first import of a ROCm torch from a network disk is this slow
OLDEST: Version = (0, 23)
NEWEST: Version = (0, 36)


def find_vllm(path: str | None) -> str:
    """`path` is the program or its environment. Without one: on PATH, then beside specview."""
    if path is None:
        found = shutil.which("vllm") or shutil.which("vllm", path=os.path.dirname(sys.executable))
        if found is None:
            raise SpecviewError(
                "No vllm program was found on PATH.",
                "Activate vLLM's environment, or name the program with --vllm PATH. "
                "Without vLLM, use --engine torch.",
            )
        return os.path.abspath(found)
    named = os.path.expanduser(path)
    for candidate in (named, os.path.join(named, "bin", "vllm"), os.path.join(named, "vllm")):
        if found := shutil.which(candidate):
            return os.path.abspath(found)
    problem = "is not a program that can be run" if os.path.exists(named) else "does not exist"
    raise SpecviewError(
        f"--vllm {path} {problem}.",
        "Give the path that `which vllm` prints in vLLM's environment.",
    )


def vllm_python(program: str) -> str | None:
    """None where the program is not a Python script, as with a shell wrapper."""
    try:
        with open(program, "rb") as file:
            head = os.fsdecode(file.read(2048))
    except OSError:
        return None
    if not head.startswith("#!"):
        return None
    if trampoline := _TRAMPOLINE.search(head):
        words = [next(filter(None, trampoline.groups()))]
    else:
        words = head[2:].partition("\n")[0].split()
    if "realpath" in head and trampoline:  # a relocatable environment
        words = [str(Path(program).resolve().with_name("python"))]
    python = next((word for word in words if _PYTHON.fullmatch(Path(word).name)), None)
    return shutil.which(python) if python else None


_SUPPORTED = "rejected text, probabilities and live k"
_TOO_OLD = "older than 0.23: the probe is tried, and counters stand in"

# What the probe leans on. A seam is there if any of its files has its text.
_SEAMS = {
    "draft_text": {
        "v1/worker/gpu/model_runner.py": "def sample(",
        "v1/worker/gpu_model_runner.py": "def _sample(",
    },
    "probabilities": {
        "v1/worker/gpu/spec_decode/rejection_sampler.py": "class RejectionSampler",
        "v1/worker/gpu_model_runner.py": "def _sample(",
    },
    "worker_extension": {"engine/arg_utils.py": "--worker-extension-cls"},
    "scheduler_class": {"engine/arg_utils.py": "--scheduler-cls"},
    "plugin": {"v1/engine/core.py": "load_general_plugins"},
    "live_k": {"v1/core/sched/scheduler.py": "request.spec_token_ids"},
}


def parse_version(text: str) -> Version | None:
    """None for a build from untagged source, which calls itself 0.1.dev or 0.0."""
    found = re.search(r"(?<![\d.])(\d{1,4})\.(\d{1,4})", text)
    version = (int(found[1]), int(found[2])) if found else (0, 0)
    return version if version > (0, 1) else None


class Installation(msgspec.Struct):
    """None is what could not be seen."""

    program: str
    version: str | None = None
    supports: str | None = None  # in words, by its release
    seams: dict[str, bool] | None = None
    package: str | None = None
    python: str | None = None
    torch: str | None = None
    hip: str | None = None
    cuda: str | None = None
    torch_gpus: int | None = None
    torch_targets: list[str] | None = None
    aiter: bool | None = None
    amdsmi_gpus: int | None = None
    amdsmi_failure: str | None = None
    wrapped: bool = False  # not a Python script, so its environment cannot be entered
    failure: str | None = None


def installation_for(options: EngineOptions) -> Installation:
    """Behind a launcher nothing is looked at, since that would start a container."""
    if options.launcher:
        return Installation(options.vllm or "vllm", wrapped=True)
    return examine(find_vllm(options.vllm))


def examine(program: str, with_torch: bool = False) -> Installation:
    """Reads vLLM's files where it can, since importing vLLM takes many seconds."""
    if python := vllm_python(program):
        found = _ask_python(program, python, with_torch)
    else:
        result = ask([program, "--version"], SECONDS)
        versions = re.findall(r"^\d+\.\d+\S{0,60}$", result.output, re.MULTILINE)
        version = versions[-1] if versions else None
        found = Installation(program, version, wrapped=True, failure=result.failure)
    if found.version:  # one that cannot be read is taken for the newest
        found.supports = (
            _TOO_OLD if (parse_version(found.version) or NEWEST) < OLDEST else _SUPPORTED
        )
    if package := found.package:
        found.seams = {name: any(_mentions(package, texts)) for name, texts in _SEAMS.items()}
    return found


def installed_version() -> str:
    """A wrapper is not run for it, since that might start a container."""
    program = find_vllm(None)
    return (examine(program).version or "") if vllm_python(program) else ""


def _ask_python(program: str, python: str, with_torch: bool) -> Installation:
    flags = ["--torch"] if with_torch else []
    result = ask([python, inside_script.__file__, *flags], SECONDS)
    facts: dict[str, object] = {"program": program, "failure": result.failure}
    for line in result.output.splitlines():
        if isinstance(said := json_in(line), dict):
            facts |= said
    try:
        return msgspec.convert(facts, Installation)
    except msgspec.ValidationError:  # something else in that Python prints JSON
        return Installation(program, failure=result.failure)


def _mentions(package: str, texts: dict[str, str]) -> Iterator[bool]:
    for file, text in texts.items():
        try:
            yield text.encode() in Path(package, file).read_bytes()
        except OSError:
            yield False
