"""What has left memory reads back the same, and what stays there does not grow."""

import gc
import os
import pickle
import tempfile
import tracemalloc
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from specview.sessions import load
from specview.sessions.model import disk, request, segment, spool
from specview.sessions.model import events as ev
from specview.sessions.model.session import Session
from specview.sessions.model.settings import Prompt
from specview.sessions.store.player import Player
from tests.support.made_up import made_up_run, record
from tests.support.strategies import state_of, streams


def shrink(patch, block=64):
    patch.setattr(spool, "BLOCK_BYTES", block)
    patch.setattr(spool, "IN_MEMORY_BYTES", 200)
    patch.setattr(disk, "LARGEST_RESERVE_BYTES", 0)
    for kind in (
        spool.PickledList,
        request._EndedRequests,
        segment._SpooledWindows,
        segment._SpooledAnswers,
    ):
        patch.setattr(kind, "OBJECTS_KEPT", 1)


@given(streams, st.lists(st.integers(1, 30), max_size=4))
def test_a_spooled_run_equals_one_in_memory_live_and_after_seeks(tmp_path_factory, events, steps):
    ends = [at + 1 for at, e in enumerate(events) if isinstance(e, ev.Round | ev.Counts | ev.Trial)]
    played = [events[: ends[step - 1]] if step < len(ends) else events for step in steps]
    whole, *moments = [state_of(Session(part)) for part in (events, *played)]
    path = record(tmp_path_factory.mktemp("run") / "r", events)
    with pytest.MonkeyPatch.context() as patch:
        shrink(patch)
        assert state_of(Session(events)) == whole
        with closing(Player(path, chunk_events=3)) as player:
            player.index()
            for step, moment in zip(steps, moments, strict=True):
                player.seek(step)
                assert state_of(player.session) == moment


def test_a_seek_back_before_a_recount_shows_the_rounds_as_they_then_were(tmp_path):
    guessed = [ev.Round(n, 1, 1, drafted=2, accepted=1, estimated=True) for n in range(6)]
    exact = ev.Recounted(7, 1, (ev.Round(7, 1, 1, drafted=2, accepted=2),))
    events = [ev.RequestStarted(0, 1), *guessed, exact, ev.RequestEnded(8, 1)]
    with closing(Player(record(tmp_path / "r", events), chunk_events=2)) as player:
        player.index()
        for step, rounds in ((6, exact.rounds), (4, guessed[:4])):
            player.seek(step)
            assert list(player.session.requests[1].rounds) == list(rounds)


def test_a_full_disk_costs_memory_and_loses_nothing(monkeypatch):
    whole = state_of(Session(made_up_run(answers=9)))
    shrink(monkeypatch)
    write, allowed = os.pwrite, iter(range(5))

    def filling(descriptor, block, offset):
        return write(descriptor, block if next(allowed, None) is not None else block[:9], offset)

    monkeypatch.setattr(os, "pwrite", filling)
    session = Session(made_up_run(answers=9))
    assert state_of(session) == whole and session.spool.full


def test_a_loaded_file_gives_back_its_spool_when_it_is_dropped(tmp_path, monkeypatch):
    shrink(monkeypatch)
    files, open_file = [], tempfile.TemporaryFile

    def watched(**options):
        files.append(open_file(**options))
        return files[-1]

    monkeypatch.setattr(tempfile, "TemporaryFile", watched)
    results = load(record(tmp_path / "run.jsonl", made_up_run(answers=9)))
    assert results.summary and list(results.rounds()) and results.advice()
    gc.collect()
    assert sum(not file.closed for file in files) == 1
    del results
    gc.collect()
    assert all(file.closed for file in files)


def test_a_request_stays_readable_after_its_session_is_dropped(monkeypatch):
    shrink(monkeypatch)
    session = Session(made_up_run(answers=9))
    first = session.requests[1]
    expected = first.started, list(first.rounds)
    del session
    gc.collect()
    assert (first.started, list(first.rounds)) == expected


def test_a_pickled_session_is_whole_without_the_spool(monkeypatch):
    shrink(monkeypatch)
    session = Session(made_up_run())
    whole, pickled = state_of(session), pickle.dumps(session)
    del session
    assert state_of(pickle.loads(pickled)) == whole


def test_a_request_too_deep_to_pickle_is_kept(monkeypatch):
    shrink(monkeypatch)
    schema = []
    for _ in range(5000):
        schema = [schema]
    starts = [ev.RequestStarted(0, n, Prompt(body={"schema": schema})) for n in (1, 2)]
    session = Session([*starts, ev.RequestEnded(1, 1), ev.RequestEnded(1, 2)])
    assert session.requests[1].prompt.body["schema"] is schema


def test_a_request_that_a_screen_holds_stays_the_same_object(monkeypatch):
    shrink(monkeypatch)
    requests = Session(made_up_run(answers=9)).requests
    first = requests[1]
    assert len(list(requests.values())) == 9 and requests[1] is first


def test_long_prompts_leave_memory_and_come_back_whole(monkeypatch):
    monkeypatch.setattr(spool, "IN_MEMORY_BYTES", 0)
    monkeypatch.setattr(disk, "LARGEST_RESERVE_BYTES", 0)

    def started(number):
        return ev.RequestStarted(0, number, Prompt.of(f"{number:9}" * 100_000), prompt_ids=ids)

    ids, session, numbers = tuple(range(2000)), Session(), [*range(40, 80), *range(40)]
    tracemalloc.start()
    for number in numbers:
        session.apply(started(number))
        session.apply(ev.RequestEnded(0, number))
    size, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert size < 10e6  # of 72 MB
    assert [stored.started for stored in session.requests.values()] == list(map(started, numbers))


def test_a_further_answer_leaves_a_few_hundred_bytes_in_a_replay(tmp_path, monkeypatch):
    shrink(monkeypatch, spool.BLOCK_BYTES)

    def held(answers):
        path = record(tmp_path / f"{answers}", made_up_run(answers, 100, concurrency=4))
        tracemalloc.start()
        with closing(Player(path, chunk_events=100)) as player:
            player.index()
            player.reader.close()
            gc.collect()
            size, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return size

    assert (held(300) - held(100)) / 200 < 1500  # its rounds alone are 5,000 bytes
