"""The four drafters as they are trained: on many places of many answers at once.

Weights have the names that vLLM expects. An anchor is a position that the target has read, and
whose next token it has chosen; `states` yields what goes to the output head for each draft position
after it.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, scaled_dot_product_attention, silu

from scripts.drafters.answers import KEPT

WIDTH = 576  # the target's hidden size
HEAD = 64  # the size of an attention head
THETA = 100_000  # the base of the rotary embedding
MASK = 0  # the token id that stands for a mask
SHAPE = {
    "vocab_size": 49152,
    "hidden_size": WIDTH,
    "head_dim": HEAD,
    "num_attention_heads": 6,
    "num_key_value_heads": 6,
    "hidden_act": "silu",
    "rms_norm_eps": 1e-5,
    "rope_theta": THETA,
    "max_position_embeddings": 8192,
    "dtype": "bfloat16",
    "tie_word_embeddings": False,
}


@dataclass(frozen=True)
class Context:
    """What a drafter reads of a batch. Each tensor is [row, position, ...]."""

    hidden: Tensor  # the target's states after the KEPT layers
    next_ids: Tensor
    positions: Tensor  # for the rotary embedding


def at(rows: Tensor, index: Tensor) -> Tensor:
    return rows[torch.arange(len(rows))[:, None], index.clamp(max=rows.shape[1] - 1)]


def rotated(x: Tensor, positions: Tensor) -> Tensor:
    angle = positions[:, None, :, None] * THETA ** (-torch.arange(0, HEAD, 2) / HEAD)
    cos, sin = angle.cos(), angle.sin()
    return x * torch.cat([cos, cos], -1) + x.roll(HEAD // 2, -1) * torch.cat([-sin, sin], -1)


def visible(anchors: Tensor, length: int, queries: int, keys: int) -> Tensor:
    """An anchor's queries see the context up to it, and its own draft positions."""
    context = torch.arange(length) <= anchors[..., None]
    own = torch.eye(anchors.shape[1], dtype=torch.bool).repeat(len(anchors), 1, keys)
    return torch.cat([context, own], -1).repeat(1, queries, 1)[:, None]


class Norm(nn.RMSNorm):
    def __init__(self, width: int = WIDTH) -> None:
        super().__init__(width, eps=1e-5)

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

    def plain_weight(self) -> Tensor:
        if not self.whitening:
            return self.weight
        blocks = zip(self.weight.split(WIDTH, 1), self.whitening, strict=True)
        return torch.cat([block @ matrix for block, matrix in blocks], 1)

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.plain_weight())


def whitening(samples: Tensor, damping: float = 0.2) -> Tensor:
    scale = samples.square().mean(0).rsqrt()
    values, vectors = torch.linalg.eigh((samples * scale).T @ (samples * scale) / len(samples))
    return (vectors * (values + damping).rsqrt()) @ vectors.T * scale


class Layer(nn.Module):
    def __init__(self, config: dict[str, Any], inputs: int = WIDTH, qk_norm: bool = False) -> None:
        super().__init__()
        q, kv = config["num_attention_heads"] * HEAD, config["num_key_value_heads"] * HEAD
        inner = config["intermediate_size"]
        self.self_attn = nn.ModuleDict(
            {"q_proj": Linear(inputs, q), "k_proj": Linear(inputs, kv)}
            | {"v_proj": Linear(inputs, kv), "o_proj": Linear(q, WIDTH)}
            | ({"q_norm": Norm(HEAD), "k_norm": Norm(HEAD)} if qk_norm else {})
        )
        self.mlp = nn.ModuleDict(
            {"gate_proj": Linear(WIDTH, inner), "up_proj": Linear(WIDTH, inner)}
            | {"down_proj": Linear(inner, WIDTH)}
        )
        self.input_layernorm, self.post_attention_layernorm = Norm(), Norm()

    def heads(self, name: str, x: Tensor) -> Tensor:
        x = self.self_attn[f"{name}_proj"](x).unflatten(-1, (-1, HEAD)).transpose(1, 2)
        return self.self_attn[f"{name}_norm"](x) if f"{name}_norm" in self.self_attn else x

    def entry(self, x: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
        return rotated(self.heads("k", x), positions), self.heads("v", x)

    def forward(
        self, residual: Tensor, x: Tensor, positions: Tensor, cache: list[Any], mask: Tensor
    ) -> Tensor:
        keys, values = (torch.cat(parts, 2) for parts in zip(*cache, strict=True))
        queries = rotated(self.heads("q", x), positions)
        seen = scaled_dot_product_attention(queries, keys, values, mask, enable_gqa=True)
        residual = residual + self.self_attn.o_proj(seen.transpose(1, 2).flatten(2))
        x = self.post_attention_layernorm(residual)
        return residual + self.mlp.down_proj(silu(self.mlp.gate_proj(x)) * self.mlp.up_proj(x))


class Network(nn.Module):
    config: dict[str, Any]

    def __init__(self, embedding: Tensor) -> None:
        super().__init__()
        self.embedding = embedding.float()  # the target's, which is its output head too
        self.norm = Norm()

    def whiten(self, hidden: Tensor, embedded: Tensor) -> None:
        """Fits the whitening to samples of the target's states and of the tokens' embeddings."""
        self.fc.whitening = [whitening(states) for states in hidden.unbind(1)]

    def states(self, context: Context, anchors: Tensor, counts: list[int]) -> Iterator[Tensor]:
        """Draft position j is computed for the first counts[j] anchors of each row."""
        raise NotImplementedError

    def logits(self, state: Tensor, previous: Tensor, head: Tensor) -> Tensor:
        return state @ head.T

    def weights(self) -> dict[str, Tensor]:
        """The weights to publish, with the whitening folded in."""
        weights = dict(self.state_dict())
        for name, module in self.named_modules():
            if isinstance(module, Linear):
                weights[f"{name}.weight"] = module.plain_weight()
        return weights


class Chained(Network):
    """One layer, run once for each draft token on its own last state."""

    def states(self, context: Context, anchors: Tensor, counts: list[int]) -> Iterator[Tensor]:
        layer, length = self.layer, context.hidden.shape[1]
        embedded = self.embedding[context.next_ids]
        residual, x = self.mix(self.read(context.hidden), embedded, context.positions)
        known = layer.entry(x, context.positions)  # the context's keys and values
        drafted = []  # those of each draft position so far
        residual, x = at(residual, anchors), at(x, anchors)
        carried = None
        for j, count in enumerate(counts):
            anchors = anchors[:, :count]
            positions = at(context.positions, anchors) + j
            if carried is not None:
                residual, x = self.mix(carried[:, :count], at(embedded, anchors + j), positions)
                drafted = [(k[:, :, :count], v[:, :, :count]) for k, v in drafted]
                drafted.append(layer.entry(x, positions))
            mask = visible(anchors, length, 1, j)
            state, carried = self.finish(layer(residual, x, positions, [known, *drafted], mask))
            yield state


class Eagle3(Chained):
    config = SHAPE | {
        "architectures": ["LlamaForCausalLMEagle3"],
        "model_type": "llama",
        "num_hidden_layers": 1,
        "intermediate_size": 768,
        "num_aux_hidden_states": len(KEPT),
        "eagle_aux_hidden_state_layer_ids": list(KEPT),
    }
    layer = property(lambda self: self.midlayer)

    def __init__(self, embedding: Tensor) -> None:
        super().__init__(embedding)
        self.fc, self.midlayer = Linear(len(KEPT) * WIDTH, WIDTH), Layer(self.config, 2 * WIDTH)
        self.midlayer.hidden_norm = Norm()

    def whiten(self, hidden: Tensor, embedded: Tensor) -> None:
        super().whiten(hidden, embedded)
        matrices = [whitening(Norm()(embedded).detach()), torch.eye(WIDTH)]
        for name in ("q_proj", "k_proj", "v_proj"):
            self.midlayer.self_attn[name].whitening = matrices

    def read(self, hidden: Tensor) -> Tensor:
        return self.fc(hidden.flatten(2))

    def mix(self, state: Tensor, embedded: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
        both = self.midlayer.input_layernorm(embedded), self.midlayer.hidden_norm(state)
        return state, torch.cat(both, -1)

    def finish(self, state: Tensor) -> tuple[Tensor, Tensor]:
        return self.norm(state), state


class Mtp(Chained):
    """MiMo's MTP layer. vLLM builds it from the target's config, so it has the target's shape."""

    config = {"num_attention_heads": 9, "num_key_value_heads": 3, "intermediate_size": 1536}

    def __init__(self, embedding: Tensor) -> None:
        super().__init__(embedding)
        self.layer, self.input_proj = Layer(self.config), Linear(2 * WIDTH, WIDTH)
        self.token_layernorm, self.hidden_layernorm = Norm(), Norm()

    def whiten(self, hidden: Tensor, embedded: Tensor) -> None:
        samples = hidden[:, -1], embedded
        self.input_proj.whitening = [whitening(Norm()(sample).detach()) for sample in samples]

    def read(self, hidden: Tensor) -> Tensor:
        return hidden[:, :, -1]

    def mix(self, state: Tensor, embedded: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
        embedded = self.token_layernorm(embedded * (positions > 0)[..., None])
        state = self.input_proj(torch.cat([self.hidden_layernorm(state), embedded], -1))
        return state, self.layer.input_layernorm(state)

    def finish(self, state: Tensor) -> tuple[Tensor, Tensor]:
        state = self.norm(state)
        return state, state


class DFlash(Network):
    """The whole draft in one pass: the last token and k masks, which all see each other."""

    silent_slots = 1  # the last token's own slot predicts nothing
    shape = SHAPE | {"model_type": "qwen3", "num_hidden_layers": 2, "intermediate_size": 640}
    taps = {"mask_token_id": MASK, "target_layer_ids": [depth - 1 for depth in KEPT]}
    config = shape | {"architectures": ["DFlashDraftModel"], "block_size": 5, "dflash_config": taps}

    def __init__(self, embedding: Tensor) -> None:
        super().__init__(embedding)
        self.fc, self.hidden_norm = Linear(len(KEPT) * WIDTH, WIDTH), Norm()
        self.layers = nn.ModuleList(Layer(self.config, qk_norm=True) for _ in range(2))

    def states(self, context: Context, anchors: Tensor, counts: list[int]) -> Iterator[Tensor]:
        length, slots = context.hidden.shape[1], len(counts) + self.silent_slots
        known = self.hidden_norm(self.fc(context.hidden.flatten(2)))
        masks = [torch.full_like(anchors, MASK)] * (slots - 1)
        state = self.embedding[torch.cat([at(context.next_ids, anchors), *masks], 1)]
        positions = torch.cat([at(context.positions, anchors) + 1 + j for j in range(slots)], 1)
        mask = visible(anchors, length, slots, slots)
        for layer in self.layers:
            x = layer.input_layernorm(state)
            cache = [layer.entry(known, context.positions), layer.entry(x, positions)]
            state = layer(state, x, positions, cache, mask)
        yield from self.norm(state).chunk(slots, 1)[self.silent_slots :]


class DSpark(DFlash):
    """DFlash whose first slot predicts too, and a low-rank bias from the token before each."""

    silent_slots = 0
    rank = 32
    config = DFlash.shape | DFlash.taps
    config |= {"architectures": ["Qwen3DSparkModel"], "block_size": 4, "markov_rank": rank}

    def __init__(self, embedding: Tensor) -> None:
        super().__init__(embedding)
        self.before, self.after = Linear(WIDTH, self.rank), Linear(self.rank, WIDTH)

    def whiten(self, hidden: Tensor, embedded: Tensor) -> None:
        super().whiten(hidden, embedded)
        self.before.whitening = [whitening(embedded)]

    def logits(self, state: Tensor, previous: Tensor, head: Tensor) -> Tensor:
        return (state + self.after(self.before(self.embedding[previous]))) @ head.T

    def weights(self) -> dict[str, Tensor]:
        """The Markov tables are learnt as projections of the embedding, and written out in full."""
        weights, embedding = super().weights(), self.embedding
        weights["markov_head.markov_w1.weight"] = embedding @ weights.pop("before.weight").T
        weights["markov_head.markov_w2.weight"] = embedding @ weights.pop("after.weight")
        return weights


NETWORKS = {"eagle3": Eagle3, "mtp": Mtp, "dspark": DSpark, "dflash": DFlash}
