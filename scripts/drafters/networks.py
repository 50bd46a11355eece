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

from scripts.drafters.answers import (
    HEAD_SIZE,
    KEPT_DEPTHS,
    KV_HEADS,
    QUERY_HEADS,
    VOCABULARY,
    WIDTH,
)
from scripts.drafters.layers import NORM_EPSILON, ROPE_THETA, Layer, Linear, Norm, whitening

MASK = 0  # the token id that stands for a mask
SHAPE = {
    "vocab_size": VOCABULARY,
    "hidden_size": WIDTH,
    "head_dim": HEAD_SIZE,
    "num_attention_heads": 6,
    "num_key_value_heads": 6,
    "hidden_act": "silu",
    "rms_norm_eps": NORM_EPSILON,
    "rope_theta": ROPE_THETA,
    "max_position_embeddings": 8192,
    "dtype": "bfloat16",
    "tie_word_embeddings": False,
}


@dataclass(frozen=True)
class Context:
    """What a drafter reads of a batch. Each tensor is [row, position, ...]."""

    hidden: Tensor  # the target's states after the KEPT_DEPTHS layers
    next_ids: Tensor
    positions: Tensor  # for the rotary embedding


def pick(rows: Tensor, positions: Tensor) -> Tensor:
    """Each row's values at its own positions. A position past the end gives the last value."""
    return rows[torch.arange(len(rows))[:, None], positions.clamp(max=rows.shape[1] - 1)]


def attention_mask(anchors: Tensor, length: int, query_slots: int, key_slots: int) -> Tensor:
    """Lets an anchor's queries see the context up to it, and its own draft positions.

    The keys are the context's `length` positions, and then `key_slots` for each anchor.
    """
    context = torch.arange(length) <= anchors[..., None]
    own = torch.eye(anchors.shape[1], dtype=torch.bool).repeat(len(anchors), 1, key_slots)
    return torch.cat([context, own], -1).repeat(1, query_slots, 1)[:, None]


class Network(nn.Module):
    """What the four drafters share. `config` is the one that vLLM reads."""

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
        """The logits of the tokens whose rows are in `head`. `previous` is the token before."""
        return state @ head.T

    def weights(self) -> dict[str, Tensor]:
        """The weights to publish, with the whitening folded in."""
        weights = dict(self.state_dict())
        for name, module in self.named_modules():
            if isinstance(module, Linear):
                weights[f"{name}.weight"] = module.folded_weight()
        return weights


class Chained(Network):
    """One layer, run once for each draft token on its own last state."""

    def from_target(self, hidden: Tensor) -> Tensor:
        """The state that it starts from, given the target's."""
        raise NotImplementedError

    def layer_inputs(
        self, state: Tensor, embedded: Tensor, positions: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The layer's residual and its attention's input, from a state and the next token."""
        raise NotImplementedError

    def outputs(self, state: Tensor) -> tuple[Tensor, Tensor]:
        """What goes to the output head, and what is carried on to the next draft position."""
        raise NotImplementedError

    def states(self, context: Context, anchors: Tensor, counts: list[int]) -> Iterator[Tensor]:
        length = context.hidden.shape[1]
        embedded = self.embedding[context.next_ids]
        first_state = self.from_target(context.hidden)
        residual, x = self.layer_inputs(first_state, embedded, context.positions)
        from_context = self.layer.keys_and_values(x, context.positions)
        from_drafts = []  # the keys and values of each draft position so far
        residual, x = pick(residual, anchors), pick(x, anchors)
        carried = None
        for j, count in enumerate(counts):
            anchors = anchors[:, :count]
            positions = pick(context.positions, anchors) + j
            if carried is not None:
                token = pick(embedded, anchors + j)
                residual, x = self.layer_inputs(carried[:, :count], token, positions)
                from_drafts = [
                    (keys[:, :, :count], values[:, :, :count]) for keys, values in from_drafts
                ]
                from_drafts.append(self.layer.keys_and_values(x, positions))
            mask = attention_mask(anchors, length, query_slots=1, key_slots=j)
            output = self.layer(residual, x, positions, [from_context, *from_drafts], mask)
            state, carried = self.outputs(output)
            yield state


class Eagle3(Chained):
    """EAGLE-3, which reads the target at several depths, and the token beside that state."""

    config = SHAPE | {
        "architectures": ["LlamaForCausalLMEagle3"],
        "model_type": "llama",
        "num_hidden_layers": 1,
        "intermediate_size": 768,
        "num_aux_hidden_states": len(KEPT_DEPTHS),
        "eagle_aux_hidden_state_layer_ids": list(KEPT_DEPTHS),
    }

    def __init__(self, embedding: Tensor) -> None:
        super().__init__(embedding)
        self.fc = Linear(len(KEPT_DEPTHS) * WIDTH, WIDTH)
        self.midlayer = Layer(self.config, inputs=2 * WIDTH)
        self.midlayer.hidden_norm = Norm()

    @property
    def layer(self) -> Layer:
        return self.midlayer

    def whiten(self, hidden: Tensor, embedded: Tensor) -> None:
        super().whiten(hidden, embedded)
        matrices = [whitening(Norm()(embedded).detach()), torch.eye(WIDTH)]
        for name in ("q_proj", "k_proj", "v_proj"):
            self.midlayer.self_attn[name].whitening = matrices

    def from_target(self, hidden: Tensor) -> Tensor:
        return self.fc(hidden.flatten(2))

    def layer_inputs(
        self, state: Tensor, embedded: Tensor, positions: Tensor
    ) -> tuple[Tensor, Tensor]:
        both = self.midlayer.input_layernorm(embedded), self.midlayer.hidden_norm(state)
        return state, torch.cat(both, -1)

    def outputs(self, state: Tensor) -> tuple[Tensor, Tensor]:
        return self.norm(state), state


class Mtp(Chained):
    """MiMo's MTP layer. vLLM builds it from the target's config, so it has the target's shape."""

    config = {
        "num_attention_heads": QUERY_HEADS,
        "num_key_value_heads": KV_HEADS,
        "intermediate_size": 1536,
    }

    def __init__(self, embedding: Tensor) -> None:
        super().__init__(embedding)
        self.layer = Layer(self.config)
        self.input_proj = Linear(2 * WIDTH, WIDTH)
        self.token_layernorm = Norm()
        self.hidden_layernorm = Norm()

    def whiten(self, hidden: Tensor, embedded: Tensor) -> None:
        samples = hidden[:, -1], embedded
        self.input_proj.whitening = [whitening(Norm()(sample).detach()) for sample in samples]

    def from_target(self, hidden: Tensor) -> Tensor:
        return hidden[:, :, -1]

    def layer_inputs(
        self, state: Tensor, embedded: Tensor, positions: Tensor
    ) -> tuple[Tensor, Tensor]:
        # As in vLLM, the token at position 0 is left out.
        embedded = self.token_layernorm(embedded * (positions > 0)[..., None])
        state = self.input_proj(torch.cat([self.hidden_layernorm(state), embedded], -1))
        return state, self.layer.input_layernorm(state)

    def outputs(self, state: Tensor) -> tuple[Tensor, Tensor]:
        state = self.norm(state)
        return state, state


class DFlash(Network):
    """The whole draft in one pass: the last token and k masks, which all see each other."""

    unused_slots = 1  # the last token's own slot predicts nothing
    shape = SHAPE | {"model_type": "qwen3", "num_hidden_layers": 2, "intermediate_size": 640}
    block_config = {"mask_token_id": MASK, "target_layer_ids": [depth - 1 for depth in KEPT_DEPTHS]}
    config = shape | {
        "architectures": ["DFlashDraftModel"],
        "block_size": 5,
        "dflash_config": block_config,
    }

    def __init__(self, embedding: Tensor) -> None:
        super().__init__(embedding)
        self.fc = Linear(len(KEPT_DEPTHS) * WIDTH, WIDTH)
        self.hidden_norm = Norm()
        self.layers = nn.ModuleList(Layer(self.config, qk_norm=True) for _ in range(2))

    def states(self, context: Context, anchors: Tensor, counts: list[int]) -> Iterator[Tensor]:
        length = context.hidden.shape[1]
        slots = len(counts) + self.unused_slots
        from_context = self.hidden_norm(self.fc(context.hidden.flatten(2)))
        masks = [torch.full_like(anchors, MASK)] * (slots - 1)
        state = self.embedding[torch.cat([pick(context.next_ids, anchors), *masks], 1)]
        first_position = pick(context.positions, anchors) + 1
        positions = torch.cat([first_position + slot for slot in range(slots)], 1)
        mask = attention_mask(anchors, length, query_slots=slots, key_slots=slots)
        for layer in self.layers:
            x = layer.input_layernorm(state)
            cache = [
                layer.keys_and_values(from_context, context.positions),
                layer.keys_and_values(x, positions),
            ]
            state = layer(state, x, positions, cache, mask)
        yield from self.norm(state).chunk(slots, 1)[self.unused_slots :]


class DSpark(DFlash):
    """DFlash whose first slot predicts too, and a low-rank bias from the token before each."""

    unused_slots = 0
    rank = 32
    config = DFlash.shape | DFlash.block_config
    config |= {"architectures": ["Qwen3DSparkModel"], "block_size": 4, "markov_rank": rank}

    def __init__(self, embedding: Tensor) -> None:
        super().__init__(embedding)
        self.before = Linear(WIDTH, self.rank)
        self.after = Linear(self.rank, WIDTH)

    def whiten(self, hidden: Tensor, embedded: Tensor) -> None:
        super().whiten(hidden, embedded)
        self.before.whitening = [whitening(embedded)]

    def logits(self, state: Tensor, previous: Tensor, head: Tensor) -> Tensor:
        return (state + self.after(self.before(self.embedding[previous]))) @ head.T

    def weights(self) -> dict[str, Tensor]:
        """The Markov tables are learnt as projections of the embedding, and written out in full."""
        weights = super().weights()
        embedding = self.embedding
        weights["markov_head.markov_w1.weight"] = embedding @ weights.pop("before.weight").T
        weights["markov_head.markov_w2.weight"] = embedding @ weights.pop("after.weight")
        return weights


NETWORKS = {"eagle3": Eagle3, "mtp": Mtp, "dspark": DSpark, "dflash": DFlash}
