import threading

from specview.engine.live.feed import Feed
from specview.engine.live.gpu_monitor import GpuMonitor
from specview.sessions.model.events import GpuSample, Notice
from tests.engine.machine.gpus.samples import amd_card, amd_smi


def drain_until(feed, condition):
    events = []
    while not condition(events):
        arrived = feed.drain(30)
        assert arrived, events
        events += arrived
    return events


def test_with_no_gpu_tool_no_thread_starts():
    before = set(threading.enumerate())
    GpuMonitor(Feed()).start()
    assert set(threading.enumerate()) <= before


def test_only_visible_gpus_are_sampled_until_the_close(tools, monkeypatch):
    amd_smi(tools, amd_card(0), amd_card(1, used=1000))
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "1")
    feed = Feed()
    monitor = GpuMonitor(feed, interval=0.01)
    monitor.start()
    events = drain_until(feed, lambda events: len(events) >= 2)
    [thread] = [thread for thread in threading.enumerate() if thread.name == "gpu-monitor"]
    monitor.close()
    feed.drain()
    thread.join(30)
    assert {(e.index, e.used_bytes, e.load) for e in events} == {(1, 1000 << 20, 0.42)}
    assert not thread.is_alive()
    assert feed.drain() == []


def test_a_tool_that_breaks_leaves_no_stale_figure_and_says_so(tools):
    tool = amd_smi(tools, amd_card(0))
    feed = Feed()
    feed.listen(lambda _: tool.unlink(missing_ok=True))
    GpuMonitor(feed, interval=0.01).start()
    *_, last, notice = drain_until(feed, lambda events: events and type(events[-1]) is Notice)
    assert isinstance(last, GpuSample)
    assert (last.used_bytes, last.load) == (None, None)
    assert "amd-smi fails" in notice.message
