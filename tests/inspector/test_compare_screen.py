import json
import threading

import pytest

from specview.inspector.cli.main import main
from specview.inspector.screens import compare
from specview.inspector.screens.app import SpecviewApp
from specview.inspector.screens.compare import CompareScreen
from specview.sessions.compare.comparison import SideBySide
from specview.sessions.compare.sides import load_sides
from specview.sessions.report.comparison import difference_tables
from tests.sessions.export.support import HOSTILE, run_saying
from tests.support.clock import Clock
from tests.support.made_up import made_up_run, record
from tests.support.screens import text_on, until


def opened(*arguments, size=(80, 24), clock=None):
    screen = CompareScreen(SideBySide(load_sides(arguments)[0]), clock=clock or Clock())
    return SpecviewApp(screen).run_test(size=size, notifications=True)


async def test_keys_change_the_curve_the_reference_and_the_page():
    async with opened("tour") as pilot:
        await until(pilot, "against A")
        assert "Acceptance by position" in text_on(pilot.app)
        assert "only part of an answer" in text_on(pilot.app)
        await pilot.press("c", "a")
        await until(pilot, "Conditional acceptance")
        await until(pilot, "against B")
        await pilot.press("pagedown")
        await until(pilot, "By position")
        await pilot.press("tab")
        await until(pilot, "No race")
        await pilot.press("c")
        await until(pilot, "works on the Curves page")
        pilot.app.clear_notifications()
        await pilot.press("space", "n", "3")
        await until(pilot, "C: ngram")
        await pilot.press("q")
    assert not pilot.app.is_running


async def test_keys_work_while_the_differences_are_tested(monkeypatch):
    may_end = threading.Event()

    def slowly(comparison):
        may_end.wait()
        return difference_tables(comparison)

    monkeypatch.setattr(compare, "difference_tables", slowly)
    async with opened("tour") as pilot:
        await pilot.press("c", "a", "a")
        await until(pilot, "Conditional acceptance")
        assert "testing the differences" in text_on(pilot.app)
        may_end.set()
        await until(pilot, "against C")
        assert "testing the differences" not in text_on(pilot.app)


async def test_a_failure_to_test_the_differences_stands_in_their_place(monkeypatch):
    monkeypatch.setattr(compare, "difference_tables", lambda _: 1 / 0)
    async with opened("tour", size=(140, 45)) as pilot:
        await until(pilot, "specview failed: ZeroDivisionError")
        assert "testing the differences" not in text_on(pilot.app)


async def test_the_race_plays_at_the_recorded_speed_and_obeys_its_keys(tmp_path):
    slow, quick = (str(record(tmp_path / str(c), made_up_run(chance=c))) for c in (0.0, 1.0))
    clock = Clock()
    async with opened(slow, quick, clock=clock) as pilot:
        await pilot.press("2")
        await until(pilot, "0.00 s")
        clock.now += 0.2  # a round takes 0.01 s
        await until(pilot, "21 tokens   21 passes")
        assert "61 tokens   13 passes ★  0.12 s" in text_on(pilot.app)
        await pilot.press("space")
        await until(pilot, "0.20 s  paused")
        await pilot.press("minus", "space")
        clock.now += 0.2
        await until(pilot, "31 tokens   31 passes")
        clock.now += 9
        await until(pilot, "0.59 s  done")
        await pilot.press("n")
        await until(pilot, "Question 2")
        assert "0.00 s" in text_on(pilot.app)


@pytest.mark.parametrize("size", [(140, 45), (30, 8)])
async def test_hostile_text_stays_text_on_every_page(tmp_path, size):
    path = str(record(tmp_path / "[red]a", run_saying(HOSTILE[:1] * 2, "[b]x\x1b[2J")))
    async with opened(path, size=size) as pilot:
        for page in "231":
            await pilot.press(page)
            await pilot.pause()
            assert "\x1b" not in text_on(pilot.app)
        assert size[0] < 80 or "[b]x␛[2J" in text_on(pilot.app)


def test_without_a_terminal_it_prints(capsys):
    assert main(["compare", "code-edit", "sampled"]) == 0
    out = capsys.readouterr().out
    for words in ("D  sampled:1", "Different sampling", "indicative", "All wrote the same text"):
        assert words in out


def test_json_gives_differences_warnings_and_races(capsys):
    assert main(["compare", "code-edit:2,3", "--json"]) == 0
    data = json.loads(capsys.readouterr().out)
    first, second = (side["mean_accepted_length"] for side in data["sides"])
    change = data["differences"][0]["mean_accepted_length"]
    assert change["interval"][0] < change["value"] == second - first < change["interval"][1]
    assert data["configuration"]["differing"]["method"] == ["ngram", "draft_model"]
    assert [warning["code"] for warning in data["warnings"]] == ["too_few_rounds"]
    assert data["races"][0]["same_text"]


@pytest.mark.parametrize(
    ("recording", "keys", "reason"),
    [
        ("tour", ["2", "space"], "There is no race"),
        ("tour", ["w"], "works on one recording"),
        ("code-edit", ["2", "n"], "share only one prompt"),
        ("code-edit", ["2", *["plus"] * 7], "A race plays at"),
    ],
)
async def test_a_key_that_cannot_work_says_why(recording, keys, reason):
    async with opened(recording, size=(140, 45)) as pilot:
        await pilot.press(*keys)
        await until(pilot, reason)
