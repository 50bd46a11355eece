"""Loads a checkpoint's weights, and tests that the model's cache really rolls back."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from transformers import AutoModelForCausalLM

from specview.engine.builtin.checkpoints.checkpoint import Checkpoint, explained
from specview.engine.builtin.checkpoints.device import free_bytes
from specview.engine.builtin.models.general import GeneralReader
from specview.engine.builtin.models.llama import Llama, LlamaReader, is_llama
from specview.engine.builtin.models.products import Product, speed_up_linears
from specview.engine.builtin.models.reader import LoadedModel, ModelReader
from specview.engine.machine.download import Report, gigabytes
from specview.sessions.errors import SpecviewError
from specview.sessions.model.events import Stage

_GENERAL = "transformers"
_ROUNDING = {4: 1e-3, 2: 0.2}  # how far logits may differ by rounding alone, by the dtype's bytes
# Free memory needed to pack the weights, in copies of the model. Our own Llama forward pass holds
# the packed and the original weights only until it has been tested; other models keep both.
_COPIES_TO_PACK_LLAMA = 1.2
_COPIES_TO_PACK_OTHERS = 2.5


def check_fit(checkpoints: Sequence[Checkpoint], device: torch.device, dtype: torch.dtype) -> None:
    """Refuses models whose weights would not fit in the device's free memory."""
    # A quantised model's size does not follow from its config.
    unquantised = [checkpoint for checkpoint in checkpoints if not _is_quantised(checkpoint)]
    needed = sum(checkpoint.parameters for checkpoint in unquantised) * dtype.itemsize
    free = free_bytes(device)
    if needed <= free:
        return
    names = " with ".join(checkpoint.name for checkpoint in unquantised)
    next_step = "Pick a smaller model."
    if dtype.itemsize == 4 and needed / 2 < free:
        next_step = "Pick a smaller model, or halve it with --dtype bfloat16."
    raise SpecviewError(
        f"{names} is too large: the weights take {gigabytes(needed)} of memory in "
        f"{dtype_name(dtype)}, and {gigabytes(free)} is free.",
        next_step,
    )


def _is_quantised(checkpoint: Checkpoint) -> bool:
    return bool(getattr(checkpoint.config, "quantization_config", None))


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def load(
    checkpoint: Checkpoint, device: torch.device, dtype: torch.dtype, report: Report
) -> LoadedModel:
    name = checkpoint.name
    checkpoint.files.download_weights()
    report(Stage(0, "load", name))
    with explained(name):
        module, loading_info = AutoModelForCausalLM.from_pretrained(
            checkpoint.files.folder,
            dtype=dtype,
            trust_remote_code=checkpoint.trust_remote_code,
            output_loading_info=True,
        )
        if missing := sorted(loading_info["missing_keys"]):
            raise SpecviewError(
                f"{name} lacks {len(missing)} of its weights, such as {missing[0]}.",
                "Pick a whole language model. A drafter head goes in --drafter, with its --method.",
            )
        module = module.to(device).eval().requires_grad_(False)
        reader, head, implementation = _fastest_reader(checkpoint, module, report)
        rolls_back = checkpoint.rolls_back and _agrees(reader, reader, _ROUNDING[dtype.itemsize])
        if not rolls_back:
            reader, implementation = partial(GeneralReader, module, rolls_back=False), _GENERAL
        stop_tokens = _stop_tokens(module, checkpoint.tokenizer)
        vocabulary = reader().logits([0, 1], 1).shape[1]
        embeddings = module.get_input_embeddings().weight
    context = checkpoint.context_length
    return LoadedModel(
        name, reader, vocabulary, context, stop_tokens, rolls_back, implementation, embeddings, head
    )


def _fastest_reader(
    checkpoint: Checkpoint, module: Any, report: Report
) -> tuple[Callable[[], ModelReader], Product, str]:
    """A factory of readers, the model's output head, and the name of the implementation."""

    def head(x: torch.Tensor) -> Any:
        return module.get_output_embeddings()(x.to(module.dtype)).float()

    general = partial(GeneralReader, module, rolls_back=True)
    if (module.device.type, module.dtype) != ("cpu", torch.float32) or _is_quantised(checkpoint):
        return general, head, _GENERAL
    copies = free_bytes(module.device) / (checkpoint.parameters * module.dtype.itemsize)
    if copies <= (_COPIES_TO_PACK_LLAMA if is_llama(module) else _COPIES_TO_PACK_OTHERS):
        return general, head, _GENERAL
    report(Stage(0, "compile", f"{checkpoint.name}: packing the weights"))
    if is_llama(module):
        llama = Llama(module)
        lean = partial(LlamaReader, llama)
        if _agrees(lean, general, _ROUNDING[4]):
            return lean, llama.head, "lean Llama"
    else:
        speed_up_linears(module)
    return general, head, _GENERAL


def _agrees(
    reader: Callable[[], ModelReader], reference: Callable[[], ModelReader], within: float
) -> bool:
    """Whether a reader gives the reference's logits after a rollback. No config tells for sure."""
    try:
        rolled_back = reader()
        rolled_back.logits([3, 4, 7, 8, 9], 1)
        rolled_back.roll_back(2)
        actual = rolled_back.logits([3, 4, 5, 6], 2)
        expected = reference().logits([3, 4, 5, 6], 2)
    except (AttributeError, LookupError, RuntimeError, TypeError, ValueError):
        return False
    return bool((expected - actual).norm() <= within * expected.norm())


def _stop_tokens(module: Any, tokenizer: Any) -> frozenset[int]:
    ends = module.generation_config.eos_token_id
    if not isinstance(ends, list):
        ends = [ends]
    tokens = [*ends, getattr(tokenizer, "eos_token_id", None)]
    return frozenset(token for token in tokens if token is not None)
