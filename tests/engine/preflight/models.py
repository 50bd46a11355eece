"""Config files in the shapes that real checkpoints have."""

import json

import pytest
from huggingface_hub import constants

from specview.engine.live.source import EngineOptions
from specview.sessions.model.settings import Drafting

TARGET = {
    "architectures": ["Qwen3ForCausalLM"],
    "model_type": "qwen3",
    "vocab_size": 151936,
    "hidden_size": 4096,
    "num_hidden_layers": 36,
}
EAGLE3 = TARGET | {"architectures": ["LlamaForCausalLMEagle3"], "draft_vocab_size": 32000}
DFLASH = TARGET | {
    "architectures": ["DFlashDraftModel"],
    "block_size": 16,
    "num_target_layers": 36,
    "dflash_config": {"target_layer_ids": [1, 17, 35]},
}
DSPARK = TARGET | {"architectures": ["Qwen3DSparkModel"], "block_size": 7}


def speculators(kind, tokens=3, **more):
    return {
        "speculators_model_type": kind,
        "transformer_layer_config": TARGET,
        "speculators_config": {
            "proposal_methods": [{"speculative_tokens": tokens}],
            "verifier": {"name_or_path": "Qwen/Qwen3-8B"},
        },
        **more,
    }


def folder(path, config):
    path.mkdir(parents=True, exist_ok=True)
    (path / "config.json").write_text(json.dumps(config))
    return str(path)


def launch(tmp_path, target=TARGET, drafter=None, method=None, k=None, **changes):
    drafting = Drafting(method, drafter and folder(tmp_path / "small", drafter), k)
    fields = {"engine": "vllm", "model": folder(tmp_path / "large", target), "drafting": drafting}
    return EngineOptions(**fields | changes)


def cache_model(cache, model, config, weights=True):
    """As the Hugging Face cache lays it out."""
    repository = cache / f"models--{model.replace('/', '--')}"
    snapshot = repository / "snapshots" / ("0" * 40)
    folder(snapshot, config)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(snapshot.name)
    if weights:
        (snapshot / "model.safetensors").write_bytes(b"weights")


@pytest.fixture(autouse=True)
def hub_cache(tmp_path, monkeypatch):
    """An empty cache, and no network."""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    return tmp_path / "hub"
