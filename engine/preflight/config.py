"""A model's config.json, read as vLLM reads it, and the method and k that follow from it."""

import os
import posixpath
from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain
from typing import Any

from msgspec.structs import replace

from specview.engine.drafters import bundled
from specview.engine.drafters.methods import (
    FORWARD_METHODS,
    SPECULATOR_OPTIONS,
    SUBFOLDER,
    method_named,
    subfolder_of,
)
from specview.engine.live.source import EngineOptions
from specview.engine.machine.hub import is_hub_id, read_json
from specview.engine.machine.tools import dig
from specview.engine.vllm_arguments import K_KEY
from specview.sessions.errors import SpecviewError
from specview.sessions.model.settings import MAX_K, Drafting
from specview.sessions.text.escapes import one_line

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
_USUAL_MAX_K = 8  # a launch with headroom allows at least this k,
_HEADROOM = 4  # and this many more than the chosen one
_USUAL_KS = (1, 3, 5, 7, 11, 15)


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


def infer(options: EngineOptions, own_layers: bool = True) -> Drafting:
    """Fills in a method or k that is None. With no drafter and no MTP head, that is ngram.

    `own_layers` tells whether the engine can draft with layers of the target itself.
    """
    drafting = options.drafting
    if drafting.method is None:
        drafting = replace(drafting, method=_infer_method(options, own_layers))
    if drafting.k is None:
        bundled_setting = bundled.drafting_like(drafting)
        if bundled_setting and bundled_setting.k:
            k = bundled_setting.k
        else:
            k = default_k(drafting.method or "", drafter_config(options.model, drafting))
        if options.max_k is not None:
            k = min(k, options.max_k)
        drafting = replace(drafting, k=k)
        if drafting.method == "double_forward":
            drafting = _with_ar_seed(drafting)
    return drafting


def _with_ar_seed(drafting: Drafting) -> Drafting:
    """Turns on ar_seed, which vLLM does only when k is left out. We always pass k."""
    given = drafting.options.get(SPECULATOR_OPTIONS) or {}
    if not isinstance(given, dict):
        return drafting
    seeded = {SPECULATOR_OPTIONS: {"ar_seed": True} | given}
    return replace(drafting, options=drafting.options | seeded)


def launch_k(options: EngineOptions) -> int:
    """The k to launch with. It has headroom only where that changes no result and slows nobody."""
    drafting = infer(options)
    has_other_clients = options.port is not None or options.arguments.has(
        "--port", "--host", "--uds"
    )
    if (
        method_named(drafting.method or "").drafts_a_block  # a cut block has another acceptance
        or has_other_clients  # they would pay for the headroom
        or options.arguments.uses_monokernel  # its kernels serve only the launched k
    ):
        return drafting.k or 0
    return _highest_useful_k(options)


def _highest_useful_k(options: EngineOptions) -> int:
    """The highest k worth allowing: within the drafter's limit, and never below the chosen k."""
    drafting = infer(options)
    k = drafting.k or 0
    method = drafting.method or ""
    if method == "none" or options.kind == "measure" or not options.headroom:
        return k
    config = drafter_config(options.model, drafting)
    if method_named(method).drafts_a_block:
        block_limit = config.block_limit(method) if config else None
        highest = max(k, block_limit or 0)
        return min(highest or method_named(method).default_k, MAX_K)
    highest = min(max(_USUAL_MAX_K, k + _HEADROOM), MAX_K)
    layers = config.mtp_layers if config and method == "mtp" else None
    if layers and highest > layers:  # vLLM takes only multiples of the layer count
        highest -= highest % layers
        if highest < k:
            highest = min(highest + layers, MAX_K)
    return highest


def sweep_ks(options: EngineOptions) -> list[int]:
    """The ks that a sweep tries when it is given none."""
    drafting = infer(options)
    chosen_k = drafting.k or 0
    if not options.headroom:
        return [chosen_k]
    layers = 1
    if drafting.method == "mtp":
        config = drafter_config(options.model, drafting)
        if config and config.mtp_layers:
            layers = config.mtp_layers
    highest = options.max_k or _highest_useful_k(options)
    ks = {chosen_k}
    for k in _USUAL_KS:
        if k <= highest:
            # Above the number of MTP layers, vLLM takes only multiples of it.
            ks.add(k - k % layers if k > layers else k)
    return sorted(ks)


def unfold_speculator(
    model: str, config: dict[str, Any], warn: Callable[[str], None]
) -> tuple[str, dict[str, Any]]:
    """The target and speculative config, where `model` may be a speculators checkpoint.

    Given such a checkpoint as the model, vLLM serves its verifier and drafts with it. See
    maybe_override_with_speculators in its transformers_utils/config.py.
    """
    checkpoint = ModelConfig.read(model)
    if not (checkpoint and checkpoint.speculators_type and checkpoint.made_for):
        return model, config
    target = checkpoint.made_for
    # A checkpoint from the hub must not choose a folder of this machine.
    is_allowed_folder = os.path.isdir(target) and not is_hub_id(model)
    if not is_hub_id(target) and not is_allowed_folder:
        raise SpecviewError(
            f"{model} is a drafter, and its target is not a hub id: {one_line(target, 200)}.",
            f"Name the target as MODEL, and add --drafter {model}.",
        )
    locked = {"method": checkpoint.declared_method, "model": model}
    for key, value in locked.items():
        if config.get(key) not in (None, value):
            warn(f"As in vLLM, the checkpoint {model} overrides {key} in the speculative config.")
    defaults = {K_KEY: default_k(checkpoint.declared_method or "", checkpoint)}
    return target, defaults | config | locked


def with_subfolder(model: str, drafting: Drafting) -> Drafting:
    """Finds a drafter in a subfolder of the target, such as eagle3/.

    vLLM does the same in default_model of speculator_config.py.
    """
    method = drafting.method or ""
    if method_named(method).lacks_drafter(drafting) and ModelConfig.read(model, method):
        return replace(drafting, options={**drafting.options, SUBFOLDER: method})
    return drafting


def default_k(method: str, config: ModelConfig | None) -> int:
    """The k that the drafter's config suggests, or else the method's default."""
    method_default = method_named(method).default_k
    if config is None:
        k = None
    elif method == "mtp":
        k = config.mtp_layers
    elif method in FORWARD_METHODS:
        k = min(method_default, config.block_limit(method) or MAX_K)
    else:
        k = config.suggested_k or config.block_limit(method)
    return min(k or method_default, MAX_K)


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


def _infer_method(options: EngineOptions, own_layers: bool) -> str:
    if options.drafting.drafter == bundled.NAME:
        return "eagle3"
    if drafter := options.drafting.drafter:
        return _method_of(drafter, ModelConfig.read(drafter))
    if subfolder := subfolder_of(options.drafting):
        return _method_of(subfolder, ModelConfig.read(options.model, subfolder))
    if own_layers:
        target = ModelConfig.read(options.model)
        if target and target.own_method:
            return target.own_method
    return "ngram"


def _method_of(drafter: str, config: ModelConfig | None) -> str:
    """A drafter's method from its config, or from its name if the config cannot be read."""
    if config:
        return config.method
    return method_in_name(drafter) or "draft_model"
