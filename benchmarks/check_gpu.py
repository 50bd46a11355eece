"""On your own vLLM and card: do specview's counts equal vLLM's, and what does the probe cost?

    python -m benchmarks.check_gpu [MODEL] [OPTIONS of `specview run`] [-- VLLM_ARGS...]

Runs check_device first, which needs torch alone, and prints blocks to paste in an issue. With no
model it takes SmolLM2 360M and its 135M drafter, whose steps are so short that the probe's share is
larger than with a model that you would serve. It also holds every --method in one launch, as
--resident and --race do, and compares their counts with a fresh launch of each.
"""

import argparse
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import msgspec

from specview.engine.builtin.defaults import DEFAULT_TARGET
from specview.engine.drafters import bundled
from specview.engine.vllm.command import deploy_command
from specview.engine.vllm.installation import find_vllm
from specview.engine.vllm.residents import refusals, residents_for
from specview.inspector.cli.commands.options import add_shared_arguments
from specview.inspector.cli.commands.plan import plan_from
from specview.inspector.cli.explicit_options import parse_launch
from specview.inspector.terminal.streams import tell
from specview.sessions.errors import SpecviewError
from specview.sessions.model.settings import NO_DRAFTER, Drafting, Sampling
from tests.engine.vllm.resident_counts import (
    answers_of,
    equal_rounds,
    fresh_options,
    put_in_use,
    raced_answers,
)
from tests.engine.vllm.truth import after_rounds, client_for, settled_totals
from tests.support.driver import Driver

GOAL = 0.01
RESIDENT_PROMPTS = 8
EQUAL_SHARE = 0.9  # of rounds: in 16 bits, another batch shape turns near-ties
NO_GPU = 77  # from check_device, which is not imported since it loads torch
PROMPT = "Write a long story about a lighthouse keeper, number {}."
LAUNCHES = {
    "no probe": {"kind": "measure"},
    "probe": {"probabilities": False},
    "probe with probabilities": {},
}
BUNDLED_RESIDENTS = (
    *(Drafting(method, bundled.NAME, 3) for method in ("eagle3", "dflash", "dspark")),
    Drafting("ngram", None, 3),
)


def ready(driver):
    session = driver.session
    driver.wait_for(lambda: session.launch and (session.launch.ready or errors(driver)), 86_400)
    for error in errors(driver):
        raise SpecviewError(error.message, error.next_step, error.detail)
    return session.launch.ready


def errors(driver):
    return [notice for notice in driver.session.notices if notice.level == "error"]


def cases(driver, tokens):
    """Runs each in turn, then yields its name."""
    source, drafting = driver.source, driver.options.drafting
    driver.ask(PROMPT.format(0), tokens)
    yield "one greedy answer"
    batch = [driver.submit(PROMPT.format(n), tokens) for n in range(driver.options.concurrency)]
    for number in batch:
        driver.finish(number)
    yield f"{len(batch)} at once"
    driver.ask(PROMPT.format(0), tokens, Sampling(temperature=0.8, seed=1))
    yield "temperature 0.8"
    with after_rounds(driver, {2: source.cancel}):
        driver.ask(PROMPT.format(0), 4 * tokens)
    yield "a cancelled answer"
    if driver.session.launch.capabilities.live_k:
        with after_rounds(
            driver, {2: lambda: source.configure(msgspec.structs.replace(drafting, k=1))}
        ):
            driver.ask(PROMPT.format(0), tokens)
        yield "k lowered in mid-answer"


def check_counts(options, tokens):
    """Returns the lines of the report, and whether all was well."""
    with Driver(options) as driver:
        launch, well = ready(driver), True
        facts = {**launch.versions, **launch.details, "devices": ", ".join(launch.devices)}
        lines = [f"{name}: {value}" for name, value in facts.items()]
        for case in cases(driver, tokens):
            ours, theirs = settled_totals(driver)
            equal = ours == theirs and theirs["rounds"] > 0
            verdict = "equal" if equal else f"DIFFERENT: ours {dict(ours)}, vLLM's {dict(theirs)}"
            lines.append(f"counts after {case}: {verdict} ({theirs['rounds']} rounds)")
            well &= equal
    session = driver.session
    drafts = [r for request in session.requests.values() for r in request.rounds if r.drafted]
    whole = sum(
        len(round_.draft_ids) == len(round_.target_probs) == round_.drafted for round_ in drafts
    )
    lines.append(f"drafts with all their tokens and probabilities: {whole} of {len(drafts)}")
    lines.append(f"dropped: {session.dropped}")
    for notice in session.notices:
        lines.append(f"{notice.level}: {notice.message} {notice.detail[-300:]}".rstrip())
    return lines, well and whole == len(drafts) and not session.dropped and not errors(driver)


def check_residents(options, choices, tokens):
    """Compares each drafter, resident and raced, with a fresh launch. Returns as check_counts."""
    prompts = [PROMPT.format(number) for number in range(RESIDENT_PROMPTS)]
    options = replace(options, drafting=NO_DRAFTER, max_k=None, residents=choices, race=True)
    residents = residents_for(options)
    if residents is None:
        return ["residents: not run, since there is no drafter"], True
    if refused := [problem for problem in refusals(options, residents) if problem.certain]:
        return [f"residents: not run. {problem.message}" for problem in refused], True
    with Driver(options) as driver:
        ready(driver)
        if not driver.session.launch.ready.details.get("residents"):
            return [f"residents: FAILED. {driver.story()}"], False
        raced = raced_answers(driver, prompts, tokens)
        in_use = {}
        for drafting in residents.drafters:
            put_in_use(driver, drafting)
            in_use[drafting] = answers_of(driver, prompts, tokens)
    lines, well = [], not errors(driver)
    for drafting, raced_ones in zip(residents.drafters, raced.values(), strict=True):
        with Driver(fresh_options(options, drafting)) as driver:
            ready(driver)
            fresh = answers_of(driver, prompts, tokens)
        for how, answers in (("resident", in_use[drafting]), ("raced", raced_ones)):
            equal, compared = equal_rounds(answers, fresh)
            passes = compared > 0 and equal >= EQUAL_SHARE * compared
            well &= passes
            verdict = "as a fresh launch" if passes else "DIFFERENT from a fresh launch"
            lines.append(f"{drafting.label}, {how}: {verdict} ({equal} of {compared} rounds equal)")
    return lines, well


def throughput(options, tokens, repeats):
    """The same outside client drives every launch. The first pass is a warm-up."""
    with Driver(options) as driver:
        ready(driver)
        with client_for(driver) as client, ThreadPoolExecutor(options.concurrency) as pool:

            def ask(number):
                body = {"prompt": PROMPT.format(number), "max_tokens": tokens, "temperature": 0}
                reply = client.post("/v1/completions", json=body | {"ignore_eos": True})
                return reply.raise_for_status().json()["usage"]["completion_tokens"]

            rates = []
            for _ in range(1 + repeats):
                started = time.perf_counter()
                made = sum(pool.map(ask, range(options.concurrency)))
                rates.append(made / (time.perf_counter() - started))
                driver.fold()
    return statistics.median(rates[1:])


def check_overhead(options, tokens, launches, repeats):
    rates = {name: [] for name in LAUNCHES}
    for _ in range(launches):  # interleaved, since two starts of the same server differ
        for name, changes in LAUNCHES.items():
            print(f"Timing: {name}", file=sys.stderr)
            rates[name].append(throughput(replace(options, **changes), tokens, repeats))
    baseline = statistics.mean(rates["no probe"])
    spread = max((max(each) - min(each)) / baseline for each in rates.values())
    noise = f"launches differ by up to {spread:.1%}" if launches > 1 else "one launch each"
    yield f"throughput, {options.concurrency} requests of {tokens} tokens ({noise}):"
    for name, each in rates.items():
        rate = statistics.mean(each)
        cost = "" if name == "no probe" else f", costs {1 - rate / baseline:.1%}"
        goal = f" (goal: under {GOAL:.0%})" if name == "probe" else ""
        yield f"  {name}: {rate:.1f} tokens/s{cost}{goal}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    add_shared_arguments(parser)
    parser.add_argument("--launches", type=int, default=2, help="of each kind; 0: no timing")
    parser.add_argument("--repeats", type=int, default=5, help="timed passes in each launch")
    parser.add_argument("--no-sync-check", action="store_true", help="no VLLM_GPU_SYNC_CHECK")
    parser.set_defaults(concurrency=64, max_tokens=256)
    args = parse_launch(parser, sys.argv[1:])
    # In a process of its own, so that the card's memory is free again for vLLM.
    device_status = subprocess.call([sys.executable, "-m", "benchmarks.check_device"])
    try:
        args.engine, args.vllm = "vllm", find_vllm(args.vllm)
    except SpecviewError as error:
        if args.vllm:
            raise
        print(f"Not run: the counts and the probe's cost. {error.message}")
        return 1 if device_status else 0
    plan = plan_from(args)
    options = replace(plan.options, max_k=plan.options.drafting.k)
    # With this, vLLM raises wherever its decode loop waits for the device.
    strict = {} if args.no_sync_check else {"VLLM_GPU_SYNC_CHECK": "error"}
    print("Checking counts", file=sys.stderr)
    lines, well = check_counts(replace(options, env=options.env | strict), args.max_tokens)
    print("Checking resident drafters", file=sys.stderr)
    together = replace(options, env=options.env | strict)
    choices = tuple(choice for choice in plan.choices if choice.method != "none")
    if not args.model and options.model in (DEFAULT_TARGET, bundled.TARGET):
        together, choices = replace(together, model=bundled.TARGET), BUNDLED_RESIDENTS
    resident_lines, residents_well = check_residents(together, choices, args.max_tokens)
    lines += resident_lines
    well &= residents_well
    if args.launches > 0:
        lines += check_overhead(options, args.max_tokens, args.launches, max(args.repeats, 1))
    verdict = f"specview check-gpu: counts {'PASS' if well else 'FAIL'}"
    sync = f"sync check: {'on' if strict else 'off'}"
    print("```", verdict, deploy_command(options), sync, *lines, "```", sep="\n")
    return 0 if well and device_status in (0, NO_GPU) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except SpecviewError as error:
        tell(error)
        sys.exit(error.exit_status)
