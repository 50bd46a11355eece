"""Writes a trained drafter into the package, with the names and the config that vLLM expects."""

import json
import lzma
from pathlib import Path

import torch
from safetensors.torch import load_file, save
from torch import Tensor

from scripts.drafters.networks import NETWORKS
from specview.engine.drafters import bundled

DRAFT_VOCABULARY = 12_288  # of the target's 49,152 tokens
MARKOV_OUTPUT = "markov_head.markov_w2.weight"  # DSpark's table with a row for each token
# Tells LZMA that a number is two bytes.
LZMA_FILTERS = [{"id": lzma.FILTER_LZMA2, "lc": 0, "lp": 1, "pb": 1}]
MIMO = {"architectures": ["MiMoForCausalLM"], "model_type": "qwen2", "num_nextn_predict_layers": 1}


def commonest(frequencies: Tensor, count: int) -> Tensor:
    """The ids of the commonest tokens. Where counts are too few to tell, a low id wins."""
    prior = 0.2 / (torch.arange(len(frequencies)) + 1000)
    return (frequencies + prior).topk(count).indices.sort().values


def as_mimo(weights: dict[str, Tensor], target: dict[str, Tensor]) -> dict[str, Tensor]:
    """Names an MTP head as MiMo's, since vLLM has no Llama with one. MiMo's extra biases are 0."""
    weights["final_layernorm.weight"] = weights.pop("norm.weight")
    renamed = {}
    for name, weight in weights.items():
        renamed[f"model.mtp_layers.0.{name.removeprefix('layer.')}"] = weight
    biases = {}
    for name, weight in (target | renamed).items():
        if name.endswith(("q_proj.weight", "k_proj.weight", "v_proj.weight")):
            biases[name.replace("weight", "bias")] = torch.zeros(len(weight))
    return renamed | biases


def pack(method: str, weights: dict[str, Tensor], frequencies: Tensor, target: Path) -> None:
    """`target` is the target's folder. Every drafter but MTP keeps only the commonest tokens."""
    mapping = {}
    if method == "mtp":
        weights = as_mimo(weights, load_file(target / "model.safetensors"))
        config = json.loads((target / "config.json").read_text()) | MIMO
        del config["transformers.js_config"]
    else:
        tokens = commonest(frequencies, DRAFT_VOCABULARY)
        # What to add to a drafter's token id to get the target's.
        mapping = {"d2t": tokens - torch.arange(DRAFT_VOCABULARY)}
        if MARKOV_OUTPUT in weights:
            weights[MARKOV_OUTPUT] = weights[MARKOV_OUTPUT][tokens]
        config = NETWORKS[method].config | {"draft_vocab_size": DRAFT_VOCABULARY}
    packed = save({name: weight.bfloat16() for name, weight in weights.items()} | mapping)
    compressed = lzma.compress(packed, filters=LZMA_FILTERS)
    (bundled.HERE / f"{method}.safetensors.xz").write_bytes(compressed)
    (bundled.HERE / f"{method}.json").write_text(json.dumps(config, indent=1) + "\n")
