"""Drafter heads in each checkpoint format, with tiny random weights."""

import pytest
import torch
from safetensors.torch import load_file, save_file

from specview.engine.builtin.heads import head as head_module
from specview.engine.builtin.models.llama import LlamaReader
from specview.sessions.errors import SpecviewError
from specview.sessions.model.settings import NO_DRAFTER, Drafting
from tests.engine.builtin.tiny import (
    SIZES,
    edit_config,
    generated,
    loaded,
    rounds_of,
    save_model,
    tokens_of,
)
from tests.engine.builtin.tiny_heads import FORMATS, save_head

TOKENS = 32


def drafts_of(rounds):
    return [round_.draft_ids for round_ in rounds]


def by_position(rounds):
    starts = [len(tokens_of(rounds[:i])) for i in range(len(rounds))]
    return {at: r.draft_ids for at, r in zip(starts, rounds, strict=True) if r.drafted}


@pytest.fixture(scope="module")
def heads(tmp_path_factory):
    return {name: save_head(tmp_path_factory.mktemp("head"), name, SIZES) for name in FORMATS}


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_drafts_and_leaves_the_answer_the_targets_own(target, heads, name):
    rounds = rounds_of(loaded(target, heads[name]), [heads[name]], TOKENS)
    assert tokens_of(rounds) == generated(target, TOKENS)
    assert all(len(round_.drafter_probs) == round_.drafted == 3 for round_ in rounds[1:])


@pytest.mark.parametrize("name", ["eagle3", "mtp", "dflash", "dspark"])
def test_a_head_that_joins_late_or_rests_drafts_as_one_that_never_left(target, heads, name):
    steady = by_position(rounds_of(loaded(target, heads[name]), [heads[name]], TOKENS))
    turns = [NO_DRAFTER, NO_DRAFTER, heads[name]]
    resting = by_position(rounds_of(loaded(target), turns, TOKENS))
    shared = steady.keys() & resting.keys()
    assert len(shared) >= 5 and all(steady[at] == resting[at] for at in shared)


def test_a_prompt_read_in_chunks_gives_the_same_drafts(target, heads, monkeypatch):
    for drafting in (heads["eagle3"], heads["dflash"]):
        engine = loaded(target, drafting)
        whole = drafts_of(rounds_of(engine, [drafting], 8))
        with monkeypatch.context() as patch:
            patch.setattr(head_module, "PREFILL_CHUNK", 5)
            assert drafts_of(rounds_of(engine, [drafting], 8)) == whole


def test_transformers_forward_pass_gives_the_same_hidden_states(target, heads, monkeypatch):
    def drafts(engine):
        return drafts_of(rounds_of(engine, [heads["eagle3"], heads["mtp"]], TOKENS))

    lean = drafts(loaded(target))
    monkeypatch.setattr("specview.engine.builtin.checkpoints.loading.is_llama", lambda _: False)
    engine = loaded(target)
    assert engine.ready.details["forward pass"] == "transformers"
    assert drafts(engine) == lean


def test_the_target_reads_no_kept_token_twice_for_a_head(target, heads, monkeypatch):
    engine, read, original = loaded(target, heads["eagle3"]), [], LlamaReader._read

    def counting(self, tokens, rows):
        read.append(len(tokens))
        return original(self, tokens, rows)

    monkeypatch.setattr(LlamaReader, "_read", counting)
    rounds = rounds_of(engine, [heads["eagle3"]], TOKENS)
    assert read[1:] == [round_.drafted + 1 for round_ in rounds[1:]]


def test_a_reduced_vocabulary_drafts_only_its_own_tokens(target, heads):
    drafting = heads["eagle3-speculators"]
    offsets = load_file(f"{drafting.drafter}/model.safetensors")["d2t"]
    drafted = {t for ids in drafts_of(rounds_of(loaded(target), [drafting], TOKENS)) for t in ids}
    assert len(drafted) > 3 and drafted <= set((offsets + torch.arange(len(offsets))).tolist())


@pytest.mark.parametrize(
    ("name", "changes", "words"),
    [
        ("eagle3", {"hidden_size": 64}, "hidden size 64"),
        ("eagle3", {"vocab_size": 999}, "vocabularies differ"),
        ("eagle3", {"eagle_aux_hidden_state_layer_ids": [0, 1, 9]}, "reads layer 9"),
        ("eagle3", {"hidden_act": "gelu"}, "the setting hidden_act"),
        ("eagle3", {"quantization_config": {"quant_method": "fp8"}}, "quantization_config"),
        ("eagle3", {"model_type": "deepseek_v3"}, "deepseek_v3"),
        ("eagle3", {"architectures": ["DFlashDraftModel"]}, "Pass --method dflash"),
        ("eagle3-speculators", {"speculators_model_type": "peagle"}, "peagle"),
        ("dflash", {"architectures": ["DFlash2DraftModel"]}, "DFlash2DraftModel"),
        ("dflash", {"dflash_config": {"target_layer_ids": [0]}}, "no mask_token_id"),
        ("mtp", {"architectures": ["DeepseekV3ForCausalLM"]}, "DeepseekV3ForCausalLM"),
        ("mtp", {"num_nextn_predict_layers": 0}, "has no MTP head"),
    ],
)
def test_what_is_not_supported_is_named_before_any_weights_load(
    target, tmp_path, name, changes, words
):
    drafting, events = save_head(tmp_path, name, SIZES), []
    edit_config(tmp_path, **changes)
    with pytest.raises(SpecviewError) as refusal:
        loaded(target, drafting, events.append)
    assert words in f"{refusal.value.message} {refusal.value.next_step}"
    assert events == []


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda weights: weights.pop("fc.weight"), "no weight named 'fc.weight'"),
        (lambda weights: weights.update(mask_hidden=torch.ones(4)), "the weight 'mask_hidden'"),
        (lambda weights: weights.update({"fc.weight": torch.ones(32, 64)}), "Cannot load"),
    ],
)
def test_weights_that_are_missing_unknown_or_misshapen_are_refused(target, tmp_path, change, words):
    drafting = save_head(tmp_path, "eagle3", SIZES)
    weights = {name: w.clone() for name, w in load_file(tmp_path / "model.safetensors").items()}
    change(weights)
    save_file(weights, tmp_path / "model.safetensors")
    with pytest.raises(SpecviewError, match=words):
        loaded(target, drafting)


def test_a_target_that_gives_no_hidden_states_is_refused_with_the_pair_that_works(tmp_path, heads):
    events = []
    with pytest.raises(SpecviewError, match="gets none from") as refusal:
        loaded(save_model(tmp_path, "gpt2"), heads["eagle3"], events.append)
    assert "SmolLM2-135M-Instruct --method eagle3 --drafter bundled" in refusal.value.next_step
    assert events == []


def test_mtp_with_no_drafter_uses_the_head_inside_the_target(tmp_path, heads):
    target = save_model(tmp_path, "qwen2")
    edit_config(tmp_path, architectures=["MiMoForCausalLM"], num_nextn_predict_layers=1)
    head = load_file(f"{heads['mtp'].drafter}/model.safetensors")
    save_file(head, tmp_path / "mtp.safetensors")
    rounds = rounds_of(loaded(target), [Drafting("mtp", None, 2)], 8)
    assert tokens_of(rounds) == generated(target, 8) and rounds[1].drafted == 2
