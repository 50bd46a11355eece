"""Greedy output is the target's own, however it was drafted."""

import pytest
import torch

from specview.engine.builtin.defaults import DEFAULT_DRAFTER, DEFAULT_TARGET
from specview.engine.builtin.models import reader
from specview.engine.builtin.models.llama import LlamaReader
from specview.sessions.model.settings import NO_DRAFTER, Drafting, Sampling
from tests.engine.builtin import tiny
from tests.engine.builtin.tiny import generated, loaded, rounds_of, save_model, tokens_of

TOKENS = 48


def ngram(k):
    return Drafting("ngram", None, k, {"prompt_lookup_min": 1, "prompt_lookup_max": 3})


def every_setting(drafter):
    pairs = [(Drafting("draft_model", drafter, k), ngram(8 - k)) for k in range(9)]
    return [NO_DRAFTER, *(drafting for pair in pairs for drafting in pair)]


@pytest.fixture(scope="module")
def engine(target, drafter):
    return loaded(target, Drafting("draft_model", drafter, 4))


@pytest.fixture(scope="module")
def expected(target):
    return generated(target, TOKENS)


@pytest.mark.parametrize("k", range(9))
@pytest.mark.parametrize("method", ["draft_model", "ngram"])
def test_every_method_and_k_gives_what_generate_gives(engine, drafter, expected, method, k):
    drafting = ngram(k) if method == "ngram" else Drafting(method, drafter, k)
    rounds = rounds_of(engine, [drafting], TOKENS)
    assert tokens_of(rounds) == expected
    assert max(round_.drafted for round_ in rounds) == k
    assert not k or (any(r.accepted for r in rounds) and any(r.has_rejection for r in rounds))


@pytest.mark.parametrize(
    ("kind", "settings", "path"),
    [
        ("llama", {"saved_as": torch.bfloat16}, "lean Llama"),
        ("llama", {"attention_bias": True, "mlp_bias": True}, "lean Llama"),
        ("llama", {"rope_scaling": {"rope_type": "yarn", "factor": 2.0}}, "lean Llama"),
        ("llama", {"hidden_act": "gelu"}, "transformers"),
        ("qwen2", {"saved_as": torch.float16}, "lean Llama"),
        ("qwen3", {}, "lean Llama"),
        ("mistral", {"sliding_window": None}, "lean Llama"),
        ("mistral", {"sliding_window": 8}, "transformers"),
        ("gemma2", {"sliding_window": 8}, "transformers"),
        ("mixtral", {"num_local_experts": 4}, "transformers"),
        ("gpt2", {}, "transformers"),
    ],
)
def test_each_architecture_gives_it_with_the_setting_changed_every_round(
    tmp_path, kind, settings, path
):
    target = save_model(tmp_path / "target", kind, **settings)
    drafter = save_model(tmp_path / "drafter", kind, noise=0.1, **settings)
    engine = loaded(target)
    rounds = rounds_of(engine, every_setting(drafter), TOKENS)
    assert engine.ready.details["forward pass"] == path
    assert tokens_of(rounds) == generated(target, TOKENS)
    assert any(round_.has_rejection for round_ in rounds)


def test_a_recurrent_model_gives_it_with_no_drafter(tmp_path):
    target = save_model(tmp_path, "mamba")
    assert tokens_of(rounds_of(loaded(target), [NO_DRAFTER], 8)) == generated(target, 8)


@pytest.mark.parametrize(("target_size", "drafter_size"), [(257, 272), (272, 257)])
def test_embeddings_padded_to_different_sizes_still_pair(tmp_path, target_size, drafter_size):
    target = save_model(tmp_path / "target", vocab_size=target_size)
    drafter = save_model(tmp_path / "drafter", vocab_size=drafter_size)
    rounds = rounds_of(loaded(target), [Drafting("draft_model", drafter, 3)], 12)
    assert tokens_of(rounds) == generated(target, 12)


def test_a_repetition_penalty_counts_the_draft_as_generate_would(engine, target, drafter, expected):
    penalised = Sampling(repetition_penalty=3.0)
    tokens = tokens_of(rounds_of(engine, every_setting(drafter), 24, sampling=penalised))
    assert tokens == generated(target, 24, repetition_penalty=3.0) != expected[:24]


def test_a_prompt_read_in_chunks_gives_the_same(engine, expected, monkeypatch):
    monkeypatch.setattr(reader, "PREFILL_CHUNK", 5)
    assert tokens_of(rounds_of(engine, [NO_DRAFTER], TOKENS)) == expected


def test_an_answer_runs_to_the_end_of_the_context_and_no_further(engine, target, drafter):
    room = tiny.CONTEXT - len(tiny.PROMPT)
    rounds = rounds_of(engine, [Drafting("draft_model", drafter, 8), ngram(8)], None)
    assert tokens_of(rounds) == generated(target, room)


def test_no_kept_token_is_read_twice(engine, drafter, monkeypatch):
    read, original = {}, LlamaReader._read

    def counting(self, tokens, rows):
        read[self] = read.get(self, 0) + len(tokens)
        return original(self, tokens, rows)

    monkeypatch.setattr(LlamaReader, "_read", counting)
    rounds = rounds_of(engine, [Drafting("draft_model", drafter, 4)], TOKENS)
    by_target, by_drafter = read.values()
    assert by_target == len(tiny.PROMPT) + sum(round_.drafted + 1 for round_ in rounds[1:])
    assert by_drafter < by_target


@pytest.mark.engine
def test_the_default_pair_gives_it_at_every_k_of_both_methods():
    text = "def add(a, b):\n    return a + b\n\ndef subtract(a, b):\n    return a - b\n\ndef"
    engine = loaded(DEFAULT_TARGET, Drafting("draft_model", DEFAULT_DRAFTER, 4))
    settings = every_setting(DEFAULT_DRAFTER)
    rounds = rounds_of(engine, settings, 80, text)
    assert engine.ready.details == {"dtype": "float32", "forward pass": "lean Llama"}
    assert len(rounds) > len(settings) and any(round_.has_rejection for round_ in rounds)
    assert tokens_of(rounds) == generated(DEFAULT_TARGET, 80, text)
