import json

import pytest

from specview.sessions.errors import SpecviewError
from tests.engine.vllm.attach.fake_vllm import Engine
from tests.engine.vllm.attach.real_prometheus import prometheus

QUERY = "/api/v1/query"


def knowing(*targets):
    """Answers as Prometheus would for these (labels, engine) pairs."""

    def route(request):
        result = [
            {"metric": {"__name__": name, **labels, **target}, "value": [1, str(value)]}
            for target, engine in targets
            for name, labels, value in engine.series()
        ]
        request.reply(json.dumps({"status": "success", "data": {"result": result}}))

    return route


def test_a_real_prometheus_gives_each_replicas_counts_and_outages(serve, attach, refusal, tmp_path):
    first, second = serve(Engine(index=0).step(3, times=99), Engine(index=1)), serve()
    with prometheus(tmp_path, first.name, second.name, interval="500ms") as url:
        driver = attach(prometheus=url, interval=0.1)
        driver.wait_for(lambda: len(driver.segments) == 2)
        for engine in first.engines:
            engine.step(2, times=10)
        second.engines[0].step(1, times=5, seconds=0.001)
        driver.wait_for_rounds(25)
        segments = {segment.started.replica: segment for segment in driver.segments}
        assert segments[first.name].tally.accepted_at == [20, 20, 0]
        assert segments[second.name].tally.accepted_at == [5, 0, 0]
        assert segments[second.name].tokens_per_second == pytest.approx(2000)

        second.stop()
        driver.wait_for_notice(f"{second.name} is gone")
        second.engines = [Engine().step(0, times=2)]
        second.start()
        driver.wait_for_notice(f"{second.name} restarted")
        driver.wait_for_rounds(27)

        assert len(attach(prometheus=url, match=f'instance="{first.name}"').segments) == 1
        assert "none of vLLM's counters" in refusal(prometheus=url, match='job="x"').message
        assert "Check --match" in refusal(prometheus=url, match="job=").next_step
        assert "--prometheus" in refusal(url).next_step


def test_the_api_key_and_prompts_never_go_to_prometheus(serve, attach):
    server = serve()
    server.routes[QUERY] = knowing(({"instance": "a"}, Engine()))
    driver = attach(prometheus=server.url, api_key="key")
    with pytest.raises(SpecviewError, match="not available from this source"):
        driver.submit("hello", 5)
    assert {header for _, header, _ in server.seen} == {None}


def test_replicas_are_named_apart_and_other_models_ignored(serve, attach):
    server = serve()
    server.routes[QUERY] = knowing(
        ({"instance": "a", "job": "one"}, Engine()),
        ({"instance": "a", "job": "two"}, Engine()),
        ({"instance": "b", "pod": "llama-7"}, Engine()),
        ({"instance": "c"}, Engine(0, "embedder")),
        ({"instance": "d"}, Engine(0)),
    )
    driver = attach(prometheus=server.url)
    assert driver.wait_for_notice("without a drafter").replica == "d"
    assert [segment.started.replica for segment in driver.segments] == ["a", "a/two", "llama-7"]
    assert len(driver.notices("without a drafter")) == 1


def test_an_outage_of_prometheus_itself_is_noticed(serve, attach):
    server = serve()
    server.routes[QUERY] = knowing(({"instance": "a"}, Engine()))
    driver = attach(prometheus=server.url)
    server.stop()
    driver.wait_for_notice("cannot be reached")
    server.start()
    driver.wait_for_notice(f"{server.name} is back")


@pytest.mark.parametrize(
    ("route", "words"),
    [
        (None, "A vLLM needs no --prometheus"),
        (lambda request: request.reply("", 401), "No API key is sent there"),
        (lambda request: request.reply("<html>"), "did not answer as Prometheus does"),
        (knowing(), "none of vLLM's counters"),
        (knowing(({}, Engine(0))), "without a drafter"),
    ],
)
def test_a_prometheus_with_nothing_to_watch_gives_the_cause(serve, refusal, route, words):
    server = serve()
    server.routes[QUERY] = route
    error = refusal(prometheus=server.url)
    assert words in error.message + error.next_step
