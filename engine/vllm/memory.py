"""Whether the weights can fit on the GPUs."""

import os
from collections.abc import Iterator, Sequence

from specview.engine.gpus.gpu import Gpu, amount, gibibytes, visible
from specview.engine.gpus.readers import first_working
from specview.engine.hub import local_file, read_json
from specview.engine.preflight.config import Config
from specview.engine.preflight.problem import Problem
from specview.engine.source import EngineOptions
from specview.engine.tools import dig

# With these, the weights on this machine's GPUs are not the checkpoint's size.
_SHRINKING = ("--quantization", "--cpu-offload-gb", "--offload-group-size", "--config")
_ELSEWHERE = ("--nnodes", "--distributed-executor-backend", "--data-parallel-size")
_UNLOADED_SHARE = 0.2  # a checkpoint may hold parts that stay on disk, such as a vision tower
_USUAL_SHARE = 0.9  # of a GPU, about what vLLM before 0.35 asks for by default
_SPARE_SHARE = 0.03


def memory_problems(options: EngineOptions, models: Sequence[Config]) -> Iterator[Problem]:
    args = options.arguments
    if args.has(*_SHRINKING, *_ELSEWHERE):
        return
    usable = visible(first_working()[1], {**os.environ, **options.env})
    if not usable:
        return
    tensor = amount(args.value("--tensor-parallel-size")) or 1
    count = tensor * (amount(args.value("--pipeline-parallel-size")) or 1)
    if count > len(usable):
        message = f"The launch asks for {count} GPUs, and {len(usable)} can be seen."
        yield Problem(message, "Lower the parallel size. `specview doctor` lists the GPUs.")
        return
    gpus = usable[:count]
    if all(gpu.total_bytes and not gpu.shares_memory for gpu in gpus):
        weights = sum(_weight_bytes(model, options.dtype) for model in models)
        yield from _fit(weights, gpus, len(usable))
        yield from busy_gpus(gpus, args.value("--gpu-memory-utilization"))


def _fit(weights: float, gpus: Sequence[Gpu], usable: int) -> Iterator[Problem]:
    total = sum(gpu.total_bytes or 0 for gpu in gpus)
    if weights <= total * _USUAL_SHARE:
        return
    certain = weights * (1 - _UNLOADED_SHARE) > total
    verdict = "cannot fit" if certain else "may not fit, with a KV cache,"
    spread = f"Spread them with `-- --tensor-parallel-size {usable}`, or use"
    yield Problem(
        f"{gibibytes(weights)} of weights {verdict} in the {gibibytes(total)} of "
        f"{len(gpus)} × {gpus[0].name}.",
        f"{spread if usable > len(gpus) else 'Use'} a quantised or smaller model.",
        certain,
    )


def busy_gpus(gpus: Sequence[Gpu], requested: str | None = None) -> Iterator[Problem]:
    """Never certain: the memory may be free by the time vLLM looks."""
    share = (amount(requested, 1000) or 0) / 1000 or _USUAL_SHARE
    for gpu in gpus:
        used, total = gpu.used_bytes, gpu.total_bytes
        if used and total and used > total * (1 - share) and not gpu.shares_memory:
            fitting = max(1 - used / total - _SPARE_SHARE, 0.01)
            yield Problem(
                f"GPU {gpu.index} has {gibibytes(used)} in use, and only "
                f"{gibibytes(gpu.free_bytes or 0)} of {gibibytes(total)} free. "
                "vLLM refuses to start if less is free than the share that it asks for.",
                "Stop what uses it (`specview doctor` lists leftover engines), choose another GPU, "
                f"or pass `-- --gpu-memory-utilization {fitting:.2f}`.",
            )


def _weight_bytes(config: Config, dtype: str | None) -> float:
    """Zero where no file tells."""
    index = read_json(config.model, "model.safetensors.index.json")
    size = amount(dig(index, "metadata", "total_size"))
    if not size and (single := local_file(config.model, "model.safetensors")):
        size = single.stat().st_size
    halved = config.value("dtype", "torch_dtype") == "float32" and dtype not in ("float32", "float")
    return (size or 0) / (2 if halved else 1)  # vLLM loads float32 weights in 16 bits by default
