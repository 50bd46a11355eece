"""The vLLM that would be launched: where it is, and what works on its release."""

import os
import re
import shutil
import sys
from contextlib import suppress
from pathlib import Path

import msgspec

from specview.engine.live.source import EngineOptions
from specview.engine.machine.tools import ask, json_in
from specview.sessions.errors import SpecviewError

_INSIDE_SCRIPT = str(Path(__file__).with_name("inside_script.py"))
_PYTHON = re.compile(r"python[\d.]*t?")
# pip and uv write this second line where the interpreter's path is too long or has a space.
_TRAMPOLINE = re.compile(r"""^'''exec' (?:"([^"]+)"|'([^']+)'|(\S+)) """, re.MULTILINE)
Version = tuple[int, int]

TIMEOUT_SECONDS = 120  # a first import of a ROCm torch from a network disk is this slow
OLDEST: Version = (0, 23)
NEWEST: Version = (0, 36)


def find_vllm(path: str | None) -> str:
    """Finds the program at `path` or in that environment, else on PATH or beside specview."""
    if path is None:
        program = shutil.which("vllm") or shutil.which("vllm", path=os.path.dirname(sys.executable))
        if program is None:
            raise SpecviewError(
                "No vllm program was found on PATH.",
                "Activate vLLM's environment, or name the program with --vllm PATH. "
                "Without vLLM, use --engine torch.",
            )
        return os.path.abspath(program)
    named = os.path.expanduser(path)
    for candidate in (named, os.path.join(named, "bin", "vllm"), os.path.join(named, "vllm")):
        if program := shutil.which(candidate):
            return os.path.abspath(program)
    problem = "is not a program that can be run" if os.path.exists(named) else "does not exist"
    raise SpecviewError(
        f"--vllm {path} {problem}.",
        "Give the path that `which vllm` prints in vLLM's environment.",
    )


def vllm_python(program: str) -> str | None:
    """Returns the program's interpreter, or None if it is not a Python script."""
    try:
        with open(program, "rb") as file:
            head = os.fsdecode(file.read(2048))
    except OSError:
        return None
    if not head.startswith("#!"):
        return None
    trampoline = _TRAMPOLINE.search(head)
    if trampoline is None:
        first_line, _, _ = head.removeprefix("#!").partition("\n")
        words = first_line.split()
    elif "realpath" in head:  # a relocatable environment
        words = [str(Path(program).resolve().with_name("python"))]
    else:
        words = [trampoline[1] or trampoline[2] or trampoline[3]]
    for word in words:
        if _PYTHON.fullmatch(Path(word).name):
            return shutil.which(word)
    return None


_SUPPORTED = "rejected text, probabilities and live k"
_TOO_OLD = "older than 0.23: the probe is tried, and counters stand in"

# The probe's hook points in vLLM. One is there if any of its files has its text.
_HOOK_POINTS = {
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
    """Returns (major, minor), or None for an untagged build, which calls itself 0.1.dev or 0.0."""
    match = re.search(r"(?<![\d.])(\d{1,4})\.(\d{1,4})", text)
    if not match:
        return None
    version = (int(match[1]), int(match[2]))
    return version if version > (0, 1) else None


class Installation(msgspec.Struct):
    """What is known of a vLLM and its Python. A field is None if it could not be seen."""

    program: str
    version: str | None = None
    supports: str | None = None  # in words, by its release
    hook_points: dict[str, bool] | None = msgspec.field(default=None, name="seams")  # its JSON key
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
    """Examines the vLLM to launch, except behind a launcher: that would start a container."""
    if options.launcher:
        return Installation(options.vllm or "vllm", wrapped=True)
    return examine(find_vllm(options.vllm))


def examine(program: str, with_torch: bool = False) -> Installation:
    """Reads vLLM's files where it can, since importing vLLM takes many seconds."""
    if python := vllm_python(program):
        installation = _ask_python(program, python, with_torch)
    else:
        result = ask([program, "--version"], TIMEOUT_SECONDS)
        versions = re.findall(r"^\d+\.\d+\S{0,60}$", result.output, re.MULTILINE)
        version = versions[-1] if versions else None
        installation = Installation(program, version, wrapped=True, failure=result.failure)
    if installation.version:
        # An untagged build is taken for a new one.
        release = parse_version(installation.version) or NEWEST
        installation.supports = _TOO_OLD if release < OLDEST else _SUPPORTED
    if package := installation.package:
        installation.hook_points = {
            name: _has_any(package, texts) for name, texts in _HOOK_POINTS.items()
        }
    return installation


def installed_version() -> str:
    """Returns vLLM's version, or "" for a wrapper: running one might start a container."""
    program = find_vllm(None)
    if not vllm_python(program):
        return ""
    return examine(program).version or ""


def _ask_python(program: str, python: str, with_torch: bool) -> Installation:
    flags = ["--torch"] if with_torch else []
    result = ask([python, _INSIDE_SCRIPT, *flags], TIMEOUT_SECONDS)
    facts: dict[str, object] = {"program": program, "failure": result.failure}
    for line in result.output.splitlines():
        printed = json_in(line)
        if isinstance(printed, dict):
            facts |= printed
    try:
        return msgspec.convert(facts, Installation)
    except msgspec.ValidationError:  # something else in that Python prints JSON
        return Installation(program, failure=result.failure)


def _has_any(package: str, texts: dict[str, str]) -> bool:
    """Whether any of these files of the package holds its text."""
    for file, text in texts.items():
        with suppress(OSError):
            if text.encode() in Path(package, file).read_bytes():
                return True
    return False
