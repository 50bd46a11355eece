"""The bundled drafters against the built-in engine with no drafter, and their memory.

The settings take turns on each prompt, none of which the drafters were trained on. Time runs from
the request to its last token, prefill included. As in a sweep, no probabilities are recorded.
"""

import argparse
import sys
import time
from collections import Counter
from pathlib import Path

from msgspec.structs import replace

from benchmarks.builtin_memory import watching_memory
from specview.engine.drafters import bundled
from specview.engine.live.source import EngineOptions
from specview.sessions.model.settings import NO_DRAFTER
from tests.support.driver import Driver

GOAL, GOAL_GB = 1.2, 2.0
HELD_OUT = Path(__file__).parents[1] / "scripts/drafters/held_out.txt"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--every", type=int, default=6, help="take every n-th held-out prompt")
    parser.add_argument("--tokens", type=int, default=96)
    args = parser.parse_args()
    prompts = HELD_OUT.read_text().splitlines()[:: args.every]
    eagle3, *others = bundled.DRAFTINGS.values()
    draftings = [NO_DRAFTER, *(replace(eagle3, k=k) for k in (1, 2, 3)), *others]
    options = EngineOptions("torch", bundled.TARGET, eagle3, dtype="float32", probabilities=False)
    seconds, tokens, rounds, same = Counter(), Counter(), Counter(), True

    with watching_memory() as readings, Driver(options) as driver:
        driver.ask("Warm up.", 8)
        for turn, prompt in enumerate(prompts):
            texts = set()
            for drafting in draftings[:: -1 if turn % 2 else 1]:
                driver.source.configure(drafting)
                start = time.perf_counter()
                answer = driver.ask(prompt, args.tokens)
                seconds[drafting.label] += time.perf_counter() - start
                tokens[drafting.label] += answer.tokens
                rounds[drafting.label] += len(answer.rounds)
                texts.add(answer.text)
            same &= len(texts) == 1

    speeds = {label: tokens[label] / seconds[label] for label in tokens}
    ratios = {label: speed / speeds[NO_DRAFTER.label] for label, speed in speeds.items()}
    print(f"{len(prompts)} prompts, up to {args.tokens} tokens each")
    print(f"{'':14}{'tokens a round':>15}{'tokens a second':>17}{'ratio':>7}")
    for label, speed in speeds.items():
        print(f"{label:14}{tokens[label] / rounds[label]:15.2f}{speed:17.1f}{ratios[label]:7.2f}")
    best = max(ratios[drafting.label] for drafting in draftings if drafting.method == "eagle3")
    print(f"\nEAGLE-3 at its best k    {best:.2f}     (goal {GOAL})")
    print(f"peak memory, all four    {max(readings):.2f} GB  (goal: under {GOAL_GB:g})")
    print(f"the same text from all   {'yes' if same else 'NO'}")
    return 0 if same and best >= GOAL and max(readings) < GOAL_GB else 1


if __name__ == "__main__":
    sys.exit(main())
