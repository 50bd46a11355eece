"""How soon the built-in engine's unasked verdict comes, and whether whole answers bear it out."""

import time

from specview.engine.live.source import EngineOptions
from specview.inspector.screens.start.menu import Setup
from specview.sessions.inputs.prompts import bundled_prompts
from specview.sessions.model.settings import NO_DRAFTER
from specview.sessions.speed.speedups import speedups
from tests.support.driver import Driver

TOKENS, TURNS = 64, 3


def decoding_seconds(driver, drafting, text):
    driver.source.configure(drafting)
    driver.wait_for(lambda: driver.session.drafting.label == drafting.label)
    rounds = driver.ask(text, TOKENS).rounds
    return sum((one.draft_seconds or 0) + (one.verify_seconds or 0) for one in rounds)


def main():
    setup, text, began = Setup("torch"), bundled_prompts()[0].text, time.monotonic()
    with Driver(EngineOptions("torch", setup.model, setup.drafting)) as driver:
        driver.source.time_decode_steps()
        first = driver.submit(text, TOKENS)
        driver.wait_for(lambda: speedups(driver.session))
        print(f"first verdict   {time.monotonic() - began:.0f} s after the start (goal: under 60)")
        driver.finish(first)
        turns = [
            [decoding_seconds(driver, one, text) for one in (NO_DRAFTER, setup.drafting)]
            for _ in range(TURNS)
        ]
        plain, drafted = map(sum, zip(*turns, strict=True))
        print(f"between rounds  {speedups(driver.session)[0].sentence}")
        print(f"whole answers   {plain / drafted:.2f}×, in {TURNS} turns with no drafter and with")


if __name__ == "__main__":
    main()
