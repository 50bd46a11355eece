"""A model's config.json, read as vLLM reads it."""

import posixpath
from dataclasses import dataclass
from itertools import chain
from typing import Any

from specview.engine.drafters import bundled
from specview.engine.drafters.methods import (
    FORWARD_METHODS,
    method_named,
    subfolder_of,
)
from specview.engine.machine.hub import read_json
from specview.engine.machine.tools import dig
from specview.sessions.model.settings import Drafting

_MTP_LAYER_KEYS = ("num_nextn_predict_layers", "mtp_num_hidden_layers", "num_mtp_layers")
_ASSISTANTS = ("gemma4_assistant", "gemma4_unified_assistant")
_SPECULATORS_ALIASES = {"dflash2": "dflash", "dspine": "dflash"}
# Words in an architecture's name that tell its method. DSpark is first, since it builds on DFlash.
_METHOD_KEYWORDS = (
    ("dspark", "dspark"),
    ("dflash", "dflash"),
    ("dspine", "dflash"),
    ("eagle3", "eagle3"),
)
_NESTED = ("dflash_config", "eagle_config", "transformer_layer_config", "text_config", "llm_config")
_MAMBA_FAMILIES = ("nemotron_h", "granitemoehybrid", "falcon_h1", "lfm", "mamba", "zamba", "zaya")
_SIZE_LIMIT = 2**31  # no real size reaches this


@dataclass(frozen=True)
class ModelConfig:
    """A model's config.json. A key that is missing or of the wrong type reads as None or empty."""

    model: str
    raw: dict[str, Any]

    @classmethod
    def read(cls, model: str | None, subfolder: str | None = None) -> "ModelConfig | None":
        if not model:
            return None
        raw = read_json(model, posixpath.join(subfolder or "", "config.json"))
        if raw is None:
            return None
        return cls(f"{model}/{subfolder}" if subfolder else model, raw)

    @property
    def tables(self) -> list[dict[str, Any]]:
        """The nested tables and then the top level, which may only describe a wrapper."""
        nested = [self.raw[key] for key in _NESTED if isinstance(self.raw.get(key), dict)]
        return [*nested, self.raw]

    def value(self, *keys: str) -> object:
        """The value of the first of these keys that any table has."""
        for key in keys:
            for table in self.tables:
                if table.get(key) is not None:
                    return table[key]
        return None

    def size(self, *keys: str) -> int | None:
        return _positive(self.value(*keys))

    @property
    def family(self) -> str:
        """The model_type, such as "llama"."""
        return _text(self.value("model_type"))

    @property
    def architecture(self) -> str:
        return _text(dig(self.raw, "architectures", 0))

    @property
    def dtype(self) -> str:
        return _text(self.value("dtype", "torch_dtype"))

    @property
    def speculators_type(self) -> str:
        return _text(self.raw.get("speculators_model_type"))

    @property
    def declared_method(self) -> str | None:
        """The method that this drafter's config states. vLLM refuses it with any other."""
        if kind := self.speculators_type:
            return _SPECULATORS_ALIASES.get(kind, kind)
        if self.raw.get("model_type") in _ASSISTANTS:
            return "mtp"
        return _method_by_keyword(self.architecture)

    @property
    def method(self) -> str:
        """The best guess at the method that takes this model as its drafter."""
        method = self.declared_method or method_in_name(self.model)
        if method:
            return method
        if "dflash_config" in self.raw:
            return "dflash"
        if self.size("draft_vocab_size"):  # the first EAGLE-3 drafters call themselves Llama
            return "eagle3"
        return "mtp" if self.family.endswith("_mtp") else "draft_model"

    @property
    def mtp_layers(self) -> int | None:
        """The number of MTP layers, as n_predict in vLLM's config/speculative.py."""
        if self.raw.get("model_type") in _ASSISTANTS or self.architecture.startswith("MiMoV2"):
            return 1
        if self.family.startswith("minimax_m3"):
            return self.size("num_mtp_modules") or 1
        if self.family in ("inkling_mm_model", "inkling_text"):
            return _positive(dig(self.raw, "mtp_config", "num_nextn_predict_layers"))
        return self.size(*_MTP_LAYER_KEYS)

    @property
    def own_method(self) -> str | None:
        """The method for which this target carries its own drafting layers."""
        if "single_forward" in self.raw:
            return "single_forward"
        if self.size("dspark_block_size"):
            return "dspark"
        return "mtp" if self.mtp_layers else None

    @property
    def has_fixed_decode_length(self) -> bool:
        """Whether it has Mamba2 or short-convolution layers, whose graphs serve one k alone."""
        keys = ("mamba", "ssm_state", "conv_l_cache", "hybrid_override_pattern")
        return self.family.startswith(_MAMBA_FAMILIES) or self.mentions(*keys)

    def mentions(self, *words: str) -> bool:
        """Whether any key contains one of these words."""
        for key in chain.from_iterable(self.tables):
            if any(word in key.lower() for word in words):
                return True
        return False

    def block_limit(self, method: str) -> int | None:
        """The most tokens that one trained block drafts."""
        if method in FORWARD_METHODS:
            rows = _positive(dig(self.raw, "single_forward", "block_size"))
            return max(rows - 1, 1) if rows else None
        block = self.size("block_size", "dspark_block_size")
        if block is None or method not in ("dflash", "dspark"):
            return None
        # A block's first slot, the anchor, holds the last known token. Only some drafters get a
        # draft token from that slot too.
        anchor_drafts = self.value("sample_from_anchor")
        if anchor_drafts is None:
            anchor_drafts = method == "dspark" and not self.speculators_type
        return block if anchor_drafts else max(block - 1, 1)

    @property
    def suggested_k(self) -> int | None:
        path = ("speculators_config", "proposal_methods", 0, "speculative_tokens")
        return _positive(dig(self.raw, *path))

    @property
    def made_for(self) -> str:
        """The target that a speculators checkpoint was trained for."""
        return _text(dig(self.raw, "speculators_config", "verifier", "name_or_path"))

    @property
    def target_width(self) -> int | None:
        """The size of the hidden states that this drafter takes from its target."""
        return self.size("target_hidden_size", "backbone_hidden_size", "hidden_size")

    @property
    def taps(self) -> tuple[int, ...]:
        """The target's hidden states that this drafter reads, as counts of layers before each."""
        layers = self.value("eagle_aux_hidden_state_layer_ids", "aux_hidden_state_layer_ids")
        if isinstance(layers, list) and layers:
            return _layer_numbers(layers)
        layers = self.value("target_layer_ids")
        if isinstance(layers, list):  # these name the layer whose output is read
            return tuple(layer + 1 for layer in _layer_numbers(layers))
        return ()


def method_in_name(model: str) -> str | None:
    """The method that a drafter's name suggests. Unlike vLLM, it ignores parent folders."""
    name = model.rstrip("/").rpartition("/")[2].lower()
    if "gemma-4" in name and name.endswith("-assistant"):
        return "mtp"
    if method := _method_by_keyword(name.replace("eagle-3", "eagle3")):
        return method
    return "eagle" if "eagle-" in name else None


def _method_by_keyword(name: str) -> str | None:
    for keyword, method in _METHOD_KEYWORDS:
        if keyword in name.lower():
            return method
    return None


def _text(value: object) -> str:
    return value if isinstance(value, str) else ""


def _positive(value: object) -> int | None:
    return value if type(value) is int and 0 < value < _SIZE_LIMIT else None


def _layer_numbers(values: list[object]) -> tuple[int, ...]:
    return tuple(value for value in values if type(value) is int and 0 <= value < _SIZE_LIMIT)


def drafter_config(model: str, drafting: Drafting) -> ModelConfig | None:
    """The drafter's config. That is the target's own where the drafter is part of the target."""
    if drafting.method in FORWARD_METHODS:
        return ModelConfig.read(model)
    if method_named(drafting.method or "").drafter == "never":
        return None
    if drafting.method and bundled.drafting_like(drafting):
        return ModelConfig(f"The bundled {drafting.method}", bundled.config(drafting.method))
    if drafting.drafter:
        return ModelConfig.read(drafting.drafter)
    if subfolder := subfolder_of(drafting):
        return ModelConfig.read(model, subfolder)
    return ModelConfig.read(model) if drafting.method in ("mtp", "dspark") else None
