import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from specview.engine.live import feed as feed_module
from specview.engine.live.feed import Feed
from specview.sessions.errors import SpecviewError
from specview.sessions.model import events as ev
from specview.sessions.store.reader import RecordingReader
from specview.sessions.store.writer import Recorder

EVENTS = [ev.Dropped(0, number) for number in range(30)]


def saved(path):
    with RecordingReader(path) as reader:
        return list(reader.events())


def notices(events):
    return [event for event in events if isinstance(event, ev.Notice)]


class StuckDisk:
    def __init__(self):
        self.recorder = Recorder.create(None)
        self.writing, self.freed = threading.Event(), threading.Event()
        self._write, self.recorder.write = self.recorder.write, self.write

    def write(self, events):
        self.writing.set()
        self.freed.wait()
        self._write(events)


@pytest.fixture
def disk():
    disk = StuckDisk()
    yield disk
    disk.freed.set()


def test_every_listener_and_the_recording_hear_one_order():
    feed, first, last = Feed(Recorder.create(None)), [], []

    def answer(events):
        if isinstance(events[0], ev.Dropped) and events[0].count % 7 == 0:
            feed.notice("info", f"after {events[0].count}")

    def emit_many(first):
        for number in range(first, first + 500):
            feed.emit(ev.Dropped(0, number))

    for listener in (first.extend, answer, last.extend):
        feed.listen(listener)
    with ThreadPoolExecutor() as threads:
        list(threads.map(emit_many, range(0, 2000, 500)))
    feed.close()
    assert len(last) == 2000 + 286
    assert last == first == feed.drain() == saved(feed.path)


def test_a_listener_that_raises_does_not_silence_the_feed():
    feed = Feed()
    stop = feed.listen(lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        feed.emit(EVENTS[0])
    stop()
    feed.emit(EVENTS[1])
    assert feed.drain() == EVENTS[:2]


@pytest.mark.timeout(60)
def test_a_stuck_disk_holds_up_neither_the_source_nor_the_screen_and_loses_nothing(disk):
    feed = Feed(disk.recorder)
    feed.emit(EVENTS[0])
    disk.writing.wait()
    feed.emit(*EVENTS[1:])
    assert feed.drain() == EVENTS and saved(feed.path) == []
    disk.freed.set()
    feed.close()
    assert saved(feed.path) == EVENTS and not feed.recording_failed


def test_a_disk_far_behind_is_warned_of_and_then_given_up(disk, monkeypatch):
    monkeypatch.setattr(feed_module, "SLOW_DISK_EVENTS", 5)
    monkeypatch.setattr(feed_module, "MAX_UNSAVED_EVENTS", 10)
    feed = Feed(disk.recorder)
    for event in EVENTS:
        feed.emit(event)
    shown = feed.drain()
    warning, error = notices(shown)
    assert "is slow" in warning.message and "whole up to here" in error.message
    assert feed.recording_failed and len(shown) == len(EVENTS) + 2
    disk.freed.set()
    feed.close()
    assert saved(feed.path) == shown[:10]


@pytest.mark.timeout(60)
def test_a_slow_disk_that_catches_up_takes_its_warning_back(disk, monkeypatch):
    monkeypatch.setattr(feed_module, "SLOW_DISK_EVENTS", 5)
    feed, told = Feed(disk.recorder), []
    for event in EVENTS:
        feed.emit(event)
    disk.freed.set()
    while len(told) < 2:
        told += notices(feed.drain(1))
    feed.close()
    assert [notice.level for notice in told] == ["warning", "info"]
    assert told[0].topic == told[1].topic == "recording"


def test_a_failed_write_is_told_to_every_listener_even_at_the_end():
    def full(_):
        raise SpecviewError("The disk is full.")

    recorder, heard = Recorder.create(None), []
    recorder.write = full
    feed = Feed(recorder)
    feed.listen(heard.extend)
    feed.emit(*EVENTS)
    feed.close()
    [error] = notices(heard)
    assert "The disk is full" in error.message and feed.recording_failed
    assert feed.drain() == heard


def test_a_program_that_never_closes_its_feed_keeps_its_recording(tmp_path):
    program = f"""
from pathlib import Path
from {Feed.__module__} import Feed, Recorder
feed = Feed(Recorder.create(Path({str(tmp_path / "r")!r})))
for number in range(100):
    feed.notice("info", str(number))
"""
    subprocess.run([sys.executable, "-c", program], check=True)
    assert len(saved(tmp_path / "r")) == 100


def test_rounds_that_are_held_back_keep_their_place_among_other_events():
    feed = Feed(Recorder.create(None))
    first, second, last = (ev.Round(0, 1, 1, token_id=token) for token in range(3))
    feed.emit_soon([first])
    feed.emit_soon([second])
    assert feed.drain() == []
    feed.emit(EVENTS[0])
    feed.emit_soon([last])
    feed.close()
    assert feed.drain() == saved(feed.path) == [first, second, EVENTS[0], last]


@pytest.mark.parametrize("times", [[0] * feed_module.ROUNDS_HELD, [0, 1]])
def test_rounds_are_not_held_back_once_they_are_many_or_old(times):
    feed = Feed()
    rounds = [ev.Round(t, 1, 1) for t in times]
    for round_ in rounds:
        feed.emit_soon([round_])
    assert feed.drain() == rounds
