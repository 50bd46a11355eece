"""Neither a recording nor the spool fills a disk, and each says so when it stops."""

import os
from types import SimpleNamespace

import pytest

from specview.engine.conductor import Conductor, RunPlan
from specview.engine.live.feed import Feed
from specview.sessions.errors import SpecviewError
from specview.sessions.inputs import load_file
from specview.sessions.model import disk, spool
from specview.sessions.model import events as ev
from specview.sessions.model.session import Session
from specview.sessions.store.writer import Recorder
from tests.support.made_up import made_up_run
from tests.support.strategies import state_of

GIB = 1 << 30


def set_disk(monkeypatch, free, size=100 * GIB):
    """What is written to a file comes out of `free`."""

    def sizes(descriptor):
        left = free - os.fstat(descriptor).st_size
        return SimpleNamespace(f_frsize=1, f_blocks=size, f_bavail=left)

    monkeypatch.setattr(disk.os, "fstatvfs", sizes)


def test_a_recording_stops_short_of_the_reserve_and_says_so_in_the_file(tmp_path, monkeypatch):
    set_disk(monkeypatch, GIB + 20_000)
    recorder = Recorder.create(tmp_path / "run.jsonl")
    with pytest.raises(SpecviewError, match="leaves the last 1,024 MiB"):
        for event in made_up_run(answers=20):
            recorder.write([event])
    recorder.close()
    assert 19_000 < recorder.path.stat().st_size < 20_200
    loaded = load_file(recorder.path)
    assert loaded.session.rounds and not loaded.warnings
    assert "disk was nearly full" in loaded.session.notices[-1].message


def test_a_run_goes_on_and_is_told_when_its_recording_stops(tmp_path, monkeypatch):
    set_disk(monkeypatch, GIB + 2000)
    feed = Feed(Recorder.create(tmp_path / "run.jsonl"))
    feed.emit(*made_up_run())
    feed.close()
    (error,) = [event for event in feed.drain() if isinstance(event, ev.Notice)]
    assert feed.recording_failed and "nearly full" in error.message and "--save" in error.next_step


def test_no_recording_is_begun_inside_the_reserve(tmp_path, monkeypatch):
    set_disk(monkeypatch, GIB - 1)
    with pytest.raises(SpecviewError, match="nearly full"):
        Recorder.create(tmp_path / "run.jsonl")
    assert not list(tmp_path.glob("*.jsonl"))


@pytest.mark.parametrize(("free", "size"), [(8 << 20, 64 << 20), (0, 0)])
def test_a_small_disk_or_one_of_unknown_size_takes_a_recording(tmp_path, monkeypatch, free, size):
    set_disk(monkeypatch, free, size)
    recorder = Recorder.create(tmp_path / "run.jsonl")
    recorder.write(made_up_run())
    recorder.close()
    assert load_file(recorder.path).session.rounds == Session(made_up_run()).rounds


def test_the_spool_stops_before_the_recording_and_says_so_once(monkeypatch):
    whole = state_of(Session(made_up_run(answers=9)))
    set_disk(monkeypatch, 2 * GIB + 1000)
    monkeypatch.setattr(spool, "IN_MEMORY_BYTES", 0)
    monkeypatch.setattr(spool, "BLOCK_BYTES", 64)
    conductor = Conductor(SimpleNamespace(feed=Feed()), RunPlan())
    conductor.feed.emit(*made_up_run(answers=9))
    conductor.pump()
    assert state_of(conductor.session) == whole
    for _ in range(3):
        conductor.pump()
    (warning,) = conductor.session.notices
    assert "stay in memory" in warning.message and "TMPDIR" in warning.next_step
