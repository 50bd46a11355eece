"""The methods chapter against its recording. Nothing here depends on the times that it holds."""

from statistics import median

import pytest

from specview.inspector.learn.chapters.methods import contests
from specview.inspector.learn.chapters.methods.recording import NAMES, meetings
from specview.inspector.learn.drawing import word
from specview.inspector.learn.screen import LearnScreen
from specview.inspector.learn.slide import recorded
from specview.inspector.learn.tour import Tour
from specview.inspector.screens.app import SpecviewApp
from specview.sessions.report.drawing.palette import DARK
from specview.sessions.text.figures import duration
from tests.inspector.test_learn import words_on
from tests.support.clock import Clock
from tests.support.screens import text_on, until

ROUND_PAGES = {"mtp": 0, "eagle3": 2, "dflash": 5, "dspark": 6}
COST, SIDE_BY_SIDE, WINNER, RESULTS = 3, 8, 9, 11
LARGE = (140, 43)


def page(step, seconds=600):
    tour = Tour()
    tour.open_chapter(7)
    tour.go_to(tour.page + step)
    tour.seconds = seconds
    return tour


def answer_of(method, k=4):
    session = recorded("methods")
    label = "no drafter" if method == "none" else f"{method} k={k}"
    answers = session.requests.values()
    return next(a for a in answers if session.segments[a.rounds[0].segment].label == label)


def draft_seconds(method, k=4):
    return median(round_.draft_seconds for round_ in answer_of(method, k).rounds[1:])


def test_every_setting_wrote_the_same_answer():
    answers = recorded("methods").requests.values()
    assert len(answers) == 9 and len({(a.prompt, tuple(a.token_ids)) for a in answers}) == 1


@pytest.mark.parametrize("method", NAMES)
def test_a_methods_page_shows_its_recorded_draft_and_time(method):
    round_ = answer_of(method).rounds[meetings()[0][method]]
    for step in (ROUND_PAGES[method], SIDE_BY_SIDE):
        shown = words_on(page(step), LARGE)
        assert all(word(text) in shown for text in round_.draft_text)
        assert duration(draft_seconds(method)) in shown
    assert words_on(page(ROUND_PAGES[method])).count("✓") == round_.accepted


def test_rounds_shown_together_follow_the_same_text_and_all_fit():
    tour = page(SIDE_BY_SIDE)
    assert len(meetings()) > 3
    for meeting in meetings():
        before = {"".join(r.kept_text for r in answer_of(m).rounds[: meeting[m]]) for m in NAMES}
        assert len(before) == 1
        rows = tour.rows(80, 22, DARK)
        assert len(rows) <= 22 and max(row.cell_len for row in rows) <= 80
        tour.chapter.turn("another", 1)


@pytest.mark.parametrize(("method", "stages"), [("eagle3", {4, 3, 2, 1, 0}), ("dflash", {4, 0})])
def test_tokens_come_one_after_another_or_all_at_once(method, stages):
    tour, empty_boxes = page(ROUND_PAGES[method]), set()
    for frame in range(90):
        tour.seconds = frame / 24
        row = next(r.plain for r in tour.rows(80, 22, DARK) if r.plain.split()[:1] == ["draft"])
        empty_boxes.add(sum(box.isspace() for box in row.split("│")[1::2]))
    assert empty_boxes == stages


def test_the_recording_bears_out_that_a_block_grows_cheaply():
    eagle3, dflash = (draft_seconds(m) / draft_seconds(m, 1) for m in ("eagle3", "dflash"))
    assert dflash < eagle3
    assert f"DFlash {dflash:.1f} times as long as one" in words_on(page(COST + 1))
    assert "4 tokens ?" in words_on(page(COST))


@pytest.mark.parametrize(("growth", "right"), [(1.9, 0), (2.1, 1), (3.9, 2)])
def test_only_the_guess_that_fits_the_measurement_is_right(monkeypatch, growth, right):
    monkeypatch.setattr(contests, "growth", lambda method: growth)
    tour = page(COST)
    question = tour.question
    tour.go_to(tour.page + 1)
    assert "Your guess" not in words_on(tour)
    for guess in range(3):
        question.move(1)
        assert ("✓ Right" in words_on(tour)) == (guess == right)


def test_each_speed_is_the_ratio_of_two_recorded_times():
    rows = [row.plain.strip() for row in page(RESULTS).rows(80, 22, DARK)]
    for method, name in NAMES.items():
        for k in (1, 4):
            ratio = answer_of("none").speed.seconds / answer_of(method, k).speed.seconds
            assert f"{ratio:.2f}×" in next(row for row in rows if row.startswith(f"{name} k={k}"))


async def test_the_learner_guesses_the_winner_and_is_told_when_the_race_ends():
    runners, clock = list(contests.RUNNERS), Clock()
    winner = min(runners, key=lambda method: answer_of(method).speed.seconds)
    screen = LearnScreen(chapter=7, clock=clock)
    async with SpecviewApp(screen).run_test(size=(80, 24)) as pilot:
        screen.action_turn(WINNER)
        await until(pilot, "↑↓ Guess")
        await pilot.press(*["down"] * (runners.index(winner) + 1))
        await until(pilot, f"◉ {contests.RUNNERS[winner]}")
        await pilot.press("right")
        await until(pilot, f"Your guess: {contests.RUNNERS[winner]}.")
        assert "Right" not in text_on(pilot.app) and "↑↓" not in text_on(pilot.app)
        clock.now += 600
        await until(pilot, "✓ Right")
        await pilot.press("left", "up", "right")
        clock.now += 600
        await until(pilot, f"✗ Measured: {contests.RUNNERS[winner]}.")
