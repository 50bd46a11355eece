"""What a sweep reads from vLLM's log and /metrics to explain a loss."""

import asyncio
from types import SimpleNamespace

import pytest

from specview.engine.live.feed import Feed
from specview.engine.vllm.running.counter_observer import CounterObserver
from specview.engine.vllm.running.log import VllmLog


@pytest.mark.parametrize(("logged", "tokens"), [("512", 512), ("0", 0), ("None", None)])
def test_the_largest_graph_is_read_from_past_the_end_of_the_shown_line(tmp_path, logged, tokens):
    config = f"'cudagraph_capture_sizes': {[*range(2000)]}, 'max_cudagraph_capture_size': {logged}"
    line = f"INFO Initializing a V1 LLM engine with config: compilation_config={{{config}}}\n"
    log = VllmLog(tmp_path / "log", Feed(), ())
    with (tmp_path / "log").open("w") as file:
        for part in (line[:6000], line[6000:]):
            print(part, end="", file=file, flush=True)
            log.read()
    log.close()
    assert log.largest_graph == tokens


def test_prefix_hits_add_up_over_engines_however_they_are_written():
    async def get(path):
        return (
            b'vllm:prefix_cache_hits_total{engine="0"} 1.234567e+06\n'
            b'vllm:prefix_cache_hits_total{engine="1"} 33.0\n'
            b'vllm:external_prefix_cache_hits_total{engine="0"} 5.0\n'
        )

    observer = CounterObserver(SimpleNamespace(get=get), Feed(), lambda: 1)
    asyncio.run(observer.take_first_reading())
    assert observer.cache.prefix_hits == 1_234_600
