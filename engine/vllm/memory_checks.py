"""Pre-flight: whether the weights fit the GPUs, and whether those GPUs are free."""

from collections.abc import Iterator, Sequence

from specview.engine.live.source import EngineOptions
from specview.engine.machine.gpus.gpu import Gpu, amount, gibibytes, select, visible
from specview.engine.machine.gpus.readers import first_working
from specview.engine.machine.hub import file_sizes, read_json
from specview.engine.machine.tools import dig
from specview.engine.preflight.config import ModelConfig, drafter_config
from specview.sessions.errors import Problem
from specview.sessions.model.settings import Drafting

_INDEX = "model.safetensors.index.json"
# With these, the weights on this machine's GPUs are not the checkpoint's size.
_SHRINKING_FLAGS = ("--quantization", "--cpu-offload-gb", "--offload-group-size", "--config")
_OTHER_MACHINE_FLAGS = ("--nnodes", "--distributed-executor-backend", "--data-parallel-size")
_UNLOADED_SHARE = 0.2  # a checkpoint may hold parts that stay on disk, such as a vision tower
_USUAL_SHARE = 0.9  # of a GPU, about what vLLM before 0.35 asks for by default
_SPARE_SHARE = 0.03
_REFUSED = "vLLM refuses to start if less is free than the share that it asks for."
_REFUSED_OR_SQUEEZED = "Before 0.35 vLLM then refuses to start; from 0.35 its KV cache is smaller."


def memory_problems(options: EngineOptions, draftings: Sequence[Drafting]) -> Iterator[Problem]:
    arguments = options.arguments
    target = ModelConfig.read(options.model)
    if (
        target is None
        or target.speculators_type
        or arguments.has(*_SHRINKING_FLAGS, *_OTHER_MACHINE_FLAGS)
    ):
        return
    models = [target]
    for drafting in draftings:
        config = drafter_config(options.model, drafting)
        if config and config.model != options.model:
            models.append(config)
    _, all_gpus = first_working()
    usable = select(visible(all_gpus, options.variables), arguments.value("--device-ids"))
    if not usable:
        return
    tensor = amount(arguments.value("--tensor-parallel-size")) or 1
    count = tensor * (amount(arguments.value("--pipeline-parallel-size")) or 1)
    if count > len(usable):
        message = f"The launch asks for {count} GPUs, and {len(usable)} can be seen."
        yield Problem(message, "Lower the parallel size. `specview doctor` lists the GPUs.")
        return
    gpus = usable[:count]
    if all(gpu.total_bytes and not gpu.shares_memory for gpu in gpus):
        weights = sum(_weight_bytes(model, options.dtype) for model in models)
        yield from _weights_too_large(weights, gpus, len(usable))
        yield from busy_gpus(gpus, arguments.value("--gpu-memory-utilization"))


def _weights_too_large(weights: float, gpus: Sequence[Gpu], usable: int) -> Iterator[Problem]:
    total = sum(gpu.total_bytes or 0 for gpu in gpus)
    if weights <= total * _USUAL_SHARE:
        return
    certain = weights * (1 - _UNLOADED_SHARE) > total
    verdict = "cannot fit" if certain else "may not fit, with a KV cache,"
    next_step = "Use a quantised or smaller model."
    if usable > len(gpus):
        next_step = (
            f"Spread them with `-- --tensor-parallel-size {usable}`, "
            "or use a quantised or smaller model."
        )
    yield Problem(
        f"{gibibytes(weights)} of weights {verdict} in the {gibibytes(total)} of "
        f"{len(gpus)} × {gpus[0].name}.",
        next_step,
        certain,
    )


def busy_gpus(gpus: Sequence[Gpu], requested: str | None = None) -> Iterator[Problem]:
    """Reports GPUs in use. Never certain: the memory may be free by the time vLLM looks."""
    thousandths = amount(requested, 1000)
    share = thousandths / 1000 if thousandths else _USUAL_SHARE
    consequence = _REFUSED if requested else _REFUSED_OR_SQUEEZED
    for gpu in gpus:
        used, total = gpu.used_bytes, gpu.total_bytes
        if used and total and used > total * (1 - share) and not gpu.shares_memory:
            fitting = max(1 - used / total - _SPARE_SHARE, 0.01)
            yield Problem(
                f"GPU {gpu.index} has {gibibytes(used)} in use, and only "
                f"{gibibytes(gpu.free_bytes or 0)} of {gibibytes(total)} free. {consequence}",
                "Stop what uses it (`specview doctor` lists leftover engines), choose another GPU, "
                f"or pass `-- --gpu-memory-utilization {fitting:.2f}`.",
            )


def _weight_bytes(config: ModelConfig, dtype: str | None) -> float:
    """Returns the weights' size once loaded, or 0 where no file tells."""
    shards = {name for name in weight_map(config.model).values() if isinstance(name, str)}
    size = sum(file_sizes(config.model, shards or ["model.safetensors"]) or ())
    # The index of a quantised model may count 16 bits a weight, as DeepSeek-V3's does.
    if not size and not config.value("quantization_config"):
        size = amount(dig(read_json(config.model, _INDEX), "metadata", "total_size")) or 0
    if config.value("dtype", "torch_dtype") == "float32" and dtype not in ("float32", "float"):
        return size / 2  # vLLM loads float32 weights in 16 bits by default
    return size


def weight_map(model: str) -> dict[str, object]:
    """The file that holds each tensor. It is empty if the checkpoint has no index."""
    shards = dig(read_json(model, _INDEX), "weight_map")
    return shards if isinstance(shards, dict) else {}
