"""What a round's event says."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoTokenizer

from specview.engine.builtin.decoding.drafters import NgramDrafter
from specview.engine.builtin.decoding.text import TextCodec
from specview.engine.builtin.defaults import DEFAULT_DRAFTER
from specview.sessions.errors import SpecviewError
from specview.sessions.model.settings import NO_DRAFTER, Drafting, Message, Prompt, Sampling
from tests.engine.builtin.tiny import (
    END,
    PROMPT,
    loaded,
    reference,
    rounds_of,
    save_model,
    tokens_of,
)


@pytest.fixture(scope="module")
def vocabulary(target):
    return TextCodec(AutoTokenizer.from_pretrained(target))


def spelled(vocabulary, tokens):
    place, pieces = vocabulary.place_after([ord("x")]), []
    for i, token in enumerate(tokens):
        piece, place = vocabulary.spell(place, token, last=i == len(tokens) - 1)
        pieces.append(piece)
    return pieces


@torch.no_grad()
def test_probabilities_and_alternatives_are_each_models_own_before_temperature(target, drafter):
    drafting, sampling = Drafting("draft_model", drafter, 3), Sampling(2.0, seed=1)
    prefill, round_, *_ = rounds_of(loaded(target), [drafting], 8, sampling=sampling)
    tokens = torch.tensor([[*PROMPT.encode(), prefill.token_id, *round_.draft_ids]])
    p, q = (reference(model)[0](tokens).logits[0, -4:].softmax(-1) for model in (target, drafter))

    for rows, chances, tops in (
        (p, round_.target_probs, round_.target_top),
        (q[:3], round_.drafter_probs, round_.drafter_top),
    ):
        assert chances == pytest.approx(rows[range(3), round_.draft_ids].tolist(), rel=1e-3)
        best = rows.topk(5).values.flatten().tolist()
        assert [a.probability for top in tops for a in top] == pytest.approx(best, rel=1e-3)
        assert [top[0].text for top in tops] == [chr(token) for token in rows.argmax(-1)]
    assert round_.token_prob == pytest.approx(float(p[round_.accepted, round_.token_id]), rel=1e-3)
    assert round_.draft_seconds > 0 and round_.verify_seconds > 0


@pytest.mark.parametrize("options", [{"kind": "measure"}, {"probabilities": False}])
def test_rounds_stay_exact_without_probabilities(target, drafter, options):
    engine = loaded(target, **options)
    round_ = rounds_of(engine, [Drafting("draft_model", drafter, 3)], 4)[1]
    assert not engine.ready.capabilities.probabilities
    assert not (round_.target_probs or round_.drafter_top or round_.target_top or round_.token_prob)
    assert len(round_.draft_ids) == 3 and not round_.estimated


def test_an_end_token_inside_the_draft_cuts_the_round_and_stays_out_of_the_text(tmp_path):
    model = save_model(tmp_path, ends=True)
    rounds = rounds_of(
        loaded(model), [Drafting("draft_model", model, 8)], 300, sampling=Sampling(1.0, seed=3)
    )
    *text, end = tokens_of(rounds)
    last = rounds[-1]
    assert end == END and last.cut > 0 and last.accepted == 8
    assert last.kept - 1 in last.special and last.draft_text[last.kept - 1] == "<|end|>"
    assert "".join(round_.kept_text for round_ in rounds) == bytes(text).decode(errors="replace")


def test_a_character_split_over_tokens_goes_to_the_token_that_completes_it(vocabulary):
    assert spelled(vocabulary, list("aé😀!".encode())) == ["a", "", "é", "", "", "", "😀", "!"]


@given(st.binary(max_size=12) | st.text(max_size=12).map(str.encode))
def test_the_pieces_of_any_bytes_join_up_to_their_text(vocabulary, content):
    assert "".join(spelled(vocabulary, list(content))) == content.decode(errors="replace")


@pytest.mark.engine
def test_the_pieces_of_a_real_tokenizer_join_up():
    tokenizer, text = AutoTokenizer.from_pretrained(DEFAULT_DRAFTER), " 你好, 😀 café ,\n\tनमस्ते ."
    pieces = spelled(TextCodec(tokenizer), tokenizer.encode(text))
    assert "".join(pieces) == text and "" in pieces


@pytest.mark.parametrize(
    ("raw", "thinking", "text", "opened"),
    [
        (False, None, "system: Be brief<|end|>user: Hi<|end|>assistant: ", False),
        (False, True, "system: Be brief<|end|>user: Hi<|end|>assistant: <think>\n", True),
        (True, True, "Be brief\n\nHi", False),
    ],
)
def test_the_chat_template_follows_raw_and_thinking(vocabulary, raw, thinking, text, opened):
    prompt = Prompt((Message("system", "Be brief"), Message("user", "Hi")))
    tokens, found_open = vocabulary.encode(prompt, raw, thinking)
    assert ("".join(map(vocabulary.word, tokens)), found_open) == (text, opened)


def test_a_template_that_refuses_is_quoted(vocabulary):
    with pytest.raises(SpecviewError, match="template refuses this prompt: no tools here"):
        vocabulary.encode(Prompt((Message("tool", "42"),)), False, None)


@pytest.mark.parametrize(
    ("context", "draft"),
    [
        ([1, 2, 3, 4, 5, 6, 1, 2], [3, 4, 5]),
        ([1, 2, 3, 4, 9, 2, 3, 5, 1, 2, 3], [4, 9, 2]),  # the longest match
        ([1, 2, 3, 1, 2, 4, 1, 2], [4, 1, 2]),  # of equal ones, the latest
        ([7, 7, 7], [7]),
        ([1, 2, 3, 2], []),
        ([1], []),
    ],
)
def test_ngram_lookup_copies_what_followed_the_best_match(context, draft):
    assert NgramDrafter(range(2, 4), 10).propose(context, 3, None).tokens == draft


@torch.no_grad()
def test_a_score_is_the_targets_log_probability(target):
    engine = loaded(target)
    tokens = tokens_of(rounds_of(engine, [NO_DRAFTER], 5))
    logits = reference(target)[0](torch.tensor([[*PROMPT.encode(), *tokens[:3]]])).logits[0, -1]
    log_p = logits.log_softmax(-1)
    scores = engine.score([*PROMPT.encode(), *tokens[:3], 97], len(PROMPT.encode()), 5)
    assert scores[3].logprob == pytest.approx(float(log_p[97]), abs=1e-3)
    assert scores[3].top_logprobs == pytest.approx(log_p.topk(5).values.tolist(), abs=1e-3)


def test_dtype_is_used_and_reported(target, drafter):
    drafting = Drafting("draft_model", drafter, 3)
    engine = loaded(target, drafting, dtype="bfloat16")
    assert engine.ready.details["dtype"] == "bfloat16"
    halved, full = (
        rounds_of(each_engine, [drafting], 6)[0].token_prob
        for each_engine in (engine, loaded(target))
    )
    assert halved != full and halved == pytest.approx(full, abs=0.2)
