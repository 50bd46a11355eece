"""On any sweep or set of benchmark results, every command and the app give the same verdict."""

import contextlib
import io
import json
import random

import pytest

from specview.engine.live.feed import Feed
from specview.inspector.cli.main import main
from specview.inspector.screens.watching.facts import ScreenFacts
from specview.inspector.terminal.sweep.data import outcome_json
from specview.sessions import load
from specview.sessions.speed.latency import Limit
from specview.sessions.speed.pooling import measurements
from tests.engine.sweep.scripted import Script, plan_of
from tests.support.made_up import record
from tests.support.vllm_files import bench_result, falling

SWEEPS, BENCHMARKS = 16, 24
HEADLINES = {
    "speculate": ("Winner", "Best so far"),
    "do_not_speculate": ("Do not speculate",),
    "undecided": ("Undecided", "No setting meets the SLO"),
}


def run(*arguments):
    with contextlib.redirect_stdout(io.StringIO()) as out:
        status = main([str(argument) for argument in arguments])
    return status, json.loads(out.getvalue()) if "--json" in arguments else out.getvalue()


def seeded_sweep(seed, path):
    """Gives what `sweep --json` prints, and saves the recording at `path`."""
    rng = random.Random(seed)
    ks = sorted(rng.sample(range(1, 5), rng.randint(1, 3)))
    usual = rng.choice([0.6, 1.05, 1.1, 1.25, 1.5, 2.2])  # the first is too cheap to be true
    costs = {k: usual * rng.uniform(0.95, 1.1) for k in ks}
    fault = rng.choice([None, None, "dies", "refuses", "refuses prose"])
    script = Script(lambda k, concurrency: costs[k], {rng.choice(ks): fault})
    plan = plan_of(
        ks,
        max_tokens=12,
        repeats=rng.choice([1, 2, 3]),
        relaunches=rng.random() < 0.4,
        contexts=rng.choice([(), (), (20, 40)]),
        slo=rng.choice([(), (), (Limit("gap", 50, 0.0115),)]),
    )
    feed = Feed()
    sweep = script.run(plan, feed)
    record(path, feed.drain())
    return json.loads(json.dumps(outcome_json(plan, sweep.outcome, sweep.session, path)))


def seeded_benchmarks(seed, path):
    rng = random.Random(seed)
    gain, paced = rng.choice([0.6, 1.0, 1.1, 1.4, 4.0]), rng.random() < 0.3
    results = []
    for k in [0, *rng.sample(range(1, 6), rng.randint(1, 3))]:
        for _ in range(rng.choice([1, 3])):
            speedup = (gain if k else 1) * rng.uniform(0.97, 1.03)
            facts = {
                "mean_tpot_ms": 10 / speedup,
                "median_ttft_ms": 40,
                "p99_ttft_ms": 9000 if rng.random() < 0.1 else 300,
                "request_rate": 3.5 if paced else "inf",
            }
            rates = falling(0.8, k) or None
            results.append(bench_result(1000 * (1 if paced else speedup), rates, **facts))
    path.write_text("\n".join(results))


def name_of(entry):
    return entry["k"], entry["concurrency"], entry["request_rate"], entry["context"]


def check_every_reader(path):
    """Gives the report, once all the others agree with it."""
    _, report = run("report", path, "--json")
    check_exports(path, report)
    check_advice(path, report)
    check_the_app(path, report)
    check_compare_and_the_gate(path, report)
    for decision in report["decisions"]:
        rivals = [each for each in report["speedups"] if name_of(each)[1:] == name_of(decision)[1:]]
        if decision["verdict"] == "speculate":
            [chosen] = [each for each in rivals if each["k"] == decision["k"]]
            assert not chosen["unfit"] and chosen["speedup"] == decision["speedup"]
            assert chosen["interval"] == decision["interval"]
        else:
            assert not any(each["verdict"] == "faster" and not each["unfit"] for each in rivals)
    return report


def check_exports(path, report):
    for suffix in ("json", "md", "html"):
        assert run("export", path, "-o", path.with_name(f"export.{suffix}"))[0] == 0
    assert json.loads(path.with_name("export.json").read_text())["decisions"] == report["decisions"]
    verdicts = {decision["verdict"] for decision in report["decisions"]}
    pages = [path.with_name(f"export.{suffix}").read_text() for suffix in ("md", "html")]
    for text in (*pages, run("report", path)[1]):
        told = {verdict for verdict, heads in HEADLINES.items() if any(h in text for h in heads)}
        assert told == verdicts


def check_advice(path, report):
    if not any(setting["k"] for setting in report["settings"]):
        return  # no drafter ever ran, so there is no k to choose
    _, advice = run("advise", path, "--json")
    assert advice["decisions"] == report["decisions"]
    decisions = {name_of(decision)[1:]: decision for decision in report["decisions"]}
    for curve in advice["curves"]:
        decision, best_k = decisions[name_of(curve | {"k": 0})[1:]], curve["best_k"]
        is_prediction = best_k and not curve["by_k"][best_k - 1]["measured"]
        assert best_k == decision["k"] or (is_prediction and decision["verdict"] == "speculate")


def check_the_app(path, report):
    facts = ScreenFacts()
    facts.judge(load(path).session)
    reported = {name_of(each): (each["speedup"], each["verdict"]) for each in report["speedups"]}
    shown = {
        name_of(each.setting.as_json()): (each.value, each.verdict) for each in facts._speedups
    }
    assert shown.items() <= reported.items()
    chosen = {name_of(each) for each in report["decisions"] if each["verdict"] == "speculate"}
    assert chosen <= shown.keys()


def check_compare_and_the_gate(path, report):
    timed = measurements(load(path).session)
    segments = {name_of(measured.setting.as_json()): measured.segments for measured in timed}
    reported = {name_of(each): each for each in report["speedups"]}
    for name, numbers in segments.items():
        plain = segments.get((0, *name[1:]))
        if not (name[0] and plain):
            continue
        picked = ",".join(map(str, plain + numbers))
        _, compared = run("compare", f"{path}:{picked}", "--json")
        ratio = compared["differences"][-1]["speed_ratio"]
        if name not in reported:
            assert ratio is None
        else:
            assert ratio["value"] == pytest.approx(reported[name]["speedup"])
            assert ratio["interval"] in (reported[name]["interval"], None)
            assert ratio["beyond_noise"] in (reported[name]["verdict"] != "within_noise", None)
    _, gate = run("compare", path, path, "--fail-on", "speed=5%", "--json")
    if any("died" in each["unfit"] for each in report["speedups"]):
        assert gate["result"] == "undecided"
    speeds = {name_of(check): check["new"] for check in gate["checks"]}
    for name, found in reported.items():
        if name in speeds and not found["unfit"] and path.suffix == ".jsonl":
            assert speeds[name] / speeds[(0, *name[1:])] == pytest.approx(found["speedup"])
    assert gate["result"] != "regressed"


@pytest.mark.parametrize("seed", range(SWEEPS))
def test_all_agree_on_a_seeded_sweep(tmp_path, seed):
    swept = seeded_sweep(seed, tmp_path / "sweep.jsonl")
    report = check_every_reader(tmp_path / "sweep.jsonl")
    assert swept["decisions"] == report["decisions"]
    speculates = {"speculate": True, "do_not_speculate": False, "undecided": None}
    verdicts = {name_of(each)[1:]: each["verdict"] for each in report["decisions"]}
    for winner in swept["winners"]:
        assert winner["speculate"] is speculates[verdicts[name_of(winner)[1:]]]


@pytest.mark.parametrize("seed", range(BENCHMARKS))
def test_all_agree_on_seeded_benchmark_results(tmp_path, seed):
    seeded_benchmarks(seed, tmp_path / "results.json")
    check_every_reader(tmp_path / "results.json")
