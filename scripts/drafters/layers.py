"""The parts that all four drafters are built from. Weights have the names that vLLM expects."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, scaled_dot_product_attention, silu

from scripts.drafters.answers import HEAD_SIZE, WIDTH

ROPE_THETA = 100_000
NORM_EPSILON = 1e-5

KeysAndValues = tuple[Tensor, Tensor]  # each is [row, head, position, size]


def rotated(x: Tensor, positions: Tensor) -> Tensor:
    """Applies the rotary embedding to queries or keys."""
    frequencies = ROPE_THETA ** (-torch.arange(0, HEAD_SIZE, 2) / HEAD_SIZE)
    angle = positions[:, None, :, None] * frequencies
    cos, sin = angle.cos(), angle.sin()
    return x * torch.cat([cos, cos], -1) + x.roll(HEAD_SIZE // 2, -1) * torch.cat([-sin, sin], -1)


def whitening(samples: Tensor, damping: float = 0.2) -> Tensor:
    """A matrix that gives the samples' channels the same size, and takes out most correlation."""
    scale = samples.square().mean(0).rsqrt()
    scaled = samples * scale
    values, vectors = torch.linalg.eigh(scaled.T @ scaled / len(samples))
    return (vectors * (values + damping).rsqrt()) @ vectors.T * scale


class Norm(nn.RMSNorm):
    def __init__(self, width: int = WIDTH) -> None:
        super().__init__(width, eps=NORM_EPSILON)

    def forward(self, x: Tensor) -> Tensor:
        size = torch.linalg.vector_norm(x, dim=-1, keepdim=True)
        scale = (size.square() / x.shape[-1] + self.eps).rsqrt()
        return x * scale * self.weight


class Linear(nn.Linear):
    """A linear layer that can learn on whitened inputs, with one matrix for each block of them.

    The target's channels differ a hundredfold in size and are correlated, which stalls learning.
    """

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, bias=False)
        self.whitening: list[Tensor] = []

    def folded_weight(self) -> Tensor:
        """The weight for inputs as they come, with the whitening folded in."""
        if not self.whitening:
            return self.weight
        blocks = zip(self.weight.split(WIDTH, 1), self.whitening, strict=True)
        return torch.cat([block @ matrix for block, matrix in blocks], 1)

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.folded_weight())


class Layer(nn.Module):
    """A transformer layer. Its caller applies `input_layernorm`, since each drafter's differs."""

    def __init__(self, config: dict[str, Any], inputs: int = WIDTH, qk_norm: bool = False) -> None:
        super().__init__()
        query_width = config["num_attention_heads"] * HEAD_SIZE
        kv_width = config["num_key_value_heads"] * HEAD_SIZE
        inner_width = config["intermediate_size"]
        self.self_attn = nn.ModuleDict(
            {
                "q_proj": Linear(inputs, query_width),
                "k_proj": Linear(inputs, kv_width),
                "v_proj": Linear(inputs, kv_width),
                "o_proj": Linear(query_width, WIDTH),
            }
        )
        if qk_norm:
            self.self_attn["q_norm"] = Norm(HEAD_SIZE)
            self.self_attn["k_norm"] = Norm(HEAD_SIZE)
        self.mlp = nn.ModuleDict(
            {
                "gate_proj": Linear(WIDTH, inner_width),
                "up_proj": Linear(WIDTH, inner_width),
                "down_proj": Linear(inner_width, WIDTH),
            }
        )
        self.input_layernorm = Norm()
        self.post_attention_layernorm = Norm()

    def heads(self, name: str, x: Tensor) -> Tensor:
        """The queries ("q"), keys ("k") or values ("v"), as [row, head, position, size]."""
        x = self.self_attn[f"{name}_proj"](x).unflatten(-1, (-1, HEAD_SIZE)).transpose(1, 2)
        if f"{name}_norm" in self.self_attn:
            return self.self_attn[f"{name}_norm"](x)
        return x

    def keys_and_values(self, x: Tensor, positions: Tensor) -> KeysAndValues:
        return rotated(self.heads("k", x), positions), self.heads("v", x)

    def forward(
        self,
        residual: Tensor,
        x: Tensor,
        positions: Tensor,
        cache: list[KeysAndValues],
        mask: Tensor,
    ) -> Tensor:
        """`x` is the attention's normed input, and `cache` has all that it may attend to."""
        keys = torch.cat([part for part, _ in cache], 2)
        values = torch.cat([part for _, part in cache], 2)
        queries = rotated(self.heads("q", x), positions)
        attended = scaled_dot_product_attention(queries, keys, values, mask, enable_gqa=True)
        residual = residual + self.self_attn.o_proj(attended.transpose(1, 2).flatten(2))
        x = self.post_attention_layernorm(residual)
        return residual + self.mlp.down_proj(silu(self.mlp.gate_proj(x)) * self.mlp.up_proj(x))
