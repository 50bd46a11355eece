"""Starting weights that attend usefully. From random ones, learning that takes most of a short run.

Some heads start as a lookup: they find where the newest token stood before, and vote for the token
that followed it there. The others start by attending to the newest position.
"""

import torch
from torch import Tensor
from torch.nn.init import orthogonal_

from scripts.drafters.batches import Batch
from scripts.drafters.networks import HEAD, WIDTH, Layer, Linear, Mtp, Network, whitening

# Dimensions of a head, by how fast the rotary embedding turns them.
SLOW = torch.tensor([*range(16, 32), *range(48, 64)])
FAST = torch.arange(10)
SHARPNESS = 1.6
VOTE = 6.0  # roughly what a lookup adds to its token's logit
COMMON = 16384  # tokens


def fit(layer: Linear, rows: Tensor, inputs: Tensor, wanted: Tensor) -> None:
    """Least squares, for those rows of the layer."""
    if layer.whitening:
        blocks = zip(inputs.split(WIDTH, 1), layer.whitening, strict=True)
        inputs = torch.cat([block @ matrix.T for block, matrix in blocks], 1)
    moments = inputs.T @ inputs
    moments += 0.05 * moments.diagonal().mean() * torch.eye(len(moments))
    layer.weight[rows] = torch.linalg.solve(moments, inputs.T @ wanted).T


@torch.no_grad()
def start(network: Network, sample: Batch, final_norm: Tensor) -> None:
    context, embedding = sample.context, network.embedding
    place = torch.arange(context.next_ids.shape[1])
    real = (place >= sample.starts[:, None] - 8) & (place < sample.lengths[:, None])
    hidden, embedded = context.hidden[real], embedding[context.next_ids[real]]
    network.whiten(hidden, embedded)
    network.norm.weight.copy_(final_norm / 2)  # a drafter is less sure than its target
    layers = [module for module in network.modules() if isinstance(module, Layer)]
    for layer in layers:
        layer.mlp.down_proj.weight.zero_()

    # A short code for each token, carried in the channels that the output head heeds least.
    size = HEAD if isinstance(network, Mtp) else 2 * HEAD
    coder = whitening(embedding[:COMMON]).T @ orthogonal_(torch.empty(WIDTH, size))
    coder /= (embedding[:COMMON] @ coder).std()
    following = embedded @ coder
    current = embedding[context.next_ids.roll(1, 1)[real]] @ coder[:, : len(SLOW)]
    spare, both = final_norm.abs().argsort(), torch.cat([current, following], 1)
    if isinstance(network, Mtp):
        given = network.hidden_layernorm(hidden[:, -1]), network.token_layernorm(embedded)
        fit(network.input_proj, spare[: both.shape[1]], torch.cat(given, 1), 0.7 * both)
    else:
        carried = current if len(layers) == 1 else both
        fit(network.fc, spare[: carried.shape[1]], hidden.flatten(1), carried)

    attention = layers[0].self_attn
    if len(layers) == 1:
        _, asked = network.mix(network.read(hidden[None])[0], embedded, torch.ones(len(hidden)))
        known = asked
        _attend_to_self(layers[0])
    else:
        asked = layers[0].input_layernorm(embedded)
        known = network.hidden_norm(network.fc(hidden.flatten(1)))
        _attend_to_last(layers[0], asked, known, embedding)

    group = len(attention.q_proj.weight) // len(attention.k_proj.weight)
    gain = network.norm.weight / (network.norm.weight.square() + 0.1)
    for head in range(size // HEAD):
        keys, queries = head * HEAD + torch.arange(HEAD), head * group * HEAD + torch.arange(HEAD)
        attention.k_proj.weight[keys] *= 0.2
        attention.q_proj.weight[queries] *= 0.2
        fit(attention.k_proj, keys[SLOW], known, SHARPNESS * current)
        fit(attention.q_proj, queries[SLOW], asked, SHARPNESS * following[:, : len(SLOW)])
        fit(attention.v_proj, keys, known, following[:, keys])
        attention.o_proj.weight[:, queries] = gain[:, None] * coder[:, keys] * VOTE / size


def _attend_to_self(layer: Layer) -> None:
    """A query that equals its own key matches it best."""
    attention = layer.self_attn
    keys = orthogonal_(attention.k_proj.weight).unflatten(0, (-1, 1, HEAD))
    attention.q_proj.weight.view(len(keys), -1, *keys.shape[2:]).copy_(keys)
    if keys.shape[-1] > WIDTH:  # In EAGLE-3 the token has no other way into the layer.
        attention.v_proj.weight.mul_(0.3)[:, :WIDTH] = orthogonal_(torch.empty(6 * HEAD, WIDTH))


def _attend_to_last(layer: Layer, asked: Tensor, known: Tensor, embedding: Tensor) -> None:
    """Constant queries and keys match better the nearer they are. The block's own keys are zero."""
    attention, count = layer.self_attn, len(known)
    rows = (torch.arange(2, 6)[:, None] * HEAD + FAST).flatten()
    asked = torch.cat([asked, layer.input_layernorm(embedding[:1]).expand(count // 8, -1)])
    constant = torch.zeros(count + len(asked), len(rows))
    constant[:count] = 4
    fit(attention.k_proj, rows, torch.cat([known, asked]), constant)
    fit(attention.q_proj, rows, asked, torch.full((len(asked), len(rows)), 4.0))
    attention.q_norm.weight *= SHARPNESS
    orthogonal_(attention.v_proj.weight)
