import pytest
from textual.screen import Screen

from specview.inspector.screens import breakdown
from specview.inspector.screens.app import SpecviewApp
from specview.inspector.screens.breakdown import BreakdownScreen
from specview.inspector.widgets.document_table import DocumentTable
from specview.sessions.inputs import load_file
from specview.sessions.model import events as ev
from specview.sessions.model.session import Session
from specview.sessions.model.settings import Prompt
from specview.sessions.store.examples import example
from specview.sessions.store.redact import without_text
from tests.support.made_up import made_up_run
from tests.support.screens import text_on


async def opened(pilot, session, wait=True):
    results = []
    await pilot.app.push_screen(BreakdownScreen(session), results.append)
    if wait:
        await pilot.app.workers.wait_for_complete()
    await pilot.pause()
    return results


def shown(pilot, widget):
    return str(pilot.app.screen.query_one(widget).render())


def first_column(pilot):
    table = pilot.app.screen.query_one(DocumentTable)
    rows = [table.render_line(y).text for y in range(1, table.virtual_size.height)]
    return [row[2:].split("  ")[0] for row in rows[: table.size.height - 1]]


async def test_enter_on_a_rejection_gives_the_round_where_it_happened():
    session = load_file(example("positions")).session
    async with SpecviewApp(Screen()).run_test() as pilot:
        results = await opened(pilot, session)
        assert len(first_column(pilot)) == len(session.requests)
        await pilot.press("left", "down")
        drafted = first_column(pilot)[1]
        await pilot.press("enter")
    ((request, index),) = results
    round_ = session.requests[request].rounds[index]
    assert round_.has_rejection
    assert round_.draft_text[round_.accepted].replace("\n", "↵") in drafted


async def test_a_click_picks_a_row_and_another_goes_to_its_tokens():
    async with SpecviewApp(Screen()).run_test() as pilot:
        results = await opened(pilot, Session(made_up_run()))
        prompt = first_column(pilot)[1]
        await pilot.click(DocumentTable, offset=(4, 2))
        assert results == []
        await pilot.click(DocumentTable, offset=(4, 2))
    ((request, _),) = results
    assert prompt == f"Question {request}"


async def test_one_key_steps_through_the_settings_and_escape_gives_nothing():
    async with SpecviewApp(Screen()).run_test() as pilot:
        results = await opened(pilot, Session(made_up_run(answers=1, ks=(2, 5))))
        assert (first_column(pilot), "k=5" in text_on(pilot.app).splitlines()[0]) == (
            ["Question 2"],
            True,
        )
        await pilot.press("s")
        await pilot.app.workers.wait_for_complete()
        assert (first_column(pilot), "k=2" in text_on(pilot.app).splitlines()[0]) == (
            ["Question 1"],
            True,
        )
        await pilot.press("escape")
    assert results == [None]


@pytest.mark.parametrize(
    ("events", "words"),
    [
        ([], "No round has had a draft yet"),
        ([ev.Counts(0, 1, 10, 30, 20)], "only totals"),
        (list(map(without_text, made_up_run())), "not available from this source"),
    ],
)
async def test_it_says_what_the_source_lacks(events, words):
    async with SpecviewApp(Screen()).run_test() as pilot:
        results = await opened(pilot, Session(events))
        await pilot.press("left", "enter")
        assert words in shown(pilot, "#empty")
        assert results == []


async def test_a_prompt_stays_text():
    events = [ev.RequestStarted(0, 1, Prompt.of("[b]\x1b[2J[/x]")), ev.Round(0, 1, 1, 1)]
    async with SpecviewApp(Screen()).run_test() as pilot:
        await opened(pilot, Session(events))
        assert first_column(pilot) == ["[b]␛[2J[/x]"]


async def test_keys_work_while_the_rounds_are_still_being_read(monkeypatch):
    def endless(self):
        while True:
            yield

    monkeypatch.setattr(breakdown.Breakdown, "steps", endless)
    async with SpecviewApp(Screen()).run_test() as pilot:
        results = await opened(pilot, Session(made_up_run()), wait=False)
        assert "reading" in text_on(pilot.app).splitlines()[0]
        await pilot.press("escape")
    assert results == [None]
