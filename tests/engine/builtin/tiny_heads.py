"""Drafter heads with seeded random weights, in the checkpoint formats that vLLM loads."""

import json

import torch
from safetensors.torch import save_file

from specview.sessions.model.settings import Drafting

FORMATS = (
    *("eagle3", "eagle3-speculators", "mtp"),
    *("dflash", "dflash-speculators", "dspark", "dspark-speculators"),
)
DRAFT_VOCABULARY, RANK, TAPS = 64, 8, [1, 2]
_SHAPE = ("vocab_size", "hidden_size", "intermediate_size", "head_dim", "max_position_embeddings")


def save_head(folder, name, sizes, verifier="a/target"):
    """`sizes` are the target's. The speculators formats use every option that they have."""
    method, _, speculators = name.partition("-")
    config = {key: sizes[key] for key in (*_SHAPE, "num_attention_heads", "num_key_value_heads")}
    config |= {"num_hidden_layers": 1 if name in ("eagle3", "mtp") else 2, "rms_norm_eps": 1e-6}
    config |= {"model_type": {"eagle3": "llama", "mtp": "qwen2"}.get(name, "qwen3")}
    config |= {"rope_theta": 10000.0, "hidden_act": "silu"}
    shapes = _shapes(method, bool(speculators), config)
    generator = torch.Generator().manual_seed(3)
    weights = {
        key: torch.randn(shape, generator=generator) * (0.2 if len(shape) == 1 else 1)
        for key, shape in shapes.items()
    }
    weights = {key: w + 1 if w.ndim == 1 else w * w.shape[1] ** -0.5 for key, w in weights.items()}
    if speculators:
        weights["d2t"] = 2 * torch.arange(DRAFT_VOCABULARY) + 3
        weights["t2d"] = torch.zeros(config["vocab_size"], dtype=torch.bool)
    config = _as_speculators(method, config, verifier) if speculators else config | _OWN[method]
    folder.mkdir(exist_ok=True)
    save_file(weights, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    return Drafting(method, str(folder), 3)


_BLOCK = {"mask_token_id": 0, "target_layer_ids": [tap - 1 for tap in TAPS]}
_OWN = {
    "eagle3": {
        "architectures": ["LlamaForCausalLMEagle3"],
        "eagle_aux_hidden_state_layer_ids": [0, *TAPS],
    },
    "mtp": {"architectures": ["MiMoForCausalLM"], "num_nextn_predict_layers": 1},
    "dflash": {"architectures": ["DFlashDraftModel"], "block_size": 4, "dflash_config": _BLOCK},
    "dspark": {"architectures": ["Qwen3DSparkModel"], "block_size": 3, "markov_rank": RANK}
    | _BLOCK,
}


def _as_speculators(method, layers, verifier):
    config = {
        "speculators_model_type": method,
        "speculators_config": {
            "proposal_methods": [{"speculative_tokens": 3}],
            "verifier": {"name_or_path": verifier},
        },
        "draft_vocab_size": DRAFT_VOCABULARY,
        "transformer_layer_config": layers,
    }
    if method == "eagle3":
        norms = dict.fromkeys(("fc_norm", "norm_before_fc", "norm_output"), True)
        return config | norms | {"eagle_aux_hidden_state_layer_ids": [0, *TAPS]}
    layers |= {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 16}
    layers |= {"use_sliding_window": True}
    block = {"aux_hidden_state_layer_ids": TAPS, "mask_token_id": 0, "block_size": 4}
    own = {"markov_rank": RANK} if method == "dspark" else {"sliding_window_non_causal": False}
    return config | block | own


def _shapes(method, speculators, config):
    width, words = config["hidden_size"], config["vocab_size"]
    if method == "mtp":
        shapes = _layer(config, width) | {"input_proj": (width, 2 * width)}
        shapes |= {f"{name}_layernorm": (width,) for name in ("token", "hidden", "final")}
        return {f"model.mtp_layers.0.{key}.weight": shape for key, shape in shapes.items()}
    taps = 3 if method == "eagle3" else len(TAPS)
    shapes = {"fc": (width, taps * width), "norm": (width,)}
    for i in range(config["num_hidden_layers"]):
        prefix = "midlayer" if method == "eagle3" and not speculators else f"layers.{i}"
        layer = _layer(config, 2 * width if method == "eagle3" and i == 0 else width)
        layer |= {"hidden_norm": (width,)} if method == "eagle3" else {}
        shapes |= {f"{prefix}.{key}": shape for key, shape in layer.items()}
    if method != "eagle3":
        shapes["hidden_norm"] = (width,)
    elif speculators:
        shapes |= {"input_norm": (taps * width,)} | {f"fc_norm.{i}": (width,) for i in range(taps)}
    if speculators:
        shapes |= {"embed_tokens": (words, width), "lm_head": (DRAFT_VOCABULARY, width)}
    if method == "dspark":
        shapes["markov_head.markov_w1"] = (words, RANK)
        shapes["markov_head.markov_w2"] = (DRAFT_VOCABULARY if speculators else words, RANK)
    return {f"{key}.weight": shape for key, shape in shapes.items()}


def _layer(config, inputs):
    width, inner, size = config["hidden_size"], config["intermediate_size"], config["head_dim"]
    queries, keys = config["num_attention_heads"] * size, config["num_key_value_heads"] * size
    attention = {"q_proj": (queries, inputs), "k_proj": (keys, inputs), "v_proj": (keys, inputs)}
    attention["o_proj"] = (width, queries)
    if config["model_type"] == "qwen3":
        attention |= {"q_norm": (size,), "k_norm": (size,)}
    return {f"self_attn.{key}": shape for key, shape in attention.items()} | {
        "mlp.gate_proj": (inner, width),
        "mlp.up_proj": (inner, width),
        "mlp.down_proj": (width, inner),
        "input_layernorm": (width,),
        "post_attention_layernorm": (width,),
    }
