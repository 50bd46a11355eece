import random
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from specview.sessions.inputs import load_file
from specview.sessions.model.session import Session
from specview.sessions.store.examples import example
from specview.sessions.store.sharing import Shortener
from specview.sessions.whatif.answers import answers_of, as_string
from specview.sessions.whatif.ngram import Ngram
from specview.sessions.whatif.rounds import imagined, replayed_rounds
from specview.sessions.whatif.rows import FamilyReplay
from specview.sessions.whatif.settings import ngram_families, suffix_family
from specview.sessions.whatif.table import what_if
from tests.sessions.whatif.support import plain_run

TOKENS = st.lists(st.integers(0, 2), max_size=60)


def searched(text, ngram, k):
    """The definition, with no index."""
    for n in range(ngram.longest, ngram.shortest - 1, -1):
        ends = [end for end in range(n, len(text)) if text[end - n : end] == text[-n:]]
        if ends:
            draft = text[ends[-1 if ngram.latest else 0] :][:k]
            return draft.ljust(k, text[-1]) if ngram.padded else draft
    return text[-1] * k * ngram.padded


@given(TOKENS, TOKENS, st.integers(1, 5), st.integers(0, 9), st.booleans(), st.integers(1, 6))
def test_the_index_finds_what_a_plain_search_does(prompt, rest, shortest, more, new, k):
    # The prompts go on from each other, go back a little, and start anew.
    prompts = [prompt, prompt + rest, prompt + rest[:-3] + [2], rest]
    session = Session(plain_run([(prompt, [0, 1, *rest]) for prompt in prompts]))
    ngram = Ngram(shortest, shortest + more, new, new)
    for answer in answers_of(session).answers:
        text, answer_start = answer.with_prompt(), len(answer.prompt_ids)
        guesses = ngram(answer, [k, 6])[k]
        at = 1
        for start, draft, accepted in guesses.rounds(k):
            assert start == at and draft == searched(text[: answer_start + at], ngram, k)
            assert answer.tokens.startswith(draft[:accepted], at)
            if accepted < len(draft):
                assert not answer.tokens.startswith(draft[: accepted + 1], at)
            at += accepted + 1
        assert at >= len(answer.tokens)
        assert guesses.outcomes(k) == Counter((len(r.draft), r.accepted) for r in guesses.rounds(k))


def test_every_id_is_one_character_even_those_that_unicode_pairs_up():
    ids = [0xFEFF, 0, 0xD800, 0xDC00, 0xFFFE, 150_000]
    assert list(map(ord, as_string(ids))) == ids


def conversations_taking_turns(count=6, turns=5):
    rng = random.Random(0)
    prompts = [rng.choices(range(20), k=300) for _ in range(count)]
    for _ in range(turns):
        for prompt in prompts:
            answer = rng.choices(range(20), k=20)
            yield list(prompt), answer
            prompt += answer + rng.choices(range(20), k=280)


@pytest.mark.parametrize("draft_tokens_held", [1, 3000, 10**6])
def test_searching_prompts_out_of_order_changes_no_figure(monkeypatch, draft_tokens_held):
    monkeypatch.setattr("specview.sessions.whatif.replay._DRAFT_TOKENS_HELD", draft_tokens_held)
    session = Session(map(Shortener(), plain_run(conversations_taking_turns())))
    answers = answers_of(session)
    for row in what_if(session, answers, ks=[3]).rows:
        in_order = FamilyReplay(row.family, answers, [3])
        for answer in answers.answers:
            in_order.add(answer)
        assert in_order.rows()[0].as_json() == row.as_json()


def test_a_beginning_is_indexed_once_however_many_conversations_take_turns(monkeypatch):
    texts = list(conversations_taking_turns())
    indexed = []

    def counted(ids):
        indexed.append(len(ids))
        return as_string(ids)

    monkeypatch.setattr("specview.sessions.whatif.prompt_index.as_string", counted)
    what_if(Session(map(Shortener(), plain_run(texts))))
    assert sum(indexed) == sum(len(prompt) for prompt, _ in texts[-6:])


def table(texts, ks, family, **options):
    session = Session(plain_run(texts, **options))
    answers = answers_of(session)
    return what_if(session, answers, [family(session, answers.launch)], ks)


def pairs(session, launch):
    return ngram_families(session, launch, [(2, 2)])[0]


@pytest.mark.parametrize(
    ("version", "drafts"),
    [
        ("0.35.0", [[1, 1], [8, 1]]),  # filler where nothing matches; the latest match
        ("0.27.1", [[], [7, 1], [1, 5]]),  # no draft at all; the earliest match
    ],
)
def test_n_gram_drafts_as_the_recorded_release_does(version, drafts):
    found = table([([1, 2, 7, 1, 2, 8, 1, 5], [1, 2, 8, 1])], [2], pairs, version=version)
    rounds = replayed_rounds(found.rows[0], found.answers, found.answers.answers[0].request)
    assert [round_.draft for round_ in rounds] == list(map(as_string, drafts))
    assert found.rows[0].exact
    assert found.rows[0].figures.rounds == sum(map(bool, drafts))


def test_suffix_copies_from_an_earlier_answer_and_n_gram_does_not():
    texts = [([1, 2, 3], range(10, 31)), ([4, 2, 3], range(10, 31))]
    figures = table(texts, [4], suffix_family).rows[0].figures
    assert (figures.rounds, figures.accepted) == (20 + 4, 16)
    assert table(texts, [4], pairs).rows[0].figures.accepted == 0


def test_the_answer_with_no_drafter_gives_the_rounds_that_n_gram_really_made():
    session = load_file(example("code-edit")).session
    plain, real, _ = session.requests.values()
    drafting, answers = session.segments[real.segments[0]].drafting, answers_of(session)
    families = ngram_families(session, answers.launch)[:1]
    [row] = what_if(session, answers, families, [drafting.k], lambda _: False).rows
    ours = imagined(row, answers, plain).requests[plain.id].rounds
    assert plain.tally.drafted == 0 and real.tally.accepted > 30
    assert [(round_.drafted, round_.accepted, round_.kept_text) for round_ in ours[:-1]] == [
        (round_.drafted, round_.accepted, round_.kept_text) for round_ in real.rounds[:-1]
    ]
    assert "".join(round_.kept_text for round_ in ours) == plain.text
