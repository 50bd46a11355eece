"""A lean forward pass for Llama and its kin, in float32 on a CPU."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor

from specview.engine.builtin.models.layer import DecoderLayer, LayerCache, PositionSpan, Weights
from specview.engine.builtin.models.reader import ModelReader

_CLASSES = {"LlamaForCausalLM", "MistralForCausalLM", "Qwen2ForCausalLM", "Qwen3ForCausalLM"}
_STATIC_ROPE = {"default", "linear", "llama3", "yarn"}


def is_llama(module: Any) -> bool:
    config = module.config
    return (
        type(module).__name__ in _CLASSES
        and type(module).__module__.startswith("transformers.models.")
        and config.hidden_act == "silu"
        and not getattr(config, "sliding_window", None)
        and module.model.rotary_emb.rope_type in _STATIC_ROPE
    )


class Llama:
    def __init__(self, module: Any) -> None:
        weights = Weights(module.state_dict(), module.config)
        self.embeddings = weights.take("model.embed_tokens.weight")
        self.rotary = module.model.rotary_emb
        self.norm = weights.norm("model.norm")
        layers = (weights.under(f"model.layers.{i}") for i in range(len(module.model.layers)))
        with ThreadPoolExecutor(min(torch.get_num_threads(), 4)) as pool:
            head = pool.submit(weights.product, "lm_head")
            self.layers = list(pool.map(DecoderLayer, layers))
            self.head = head.result()


class LlamaReader(ModelReader):
    def __init__(self, llama: Llama) -> None:
        super().__init__()
        self._llama = llama
        self._caches = [LayerCache() for _ in llama.layers]

    def _read(self, tokens: list[int], rows: int) -> Tensor:
        llama = self._llama
        span = PositionSpan(llama.rotary, self.length, len(tokens))
        x = llama.embeddings[torch.tensor(tokens)]
        self._keep_states(0, x)
        for depth, (layer, cache) in enumerate(zip(llama.layers, self._caches, strict=True), 1):
            x = layer(x, span, cache)
            self._keep_states(depth, x)
        return llama.head(llama.norm(x[-rows:]))

    def _forget(self, count: int) -> None:
        """The next tokens overwrite them."""
