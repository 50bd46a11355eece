"""Loads a checkpoint's weights, and sees for itself that the model behaves."""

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
from specview.engine.builtin.models.reader import Model, Reader
from specview.engine.machine.hub import Report, gigabytes
from specview.sessions.errors import SpecviewError
from specview.sessions.model.events import Stage

_GENERAL = "transformers"
_ROUNDING = {4: 1e-3, 2: 0.2}  # how far logits may differ by rounding alone, by bytes a number


def check_fit(checkpoints: Sequence[Checkpoint], device: torch.device, dtype: torch.dtype) -> None:
    # A quantised model's size does not follow from its config.
    plain = [c for c in checkpoints if not getattr(c.config, "quantization_config", None)]
    needed, free = sum(c.parameters for c in plain) * dtype.itemsize, free_bytes(device)
    if needed > free:
        halved = dtype.itemsize == 4 and needed / 2 < free
        raise SpecviewError(
            f"{' with '.join(c.name for c in plain)} is too large: the weights take "
            f"{gigabytes(needed)} of memory in {dtype_name(dtype)}, and {gigabytes(free)} is free.",
            "Pick a smaller model" + (", or halve it with --dtype bfloat16." if halved else "."),
        )


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def load(checkpoint: Checkpoint, device: torch.device, dtype: torch.dtype, report: Report) -> Model:
    name = checkpoint.name
    checkpoint.files.download_weights()
    report(Stage(0, "load", name))
    with explained(name):
        module, found = AutoModelForCausalLM.from_pretrained(
            checkpoint.files.folder,
            dtype=dtype,
            trust_remote_code=checkpoint.trust_remote_code,
            output_loading_info=True,
        )
        if missing := sorted(found["missing_keys"]):
            raise SpecviewError(
                f"{name} lacks {len(missing)} of its weights, such as {missing[0]}.",
                "Pick a whole language model. A drafter head goes in --drafter, with its --method.",
            )
        module = module.to(device).eval().requires_grad_(False)
        reader, head, path = _fastest_reader(checkpoint, module, report)
        rolls_back = checkpoint.rolls_back and _agrees(reader, reader, _ROUNDING[dtype.itemsize])
        if not rolls_back:
            reader, path = partial(GeneralReader, module, False), _GENERAL
        stop_tokens = _stop_tokens(module, checkpoint.tokenizer)
        vocabulary = reader().logits([0, 1], 1).shape[1]
        embeddings = module.get_input_embeddings().weight
    context = checkpoint.context_length
    return Model(name, reader, vocabulary, context, stop_tokens, rolls_back, path, embeddings, head)


def _fastest_reader(
    checkpoint: Checkpoint, module: Any, report: Report
) -> tuple[Callable[[], Reader], Product, str]:
    def head(x: torch.Tensor) -> Any:
        return module.get_output_embeddings()(x.to(module.dtype)).float()

    general = partial(GeneralReader, module, True)
    quantised = getattr(checkpoint.config, "quantization_config", None)
    if (module.device.type, module.dtype) != ("cpu", torch.float32) or quantised:
        return general, head, _GENERAL
    # Packed weights lie beside the others: in a lean pass until it is proven, else for good.
    copies = free_bytes(module.device) / (checkpoint.parameters * module.dtype.itemsize)
    if copies > (1.2 if is_llama(module) else 2.5):
        report(Stage(0, "compile", f"{checkpoint.name}: packing the weights"))
        if not is_llama(module):
            speed_up_linears(module)
        elif _agrees(lean := partial(LlamaReader, llama := Llama(module)), general, _ROUNDING[4]):
            return lean, llama.head, "lean Llama"
    return general, head, _GENERAL


def _agrees(reader: Callable[[], Reader], reference: Callable[[], Reader], within: float) -> bool:
    """Whether it gives the reference's logits after a rejection. No config tells that for sure."""
    try:
        detoured = reader()
        detoured.logits([3, 4, 7, 8, 9], 1)
        detoured.roll_back(2)
        found, expected = (one.logits([3, 4, 5, 6], 2) for one in (detoured, reference()))
    except (AttributeError, LookupError, RuntimeError, TypeError, ValueError):
        return False
    return bool((expected - found).norm() <= within * expected.norm())


def _stop_tokens(module: Any, tokenizer: Any) -> frozenset[int]:
    ends = module.generation_config.eos_token_id
    tokens = [
        *(ends if isinstance(ends, list) else [ends]),
        getattr(tokenizer, "eos_token_id", None),
    ]
    return frozenset(token for token in tokens if token is not None)
