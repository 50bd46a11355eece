"""A drafter head in one of vLLM's checkpoint formats, speculators' included.

The config is read as in vLLM's llama_eagle3.py, qwen3_dflash.py, qwen3_dspark.py and mimo_mtp.py.
"""

import re
from typing import Any

import torch
from safetensors import safe_open
from transformers import LlamaConfig

from specview.engine.builtin.checkpoints.checkpoint import Checkpoint, explained
from specview.engine.builtin.heads.dflash import DFlash
from specview.engine.builtin.heads.dspark import DSpark
from specview.engine.builtin.heads.eagle3 import Eagle3
from specview.engine.builtin.heads.head import Head, HeadDrafter
from specview.engine.builtin.heads.mtp import Mtp
from specview.engine.builtin.models.layer import Weights
from specview.engine.builtin.models.reader import LoadedModel
from specview.engine.drafters import bundled
from specview.engine.drafters.bundled.building import build
from specview.engine.machine.download import ModelFiles, Report
from specview.engine.preflight.config import ModelConfig
from specview.engine.preflight.pairing import method_problems, other_drafters, pairing_problems
from specview.sessions.errors import SpecviewError
from specview.sessions.model.events import Stage
from specview.sessions.model.settings import Drafting

HEADS: dict[str, type[Head]] = {"mtp": Mtp, "eagle3": Eagle3, "dflash": DFlash, "dspark": DSpark}

_TAPPED_FAMILIES = ("llama", "mistral", "mixtral", "qwen2", "qwen2_moe", "qwen3", "qwen3_moe")
_HEAD_FAMILIES = ("llama", "qwen3")
_OTHER_DESIGNS = re.compile("dflash2|dspine|omni", re.IGNORECASE)
# Settings that change the arithmetic, and the one value of each that is implemented.
_SUPPORTED_SETTINGS = {
    "hidden_act": "silu",
    "use_aux_hidden_state": True,
    "is_neox_style": True,
    "logit_scale": 1,
    "partial_rotary_factor": 1,
    "attention_value_scale": None,
    "dspark_draft_topk": None,
    "quantization_config": None,
}
_SHAPE = (
    "hidden_size",
    "num_hidden_layers",
    "num_attention_heads",
    "num_key_value_heads",
    "head_dim",
    "rms_norm_eps",
    "rope_theta",
    "rope_scaling",
    "rope_parameters",
    "max_position_embeddings",
)
_MTP_PREFIX = "model.mtp_layers.0."
_RENAMED = {
    "midlayer.": "layers.0.",
    f"{_MTP_PREFIX}final_layernorm": "norm",
    _MTP_PREFIX: "layers.0.",
}
_NOT_FOR_DRAFTING = re.compile(r"t2d|confidence_head\.|verifier_|layers\.[1-9]\d*\.hidden_norm")


class HeadCheckpoint:
    """A drafter head's config and files. It refuses an unsupported head before any download."""

    def __init__(self, method: str, name: str, target: Checkpoint, report: Report) -> None:
        self.method = method
        self.name = name
        self._report = report
        bundled.check(Drafting(method, name), target.name)
        self._check_target(target)
        where = str(build(method, report)) if name == bundled.NAME else name
        self._files = ModelFiles(where, report, tokenizer=False)
        with explained(name):
            self._config = ModelConfig(name, dict(self._files.config()))
            self._check(ModelConfig(target.name, target.files.config()))
            self._shape = self._read_shape()
            self.taps = self._read_taps(target.config.num_hidden_layers)

    def load(self, target: LoadedModel) -> Head:
        self._files.download_weights()
        self._report(Stage(0, "load", self.name))
        with explained(self.name), torch.inference_mode():
            weights = Weights(self._tensors(target.embeddings.device), self._shape)
            try:
                head = HEADS[self.method](weights, self.taps, target)
            except KeyError as missing:
                raise self._unsupported(f"no weight named {missing}") from None
            if weights.left:
                raise self._unsupported(f"the weight '{min(weights.left)}'")
            HeadDrafter(head, target.reader()).prefill([0, 1])  # finds weights of the wrong shape
        return head

    def _check_target(self, target: Checkpoint) -> None:
        family = target.config.model_type
        if family not in _TAPPED_FAMILIES:
            raise SpecviewError(
                f"{self.method} drafts from the target's hidden states, and the built-in engine "
                f"gets none from {target.name}, a {family} model.",
                "It has them from Llama, Mistral and Qwen models. Try --method ngram, or "
                f"--engine vllm. {bundled.working_pair(self.method)}",
            )

    def _check(self, target: ModelConfig) -> None:
        config = self._config
        problems = (
            *method_problems(self.method, config),
            *pairing_problems(self.method, target, config),
        )
        for problem in problems:
            if problem.certain:
                raise SpecviewError(problem.message, problem.next_step)
        if config.size("vocab_size") != target.size("vocab_size"):
            message = f"{self.name} was made for another target: their vocabularies differ."
            raise SpecviewError(message, other_drafters(target.model))
        design = (
            f"{config.architecture or config.family} ({config.speculators_type or config.family})"
        )
        if self.method == "mtp":
            if not config.mtp_layers:
                raise SpecviewError(f"{self.name} has no MTP head.", other_drafters(target.model))
            if config.architecture != "MiMoForCausalLM":
                raise self._unsupported(f"the MTP head of {design}")
        elif config.family not in _HEAD_FAMILIES or _OTHER_DESIGNS.search(design):
            raise self._unsupported(f"the architecture {design}")
        elif config.declared_method not in (None, self.method):
            raise self._unsupported(f"the method {config.declared_method}")
        for key, supported in _SUPPORTED_SETTINGS.items():
            if config.value(key) not in (None, supported):
                raise self._unsupported(f"the setting {key}")

    def _read_shape(self) -> Any:
        """The head's layer sizes and variant, as a LlamaConfig with a few added fields."""
        config = self._config
        of_speculators = bool(config.speculators_type)
        sizes = {key: config.value(key) for key in _SHAPE if config.value(key) is not None}
        shape = LlamaConfig(**sizes)
        if self.method == "mtp":
            shape.num_hidden_layers = 1  # vLLM too runs only the first
        elif self.method == "eagle3":
            shape.norm_before_residual = self._flag("norm_before_residual", of_speculators)
            shape.norm_output = self._flag("norm_output", False)
        else:
            shape.mask_token_id = config.value("mask_token_id")
            if shape.mask_token_id is None:
                raise self._unsupported("no mask_token_id")
            anchored = self.method == "dspark" and not of_speculators
            shape.sample_from_anchor = self._flag("sample_from_anchor", anchored)
            shape.attention_rules = [
                self._attention_rule(layer) for layer in range(shape.num_hidden_layers)
            ]
        return shape

    def _attention_rule(self, layer: int) -> tuple[bool, int | None]:
        """Whether a block is causal in that layer, and how far back it sees."""
        config = self._config
        layer_types = config.value("layer_types")
        if isinstance(layer_types, list) and "sliding_attention" in layer_types:
            causal = windowed = layer_types[layer] == "sliding_attention"
        else:
            causal = False
            windowed = self._flag("use_swa", False)
        if config.speculators_type == "dflash":
            causal = not self._flag("sliding_window_non_causal", True)
        window = config.size("swa_window_size", "sliding_window") if windowed else None
        return self._flag("is_causal", self._flag("causal", causal)), window

    def _read_taps(self, layers: int) -> tuple[int, ...]:
        if self.method == "mtp":
            return (layers,)
        if taps := self._config.taps:
            return taps
        if self.method != "eagle3":
            raise self._unsupported("no target_layer_ids")
        return (2, layers // 2, layers - 3)  # vLLM's default

    def _flag(self, key: str, default: bool) -> bool:
        value = self._config.value(key)
        return default if value is None else bool(value)

    def _tensors(self, device: torch.device) -> dict[str, torch.Tensor]:
        folder = self._files.folder
        stored: dict[str, torch.Tensor] = {}
        if (folder / "mask_embedding.pt").exists():
            raise self._unsupported("a mask_embedding.pt")
        for path in sorted(folder.glob("*.safetensors")):
            with safe_open(path, "pt") as file:
                for name in filter(self._is_needed, file.keys()):
                    stored[name] = file.get_tensor(name)
        pickled = folder / "pytorch_model.bin"
        if not stored and pickled.exists():
            stored = torch.load(pickled, "cpu", weights_only=True)
        tensors = {}
        for name, tensor in stored.items():
            if self._is_needed(name):
                dtype = torch.float32 if tensor.is_floating_point() else None
                tensors[_renamed(name)] = tensor.to(device, dtype)
        return tensors

    def _is_needed(self, name: str) -> bool:
        if self.method == "mtp":
            return name.startswith(_MTP_PREFIX)
        return not _NOT_FOR_DRAFTING.match(name)

    def _unsupported(self, what: str) -> SpecviewError:
        return SpecviewError(
            f"The built-in engine cannot run {self.name} as {self.method}: it has {what}.",
            "Check --method, or use vLLM: --engine vllm.",
        )


def _renamed(name: str) -> str:
    for old, new in _RENAMED.items():
        if name.startswith(old):
            return new + name.removeprefix(old)
    return name
