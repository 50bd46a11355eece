"""A race on the built-in engine, against plain runs of each drafter."""

import pytest
from msgspec.structs import replace

from specview.engine.drafters import bundled
from specview.engine.live.source import EngineOptions
from specview.sessions.model.settings import Drafting
from specview.sessions.whatif.race import race_ranking
from tests.engine.builtin.tiny import save_model
from tests.support.driver import Driver

PROMPT, TOKENS = "Say this twice: the telegraph changed newspapers in several ways.", 32


def race_against_plain_runs(options, prompt, ks):
    """Yields each exact row of the race, with the answer that its drafter gave when in use."""
    with Driver(options) as driver:
        raced = driver.ask(prompt, TOKENS)
        rows = [row for k in ks for row in race_ranking(driver.session, k).rows if row.exact]
        for row in rows:
            driver.source.configure(row.drafting)
            plain = driver.ask(prompt, TOKENS)
            assert plain.token_ids == raced.token_ids
            yield row, plain
        assert driver.session.race.answers == 1  # a drafter in use pauses the race


def assert_same_rounds(row, plain):
    """A real draft may be accepted past the answer's end, where a race has no tokens to score."""
    tally = plain.tally
    counts = (tally.rounds, tally.drafted, tally.accepted - max(plain.rounds[-1].cut - 1, 0))
    assert (row.figures.rounds, row.figures.drafted, row.figures.accepted) == counts
    assert row.per_round == plain.tokens / len(plain.rounds)


@pytest.mark.engine
def test_the_bundled_drafters_and_ngram_have_the_counts_of_plain_runs():
    racers = [
        replace(drafting, k=3) for drafting in (*bundled.DRAFTINGS.values(), Drafting("ngram"))
    ]
    options = EngineOptions(
        "torch", bundled.TARGET, dtype="float32", residents=tuple(racers), race=True
    )
    compared = []
    for row, plain in race_against_plain_runs(options, PROMPT, (3, 2)):
        assert_same_rounds(row, plain)
        assert row.figures.accepted
        compared.append(row.drafting.label)
    assert len(compared) == 5 + 3  # at the lower k, DFlash and DSpark are estimates


def test_two_checkpoints_of_one_method_race_side_by_side(target, drafter, tmp_path):
    worse = save_model(tmp_path, noise=0.2)
    racers = tuple(Drafting("draft_model", name, 3) for name in (drafter, worse))
    options = EngineOptions("torch", target, raw=True, residents=racers, race=True)
    accepted = set()
    for row, plain in race_against_plain_runs(options, "a b a b", (3, 1)):
        assert_same_rounds(row, plain)
        accepted.add((row.drafting.k, row.figures.accepted))
    assert len(accepted) == 4
