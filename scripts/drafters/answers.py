"""The target's answers, with the hidden states and the likeliest tokens at every position.

Hundreds of answers are written in step, with 8-bit products, which is several times cheaper for
each token than `generate`.
"""

import time
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor
from torch.nn.functional import pad, rms_norm, silu
from transformers import AutoModelForCausalLM, AutoTokenizer

from scripts.drafters.prompts import training_prompts

TARGET = "HuggingFaceTB/SmolLM2-135M-Instruct"
KEPT = (2, 14, 23, 30)  # the residual stream after this many layers, as vLLM counts them
ROWS = 256
ANSWER_LENGTH = 128
LIKELIEST = 8
SYSTEM = 24  # every chat starts with this many tokens of the default system prompt
POOL = 8  # batches whose prompts are sorted by length together
GROWTH = 8  # positions that the caches grow by; products over a whole cache are the fastest
TEMPERATURES = (0.01, 0.01, 0.6, 0.9)  # sampled answers wander into more varied text


class Product:
    """An 8-bit product for the linear layers that read one input.

    A few channels of the input are huge, so part of their scale is moved into the weights.
    """

    def __init__(self, largest: dict[Any, Tensor], *linears: Any) -> None:
        self.weight = torch.cat([linear.weight for linear in linears])
        self.evening = (self.weight.abs().amax(0) / largest[linears[0]]).sqrt()
        even = self.weight / self.evening
        scales = even.abs().amax(1) / 127
        zeros = torch.zeros(len(even), dtype=torch.long)
        rounded = torch.quantize_per_channel(even, scales, zeros, 0, torch.qint8)
        self.packed = torch.ops.quantized.linear_prepack(rounded, None)

    def __call__(self, x: Tensor) -> Tensor:
        if len(x) == 1:  # the system prompt, whose first states are too large to round
            return x @ self.weight.T
        x = x * self.evening
        size = x.abs().amax(-1, keepdim=True)  # since the product rounds all its rows alike
        y = torch.ops.quantized.linear_dynamic(x.div_(size), self.packed, reduce_range=True)
        return y.mul_(size)


def largest_inputs(module: Any, prompts: list[list[int]]) -> dict[Any, Tensor]:
    """For each linear layer, how large each channel of its input gets after the system prompt."""
    largest = {}

    def note(linear: Any, inputs: tuple[Tensor]) -> None:
        largest[linear] = inputs[0][0, SYSTEM:].abs().amax(0)

    for linear in module.modules():
        if isinstance(linear, torch.nn.Linear):
            linear.register_forward_pre_hook(note)
    module(torch.tensor([prompts[0] + [id for prompt in prompts[1:] for id in prompt[SYSTEM:]]]))
    return largest


class Target:
    """SmolLM2-135M with 8-bit products. It has 9 query heads and 3 key/value heads, of size 64."""

    def __init__(self, sample: list[list[int]]) -> None:
        module = AutoModelForCausalLM.from_pretrained(TARGET, dtype=torch.float32)
        self.body = module.requires_grad_(False).model
        packed = partial(Product, largest_inputs(module, sample))
        self.head = packed(module.lm_head)
        self.products = [
            (
                packed(layer.self_attn.q_proj, layer.self_attn.k_proj, layer.self_attn.v_proj),
                packed(layer.self_attn.o_proj),
                packed(layer.mlp.gate_proj, layer.mlp.up_proj),
                packed(layer.mlp.down_proj),
            )
            for layer in self.body.layers
        ]

    def step(self, ids: Tensor, position: int, caches: list[Tensor]) -> Tensor:
        """Reads one position of every row, and returns the hidden states at the KEPT depths.

        A cache is [keys or values, row, head, position, size].
        """
        x = self.body.embed_tokens(ids)
        rows = len(ids)
        kept = []
        cos, sin = self.body.rotary_emb(x, torch.tensor([[position]]))
        sin[..., :32].neg_()
        layers = zip(self.body.layers, self.products, caches, strict=True)
        for depth, (layer, (qkv, output, gate_up, down), cache) in enumerate(layers, 1):
            # Heads 0 to 8 are queries, 9 to 11 keys, and 12 to 14 values.
            heads = qkv(normed(x, layer.input_layernorm)).view(rows, 15, 64)
            heads[:, :12] = torch.addcmul(heads[:, :12].roll(32, -1) * sin, heads[:, :12], cos)
            keys, values = cache
            keys[:, :, position] = heads[:, 9:12] / 8  # the square root of the head size
            values[:, :, position] = heads[:, 12:]
            scores = heads[:, :9].view(rows, 3, 3, 64) @ keys.mT
            scores[..., position + 1 :] = -torch.inf
            seen = scores.softmax(-1) @ values
            x = x + output(seen.reshape(rows, -1))
            gate, up = gate_up(normed(x, layer.post_attention_layernorm)).chunk(2, -1)
            x = x + down(silu(gate).mul_(up))
            if depth in KEPT:
                kept.append(x)
        return torch.stack(kept, 1)

    def likeliest(self, state: Tensor) -> tuple[Tensor, Tensor]:
        """The likeliest tokens and their logits. It searches only the best groups of 128."""
        groups = self.head(normed(state, self.body.norm)).view(len(state), -1, 128)
        best = groups.amax(-1).topk(LIKELIEST).indices
        ids = (best[..., None] * 128 + torch.arange(128)).flatten(1)
        ids = ids.gather(1, groups.flatten(1).gather(1, ids).topk(LIKELIEST).indices)
        # The rounding shifts a large logit, so these few are computed again.
        rows = self.body.embed_tokens.weight[ids]
        logits = (rows @ normed(state, self.body.norm)[..., None])[..., 0]
        logits, order = logits.sort(descending=True)
        return ids.gather(1, order), logits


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
    hidden = torch.zeros(rows, length, len(KEPT), 576, dtype=torch.bfloat16)
    top_ids = torch.zeros(rows, length, LIKELIEST, dtype=torch.long)
    top_logits = torch.zeros(rows, length, LIKELIEST)
    caches = [torch.zeros(2, 1, 3, SYSTEM, 64) for _ in target.products]
    live = torch.arange(rows)  # the rows that are still in the caches
    lengths = torch.full((rows,), length)
    for at in range(length):
        if at >= SYSTEM and at % GROWTH == 0:
            going = (lengths[live] == length).nonzero()[:, 0]
            if not len(going):
                break
            for i, cache in enumerate(caches):
                caches[i] = pad(cache.expand(2, len(live), -1, -1, -1)[:, going], (0, 0, 0, GROWTH))
            live = live[going]
        states = target.step(ids[:1, at] if at < SYSTEM else ids[live, at], at, caches)
        hidden[live, at] = states.bfloat16()
        if at + 1 < starts.min():
            continue
        choices, logits = target.likeliest(states[:, -1])
        top_ids[live, at], top_logits[live, at] = choices, logits
        drawn = (logits / temperatures[live, None]).softmax(-1).multinomial(1)
        writing = at + 1 >= starts[live]
        ids[live[writing], at + 1] = choices.gather(1, drawn)[writing, 0]
        ended = live[writing & (ids[live, at + 1] == target.body.config.eos_token_id)]
        lengths[ended] = lengths[ended].clamp(max=at + 1)
    used = torch.arange(length) < lengths[:, None]
    by_position = {"ids": ids[:, :-1], "next_ids": ids[:, 1:], "hidden": hidden}
    by_position |= {"top_ids": top_ids, "top_logits": top_logits}
    by_row = {"starts": starts, "lengths": lengths}
    return {name: values[used] for name, values in by_position.items()} | by_row


def tokenized(prompts: list[str]) -> list[list[int]]:
    chats = [[{"role": "user", "content": prompt}] for prompt in prompts]
    tokenizer = AutoTokenizer.from_pretrained(TARGET)
    return tokenizer.apply_chat_template(chats, add_generation_prompt=True, return_dict=False)


def write_answers(folder: Path, batches: range) -> None:
    """Each batch has its own seed and file, so a run can be split or taken up again."""
    paths = {batch: folder / f"answers-{batch:03}.safetensors" for batch in batches}
    if all(path.exists() for path in paths.values()):
        return
    vocabulary = AutoTokenizer.from_pretrained(TARGET).get_vocab()
    pools = batches[-1] // POOL + 1
    prompts = tokenized(training_prompts(pools * POOL * ROWS, vocabulary, seed=0))
    target = Target(prompts[:24])
    for batch, path in paths.items():
        if path.exists():
            continue
        pool, part = divmod(batch, POOL)
        alike = sorted(prompts[pool * POOL * ROWS :][: POOL * ROWS], key=len)
        torch.manual_seed(batch)
        began = time.process_time()
        temperatures = torch.tensor(TEMPERATURES).repeat(ROWS)[:ROWS]
        made = answer(target, alike[part * ROWS :][:ROWS], temperatures)
        save_file(made, path)
        tokens = int((made["lengths"] - made["starts"]).sum())
        print(f"{path.name}: {tokens} tokens in {time.process_time() - began:.0f} s", flush=True)
