"""The built-in engine against transformers' `generate`, and against itself with no drafter.

Both sides have the default pair, float32, the same k and n-gram lengths, and take turns on each
prompt. Time runs from the request to its last token, prefill included. specview's side is the whole
source, recording every round with its probabilities and alternatives to a file.
"""

import argparse
import os
import sys
import tempfile
import time
from collections import Counter
from functools import partial
from pathlib import Path

import psutil
import torch
import transformers

from specview.engine.builtin.defaults import DEFAULT_DRAFTER, DEFAULT_TARGET
from specview.engine.live.source import EngineOptions
from specview.sessions.inputs.prompts import bundled_prompts
from specview.sessions.model.settings import NO_DRAFTER, Drafting
from specview.sessions.store.writer import Recorder
from tests.support.driver import Driver

GOAL = 1.2
BUSY_PERCENT = 15
LONGEST_NGRAM = 3  # the shortest is 1: transformers has no other
CATEGORIES = ("code editing", "arithmetic", "prose")


class Reference:
    def __init__(self, k: int) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        load = partial(transformers.AutoModelForCausalLM.from_pretrained, dtype=torch.float32)
        self._target, drafter = load(DEFAULT_TARGET), load(DEFAULT_DRAFTER)
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(DEFAULT_TARGET)
        drafter.generation_config.num_assistant_tokens = k
        drafter.generation_config.num_assistant_tokens_schedule = "constant"
        drafter.generation_config.assistant_confidence_threshold = 0.0
        self._settings = {
            "none": {},
            "draft_model": {"assistant_model": drafter},
            "ngram": {"prompt_lookup_num_tokens": k, "max_matching_ngram_size": LONGEST_NGRAM},
        }

    def answer(self, drafting: Drafting, text: str, tokens: int) -> list[int]:
        inputs = self._tokenizer.apply_chat_template(
            [{"role": "user", "content": text}],
            add_generation_prompt=True,
            return_dict=True,
            return_tensors="pt",
        )
        output = self._target.generate(
            **inputs, max_new_tokens=tokens, do_sample=False, **self._settings[drafting.method]
        )
        return output[0, inputs["input_ids"].shape[1] :].tolist()


def our_answer(driver: Driver, drafting: Drafting, text: str, tokens: int) -> list[int]:
    driver.source.configure(drafting)
    return driver.ask(text, tokens).token_ids


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", type=int, default=4)
    parser.add_argument("--tokens", type=int, default=40)
    args = parser.parse_args()
    if psutil.cpu_percent(1) > BUSY_PERCENT:
        # On shared cores generate's threads would crawl, and flatter the ratio.
        print("The machine is busy: both sides get one thread.")
        os.environ["OMP_NUM_THREADS"] = "1"
        torch.set_num_threads(1)
    lengths = {"prompt_lookup_min": 1, "prompt_lookup_max": LONGEST_NGRAM}
    draftings = (
        NO_DRAFTER,
        Drafting("draft_model", DEFAULT_DRAFTER, args.k),
        Drafting("ngram", None, args.k, lengths),
    )
    prompts = {c: next(p.text for p in bundled_prompts() if p.category == c) for c in CATEGORIES}
    options = EngineOptions("torch", DEFAULT_TARGET, draftings[1], dtype="float32")
    tokens, seconds, same = Counter(), Counter(), True

    with (
        tempfile.TemporaryDirectory() as folder,
        Driver(options, Recorder.create(Path(folder, "run.jsonl"))) as driver,
    ):
        driver.wait_until_ready()
        if not driver.session.launch.ready.devices[0].startswith("CPU"):
            sys.exit("This compares CPUs. Hide the GPU, as with CUDA_VISIBLE_DEVICES=''.")
        sides = {"specview": partial(our_answer, driver), "generate": Reference(args.k).answer}
        for answer in sides.values():
            answer(draftings[1], "Warm up.", 6)
        for category, text in prompts.items():
            for drafting in draftings:
                answers = []
                for side, answer in sides.items():
                    start = time.perf_counter()
                    answers.append(answer(drafting, text, args.tokens))
                    took = time.perf_counter() - start
                    for key in ((side, drafting.method, category), (side, drafting.method, "all")):
                        tokens[key] += len(answers[-1])
                        seconds[key] += took
                same &= answers[0][: args.tokens] == answers[1][: args.tokens]

    speed = {key: tokens[key] / seconds[key] for key in tokens}
    print(f"Tokens per second, k={args.k}, {args.tokens} tokens a prompt")
    print(f"{'':14}{'specview':>9}{'generate':>10}{'ratio':>7}")
    met = same
    for method in (drafting.method for drafting in draftings):
        ours, theirs = (speed[side, method, "all"] for side in sides)
        goal = "" if method == "none" else f"  (goal {GOAL})"
        met &= method == "none" or ours / theirs >= GOAL
        print(f"{method:14}{ours:9.1f}{theirs:10.1f}{ours / theirs:7.2f}{goal}")
    print(f"\nAgainst specview with no drafter\n{'':14}{'draft_model':>12}{'ngram':>7}")
    for category in (*CATEGORIES, "all"):
        none, model, ngram = (speed["specview", d.method, category] for d in draftings)
        print(f"{category:14}{model / none:12.2f}{ngram / none:7.2f}")
    print(f"\nThe same tokens on both sides: {'yes' if same else 'NO'}")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
