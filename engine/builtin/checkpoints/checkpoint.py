"""A model as its config and tokenizer describe it, before any weights are fetched."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer
from transformers.models.auto.configuration_auto import CONFIG_MAPPING_NAMES
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from specview.engine.machine.download import ModelFiles, Report
from specview.sessions.errors import SpecviewError

UNLIMITED = 1 << 30  # the context length of a model whose config gives none
_GENERATING = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")
# These layers have no recurrent state, so their cache can be rolled back.
_STATELESS_LAYERS = {"full_attention", "sliding_attention", "chunked_attention", "moe", "mlp"}


class Checkpoint:
    """A causal language model's config and tokenizer, with its size worked out from the config."""

    def __init__(self, name: str, trust_remote_code: bool, report: Report) -> None:
        self.name = name
        self.trust_remote_code = trust_remote_code
        self.files = ModelFiles(name, report)
        folder = self.files.folder
        with explained(name):
            self._check_kind(self.files.config())
            self.config = AutoConfig.from_pretrained(folder, trust_remote_code=trust_remote_code)
            self.tokenizer = None
            if self.files.has_tokenizer:
                self.tokenizer = AutoTokenizer.from_pretrained(
                    folder, trust_remote_code=trust_remote_code
                )
            with torch.device("meta"):  # builds the layers, but allocates no weights
                skeleton = AutoModelForCausalLM.from_config(
                    self.config, trust_remote_code=trust_remote_code
                )
        text_config = self.config.get_text_config()
        self.parameters = sum(parameter.numel() for parameter in skeleton.parameters())
        self.vocabulary: int = text_config.vocab_size
        self.context_length = _context_length(text_config)
        layers = set(getattr(text_config, "layer_types", None) or ())
        stateful = getattr(skeleton, "_is_stateful", False)
        self.rolls_back = layers <= _STATELESS_LAYERS and not stateful

    def check_drafts_for(self, target: "Checkpoint") -> None:
        """Refuses this model as a drafter unless each token id means what it does to the target."""
        if self.tokenizer is None or target.tokenizer is None:
            size, target_size = self.vocabulary, target.vocabulary
            same = size == target_size
        else:
            size, target_size = len(self.tokenizer), len(target.tokenizer)
            same = _same_tokens(self.tokenizer, target.tokenizer)
        if not same:
            how = "in content" if size == target_size else f"{size:,} and {target_size:,} tokens"
            raise SpecviewError(
                f"{self.name} cannot draft for {target.name}: their vocabularies differ ({how}).",
                "Pick a drafter of the target's own family, or use --method ngram.",
            )

    def _check_kind(self, config: dict[str, Any]) -> None:
        kind = config.get("model_type", "")
        architectures = config.get("architectures") or []
        own_code = "AutoModelForCausalLM" in (config.get("auto_map") or {})
        if own_code and kind not in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
            if self.trust_remote_code:
                return
            raise SpecviewError(
                f"{self.name} comes with its own Python code, which would run on this machine.",
                "Read it, and if you trust it, pass --trust-remote-code.",
            )
        if kind not in CONFIG_MAPPING_NAMES:
            raise SpecviewError(
                f"This version of transformers does not know {self.name}'s model type, {kind!r}.",
                "Upgrade transformers. A drafter head goes in --drafter, with its --method.",
            )
        causal = MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.get(kind)
        generates = any(name == causal or name.endswith(_GENERATING) for name in architectures)
        if not causal or config.get("is_encoder_decoder") or (architectures and not generates):
            raise not_causal(self.name, architectures[0] if architectures else kind)


def _context_length(config: Any) -> int:
    positions = getattr(config, "max_position_embeddings", None)
    if positions and positions > 0:
        return int(positions)
    return getattr(config, "max_seq_len", None) or UNLIMITED


def _same_tokens(first: Any, second: Any) -> bool:
    """Whether two tokenizers give every ordinary token the same id."""
    smaller, larger = sorted((first.get_vocab(), second.get_vocab()), key=len)
    # Base and chat models of a family often rename a few reserved tokens.
    reserved = {*first.get_added_vocab(), *second.get_added_vocab()}
    return all(smaller.get(token) == larger.get(token) for token in {*smaller, *larger} - reserved)


def not_causal(name: str, kind: str) -> SpecviewError:
    return SpecviewError(
        f"{name} is not a causal language model: it is a {kind}.",
        "Pick a model that writes left to right, such as HuggingFaceTB/SmolLM2-360M-Instruct.",
    )


def cannot_roll_back(name: str) -> SpecviewError:
    return SpecviewError(
        f"{name} has a kind of cache (a recurrent state, say) that the built-in engine cannot "
        "roll back after a rejection.",
        "Pick a model with attention layers only, use --method none, or use --engine vllm.",
    )


@contextmanager
def explained(name: str) -> Iterator[None]:
    """Explains a failure to load a model, for which transformers may raise any kind of error."""
    try:
        yield
    except (SpecviewError, MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        detail = str(error).strip() or type(error).__name__
        if "trust_remote_code" in detail:
            next_step = "It needs its own code to run. If you trust it, pass --trust-remote-code."
        elif isinstance(error, ImportError):
            next_step = "Install the package that it needs, or pick another model."
        else:
            next_step = (
                "If its files are damaged, fetch them again; if it is new, upgrade transformers."
            )
        cause = detail.splitlines()[0][:300]
        raise SpecviewError(f"Cannot load {name}: {cause}", next_step, detail) from error
