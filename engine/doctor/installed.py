"""The vLLM that would be launched, seen from inside its own environment."""

from pathlib import Path

import msgspec

from specview.engine.gpus.gpu import Gpu
from specview.engine.gpus.readers import amdsmi_reader
from specview.engine.vllm import releases
from specview.engine.vllm.program import vllm_python

SECONDS = 60  # a first import of a ROCm torch from a network disk is this slow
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
}


class InstalledVllm(msgspec.Struct):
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


def look_inside(program: str) -> tuple[InstalledVllm, list[Gpu]]:
    """Also gives the GPUs that amdsmi lists there, which is how vLLM finds them."""
    gpus = []
    if python := vllm_python(program):
        vllm, reader = _ask_python(program, python), amdsmi_reader(python)
        gpus = reader.read()
        vllm.amdsmi_failure = reader.failure
        vllm.amdsmi_gpus = None if reader.failure else len(gpus)
    else:
        version, failure = releases.ask_version(program, SECONDS)
        vllm = InstalledVllm(program, version, wrapped=True, failure=failure)
    vllm.supports = releases.release_of(vllm.version).note if vllm.version else None
    return vllm, gpus


def _ask_python(program: str, python: str) -> InstalledVllm:
    facts, failure = releases.ask_inside(python, SECONDS, "--torch")
    try:
        vllm = msgspec.convert(facts | {"program": program, "failure": failure}, InstalledVllm)
    except msgspec.ValidationError:  # something else in that Python prints JSON
        return InstalledVllm(program, failure=failure)
    if package := vllm.package:
        vllm.seams = {
            name: any(releases.mentions(Path(package, file), text) for file, text in texts.items())
            for name, texts in _SEAMS.items()
        }
        seams = releases.has_live_k_seams(package)
        vllm.seams["live_k"] = releases.Installation(program, vllm.version or "", seams).live_k(
            None
        )
    return vllm
