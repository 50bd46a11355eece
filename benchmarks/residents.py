"""On the rig: a switch between resident drafters against a restart, and a race against launches.

python -m benchmarks.residents [TOKENS] [PROMPTS]
"""

import functools
import sys
import time
from dataclasses import replace

import psutil

from specview.engine.drafters import bundled
from specview.sessions.inputs.prompts import bundled_prompts
from specview.sessions.model import events as ev
from specview.sessions.model.settings import Drafting
from tests.engine.vllm.resident_counts import fresh_options, put_in_use
from tests.rig import rig_options
from tests.support.driver import GREEDY, Driver

GOAL_SOONER = 20
GOAL_CPU_SHARE = 0.5
K = 3
DRAFTERS = (
    *(Drafting(method, bundled.NAME, K) for method in ("eagle3", "dflash", "dspark")),
    Drafting("ngram", None, K),
)


def cpu_seconds():
    """Of this process and all below it, including those that have ended."""
    own = psutil.Process()
    return sum(sum(each.cpu_times()[:4]) for each in (own, *own.children(recursive=True)))


def cpu_to_answer(driver, started, prompts, tokens):
    driver.wait_until_ready()
    for number in [driver.source.submit(prompt, GREEDY, tokens) for prompt in prompts]:
        assert driver.finish(number).tokens, driver.story()
    return cpu_seconds() - started


def seconds_to_switch(driver, drafting):
    """From the order, given in mid-answer, to the first round that verifies the new one's draft."""
    number = driver.submit("Write a long story about a lighthouse keeper.", 200)
    requests = driver.session.requests
    driver.wait_for(lambda: number in requests and len(requests[number].rounds) > 2)
    arrivals = []
    segments = set()

    def listen(events):
        for event in events:
            if isinstance(event, ev.SegmentStarted) and event.drafting == drafting:
                segments.add(event.segment)
            elif isinstance(event, ev.Round) and event.segment in segments and event.drafted:
                arrivals.append(time.perf_counter())

    stop_listening = driver.feed.listen(listen)
    ordered = time.perf_counter()
    driver.source.configure(drafting)
    driver.wait_for(lambda: arrivals)
    stop_listening()
    return arrivals[0] - ordered


def main():
    tokens = int(sys.argv[1]) if sys.argv[1:] else 32
    prompts = bundled_prompts()[: int(sys.argv[2]) if sys.argv[2:] else 4]
    options = rig_options("none", dtype="float32", concurrency=4)
    options = replace(options, residents=DRAFTERS, race=True)
    answer = functools.partial(cpu_to_answer, prompts=prompts, tokens=tokens)
    first, second = DRAFTERS[:2]

    launches = 0
    for drafting in DRAFTERS:
        started = cpu_seconds()
        with Driver(fresh_options(options, drafting)) as driver:
            launches += answer(driver, started)
            if drafting == first:
                restart = seconds_to_switch(driver, second)

    started = cpu_seconds()
    with Driver(options) as driver:
        race = answer(driver, started)
        assert any(isinstance(event, ev.RaceDrafts) for event in driver.events), driver.story()
        put_in_use(driver, first)
        switch = seconds_to_switch(driver, second)

    print(f"to the new drafter's first round: {switch:.2f} s, and by a restart {restart:.1f} s")
    print(f"  {restart / switch:.0f}× sooner (goal: at least {GOAL_SOONER}×)")
    print(f"{len(prompts)} answers of {tokens} tokens, with {len(DRAFTERS)} drafters:")
    print(f"  a race {race:.0f} CPU-s, a launch of each {launches:.0f} CPU-s")
    print(f"  {race / launches:.2f} of the CPU (goal: under {GOAL_CPU_SHARE})")


if __name__ == "__main__":
    main()
