import contextlib
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st
from textual.screen import Screen

from specview.engine.drafters import bundled
from specview.inspector.screens.app import SpecviewApp
from specview.inspector.screens.picker import drafters
from specview.inspector.screens.picker.drafters import DrafterPicker, parse_drafting, split_k
from specview.sessions.errors import UsageError
from specview.sessions.model.settings import MAX_K, NO_DRAFTER, Drafting
from tests.engine.preflight.models import DFLASH, EAGLE3, TARGET, cache_model, folder, hub_cache  # noqa: F401

QWEN = "Qwen/Qwen3-8B"
NGRAM = Drafting("ngram", None, 4)


def shown(app):
    return "\n".join(strip.text for strip in app.screen._compositor.render_strips())


async def until(pilot, condition):
    while not condition():
        await pilot.pause(0.01)


@contextlib.asynccontextmanager
async def picker(model=QWEN, engine="vllm", choices=(), current=NGRAM, needs_restart=None):
    app, results = SpecviewApp(Screen()), []
    async with app.run_test(size=(100, 32)) as pilot:
        screen = DrafterPicker(model, engine, choices, current, needs_restart)
        await app.push_screen(screen, results.append)
        await pilot.pause()
        yield pilot, results


async def enter(pilot, results, text=""):
    pilot.app.screen.query_one("Input").insert_text_at_cursor(text)
    await pilot.press("enter")
    await until(pilot, lambda: results)
    return results[0]


async def test_enter_alone_takes_the_next_choice_of_the_command_line():
    mine = Drafting("eagle3", "me/mine", 3, {"attention_backend": "TRITON_ATTN"})
    async with picker(choices=[NGRAM, mine], current=Drafting("ngram", None, 2)) as (pilot, got):
        assert "ngram k=2" in shown(pilot.app)
        assert await enter(pilot, got) == mine


async def test_residents_are_marked_as_instant_and_others_say_how_to_be():
    mine, other = Drafting("eagle3", "me/mine", 3), Drafting("dflash", "me/other", 7)
    restarts = lambda drafting: drafting != mine  # noqa: E731
    async with picker(choices=[NGRAM, mine, other], needs_restart=restarts) as (pilot, _):
        [marked] = [line for line in shown(pilot.app).splitlines() if "instant" in line]
        assert "me/mine" in marked
        await pilot.press("down")
        words = " ".join(shown(pilot.app).replace("│", "").split())
        assert "It restarts vLLM" in words and "--resident --method dflash=me/other" in words


async def test_amds_figures_are_marked_as_theirs_and_their_k_is_offered():
    async with picker() as (pilot, got):
        await pilot.press("d", "s", "p")
        assert "AMD: 1.44× at k=7" in shown(pilot.app)
        assert "not yours" in shown(pilot.app)
        assert await enter(pilot, got) == Drafting(
            "dspark", "deepseek-ai/dspark_qwen3_8b_block7", 7
        )


async def test_a_pair_that_amd_gave_no_figures_for_shows_none():
    async with picker("google/gemma-4-31B-it") as (pilot, _):
        assert "z-lab/gemma-4-31B-it-DFlash" in shown(pilot.app)
        assert "×" not in shown(pilot.app)


async def test_the_builtin_engine_is_offered_only_what_it_has():
    async with picker(engine="torch") as (pilot, got):
        assert "suffix" not in shown(pilot.app)
        await pilot.press(*"suffix", "enter")
        assert "suffix needs vLLM" in shown(pilot.app)
        await pilot.press("escape")
        assert got == [None]


async def test_the_bundled_target_is_offered_its_four_drafters():
    async with picker(bundled.TARGET, "torch") as (pilot, got):
        assert all(drafting.label in shown(pilot.app) for drafting in bundled.DRAFTINGS.values())
        assert await enter(pilot, got, "dsp") == bundled.DRAFTINGS["dspark"]


async def test_only_compatible_cached_drafters_are_listed(tmp_path):
    for model, config in {
        QWEN: TARGET,
        "acme/fits": EAGLE3,
        "acme/little": TARGET | {"hidden_size": 1024},
        "acme/wider": EAGLE3 | {"hidden_size": 5120},
        "acme/larger": TARGET | {"hidden_size": 5120},
        "acme/foreign": TARGET | {"hidden_size": 512, "vocab_size": 49152},
    }.items():
        cache_model(tmp_path / "hub", model, config)
    async with picker() as (pilot, _):
        await until(pilot, lambda: "acme/fits" in shown(pilot.app))
        assert "acme/little" in shown(pilot.app)
        assert shown(pilot.app).count("acme/") == 2


async def test_a_typed_folder_gets_its_method_and_k_from_its_config(tmp_path):
    path = folder(tmp_path / "[bold]mine", DFLASH)
    async with picker() as (pilot, got):
        assert await enter(pilot, got, path) == Drafting("dflash", path, 15)


async def test_tab_copies_a_row_for_editing():
    async with picker() as (pilot, got):
        await pilot.press("tab", "backspace", "2")
        assert await enter(pilot, got) == Drafting("suffix", None, 2)


async def test_keys_work_while_the_cache_is_still_being_read(monkeypatch):
    released = threading.Event()
    monkeypatch.setattr(drafters, "local_drafters", lambda *_: released.wait() and [])
    async with picker() as (pilot, got):
        await pilot.press("down")
        assert await enter(pilot, got) == NO_DRAFTER
    released.set()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("EAGLE3=a/b 5", Drafting("eagle3", "a/b", 5)),
        ("-k 2 my_method '/a b'", Drafting("my_method", "/a b", 2)),
        ("none k=3", NO_DRAFTER),
    ],
)
def test_a_setting_may_be_typed_in_several_ways(text, expected):
    assert parse_drafting(*split_k(text), "vllm") == expected


@given(st.lists(st.sampled_from(["ngram", "k=", "=", " ", "'", "-", "9"]) | st.text(max_size=3)))
def test_any_line_is_a_setting_or_a_message(pieces):
    with contextlib.suppress(UsageError):
        drafting = parse_drafting(*split_k("".join(pieces)), "vllm")
        assert drafting.method or drafting.drafter
        assert 0 <= (drafting.k or 0) <= MAX_K
