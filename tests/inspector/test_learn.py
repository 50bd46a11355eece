import re

import pytest

from specview.inspector.cli.main import main
from specview.inspector.learn.chapters.draft_length import predicted_speedup, tokens_a_round
from specview.inspector.learn.chapters.positions import recorded_tally
from specview.inspector.learn.chapters.unchanged import moments
from specview.inspector.learn.screen import LearnScreen
from specview.inspector.learn.slide import recorded
from specview.inspector.learn.tour import Tour
from specview.inspector.screens.app import SpecviewApp
from specview.sessions.acceptance.catalogue import amd_sweeps
from specview.sessions.report.drawing.palette import DARK
from tests.support.clock import Clock
from tests.support.screens import text_on, until


def words_on(tour, size=(80, 22)):
    return " ".join(" ".join(row.plain for row in tour.rows(*size, DARK)).split())


@pytest.mark.parametrize(
    ("presenting", "width", "height"), [(False, 80, 22), (True, 80, 24), (False, 140, 43)]
)
def test_every_page_fits_at_every_moment_and_comes_to_rest(presenting, width, height):
    tour = Tour(presenting)
    for page in range(len(tour.pages)):
        tour.go_to(page)
        for tour.seconds in (0, 1.5, 600):
            rows = tour.rows(width, height, DARK)
            assert len(rows) <= height and max(row.cell_len for row in rows) <= width, page
            if tour.question:
                tour.question.move(1)
            if "another" in tour.dials:
                tour.chapter.turn("another", 1)
        assert not tour.moving


@pytest.mark.parametrize("presenting", [False, True])
def test_figures_say_where_they_come_from_even_on_the_wall(presenting):
    tour, credits = Tour(presenting), {5: "A prediction", 8: "AMD's figures, not"}
    for chapter in range(1, 9):
        tour.open_chapter(chapter)
        assert credits.get(chapter, "A real run") in words_on(tour)


def test_the_sampled_probabilities_are_the_recorded_ones_at_temperature_one():
    session = recorded("sampled")
    assert {s.started.sampling.label for s in session.segments.values()} == {"T=1"}
    seen = {
        drafted
        for round_ in session.requests[1].rounds
        for drafted in zip(
            round_.draft_text, round_.drafter_probs, round_.target_probs, strict=True
        )
    }
    assert moments()[0].correction is not None
    for moment in moments():
        assert tuple(moment.drafted) in seen
        assert moment.correction is None or moment.drafted.drafter > moment.drafted.target


def test_the_prediction_agrees_with_the_recording_and_a_dearer_guess_lowers_the_best_k():
    tally = recorded_tally()
    assert tokens_a_round(len(tally.accepted_at)) == pytest.approx(tally.mean_accepted_length)
    best = [max(range(1, 11), key=lambda k: predicted_speedup(k, c)) for c in (0, 0.3, 1)]
    assert best[0] == 10 > best[1] > best[2] == 1


def test_amds_best_figures_are_shown_as_published():
    tour = Tour()
    tour.open_chapter(8)
    rows = [row for row in amd_sweeps() if "gemma" in row.target and row.workload == "GSM8K"]
    best = max(rows, key=lambda row: row.speedup)
    assert f"{best.speedup:.2f}× at k={best.k}" in words_on(tour)


async def test_the_keys_walk_the_tour_and_move_k_and_the_cost():
    screen = LearnScreen(clock=Clock())
    async with SpecviewApp(screen).run_test(size=(80, 24)) as pilot:
        await until(pilot, "1. The idea")
        await pilot.press("left", "right", "space")
        await until(pilot, "Verify:")
        before = text_on(pilot.app)
        await pilot.press("down")
        await until(pilot, lambda: text_on(pilot.app) != before)
        await pilot.press("5", "down", "down")
        await until(pilot, "▸  3")
        for _ in range(19):
            screen.action_dial("cost", 1)
        await pilot.press("plus", "plus")
        await until(pilot, "no k pays")
        await pilot.press("minus")
        await until(pilot, " 95% of a plain pass")
        await pilot.press("9", "pagedown")
        await until(pilot, "specview sweep")
        await pilot.press("q")
    assert not pilot.app.is_running


async def test_presentation_mode_hides_the_notes_and_plays_slowly():
    clock = Clock()

    async def passes_after_five_seconds():
        await pilot.press("r")
        await until(pilot, "from 1 pass of")
        clock.now += 5
        await until(pilot, " passes of")
        return int(re.search(r"from (\d+) passes", text_on(pilot.app))[1])

    async with SpecviewApp(LearnScreen(True, clock=clock)).run_test(size=(80, 24)) as pilot:
        presented = await passes_after_five_seconds()
        assert "A language model" not in text_on(pilot.app) and "Quit" not in text_on(pilot.app)
        await pilot.press("p")
        await until(pilot, "A language model")
        assert await passes_after_five_seconds() > 2 * presented


@pytest.mark.parametrize(
    ("words", "status", "cause"), [([], 1, "terminal"), (["--chapter", "12"], 2, "Five methods")]
)
def test_it_refuses_clearly(capsys, words, status, cause):
    assert main(["learn", *words]) == status
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        (["up"], "nothing to choose"),
        (["plus"], "in chapter 5"),
        (["left"], "the first page"),
        (["9", "right"], "the last page"),
        (["m"], "The tour plays recordings"),
    ],
)
async def test_a_key_that_cannot_work_says_why(keys, reason):
    app = SpecviewApp(LearnScreen(clock=Clock()))
    async with app.run_test(size=(140, 45), notifications=True) as pilot:
        await pilot.press(*keys)
        await until(pilot, reason)
