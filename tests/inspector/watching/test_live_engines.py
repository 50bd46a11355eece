"""The app, driven by keys, on real models."""

from dataclasses import replace

import pytest

from specview.engine.live.source import EngineOptions
from specview.sessions.model.settings import Drafting, Sampling
from tests.engine.builtin.tiny import generated
from tests.rig import LARGE, SMALL, bundled_options, rig_options
from tests.support.screens import answer_ended, live_app, text_on, until

NGRAM = Drafting("ngram", None, 3)
COUNTING = "Count to 60: 1, 2, 3,"


@pytest.mark.rig
async def test_keys_change_k_and_then_the_method_in_mid_answer_on_vllm():
    options = replace(rig_options("draft_model", k=3), max_k=3, dtype="float32", raw=True)
    async with live_app(options, choices=[NGRAM], max_tokens=56) as (pilot, screen):
        session = screen.session
        await pilot.press(*COUNTING, "enter")
        await until(pilot, lambda: session.rounds >= 2, timeout=400)
        await pilot.press("-", "-")
        await until(pilot, "◆ draft_model k=1")
        await pilot.press("m", "home", "enter")
        await until(pilot, "Starting ngram")
        before = session.requests[1].token_ids
        await until(pilot, lambda: answer_ended(session), timeout=400)
        await until(pilot, "◆ ngram k=3")
    answer = session.requests[1]
    assert (answer.ended.reason, answer.tokens, len(session.launches)) == ("length", 56, 2)
    assert answer.token_ids[: len(before)] == before
    assert answer.token_ids == generated(LARGE, 56, COUNTING)


@pytest.mark.rig
async def test_k_and_then_the_method_change_in_mid_answer_under_top_p_on_vllm():
    """So narrow a nucleus holds the top token alone. Without top-p this heat would garble it."""
    sampling = Sampling(temperature=1.5, top_p=0.001)
    options = bundled_options("eagle3", 3, raw=True)
    plan = {"choices": [NGRAM], "max_tokens": 56, "sampling": sampling}
    async with live_app(options, **plan) as (pilot, screen):
        session = screen.session
        await pilot.press(*COUNTING, "enter")
        await until(pilot, lambda: session.rounds >= 2, timeout=400)
        await pilot.press("-", "-")
        await until(pilot, "◆ eagle3 k=1")
        await pilot.press("m", "home", "enter")
        await until(pilot, lambda: answer_ended(session), timeout=400)
    answer = session.requests[1]
    segments = [session.segments[segment] for segment in answer.segments]
    labels = [segment.drafting.label for segment in segments]
    assert (labels[0], *labels[-2:]) == ("eagle3 k=3", "eagle3 k=1", "ngram k=3")
    assert {segment.started.sampling for segment in segments} == {sampling}
    assert answer.token_ids == generated(SMALL, 56, COUNTING) and answer.tally.accepted > 0
    assert len(session.launches) == 2


@pytest.mark.engine
async def test_the_built_in_engine_pauses_steps_and_changes_k_at_once():
    options = EngineOptions("torch", SMALL, Drafting("draft_model", SMALL, 3))
    async with live_app(options, max_tokens=24) as (pilot, screen):
        session = screen.session
        await until(pilot, "● ready", timeout=400)
        await pilot.press("escape", "space")
        await until(pilot, "paused")
        await pilot.press("enter", *"Count from 1 to 60.", "enter", ".")
        await until(pilot, lambda: session.rounds == 1)
        await pilot.press("-", ".")
        await until(pilot, lambda: session.rounds == 2)
        assert session.last_round.drafted == 2
        await pilot.press("space")
        await until(pilot, lambda: answer_ended(session))
        await pilot.press("c")
        await until(pilot, "ms to draft")
        assert "built-in engine" in text_on(pilot.app)
