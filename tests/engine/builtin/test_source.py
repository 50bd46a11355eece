"""What the built-in source does beyond the contract, with its real child process."""

import contextlib
import subprocess
import sys
import time
from collections import Counter
from types import SimpleNamespace

import psutil
import pytest
from msgspec.structs import replace

from specview.engine.builtin import source as builtin_source
from specview.engine.live import suspension
from specview.engine.live.source import EngineOptions
from specview.sessions.errors import UsageError
from specview.sessions.model import events as ev
from specview.sessions.model.settings import NO_DRAFTER, Drafting, Prompt, Sampling
from specview.sessions.speed.speedups import speedups
from tests.engine.builtin.fake_hub import FakeHub
from tests.engine.builtin.tiny import PROMPT, generated
from tests.engine.contract import assert_whole, configure
from tests.support.driver import Driver

NGRAM = Drafting("ngram", None, 3, {"prompt_lookup_min": 1})


@pytest.fixture(scope="module")
def hub(target, drafter):
    with FakeHub(target=target, stalled=drafter, other=drafter) as hub:
        yield hub


@pytest.fixture(scope="module")
def hub_env(hub, tmp_path_factory):
    return {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": str(tmp_path_factory.mktemp("cache"))}


@pytest.fixture(scope="module")
def shared(target, hub_env):
    with Driver(
        EngineOptions("torch", target, NGRAM, concurrency=2, raw=True, env=hub_env)
    ) as driver:
        driver.wait_until_ready()
        yield driver


@pytest.fixture
def driver(shared, hub):
    yield shared
    hub.flowing.set()
    shared.source.cancel()
    shared.source.pause(False)
    shared.source.configure(NGRAM)
    shared.ask(PROMPT, 1)


@pytest.fixture(scope="module")
def expected(target):
    return generated(target, 40)


def at_rounds(driver, actions):
    """Acts from inside the feed, just after the request's round of that number."""
    seen = []

    def listener(events):
        for event in events:
            if isinstance(event, ev.Round):
                seen.append(event)
                actions.get(len(seen), lambda: None)()
                if len(seen) == max(actions):
                    stop()

    stop = driver.feed.listen(listener)


def engine_processes():
    children = [child for child in psutil.Process().children() if child.status() != "zombie"]
    return [child for child in children if "builtin.process" in " ".join(child.cmdline())]


def downloading_weights(driver):
    stage = driver.session.stage
    return stage and stage.stage == "download" and stage.fraction == 0


def test_a_change_made_inside_a_listener_holds_from_the_very_next_round(driver, drafter, expected):
    changes = {2: Drafting("draft_model", drafter, 2), 3: Drafting("draft_model", drafter, 5)}
    changes[5] = NO_DRAFTER
    at_rounds(driver, {n: lambda d=d: driver.source.configure(d) for n, d in changes.items()})
    request = driver.ask(PROMPT, 40)
    used = [driver.session.segments[round_.segment].drafting for round_ in request.rounds]
    assert used[:6] == [NGRAM, NGRAM, changes[2], changes[3], changes[3], NO_DRAFTER]
    assert [round_.drafted for round_ in request.rounds][2:6] == [2, 5, 5, 0]
    assert request.token_ids == expected and len(driver.session.launches) == 1


def test_a_step_is_one_round_and_paused_time_is_in_no_round(driver, expected):
    session = driver.session
    at_rounds(driver, {2: lambda: driver.source.pause(True)})
    number = driver.submit(PROMPT, 40)
    driver.wait_for(lambda: session.paused)
    rounds = session.requests[number].rounds
    for count in (3, 4):
        time.sleep(0.2)  # the pause that must not be counted
        driver.fold()
        assert len(rounds) == count - 1
        driver.source.step()
        driver.wait_for(lambda count=count: len(rounds) == count)
        assert rounds[-1].t - rounds[-2].t - rounds[-1].seconds > 0.15
    assert session.paused
    driver.source.pause(False)
    assert driver.finish(number).token_ids == expected and not session.paused


def test_decode_steps_are_timed_only_when_asked_for_and_change_no_answer(driver, drafter, expected):
    """The shared engine cannot stop timing steps, so this comes before any test that asks."""

    def steps():
        return [event for event in driver.events if isinstance(event, ev.TimedDecodeStep)]

    configure(driver, Drafting("draft_model", drafter, 2))
    seeded = Sampling(temperature=1.0, seed=3)
    sampled = driver.ask(PROMPT, 40, seeded).token_ids
    assert not steps() and driver.source.time_decode_steps()
    assert driver.ask(PROMPT, 40).token_ids == expected
    assert driver.ask(PROMPT, 40, seeded).token_ids == sampled
    (found,) = speedups(driver.session)
    assert found.label == "draft_model k=2, concurrency 2"
    assert all(step.seconds > 0 for step in steps())


def test_the_time_for_which_the_app_was_suspended_is_in_no_timing(driver, drafter, monkeypatch):
    """The clocks jump by an hour in the third round and in the second decode step."""
    child, skipped, calls = driver.source._child, [0], Counter()
    call, clocks = child.call, suspension._clocks

    def suspended_twice(method, *args, **keywords):
        reply = call(method, *args, **keywords)
        calls[method] += 1
        if (method, calls[method]) in (("advance", 3), ("time_decode_step", 2)):
            skipped[0] += 3600
            return 3600.0 if method == "time_decode_step" else reply
        return reply

    clock = SimpleNamespace(monotonic=lambda: time.monotonic() + skipped[0])
    monkeypatch.setattr(builtin_source, "time", clock)
    monkeypatch.setattr(suspension, "_clocks", lambda: (clocks()[0] + skipped[0], clocks()[1]))
    monkeypatch.setattr(child, "call", suspended_twice)
    driver.source.time_decode_steps()
    rounds = list(driver.ask(PROMPT, 40).rounds)
    assert rounds[2].t - rounds[1].t > 3599 and rounds[2].verify_seconds is None
    assert all(round_.seconds < 600 for round_ in rounds[1:])
    steps = [event.seconds for event in driver.events if isinstance(event, ev.TimedDecodeStep)]
    assert calls["time_decode_step"] > 2 and max(steps) < 600


def test_concurrent_requests_take_turns_and_the_rest_wait(driver, expected):
    driver.source.pause(True)
    seen = len(driver.events)
    numbers = [driver.submit(PROMPT, 40) for _ in range(3)]
    driver.source.pause(False)
    assert [driver.finish(number).token_ids for number in numbers] == [expected] * 3
    turns = [event.request for event in driver.events[seen:] if isinstance(event, ev.Round)]
    assert turns[:6] == numbers[:2] * 3
    assert driver.session.current_segment.started.concurrency == 2


def test_a_failed_drafter_change_keeps_the_previous_one(driver, drafter, expected):
    previous = Drafting("draft_model", drafter, 2)
    configure(driver, previous)
    at_rounds(driver, {2: lambda: driver.source.configure(Drafting("draft_model", "tiny/typo", 4))})
    request = driver.ask(PROMPT, 40)
    assert request.token_ids == expected and request.rounds[-1].drafted == 2
    assert driver.session.drafting == previous
    assert "tiny/typo" in driver.session.notices[-1].message


@pytest.mark.parametrize("name", ["stalled", "other"])
def test_a_drafters_download_gives_way_to_a_cancel_or_a_newer_change(driver, hub, expected, name):
    hub.flowing.clear()
    wanted = Drafting("draft_model", f"tiny/{name}", 4)
    at_rounds(driver, {2: lambda: driver.source.configure(wanted)})
    number = driver.submit(PROMPT, 40)
    driver.wait_for(lambda: downloading_weights(driver) and name in driver.session.stage.detail)
    driver.source.cancel_launch() if name == "stalled" else driver.source.configure(NO_DRAFTER)
    assert driver.finish(number).token_ids == expected
    assert driver.session.drafting == (NGRAM if name == "stalled" else NO_DRAFTER)


def test_a_method_that_only_vllm_has_is_refused_on_the_spot(driver):
    with pytest.raises(UsageError, match="no method 'suffix'"):
        driver.source.configure(Drafting("suffix", None, 3))


def test_a_greedy_answer_scores_as_the_targets_favourites(driver):
    request = driver.ask(PROMPT, 4)
    ids = [*request.prompt_ids, *request.token_ids]
    scores = driver.source.score(ids, len(request.prompt_ids), 2)
    assert [score.top_ids[0] for score in scores] == request.token_ids


def test_a_killed_engine_is_reported_and_start_revives_it(driver, expected):
    session, (child,) = driver.session, engine_processes()
    at_rounds(driver, {2: child.kill})
    request = driver.ask(PROMPT, 300)
    driver.wait_for(lambda: session.launch.ended)
    assert (request.ended.reason, session.launch.ended.reason) == ("error", "died")
    assert "memory" in session.notices[-1].message
    assert driver.ask(PROMPT, 1).ended.reason == "error"
    driver.source.start()
    assert driver.ask(PROMPT, 40).token_ids == expected


def test_cancel_launch_ends_a_stalled_download_silently(hub, hub_env, capfd):
    hub.flowing.clear()
    before = engine_processes()
    with Driver(EngineOptions("torch", "tiny/target", env=hub_env)) as driver:
        number = driver.submit(PROMPT, 4)
        driver.wait_for(lambda: downloading_weights(driver))
        driver.source.cancel_launch()
        driver.wait_for(lambda: driver.session.launch.ended, timeout=30)
        assert driver.session.launch.ended.reason == "cancelled"
        assert driver.finish(number).ended.reason == "cancelled"
        assert engine_processes() == before and not driver.session.notices
    assert capfd.readouterr() == ("", "")


def test_a_failed_start_says_why_and_ends_its_requests(tmp_path):
    with Driver(EngineOptions("torch", str(tmp_path))) as driver:
        request = driver.ask(PROMPT, 4)
        driver.wait_for(lambda: driver.session.launch.ended)
    assert (request.ended.reason, driver.session.launch.ended.reason) == ("error", "failed")
    assert_whole(driver, request.id)
    assert "no config.json" in driver.session.notices[0].message


def test_close_straight_after_start_leaves_nothing(target):
    before = engine_processes()
    driver = Driver(EngineOptions("torch", target))
    driver.close()
    assert driver.session.launch.ended.reason == "cancelled"
    assert engine_processes() == before


def test_the_engine_ends_when_the_app_is_killed(target):
    code = (
        "import sys; from specview.engine.live.source import EngineOptions;"
        "from specview.engine.live.feed import Feed;"
        "from specview.engine.backends import create_source;"
        "create_source(EngineOptions('torch', sys.argv[1]), Feed()).start(); input()"
    )
    with psutil.Popen([sys.executable, "-c", code, target], stdin=subprocess.PIPE) as app:
        while not (engines := app.children()):
            assert app.poll() is None
            time.sleep(0.01)
        app.kill()
    with contextlib.suppress(psutil.NoSuchProcess):
        deadline = time.monotonic() + 30
        while engines[0].status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline
            time.sleep(0.01)


def test_a_requests_own_length_holds_and_what_cannot_is_named_once(driver):
    body = {"max_tokens": 5, "stop": ["x"], "response_format": {"type": "json_object"}, "min_p": 0}
    prompt, earlier = replace(Prompt.of(PROMPT), body=body), len(driver.session.notices)
    answers = [driver.finish(driver.source.submit(prompt, Sampling())) for _ in range(2)]
    [notice] = driver.session.notices[earlier:]
    assert [answer.tokens for answer in answers] == [5, 5]
    assert notice.message.endswith("without the requests' response_format, stop.")
