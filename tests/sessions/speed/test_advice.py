import json
import re
from collections import defaultdict
from statistics import mean

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from specview.sessions.acceptance.catalogue import amd_sweeps
from specview.sessions.advice.advisor import advise
from specview.sessions.advice.model import MeasuredK, best_k, ks_to_launch, predict
from specview.sessions.errors import SpecviewError
from specview.sessions.inputs import events_of, load_file
from specview.sessions.model import events as ev
from specview.sessions.model.session import Session
from specview.sessions.model.settings import NO_DRAFTER, Drafting
from tests.support.made_up import made_up_run
from tests.support.vllm_files import bench_result, falling

BASELINE = bench_result(1000)


def true_speedup(k, fixed=1.1, chance=0.7):
    return (1 + sum(falling(chance, k))) / (fixed + 0.15 * k)


def result(k, fixed=1.1, chance=0.7, **changes):
    return bench_result(1000 * true_speedup(k, fixed, chance), falling(chance, k), **changes)


@pytest.fixture
def advice(tmp_path):
    def advice(*results):
        for number, text in enumerate(results):
            (tmp_path / f"{number}.json").write_text(text)
        names = [f"{number}.json" for number in range(len(results))]
        return advise((name, load_file(tmp_path / name).session) for name in names).as_json()

    return advice


def test_three_launches_lose_under_one_percent_on_amds_sweeps(advice):
    panels, losses = defaultdict(dict), []
    for row in amd_sweeps():
        panels[row.target, row.method, row.workload][row.k] = row
    for panel in panels.values():
        ends = [panel[k] for k in ks_to_launch(panel)]
        files = [bench_result(row.tok_s, row.per_position) for row in ends]
        by_k = advice(bench_result(ends[0].baseline_tok_s), *files)["by_k"]
        pick = max(panel, key=lambda k: by_k[k - 1]["speedup"])
        losses.append(1 - panel[pick].tok_s / max(row.tok_s for row in panel.values()))
    assert len(losses) == 40
    assert mean(losses) < 0.008


def test_a_linear_cost_is_recovered_at_every_k(advice):
    found = advice(result(9), BASELINE, result(2))
    assert [(row["k"], row["measured"]) for row in found["by_k"]] == [
        (k, k in (2, 9)) for k in range(1, 10)
    ]
    truth = [true_speedup(k) for k in range(1, 10)]
    assert [row["speedup"] for row in found["by_k"]] == pytest.approx(truth, rel=1e-3)
    assert found["best_k"] == 1 + truth.index(max(truth))


def test_rounds_without_a_draft_are_allowed_for(advice):
    def tokens_per_round(k):
        return 1 + 0.2 * sum(falling(0.9, k))

    def ngram(k):
        speed, tokens = 1000 * tokens_per_round(k) / (1 + 0.02 * k), 1e5 * tokens_per_round(k)
        return bench_result(speed, falling(0.9, k), method="ngram", duration=tokens / speed)

    row = advice(BASELINE, ngram(1), ngram(12))["by_k"][4]
    assert row["speedup"] == pytest.approx(tokens_per_round(5) / 1.1, rel=1e-3)
    assert row["accepted_length"] == pytest.approx(1 + sum(falling(0.9, 5)), rel=1e-3)


def test_the_order_and_grouping_of_results_do_not_matter(advice):
    apart = advice(BASELINE, result(1), result(7))
    assert advice(f"{result(7)}\n{BASELINE}", result(1)) == apart


def test_a_measured_k_overrules_the_prediction():
    points = [MeasuredK(k, true_speedup(k), tuple(falling(0.7, k))) for k in (1, 8)]
    pick = best_k(predict(points))
    points.append(MeasuredK(pick, 0.5, tuple(falling(0.7, pick))))
    assert best_k(predict(points)) != pick
    assert best_k(predict(points), among=[pick]) == 0


def test_a_drafter_that_never_pays_gets_k_zero(advice):
    assert advice(BASELINE, result(1, fixed=4), result(7, fixed=4))["best_k"] == 0


def test_one_run_alone_gives_no_speed_and_says_what_is_needed(advice):
    found = advice(result(6))
    assert (found["best_k"], found["k_by_acceptance"]) == (None, 3)
    assert [row["speedup"] for row in found["by_k"]] == [None] * 6
    assert "baseline" in found["notes"][0]


def test_one_k_and_a_baseline_call_the_other_rows_rough(advice):
    found = advice(BASELINE, result(6))
    assert [row["measured"] for row in found["by_k"]] == [False] * 5 + [True]
    assert "rough" in found["notes"][0]


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"model_id": "other"}, "model (other against org/target)"),
        ({"max_concurrency": 1}, "concurrency (1 against 16)"),
        ({"num_prompts": 9, "completed": 9}, "prompts (9 prompts against 200 prompts)"),
        ({"request_rate": 2.0}, "2 requests a second"),
    ],
)
def test_a_baseline_that_does_not_compare_is_not_used(advice, changes, named):
    found = advice(bench_result(1000, **changes), result(1), result(7))
    assert all(row["speedup"] is None for row in found["by_k"])
    assert found["best_k"] is None
    assert found["likely_k"] == advice(BASELINE, result(1), result(7))["best_k"]
    assert named in found["warnings"][0]


def test_each_concurrency_and_method_gets_its_own_advice(advice):
    busy = {"fixed": 4, "max_concurrency": 64, "method": "mtp"}
    found = advice(
        bench_result(1000, max_concurrency=64),
        *(result(k, **busy) for k in (1, 7)),
        BASELINE,
        *(result(k, method="mtp") for k in (1, 7)),
        *(result(k, chance=0.9, method="dflash") for k in (1, 7)),
    )
    curves = [(c["concurrency"], c["method"], c["best_k"]) for c in found["curves"]]
    assert curves == [(16, "dflash", 7), (16, "mtp", 3), (64, "mtp", 0)]
    assert (found["method"], found["warnings"]) == ("dflash", [])


def test_unnamed_results_of_different_drafters_are_noticed(advice):
    found = advice(BASELINE, result(1, chance=0.5), result(7, chance=0.9))
    assert "different drafters" in found["warnings"][0]


def test_repeats_give_an_interval_and_a_tie_is_called_noise(advice):
    files = [bench_result(speed, rates) for speed in (990, 1030) for rates in (None, [0.5])]
    found = advice(*files, bench_result(1100, [0.5]))
    low, high = found["by_k"][0]["interval"]
    assert low < 1 < high
    assert any("within noise" in note for note in found["notes"])


def test_baselines_alone_are_refused(advice):
    with pytest.raises(SpecviewError, match="no run with a drafter"):
        advice(BASELINE)


def inspected(ks, baseline):
    """A round takes a decode step of 10 ms, and 2.5 ms more for each drafted token."""
    t = 0.0
    for event in made_up_run(answers=4, tokens=1500, ks=ks):
        if isinstance(event, ev.Round) and event.seconds:
            event = replace(event, seconds=0.01 + 0.0025 * event.drafted)
            t += event.seconds
        elif isinstance(event, ev.SegmentStarted) and baseline and not event.drafting.k:
            event = replace(event, drafting=NO_DRAFTER)
        yield replace(event, t=t)


def test_an_inspect_run_gives_advice_that_is_never_called_measured():
    found = advise([("run", Session(inspected((0, 1, 8), baseline=True)))]).as_json()
    truth = [(1 + sum(falling(0.7, k))) / (1 + 0.25 * k) for k in range(1, 9)]
    assert [row["speedup"] for row in found["by_k"]] == pytest.approx(truth, rel=0.05)
    assert found["timing"] == "indicative"
    assert not any(row["measured"] for row in found["by_k"])


def test_k_zero_is_not_taken_for_a_baseline():
    found = advise([("run", Session(inspected((0, 1, 8), baseline=False)))]).as_json()
    assert not found["has_baseline"]
    assert found["best_k"] is None and found["likely_k"] in (2, 3)


def test_fair_runs_come_before_indicative_ones(tmp_path):
    (path := tmp_path / "bench").write_text(BASELINE + result(1) + result(7))
    files = [("run", Session(inspected((0, 1, 8), True))), ("bench", Session(events_of(path)))]
    found = json.loads(json.dumps(advise(files).as_json()))
    assert [curve["timing"] for curve in found["curves"]] == ["fair", "indicative"]


WARM = {"median_ttft_ms": 40, "p99_ttft_ms": 300}
COLD = {"median_ttft_ms": 40, "p99_ttft_ms": 9000}


def test_a_cold_run_is_judged_by_time_per_token(advice):
    plain = bench_result(1000, mean_tpot_ms=10, **WARM)
    found = advice(plain, bench_result(900, [0.6], mean_tpot_ms=8, **COLD))
    (row,) = found["by_k"]
    assert (found["best_k"], found["basis"], found["doubtful"]) == (1, "time per token", False)
    assert (row["speedup"], row["throughput_speedup"]) == pytest.approx((1.25, 0.9))
    assert "cold in 1.json at k=1 (9.0 s" in found["notes"][0]


def test_a_cold_run_gives_way_to_its_warm_repeat_or_else_is_doubted(advice):
    cold, warm = bench_result(900, [0.6], **COLD), bench_result(1200, [0.6], **WARM)
    for files in ((cold, warm), (cold + warm,)):
        found = advice(BASELINE, *files)
        assert found["by_k"][0]["speedup"] == pytest.approx(1.2) and not found["doubtful"]
    assert advice(BASELINE, cold)["doubtful"]


def test_the_wait_for_the_first_long_prefills_is_no_cold_start(advice):
    slow = {"median_ttft_ms": 400, "p99_ttft_ms": 6000}
    found = advice(bench_result(1000, **slow), result(1, **slow), result(7, **slow))
    assert "cold" not in " ".join(found["notes"])


@pytest.mark.parametrize(
    ("results", "words"),
    [
        ((BASELINE, result(1, fixed=2), result(4)), "A round at k=1 costs 1.26 times"),
        ((result(1, fixed=2), result(4)), "A round at k=1 costs 1.26 times"),
        ((bench_result(700), result(1), result(4)), "costs 0.88 decode steps"),
        ((bench_result(600), result(1), result(4)), "k=1 seems faster than its accepted tokens"),
        (
            (bench_result(1000, total_output_tokens=60000), result(1, total_output_tokens=48000)),
            "240 tokens in 1.json at k=1 and 300 in 0.json",
        ),
    ],
)
def test_timings_that_cannot_all_be_right_are_doubted(advice, results, words):
    found = advice(*results)
    assert found["doubtful"] and words in found["notes"][0]
    assert "larger one" not in " ".join(found["notes"])


def test_a_queue_gets_both_speeds(advice):
    queued = {"median_ttft_ms": 20000, "max_concurrency": None}
    plain = bench_result(1000, mean_tpot_ms=20, **queued)
    found = advice(plain, bench_result(800, [0.8], mean_tpot_ms=12.5, **queued))
    assert (found["best_k"], found["basis"]) == (0, "throughput")
    assert re.search("throughput is 0.80×.*answer is 1.60×.*queue", found["notes"][0])


def test_runs_that_keep_up_with_their_arrivals_are_judged_by_time_per_token(advice):
    paced = {"request_rate": 3.5, **WARM}
    plain = bench_result(1000, mean_tpot_ms=12, **paced)
    found = advice(plain, bench_result(999, [0.8], mean_tpot_ms=8, **paced))
    assert (found["best_k"], found["by_k"][0]["speedup"]) == (1, pytest.approx(1.5))


@pytest.mark.parametrize(
    ("sent", "changes", "compares"),
    [
        (200, {"completed": 199, "total_input_tokens": 170_000}, True),  # the longest failed
        (200, {"completed": 199, "num_prompts": None, "total_input_tokens": 199_000}, True),
        (20, {"completed": 19, "total_input_tokens": 19_000}, True),
        (200, {"total_input_tokens": 170_000}, False),
        (200, {"completed": 199, "total_input_tokens": 50_000}, False),
        (200, {"total_output_tokens": 3200}, False),
    ],
)
def test_one_failed_request_is_the_same_workload(advice, sent, changes, compares):
    same = {"num_prompts": sent, "completed": sent, "total_input_tokens": 1000 * sent}
    same["total_output_tokens"] = 300 * sent
    plain, drafting = bench_result(1000, **same), result(3, **same | changes)
    for files in ((plain, drafting), (drafting, plain), (plain + drafting,)):
        assert advice(*files)["has_baseline"] == compares


def timed(k, speed, flags=(), env=None, vllm="0.35.0", **point):
    drafting = Drafting("eagle3", "d", k) if k else NO_DRAFTER
    own = ("--speculative-config", f'{{"k": {k}}}', "--uds", f"/{k}/socket")
    command = (f"/{k}/vllm", "serve", "m", *own, *flags)
    rounds, counts = 1000 * bool(k), (700,) * k
    return Session(
        [
            ev.LaunchStarted(0, 1, "vllm", "m", "measure", drafting, command, env or {}),
            ev.LaunchReady(0, 1, versions={"vllm": vllm}),
            ev.SegmentStarted(0, 1, 1, drafting, **point),
            ev.Trial(0, 1, 9000, 9000 / speed, 0, None, "w", rounds, k * rounds, 700 * k, counts),
        ]
    )


@pytest.mark.parametrize(
    ("other", "named"),
    [
        ({"env": {"VLLM_ROCM_USE_AITER": "1"}}, "VLLM_ROCM_USE_AITER (1 against not set)"),
        ({"flags": ("--enforce-eager",)}, "flags (--enforce-eager against not set)"),
        ({"vllm": "0.27.1"}, "vllm version (0.27.1 against 0.35.0)"),
        ({"variant": "aiter"}, "variant (aiter against not set)"),
        ({"context": 8000}, "context (8000 against not set)"),
        ({"request_rate": 4.0}, "request rate (4.0 against not set)"),
    ],
)
def test_baselines_of_other_variables_flags_or_builds_are_not_pooled(other, named):
    files = [("plain", timed(0, 100)), ("drafter", timed(1, 150)), ("odd", timed(0, 300, **other))]
    found = advise(files).as_json()
    assert found["by_k"][0]["speedup"] == pytest.approx(1.5)
    assert named in found["warnings"][0]


def test_the_order_and_spelling_of_flags_make_no_other_build():
    plain = timed(0, 100, ("--max_model_len=99", "--seed", "-1"))
    drafting = timed(1, 150, ("--seed", "-1", "--max-model-len", "99"))
    assert advise([("a", plain), ("b", drafting)]).as_json()["has_baseline"]


def test_variants_rank_by_absolute_speed():
    speeds = {"a": (100, 160), "b": (200, 220)}
    files = [(f"{v}{k}", timed(k, speeds[v][k], variant=v)) for v in speeds for k in (0, 1)]
    assert [curve["variant"] for curve in advise(files).as_json()["curves"]] == ["b", "a"]


@settings(max_examples=60)
@given(
    st.dictionaries(st.integers(0, 6), st.floats(300, 3000), min_size=2, max_size=4),
    st.floats(0.05, 0.95),
    st.lists(st.sampled_from([WARM, COLD]), min_size=4, max_size=4),
    st.booleans(),
)
def test_the_advice_agrees_with_itself(tmp_path_factory, speeds, chance, waits, has_tpot):
    results = [
        bench_result(speed, falling(chance, k) or None, mean_tpot_ms=has_tpot * 1e4 / speed, **wait)
        for (k, speed), wait in zip(speeds.items(), waits, strict=False)
    ]
    (path := tmp_path_factory.getbasetemp() / "agrees.json").write_text("".join(results))
    found = advise([("runs", load_file(path).session)]).as_json()
    notes, best = " ".join(found["notes"]), found["best_k"]
    speedups = {0: 1.0} | {row["k"]: row["speedup"] or 0 for row in found["by_k"]}
    [decision] = found["decisions"]
    assert (best is None) == (decision["verdict"] == "undecided")
    if best is not None and not found["doubtful"]:
        assert speedups[best] >= max(speedups[k] for k in speeds)
    if "larger one may" in notes:
        assert not found["doubtful"] and chance ** max(speeds) >= 0.099
        assert best in (None, 0, max(speeds))
    assert ("is a prediction" in notes) == (best is not None and best not in speeds)
