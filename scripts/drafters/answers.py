"""The target's answers, with the hidden states and the likeliest tokens at every position.

Hundreds of answers are decoded as one batch, with 8-bit matrix products, which is several times
cheaper for each token than transformers' `generate`.
"""

import time
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors.torch import save_file
from torch import Tensor
from torch.nn.functional import pad, rms_norm, silu
from transformers import AutoModelForCausalLM, AutoTokenizer

from scripts.drafters.prompts import training_prompts

TARGET = "HuggingFaceTB/SmolLM2-135M-Instruct"
# The target's shape.
WIDTH = 576
VOCABULARY = 49_152
HEAD_SIZE = 64
QUERY_HEADS = 9
KV_HEADS = 3

KEPT_DEPTHS = (2, 14, 23, 30)  # the residual stream after this many layers, as vLLM counts them
ROWS = 256  # answers in a batch
ANSWER_LENGTH = 128
LIKELIEST = 8  # tokens that are stored for each position
SYSTEM_TOKENS = 24  # every chat starts with this many tokens of the default system prompt
POOLED_BATCHES = 8  # batches whose prompts are sorted by length together
CACHE_GROWTH = 8  # positions at a time; products over a whole cache are the fastest
TEMPERATURES = (0.01, 0.01, 0.6, 0.9)  # sampled answers wander into more varied text
CALIBRATION_PROMPTS = 24
SEARCH_GROUP = 128  # tokens; `Target.likeliest` searches only the best groups


class Int8Linear:
    """One 8-bit matrix product that stands for all the linear layers that read the same input.

    A few channels of the input are huge, so part of their scale is moved into the weights, as in
    SmoothQuant.
    """

    def __init__(self, largest: dict[Any, Tensor], *linears: Any) -> None:
        self.weight = torch.cat([linear.weight for linear in linears])
        self.smoothing = (self.weight.abs().amax(0) / largest[linears[0]]).sqrt()
        smoothed = self.weight / self.smoothing
        scales = smoothed.abs().amax(1) / 127
        zeros = torch.zeros(len(smoothed), dtype=torch.long)
        rounded = torch.quantize_per_channel(smoothed, scales, zeros, 0, torch.qint8)
        self.packed = torch.ops.quantized.linear_prepack(rounded, None)

    def __call__(self, x: Tensor) -> Tensor:
        if len(x) == 1:  # the system prompt, whose first states are too large to round
            return x @ self.weight.T
        x = x * self.smoothing
        # The product rounds all of its rows on one scale, so each is first brought to size 1.
        size = x.abs().amax(-1, keepdim=True)
        y = torch.ops.quantized.linear_dynamic(x.div_(size), self.packed, reduce_range=True)
        return y.mul_(size)


class Int8Layer(NamedTuple):
    """The matrix products of one of the target's layers."""

    qkv: Int8Linear
    output: Int8Linear
    gate_up: Int8Linear
    down: Int8Linear

    @classmethod
    def of(cls, layer: Any, largest: dict[Any, Tensor]) -> "Int8Layer":
        attention, mlp = layer.self_attn, layer.mlp
        return cls(
            Int8Linear(largest, attention.q_proj, attention.k_proj, attention.v_proj),
            Int8Linear(largest, attention.o_proj),
            Int8Linear(largest, mlp.gate_proj, mlp.up_proj),
            Int8Linear(largest, mlp.down_proj),
        )


def largest_inputs(module: Any, prompts: list[list[int]]) -> dict[Any, Tensor]:
    """For each linear layer, how large each channel of its input gets after the system prompt."""
    largest = {}

    def note(linear: Any, inputs: tuple[Tensor]) -> None:
        largest[linear] = inputs[0][0, SYSTEM_TOKENS:].abs().amax(0)

    for linear in module.modules():
        if isinstance(linear, torch.nn.Linear):
            linear.register_forward_pre_hook(note)
    ids = list(prompts[0])
    for prompt in prompts[1:]:
        ids += prompt[SYSTEM_TOKENS:]
    module(torch.tensor([ids]))
    return largest


class Target:
    """SmolLM2-135M with 8-bit matrix products, calibrated on the prompts in `sample`."""

    def __init__(self, sample: list[list[int]]) -> None:
        module = AutoModelForCausalLM.from_pretrained(TARGET, dtype=torch.float32)
        self.body = module.requires_grad_(False).model
        largest = largest_inputs(module, sample)
        self.head = Int8Linear(largest, module.lm_head)
        self.int8_layers = [Int8Layer.of(layer, largest) for layer in self.body.layers]

    def step(self, ids: Tensor, position: int, caches: list[Tensor]) -> Tensor:
        """Reads one position of every row, and returns the hidden states at the KEPT_DEPTHS depths.

        A cache is [keys or values, row, head, position, size].
        """
        x = self.body.embed_tokens(ids)
        kept = []
        cos, sin = self.body.rotary_emb(x, torch.tensor([[position]]))
        sin[..., : HEAD_SIZE // 2].neg_()  # so that a roll does the rotary embedding's swap
        layers = zip(self.body.layers, self.int8_layers, caches, strict=True)
        for depth, (layer, int8, cache) in enumerate(layers, 1):
            qkv = int8.qkv(normed(x, layer.input_layernorm))
            x = x + int8.output(attend(qkv, cos, sin, position, cache))
            gate, up = int8.gate_up(normed(x, layer.post_attention_layernorm)).chunk(2, -1)
            x = x + int8.down(silu(gate).mul_(up))
            if depth in KEPT_DEPTHS:
                kept.append(x)
        return torch.stack(kept, 1)

    def likeliest(self, state: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's likeliest tokens and their logits, the likeliest first."""
        state = normed(state, self.body.norm)
        rough_logits = self.head(state)
        # The best tokens lie in the best groups, and two small searches are quicker than one large.
        groups = rough_logits.view(len(state), -1, SEARCH_GROUP)
        best_groups = groups.amax(-1).topk(LIKELIEST).indices
        candidates = (best_groups[..., None] * SEARCH_GROUP + torch.arange(SEARCH_GROUP)).flatten(1)
        best = rough_logits.gather(1, candidates).topk(LIKELIEST).indices
        ids = candidates.gather(1, best)
        # The rounding shifts a large logit, so these few are computed again.
        logits = (self.body.embed_tokens.weight[ids] @ state[..., None])[..., 0]
        logits, order = logits.sort(descending=True)
        return ids.gather(1, order), logits


def attend(qkv: Tensor, cos: Tensor, sin: Tensor, position: int, cache: Tensor) -> Tensor:
    """Grouped-query attention for one position of every row, which it also adds to the cache."""
    rows = len(qkv)
    heads = qkv.view(rows, -1, HEAD_SIZE)  # the queries, then the keys, then the values
    to_rotate, new_values = heads.split([QUERY_HEADS + KV_HEADS, KV_HEADS], 1)
    rotated = torch.addcmul(to_rotate.roll(HEAD_SIZE // 2, -1) * sin, to_rotate, cos)
    queries, new_keys = rotated.split([QUERY_HEADS, KV_HEADS], 1)
    keys, values = cache
    keys[:, :, position] = new_keys / HEAD_SIZE**0.5
    values[:, :, position] = new_values
    scores = queries.view(rows, KV_HEADS, -1, HEAD_SIZE) @ keys.mT
    scores[..., position + 1 :] = -torch.inf
    return (scores.softmax(-1) @ values).reshape(rows, -1)


def normed(x: Tensor, norm: Any) -> Tensor:
    return rms_norm(x, x.shape[-1:], norm.weight, norm.variance_epsilon)


@torch.inference_mode()
def answer(target: Target, prompts: list[list[int]], temperatures: Tensor) -> dict[str, Tensor]:
    """Answers the prompts, and returns the rows joined end to end.

    A row has `lengths` positions, and its answer begins at `starts`.
    """
    rows = len(prompts)
    starts = torch.tensor([len(prompt) for prompt in prompts])
    length = int(starts.max()) + ANSWER_LENGTH
    ids = torch.tensor([prompt + [0] * (length + 1 - len(prompt)) for prompt in prompts])
    hidden = torch.zeros(rows, length, len(KEPT_DEPTHS), WIDTH, dtype=torch.bfloat16)
    top_ids = torch.zeros(rows, length, LIKELIEST, dtype=torch.long)
    top_logits = torch.zeros(rows, length, LIKELIEST)
    # The rows share the system prompt, so it is read once, into caches of one row.
    caches = [torch.zeros(2, 1, KV_HEADS, SYSTEM_TOKENS, HEAD_SIZE) for _ in target.int8_layers]
    live = torch.arange(rows)  # the rows that are still in the caches
    lengths = torch.full((rows,), length)  # a row's is lowered when its answer ends

    for position in range(length):
        # 1. Now and then, grow the caches, and drop the rows that have ended.
        if position >= SYSTEM_TOKENS and position % CACHE_GROWTH == 0:
            unfinished = (lengths[live] == length).nonzero()[:, 0]
            if not len(unfinished):
                break
            for layer, cache in enumerate(caches):
                every_row = cache.expand(2, len(live), -1, -1, -1)
                caches[layer] = pad(every_row[:, unfinished], (0, 0, 0, CACHE_GROWTH))
            live = live[unfinished]

        # 2. Read one position.
        inputs = ids[:1, position] if position < SYSTEM_TOKENS else ids[live, position]
        states = target.step(inputs, position, caches)
        hidden[live, position] = states.bfloat16()
        following = position + 1
        if following < starts.min():
            continue

        # 3. Sample the next token of each row whose prompt has ended.
        choices, logits = target.likeliest(states[:, -1])
        top_ids[live, position] = choices
        top_logits[live, position] = logits
        drawn = (logits / temperatures[live, None]).softmax(-1).multinomial(1)
        answering = following >= starts[live]
        ids[live[answering], following] = choices.gather(1, drawn)[answering, 0]
        ended = live[answering & (ids[live, following] == target.body.config.eos_token_id)]
        lengths[ended] = lengths[ended].clamp(max=following)

    used = torch.arange(length) < lengths[:, None]
    return {
        "ids": ids[:, :-1][used],
        "next_ids": ids[:, 1:][used],
        "hidden": hidden[used],
        "top_ids": top_ids[used],
        "top_logits": top_logits[used],
        "starts": starts,
        "lengths": lengths,
    }


def tokenized(prompts: list[str]) -> list[list[int]]:
    chats = [[{"role": "user", "content": prompt}] for prompt in prompts]
    tokenizer = AutoTokenizer.from_pretrained(TARGET)
    return tokenizer.apply_chat_template(chats, add_generation_prompt=True, return_dict=False)


def write_answers(folder: Path, batches: range) -> None:
    """Writes each batch to a file, from a seed of its own, so a run can be split or resumed."""
    paths = {batch: folder / f"answers-{batch:03}.safetensors" for batch in batches}
    if all(path.exists() for path in paths.values()):
        return
    vocabulary = AutoTokenizer.from_pretrained(TARGET).get_vocab()
    pools = batches[-1] // POOLED_BATCHES + 1
    pool_size = POOLED_BATCHES * ROWS
    prompts = tokenized(training_prompts(pools * pool_size, vocabulary, seed=0))
    target = Target(prompts[:CALIBRATION_PROMPTS])
    temperatures = torch.tensor(TEMPERATURES).repeat(ROWS)[:ROWS]
    for batch, path in paths.items():
        if path.exists():
            continue
        pool, part = divmod(batch, POOLED_BATCHES)
        by_length = sorted(prompts[pool * pool_size : (pool + 1) * pool_size], key=len)
        torch.manual_seed(batch)
        began = time.process_time()
        answers = answer(target, by_length[part * ROWS : (part + 1) * ROWS], temperatures)
        save_file(answers, path)
        tokens = int((answers["lengths"] - answers["starts"]).sum())
        print(f"{path.name}: {tokens} tokens in {time.process_time() - began:.0f} s", flush=True)
