"""A model as its config and tokenizer describe it, before any weights are fetched."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer
from transformers.models.auto.configuration_auto import CONFIG_MAPPING_NAMES
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from specview.engine.machine.hub import ModelFiles, Report
from specview.sessions.errors import SpecviewError

UNLIMITED = 1 << 30
_GENERATING = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")
_PLAIN_LAYERS = {"full_attention", "sliding_attention", "chunked_attention", "moe", "mlp"}


class Checkpoint:
    def __init__(self, name: str, trust_remote_code: bool, report: Report) -> None:
        self.name = name
        self.trust_remote_code = trusted = trust_remote_code
        self.files = ModelFiles(name, report)
        folder = self.files.folder
        with explained(name):
            self._check_kind(self.files.config())
            self.config = AutoConfig.from_pretrained(folder, trust_remote_code=trusted)
            self.tokenizer = (
                AutoTokenizer.from_pretrained(folder, trust_remote_code=trusted)
                if self.files.has_tokenizer
                else None
            )
            with torch.device("meta"):
                outline = AutoModelForCausalLM.from_config(self.config, trust_remote_code=trusted)
        text = self.config.get_text_config()
        self.parameters = sum(parameter.numel() for parameter in outline.parameters())
        self.vocabulary: int = text.vocab_size
        self.context_length: int = max(getattr(text, "max_position_embeddings", 0) or 0, 0) or (
            getattr(text, "max_seq_len", None) or UNLIMITED
        )
        layers = set(getattr(text, "layer_types", None) or ())
        self.rolls_back = layers <= _PLAIN_LAYERS and not getattr(outline, "_is_stateful", False)

    def check_drafts_for(self, target: "Checkpoint") -> None:
        """Both must mean the same text by each token id."""
        if self.tokenizer is None or target.tokenizer is None:
            ours, theirs = self.vocabulary, target.vocabulary
            same = ours == theirs
        else:
            smaller, larger = sorted(
                (self.tokenizer.get_vocab(), target.tokenizer.get_vocab()), key=len
            )
            ours, theirs = len(self.tokenizer), len(target.tokenizer)
            # Base and chat models of a family often rename a few reserved tokens.
            reserved = {*self.tokenizer.get_added_vocab(), *target.tokenizer.get_added_vocab()}
            same = all(larger.get(t) == i or t in reserved for t, i in smaller.items())
            same &= all(t in smaller or t in reserved for t in larger)
        if not same:
            raise SpecviewError(
                f"{self.name} cannot draft for {target.name}: their vocabularies differ "
                + (f"({ours:,} and {theirs:,} tokens)." if ours != theirs else "(in content)."),
                "Pick a drafter of the target's own family, or use --method ngram.",
            )

    def _check_kind(self, config: dict[str, Any]) -> None:
        kind, architectures = config.get("model_type", ""), config.get("architectures") or []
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
    """transformers raises every kind of error for a model that it cannot load."""
    try:
        yield
    except (SpecviewError, MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        words = str(error).strip() or type(error).__name__
        if "trust_remote_code" in words:
            next_step = "It needs its own code to run. If you trust it, pass --trust-remote-code."
        elif isinstance(error, ImportError):
            next_step = "Install the package that it needs, or pick another model."
        else:
            next_step = (
                "If its files are damaged, fetch them again; if it is new, upgrade transformers."
            )
        cause = words.splitlines()[0][:300]
        raise SpecviewError(f"Cannot load {name}: {cause}", next_step, words) from error
