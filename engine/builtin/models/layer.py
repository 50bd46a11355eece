"""A Llama decoder layer, of which the lean forward pass and every drafter head are made.

It has fewer operations than transformers' own, faster products, and a cache that rolls back
because later tokens overwrite it.
"""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention, silu

from specview.engine.builtin.models.products import Product, fastest_product

CACHE_STEP = 256  # tokens


class RmsNorm:
    """x / sqrt(mean(x²) + epsilon) * weight, in four operations where torch's own takes eight."""

    def __init__(self, weight: Tensor, epsilon: float) -> None:
        size = weight.shape[-1]
        self._weight = weight * math.sqrt(size)
        self._floor = torch.tensor(math.sqrt(size * epsilon), device=weight.device)

    def __call__(self, x: Tensor) -> Tensor:
        length = torch.linalg.vector_norm(x, dim=-1, keepdim=True)
        return x.div(length.hypot_(self._floor)).mul_(self._weight)


@dataclass(frozen=True)
class Weights:
    """A checkpoint's tensors. Each is taken once, so that what is left over can be named."""

    left: dict[str, Tensor]
    config: Any  # transformers'
    prefix: str = ""

    def __contains__(self, name: str) -> bool:
        return self.prefix + name in self.left

    def under(self, prefix: str) -> "Weights":
        return Weights(self.left, self.config, f"{self.prefix}{prefix}.")

    def take(self, name: str) -> Tensor:
        return self.left.pop(self.prefix + name)

    def norm(self, name: str) -> RmsNorm:
        return RmsNorm(self.take(f"{name}.weight"), self.config.rms_norm_eps)

    def product(self, *names: str) -> Product:
        """One product for all the layers named, which take the same input."""
        weights = [self.take(f"{name}.weight") for name in names]
        biases = [self.take(f"{name}.bias") for name in names if f"{name}.bias" in self]
        weight = torch.cat(weights) if len(weights) > 1 else weights[0]
        return fastest_product(weight, torch.cat(biases) if biases else None)


class PositionSpan:
    """The positions that one pass reads, with their rotation and what each may attend to."""

    def __init__(
        self, rotary: Any, start: int, count: int, causal: bool = True, window: int | None = None
    ) -> None:
        self.start = start
        self.end = start + count
        frequencies = rotary.inv_freq
        positions = torch.arange(start, self.end, device=frequencies.device)
        self.cos, self.sin = (part[0, :, None] for part in rotary(frequencies, positions[None]))
        self.sin[..., : self.sin.shape[-1] // 2].neg_()
        self._masks: dict[int, Tensor] = {}  # by the number of copies
        if window or (causal and count > 1):
            behind = positions[:, None] - torch.arange(self.end, device=frequencies.device)
            hidden = ((behind < 0) & causal) | (behind >= (window or self.end))
            self._masks[1] = torch.where(hidden, -torch.inf, 0.0)

    def mask(self, copies: int) -> Tensor | None:
        """The attention mask, stacked `copies` times. It is kept, since every layer needs it."""
        if self._masks and copies not in self._masks:
            self._masks[copies] = self._masks[1].repeat(copies, 1)
        return self._masks.get(copies)


class LayerCache:
    """One layer's key heads and then its value heads, by position, for one text."""

    def __init__(self) -> None:
        self._heads: Tensor | None = None

    def write(self, span: PositionSpan, heads: Tensor) -> tuple[Tensor, ...]:
        """Returns the keys and the values, up to the span's end."""
        if self._heads is None:
            self._heads = heads[None, :, :0]
        missing = span.end - self._heads.shape[2]
        if missing > 0:
            self._heads = torch.constant_pad_nd(self._heads, (0, 0, 0, missing + CACHE_STEP))
        self._heads[0, :, span.start : span.end] = heads
        return self._heads[:, :, : span.end].chunk(2, 1)


class DecoderLayer:
    def __init__(self, weights: Weights) -> None:
        config = weights.config
        attention = weights.under("self_attn")
        self._heads: int = config.num_attention_heads
        self._kv_heads: int = config.num_key_value_heads
        self.input_norm = weights.norm("input_layernorm")
        self._qkv = attention.product("q_proj", "k_proj", "v_proj")
        self._output = attention.product("o_proj")
        self._mlp_norm = weights.norm("post_attention_layernorm")
        self._gate_and_up = weights.product("mlp.gate_proj", "mlp.up_proj")
        self._down = weights.product("mlp.down_proj")
        self._head_norm: RmsNorm | None = None  # Qwen3's, one row for each query and key head
        if "q_norm.weight" in attention:
            queries = attention.take("q_norm.weight").expand(self._heads, -1)
            keys = attention.take("k_norm.weight").expand(self._kv_heads, -1)
            self._head_norm = RmsNorm(torch.cat((queries, keys)), config.rms_norm_eps)

    def __call__(
        self, x: Tensor, span: PositionSpan, cache: LayerCache, normed: Tensor | None = None
    ) -> Tensor:
        """Runs the layer. Pass `normed` where attention's input is not simply the norm of x."""
        queries, keys, values = self.remember(
            self.input_norm(x) if normed is None else normed, span, cache
        )
        heads, count, size = queries.shape
        # The query heads that share a key head go in as more rows, so no key is copied.
        mask = span.mask(heads // self._kv_heads)
        queries = queries.reshape(1, self._kv_heads, -1, size)
        mixed = scaled_dot_product_attention(queries, keys, values, mask)
        x = x + self._output(mixed.reshape(heads, count, size).transpose(0, 1).reshape(count, -1))
        gate, up = self._gate_and_up(self._mlp_norm(x)).chunk(2, -1)
        return x.add_(self._down(silu(gate).mul_(up)))

    def remember(self, normed: Tensor, span: PositionSpan, cache: LayerCache) -> tuple[Tensor, ...]:
        """Puts the span in the cache. Returns its queries, and all keys and values so far."""
        rotated = self._heads + self._kv_heads
        qkv = self._qkv(normed).view(len(normed), rotated + self._kv_heads, -1)
        qk = qkv[:, :rotated]
        plain = qk if self._head_norm is None else self._head_norm(qk)
        # The rotary embedding, written in place over the queries and keys.
        torch.addcmul(plain.roll(qk.shape[-1] // 2, -1).mul_(span.sin), plain, span.cos, out=qk)
        by_head = qkv.transpose(0, 1)
        return by_head[: self._heads], *cache.write(span, by_head[self._heads :])
