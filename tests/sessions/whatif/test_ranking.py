"""A what-if ranks rows only over the same text, and stars none from too little of it."""

import random

import pytest

from specview.sessions.inputs import load_file
from specview.sessions.model import events as ev
from specview.sessions.model.session import Session
from specview.sessions.model.settings import Drafting, Prompt, Sampling
from specview.sessions.store.examples import example
from specview.sessions.whatif.table import what_if
from tests.support.made_up import made_up_round
from tests.support.mixed_traffic import mixed_run, seeded_run


def one_answer(*stretches):
    """Each stretch is a method, its k, its chance of acceptance and its number of rounds."""
    rng = random.Random(0)
    session = Session([ev.RequestStarted(0, 1, Prompt.of("?"), 2, prompt_ids=(1, 2))])
    for segment, (method, k, chance, rounds) in enumerate(stretches, 1):
        session.apply(ev.SegmentStarted(0, segment, 1, Drafting(method, "d", k), Sampling()))
        for _ in range(rounds):
            session.apply(made_up_round(rng, 0, 1, segment, k, chance))
    return session


def tokens_of(row):
    return row.per_round * row.figures.all_rounds


def test_a_lower_k_is_estimated_from_all_the_segments_of_its_setting():
    session = Session(seeded_run(40))
    [row] = what_if(session, families=[], ks=[2]).rows
    assert session.tokens <= tokens_of(row) <= session.tokens + 40


def test_after_a_change_of_k_every_ranked_row_is_of_the_same_answers():
    session = Session(mixed_run())
    found = what_if(session)
    assert list(found.sample.spans) == [1, 2, 3, 4]
    assert {row.drafting.method for row in found.rows} == {"eagle3", "ngram", "suffix"}
    for row in found.rows:
        assert not row.why_unranked
        assert abs(tokens_of(row) - session.traffic[0].whole.tokens) <= 4
    assert found.stars[0].drafting.method == "eagle3"


def test_a_change_in_mid_answer_holds_the_replays_to_the_same_part_of_it():
    session = one_answer(("eagle3", 4, 0.7, 150), ("eagle3", 1, 0.7, 150))
    found = what_if(session)
    assert any(row.family for row in found.rows)
    for row in found.rows:
        assert abs(tokens_of(row) - session.traffic[0].whole.tokens) <= 2


@pytest.mark.parametrize(
    ("temperature", "prompt_ids", "replayed"),
    [(0, (1, 2), True), (0.7, (1, 2), True), (0, (), False)],
)
def test_a_lower_k_of_the_recorded_ngram_has_one_row(temperature, prompt_ids, replayed):
    rng = random.Random(0)
    ngram = Drafting("ngram", k=3, options={"prompt_lookup_min": 1, "prompt_lookup_max": 3})
    session = Session([ev.RequestStarted(0, 1, Prompt.of("?"), 2, prompt_ids=prompt_ids)])
    session.apply(ev.SegmentStarted(0, 1, 1, ngram, Sampling(temperature=temperature)))
    for _ in range(200):
        session.apply(made_up_round(rng, 0, 1, 1, 3, 0.5))
    [row] = [row for row in what_if(session, ks=[1]).rows if row.match == "n=1–3"]
    assert bool(row.family) == replayed


def test_three_lucky_rounds_are_neither_ranked_nor_starred():
    found = what_if(one_answer(("eagle3", 4, 0.6, 200), ("dflash", 8, 1, 3)))
    lucky = [row for row in found.rows if row.drafting.method == "dflash"]
    assert max(row.per_round for row in lucky) > found.rows[0].per_round
    assert all(row.why_unranked for row in lucky) and found.rows[-len(lucky) :] == lucky
    assert found.stars[0].drafting.method == "eagle3" and "dflash" not in found.command(None)


def test_a_brief_trial_of_a_larger_k_does_not_stand_for_its_drafter():
    found = what_if(one_answer(("eagle3", 4, 0.6, 200), ("eagle3", 8, 1, 3)), families=[])
    assert {row.source.setting.k for row in found.rows} == {4}


def test_too_little_text_is_undecided_and_says_what_would_decide():
    for families in (None, []):
        found = what_if(one_answer(("eagle3", 8, 1, 3)), families=families)
        assert found.rows and not found.stars and found.command(None) is None
        answer, lacks = found.headline
        assert answer.startswith("Undecided") and "27 tokens, and a choice takes 100" in lacks


def test_a_sweeps_drafters_are_ranked_together_and_a_logs_are_not():
    def ranked(timed):
        session = Session()
        for segment, method in enumerate(("eagle3", "dflash"), 1):
            session.apply(ev.SegmentStarted(0, segment, 1, Drafting(method, "d", 2)))
            counts = (500, 1000, 600, (400, 200))
            session.apply(ev.Counts(0, segment, *counts))
            if timed:
                session.apply(ev.Trial(0, segment, 1100, 1.0, 0, None, "prompts", *counts))
        return {row.drafting.method for row in what_if(session).rows if not row.why_unranked}

    assert (ranked(timed=True), ranked(timed=False)) == ({"eagle3", "dflash"}, {"eagle3"})


def test_a_headline_that_passes_over_suffix_says_that_it_is_for_this_engine():
    table = what_if(load_file(example("tour")).session)
    assert any(row.why_unranked for row in table.rows)
    assert table.rows[0].drafting.method == "suffix"
    assert "of the ranked rows on this engine is ngram" in table.headline[0]
