"""Products of float32 weights with a few tokens, on a CPU.

Their time goes into reading the weights, so five tokens should cost little more than one: all that
speculation gains comes from that. `F.linear` is made for many rows and loses it. These kernels lay
the weights out once, ahead of time.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import linear

Product = Callable[[Tensor], Tensor]

_NEGLIGIBLE = 2.0**-34  # of the largest weight: a thousandth of float32's own rounding


def fastest_product(weight: Tensor, bias: Tensor | None) -> Product:
    """The fastest correct kernel for `F.linear`. Builds of torch differ, so each is tested."""
    plain = partial(linear, weight=weight, bias=bias)
    if weight.device.type != "cpu":
        return plain
    trial = torch.linspace(-1, 1, weight.shape[1])[None]
    expected = linear(trial, weight, bias)
    for kernel in (half_stored, prepacked):
        with suppress(AttributeError, RuntimeError):
            product = kernel(weight, bias)
            if product and (product(trial) - expected).norm() <= 1e-5 * expected.norm():
                return product
    return plain


def speed_up_linears(module: torch.nn.Module) -> None:
    """Gives any model's linear layers faster kernels. It keeps the weights, which it may read."""

    def forward(product: Product, layer: torch.nn.Linear, x: Tensor) -> Tensor:
        return product(x) if x.numel() else linear(x, layer.weight, layer.bias)  # an idle expert

    for layer in module.modules():
        if type(layer) is torch.nn.Linear and layer.weight.dtype == torch.float32:
            product = fastest_product(layer.weight, layer.bias)
            layer.forward = partial(forward, product, layer)  # type: ignore[method-assign]


def half_stored(weight: Tensor, bias: Tensor | None) -> Product | None:
    """Reads half the bytes, and computes in float32. Only for weights that lose nothing by it.

    Most models are published in 16 bits. Scaled by a power of two, bfloat16 fits float16.
    """
    low, high = weight.aminmax()
    largest = max(-float(low), float(high))
    scale = 2.0 ** (15 - math.frexp(largest)[1])
    scaled = weight * scale
    if scaled.half().float().sub_(scaled).abs_().max() > _NEGLIGIBLE * largest * scale:
        return None
    packed = torch.ops.quantized.linear_prepack_fp16(scaled, None if bias is None else bias * scale)
    multiply = torch.ops.quantized.linear_dynamic_fp16.default
    unscale = torch.tensor(1 / scale)
    return lambda x: multiply(x, packed).mul_(unscale)


def prepacked(weight: Tensor, bias: Tensor | None) -> Product | None:
    packed = torch.ops.mkldnn._reorder_linear_weight(weight, 4)
    multiply = torch.ops.mkldnn._linear_pointwise.default
    return lambda x: multiply(x, packed, bias, "none", [], "")
