"""Starting weights that attend usefully. From random ones, learning that takes most of a short run.

Some heads start as a lookup: they find where the newest token stood before, and vote for the token
that followed it there. The others start by attending to the newest position.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.init import orthogonal_

from scripts.drafters.answers import HEAD_SIZE, WIDTH
from scripts.drafters.batches import Batch
from scripts.drafters.layers import Layer, Linear, whitening
from scripts.drafters.networks import MASK, Chained, Mtp, Network

# Dimensions of a head, by how fast the rotary embedding turns them. The slow ones can match tokens
# at any distance, and the fast ones tell near from far.
SLOW = torch.tensor([*range(16, 32), *range(48, 64)])
FAST = torch.arange(10)
SHARPNESS = 1.6  # of the attention
VOTE = 6.0  # roughly what a lookup adds to its token's logit
COMMON_TOKENS = 16384  # token ids are roughly in order of frequency
PROMPT_TOKENS_USED = 8  # before each answer
RIDGE = 0.05  # of the inputs' mean second moment
RANDOM_PART_KEPT = 0.2  # of a lookup head's queries and keys


class TokenCodes(NamedTuple):
    """A short random code for each token, and the codes at each position of the sample."""

    coder: Tensor  # turns an embedding into its code
    current: Tensor  # of the token that the target read; as long as SLOW
    following: Tensor  # of the token that came next


def fit(layer: Linear, rows: Tensor, inputs: Tensor, wanted: Tensor) -> None:
    """Sets those rows of the layer by ridge regression, so that the inputs give what is wanted."""
    if layer.whitening:
        blocks = zip(inputs.split(WIDTH, 1), layer.whitening, strict=True)
        inputs = torch.cat([block @ matrix.T for block, matrix in blocks], 1)
    moments = inputs.T @ inputs
    moments += RIDGE * moments.diagonal().mean() * torch.eye(len(moments))
    layer.weight[rows] = torch.linalg.solve(moments, inputs.T @ wanted).T


@torch.no_grad()
def set_starting_weights(network: Network, sample: Batch, final_norm: Tensor) -> None:
    context = sample.context
    position = torch.arange(context.next_ids.shape[1])
    first_used = sample.starts[:, None] - PROMPT_TOKENS_USED
    used = (position >= first_used) & (position < sample.lengths[:, None])
    hidden = context.hidden[used]
    embedded = network.embedding[context.next_ids[used]]

    # 1. Whiten the inputs, and start with MLPs that add nothing.
    network.whiten(hidden, embedded)
    network.norm.weight.copy_(final_norm / 2)  # a drafter is less sure than its target
    layers = [module for module in network.modules() if isinstance(module, Layer)]
    for layer in layers:
        layer.mlp.down_proj.weight.zero_()

    # 2. Have the state carry a code for each token.
    current_ids = context.next_ids.roll(1, 1)[used]
    codes = _token_codes(network, current_ids, embedded)
    _carry_codes(network, codes, hidden, embedded, final_norm)

    # 3. Have the first layer attend to the newest position.
    first = layers[0]
    if isinstance(network, Chained):
        state = network.from_target(hidden[None])[0]
        _, query_inputs = network.layer_inputs(state, embedded, torch.ones(len(hidden)))
        key_inputs = query_inputs
        _attend_to_self(first)
    else:
        query_inputs = first.input_layernorm(embedded)
        key_inputs = network.hidden_norm(network.fc(hidden.flatten(1)))
        _attend_to_last(first, query_inputs, key_inputs, network.embedding)

    # 4. Turn its first heads into lookups.
    _add_lookups(first, codes, query_inputs, key_inputs, network.norm.weight)


def _token_codes(network: Network, current_ids: Tensor, next_embedded: Tensor) -> TokenCodes:
    lookup_heads = 1 if isinstance(network, Mtp) else 2
    common = network.embedding[:COMMON_TOKENS]
    coder = whitening(common).T @ orthogonal_(torch.empty(WIDTH, lookup_heads * HEAD_SIZE))
    coder /= (common @ coder).std()
    current = network.embedding[current_ids] @ coder[:, : len(SLOW)]
    return TokenCodes(coder, current, next_embedded @ coder)


def _carry_codes(
    network: Network, codes: TokenCodes, hidden: Tensor, embedded: Tensor, final_norm: Tensor
) -> None:
    """Fits the input projection to put the codes in the channels that the head weighs least."""
    spare_channels = final_norm.abs().argsort()
    both = torch.cat([codes.current, codes.following], 1)
    if isinstance(network, Mtp):
        normed = network.hidden_layernorm(hidden[:, -1]), network.token_layernorm(embedded)
        fit(network.input_proj, spare_channels[: both.shape[1]], torch.cat(normed, 1), 0.7 * both)
        return
    # EAGLE-3's attention reads the following token by itself.
    carried = codes.current if isinstance(network, Chained) else both
    fit(network.fc, spare_channels[: carried.shape[1]], hidden.flatten(1), carried)


def _add_lookups(
    layer: Layer, codes: TokenCodes, query_inputs: Tensor, key_inputs: Tensor, output_norm: Tensor
) -> None:
    """A query asks for the newest token, a key offers its own, and its value is the next one."""
    attention = layer.self_attn
    code_size = codes.coder.shape[1]
    queries_per_key = len(attention.q_proj.weight) // len(attention.k_proj.weight)
    undo_norm = output_norm / (output_norm.square() + 0.1)  # a damped inverse
    newest = codes.following[:, : len(SLOW)]
    for head in range(code_size // HEAD_SIZE):
        key_rows = head * HEAD_SIZE + torch.arange(HEAD_SIZE)
        query_rows = head * queries_per_key * HEAD_SIZE + torch.arange(HEAD_SIZE)
        attention.k_proj.weight[key_rows] *= RANDOM_PART_KEPT
        attention.q_proj.weight[query_rows] *= RANDOM_PART_KEPT
        fit(attention.k_proj, key_rows[SLOW], key_inputs, SHARPNESS * codes.current)
        fit(attention.q_proj, query_rows[SLOW], query_inputs, SHARPNESS * newest)
        fit(attention.v_proj, key_rows, key_inputs, codes.following[:, key_rows])
        vote = undo_norm[:, None] * codes.coder[:, key_rows] * VOTE / code_size
        attention.o_proj.weight[:, query_rows] = vote


def _attend_to_self(layer: Layer) -> None:
    """Makes each query equal to its own key, which it then matches best."""
    attention = layer.self_attn
    keys = orthogonal_(attention.k_proj.weight).unflatten(0, (-1, 1, HEAD_SIZE))
    key_heads, _, _, inputs = keys.shape
    attention.q_proj.weight.view(key_heads, -1, HEAD_SIZE, inputs).copy_(keys)
    if inputs > WIDTH:  # In EAGLE-3 the token has no other way into the layer.
        values = attention.v_proj.weight
        values.mul_(0.3)
        values[:, :WIDTH] = orthogonal_(torch.empty(len(values), WIDTH))


def _attend_to_last(
    layer: Layer, query_inputs: Tensor, key_inputs: Tensor, embedding: Tensor
) -> None:
    """Makes queries and the context's keys constant, so that they match better the nearer they are.

    The keys of the draft's own block are made zero.
    """
    attention = layer.self_attn
    constant = 4.0
    other_heads = torch.arange(2, 6)  # the first two are the lookups
    rows = (other_heads[:, None] * HEAD_SIZE + FAST).flatten()
    masks = layer.input_layernorm(embedding[MASK : MASK + 1]).expand(len(key_inputs) // 8, -1)
    block_inputs = torch.cat([query_inputs, masks])
    keys = torch.zeros(len(key_inputs) + len(block_inputs), len(rows))
    keys[: len(key_inputs)] = constant
    fit(attention.k_proj, rows, torch.cat([key_inputs, block_inputs]), keys)
    fit(attention.q_proj, rows, block_inputs, torch.full((len(block_inputs), len(rows)), constant))
    attention.q_norm.weight *= SHARPNESS
    orthogonal_(attention.v_proj.weight)
