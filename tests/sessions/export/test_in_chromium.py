import asyncio
from contextlib import closing

import pytest

from scripts import make_demo
from specview.sessions.inputs import load_file
from specview.sessions.report.drawing.palette import DARK, LIGHT
from specview.sessions.store.examples import example
from tests.sessions.export.support import HOSTILE, exported, recorded_sweep, run_saying
from tests.support import scenes
from tests.support.browser import Browser
from tests.support.made_up import record

TOUR = example("tour")
DETAILS = "details.hidden ? null : details.innerText"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with closing(Browser(tmp_path_factory.mktemp("chromium"))) as browser:
        yield browser


@pytest.fixture
def visit(browser, tmp_path):
    def visit(path=TOUR, scheme="light", size=(1200, 800), **options):
        (page := tmp_path / "page.html").write_text(exported(path, "html", **options))
        browser.open(page, scheme, size)
        return browser

    return visit


def background(page):
    colour = page.value("getComputedStyle(document.body).backgroundColor")
    return "#{:02x}{:02x}{:02x}".format(*map(int, colour[4:-1].split(",")))


def test_the_page_loads_nothing_and_raises_nothing(visit):
    page = visit()
    assert len(page.heard("Network.requestWillBeSent")) == 1
    assert not page.heard("Log.entryAdded", "Runtime.exceptionThrown")
    assert page.value("document.querySelectorAll('svg.plot').length") == 2


def test_the_policy_stops_any_other_script(visit):
    page = visit()
    page.value(
        "document.body.append(Object.assign(document.createElement('script'), {text: 'ran = 1'}))"
    )
    assert page.value("typeof ran") == "undefined"


def test_pointing_at_a_token_shows_its_details(visit):
    page = visit()
    first = next(r for r in load_file(TOUR).session.requests[1].rounds if r.has_rejection)
    assert page.value(DETAILS) is None
    page.point_at(".stream .rejected")
    details = page.value(DETAILS)
    assert f"rejected at position {first.accepted + 1}" in details
    assert f"target p {first.target_probs[first.accepted]:.1%}" in details
    page.point_at("h1")
    assert page.value(DETAILS) is None


def test_the_keyboard_reaches_every_tokens_details(visit):
    page = visit()
    page.press(*["Tab"] * 5)  # past the theme, two sections that fold, and the check box
    assert "round 1 " in page.value(DETAILS)
    page.press("ArrowRight")
    assert "round 2 " in page.value(DETAILS)
    page.press("End")
    assert f"round {load_file(TOUR).session.rounds} " in page.value(DETAILS)
    page.press("Escape")
    assert page.value(DETAILS) is None


def test_tokens_can_be_told_apart_without_colour(visit):
    looks = visit().value(
        "['accepted', 'rejected', 'discarded', 'correction', 'bonus'].map(fate => {"
        "const s = getComputedStyle(document.querySelector('.stream .' + fate));"
        "return s.fontWeight + s.fontStyle + s.textDecorationLine })"
    )
    assert len(set(looks)) == 5


def test_hiding_the_drafts_leaves_exactly_the_answer(visit):
    page = visit()
    page.click("#kept-only")
    shown = page.value("document.querySelector('.stream').innerText")
    assert shown.removesuffix("<|im_end|>") == load_file(TOUR).session.requests[1].text


def test_the_theme_follows_the_reader_the_button_and_the_option(visit):
    assert background(visit(scheme="light")) == LIGHT.background
    page = visit(scheme="dark")
    assert background(page) == DARK.background
    page.click("#theme")
    assert background(page) == LIGHT.background
    assert background(visit(scheme="light", theme="dark")) == DARK.background


def test_the_page_fits_a_phone(visit):
    page = visit(size=(360, 700))
    assert page.value("document.documentElement.scrollWidth") <= 360


def test_hostile_text_stays_text(visit, tmp_path):
    page = visit(record(tmp_path / "hostile.jsonl", run_saying(HOSTILE)))
    page.point_at(".stream .accepted")
    assert "</script>" in page.value(DETAILS)
    assert HOSTILE[0] in page.value("document.querySelector('.stream').textContent")
    assert page.value("[document.scripts.length, document.images.length]") == [1, 0]
    assert not page.heard("Log.entryAdded", "Runtime.exceptionThrown")


def test_the_demo_shows_each_frame_in_its_turn(browser, tmp_path):
    frames = asyncio.run(make_demo.film(list(scenes.streaming(rounds=3))))
    (demo := tmp_path / "demo.svg").write_text("".join(make_demo.animate(frames, "Demo")))
    browser.open(demo)
    clock = 0
    for frame in frames:
        visible = browser.value(
            "document.documentElement.pauseAnimations();"
            f"document.documentElement.setCurrentTime({clock + frame.seconds / 2});"
            "[...document.querySelectorAll('g g :is(text, rect, path)')]"
            ".filter(shape => getComputedStyle(shape.parentNode).display != 'none').length"
        )
        assert visible == len(frame.shapes) > 20
        clock += frame.seconds


@pytest.fixture(scope="module")
def wide_sweep(tmp_path_factory):
    """Latencies, twenty positions and two loads."""
    path = tmp_path_factory.mktemp("sweep") / "sweep.jsonl"
    return recorded_sweep(path, ks=(1, 20), concurrencies=(1, 2), repeats=2)


def test_a_sweeps_page_has_the_answer_a_chart_the_command_and_then_the_evidence(visit, wide_sweep):
    page = visit(wide_sweep)
    tops = page.value(
        "['.headline', '.bars', '.command', 'table']"
        ".map(part => document.querySelector(part).getBoundingClientRect().top)"
    )
    assert tops == sorted(tops) and tops[2] < 800
    assert "vllm serve" in page.value("document.querySelector('.command').innerText")


def test_no_table_is_cut_at_1200_pixels_and_a_phone_scrolls_only_tables(visit, wide_sweep):
    overflows = "[...document.querySelectorAll('.scroll')].map(s => s.scrollWidth - s.clientWidth)"
    page = visit(wide_sweep)
    page.value("document.querySelectorAll('details').forEach(part => part.open = true)")
    assert len(page.value(overflows)) >= 4 and not any(page.value(overflows))
    assert visit(wide_sweep, size=(360, 700)).value("document.documentElement.scrollWidth") <= 360


def test_a_command_in_a_sentence_is_code_and_no_tag_shows(visit):
    page = visit()
    assert "specview sweep" in page.value("document.querySelector('main code').innerText")
    assert "<code>" not in page.value("document.body.innerText")
