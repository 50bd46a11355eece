import gzip
import json
from pathlib import Path

import pytest
from msgspec.structs import replace

from specview.inspector.cli.main import main
from specview.sessions.acceptance.intervals import student_t
from specview.sessions.model import events as ev
from specview.sessions.model.settings import Drafting, Message, Prompt, Sampling
from specview.sessions.store.redact import without_text
from tests.support.gating import CI_RECIPE, gate_of, share_of_results, swept, swept_for_ci
from tests.support.made_up import made_up_run, record

LENGTH, SPEED = {"length": 0.05}, {"speed": 0.05}
CASES = Path(__file__).with_name("cases")
STORED_SWEEP = Path(__file__).parents[2] / "released" / "fixtures" / "sweep.jsonl.gz"


@pytest.fixture
def compare(tmp_path, capsys):
    def compare(old, new, *options):
        files = [
            one if isinstance(one, Path) else record(tmp_path / name, one)
            for name, one in (("old", old), ("new", new))
        ]
        return main(["compare", *map(str, files), *options]), *capsys.readouterr()

    return compare


def verdicts(gate):
    return {(check.pair.old.label, check.figure): check.verdict for check in gate.checks}


def test_the_recipe_for_ci_passes_the_same_drafter_and_fails_a_worse_or_slower_one():
    """benchmarks/gate.py measures how often."""
    assert share_of_results(CI_RECIPE, 2)["passed"] == 1
    assert share_of_results(CI_RECIPE, 1, chance=0.65)["regressed"] == 1
    assert share_of_results(CI_RECIPE, 1, slowdown=1.3)["regressed"] == 1


def test_a_sweep_with_only_totals_pairs_its_prompts_by_their_streams():
    recipe = CI_RECIPE._replace(prompts=12, launches=1)
    gate = gate_of(swept_for_ci(recipe, 0), swept_for_ci(recipe, 0), LENGTH)
    assert [check.interval for check in gate.checks] == [(0, 0), (0, 0)]


def test_a_fall_over_prompts_that_pair_up_is_a_regression_to_compare_too(compare):
    files = CASES / "fall-old.jsonl.gz", CASES / "fall-new.jsonl.gz"
    assert compare(*files, "--fail-on", "length=5%")[0] == 3
    data = json.loads(compare(*files, "--json")[1])
    for [difference] in (data["differences"], data["like_settings"]):
        assert difference["mean_accepted_length"]["interval"][1] < 0
    assert "▼ -0.30" in compare(*files)[1]


def test_a_sweep_that_was_killed_is_undecided_in_either_file(compare):
    whole, cut = CASES / "cut-old.jsonl.gz", CASES / "cut-new.jsonl.gz"
    for files in ((whole, cut), (cut, whole)):
        status, out, errors = compare(*files, "--fail-on", "length=5%")
        assert status == 1 and "unfinished sweep" in out and f"--resume {cut}" in errors
        assert json.loads(compare(*files, "--json")[1])["warnings"][0]["code"] == "unfinished"


@pytest.mark.parametrize("seed", range(4))
def test_compare_and_the_gate_give_the_same_changes_and_intervals(compare, tmp_path, seed):
    recipe = CI_RECIPE._replace(prompts=8, launches=1 + seed % 2)
    old, new = swept_for_ci(recipe, seed), swept_for_ci(recipe, seed + 9, chance=0.7)
    files = record(tmp_path / "old", old), record(tmp_path / "new", new)
    data = json.loads(compare(*files, "--json")[1])
    segments = {side["side"]: side["segment"] for side in data["sides"]}
    shown = {tuple(map(segments.get, found["sides"])): found for found in data["like_settings"]}
    for limits in ("length=0%", "speed=0%,length=0%"):
        checks = json.loads(compare(*files, "--json", "--fail-on", limits)[1])["checks"]
        assert len(checks) >= 2
        for check in checks:
            found = shown[tuple(check["new_segments"])]
            if check["figure"] == "speed":
                ends = [end - 1 for end in found["speed_ratio"]["interval"]]
            else:
                ends = [end / check["old"] for end in found["mean_accepted_length"]["interval"]]
            assert ends == pytest.approx(check["interval"])


def served(temperatures, accepted, seed=0):
    """A plain run whose clients sent the prompts of `swept`, at each temperature in turn."""
    drafting = Drafting("eagle3", "d", 3)
    yield ev.LaunchStarted(0, 1, "vllm", "m", "inspect", drafting)
    request = 0
    for segment, temperature in enumerate(temperatures, 1):
        yield ev.SegmentStarted(0, segment, 1, drafting, Sampling(temperature, seed=seed))
        for number in range(8):
            request += 1
            # The probe decodes the chat template's own system prompt too.
            prompt = Prompt((Message("system", "Help."), Message("user", f"Question {number}")))
            yield ev.RequestStarted(0, request, prompt, 20 + number, external=True)
            for round_number in range(30):
                yield ev.Round(0, request, segment, 3, accepted[round_number % len(accepted)])
            yield ev.RequestEnded(0, request, "length")


def test_a_settings_traffic_is_one_check_whatever_its_sampling():
    gate = gate_of(served((0, 0.7), (3, 2)), served((0.7, 0), (1, 0), seed=5), LENGTH)
    [check] = gate.as_data()["checks"]
    assert (check["setting"], check["new_segments"]) == ("eagle3 k=3", [1, 2])
    assert (check["old"], check["new"], gate.result) == (3.5, 1.5, "regressed")


@pytest.mark.parametrize("stored", [list, lambda events: map(without_text, events)])
def test_the_same_prompts_under_other_sampling_are_not_like_requests(stored):
    gate = gate_of(stored(served((0, 0.7), (3,))), stored(served((0.7, 1), (3,))), LENGTH)
    assert gate.result == "undecided" and "differ in sampling" in gate.problems[0].message


@pytest.mark.parametrize("stored", [list, lambda events: map(without_text, events)])
def test_a_run_with_clients_is_held_to_a_sweep_by_length_whatever_the_concurrency(stored):
    sweep = list(swept(0, ks=(1, 3)))
    assert gate_of(sweep, stored(served((0.7,), (2,))), LENGTH).result == "passed"
    assert gate_of(sweep, stored(served((0.7,), (1, 0))), LENGTH).result == "regressed"
    assert gate_of(stored(served((0.7,), (3,))), sweep, LENGTH).result == "regressed"
    assert gate_of(sweep, stored(served((0.7,), (2,))), SPEED).result == "undecided"


def changed(events, kind, **fields):
    return [replace(event, **fields) if isinstance(event, kind) else event for event in events]


def test_two_sweeps_at_other_concurrencies_share_no_setting():
    gate = gate_of(swept(0), changed(swept(0), ev.SegmentStarted, concurrency=8), LENGTH)
    assert "share no setting" in gate.problems[0].message


@pytest.mark.parametrize("slowdown", [1, 2])
def test_a_disturbed_measurement_decides_no_speed_and_says_what_would(slowdown):
    new = changed(swept(0, ks=(3,), slowdown=slowdown), ev.Trial, disturbed="suspended")
    gate = gate_of(swept(0, ks=(3,)), new, SPEED)
    [problem] = gate.problems
    assert gate.result == "undecided" and "suspended" in problem.message
    assert problem.next_step == "Time it again."
    assert gate_of(swept(0, ks=(3,)), new, LENGTH).result == "passed"


def test_a_setting_that_died_after_its_passes_is_undecided():
    gate = gate_of(swept(0, ks=(3,)), changed(swept(0, ks=(3,)), ev.LaunchEnded, reason="died"))
    assert [problem.message for problem in gate.problems] == [
        "In the new file, eagle3 k=3, T=0.7 failed."
    ]


def test_a_fall_in_speed_within_noise_names_the_launches_that_would_show_it(compare):
    old, new = swept(0, ks=(3,)), swept(0, ks=(3,), slowdown=1.1)
    status, out, errors = compare(old, new, "--fail-on", "speed=5%")
    assert status == 1 and "Undecided" in out and "--launches 3" in errors


@pytest.mark.parametrize("counts", [False, True])
def test_settings_pair_in_any_order_with_a_new_checkpoint_and_only_the_one_that_fell_fails(counts):
    def new():
        yield from swept(1, ks=(5,), chance=0.4, drafter="next", counts=counts)
        for event in swept(2, ks=(2, 1), drafter="next", counts=counts):
            names = {"launch", "segment", "request"} & set(event.__struct_fields__)
            yield replace(event, **{name: getattr(event, name) + 100 for name in names})

    gate = gate_of(swept(0, counts=counts), new(), LENGTH)
    assert verdicts(gate) == {
        ("eagle3 k=1, T=0.7", "length"): "passed",
        ("eagle3 k=5, T=0.7", "length"): "regressed",
    }
    data = gate.as_data()
    assert (data["only_old"], data["only_new"]) == (["eagle3 k=3, T=0.7"], ["eagle3 k=2, T=0.7"])
    assert data["changed"]["drafter"] == ["d", "next"]


def test_a_fall_must_pass_both_the_limit_and_the_noise():
    def verdict(slowdown, limit):
        old, new = swept(0, ks=(3,), repeats=6), swept(1, ks=(3,), repeats=6, slowdown=slowdown)
        return gate_of(old, new, {"speed": limit}).checks[0].verdict

    assert verdict(1.25, 0.05) == "regressed"
    assert verdict(1.25, 0.3) == verdict(0.5, 0.05) == "passed"
    few = {"ks": (3,), "prompts": 1, "rounds": 3}
    gate = gate_of(swept(0, **few), swept(0, chance=0.65, **few), LENGTH)
    assert (gate.checks[0].verdict, gate.result) == ("within_noise", "undecided")
    assert "times the prompts" in gate.problems[0].next_step


def test_two_launches_of_a_setting_are_one_check():
    gate = gate_of(swept(0, ks=(3, 3)), swept(1, ks=(3, 3), slowdown=2), SPEED)
    [check] = gate.as_data()["checks"]
    assert (check["old_segments"], check["verdict"]) == ([1, 2], "regressed")


def test_recordings_without_text_pair_as_well():
    old, new = (list(swept(0, ks=(3,))), list(swept(1, ks=(3,), chance=0.6)))
    whole, bare = gate_of(old, new), gate_of(map(without_text, old), new)
    assert bare.checks[0].interval == whole.checks[0].interval


def test_how_prompts_differ_is_no_noise_where_the_answers_are_the_same():
    def run(easy):
        yield ev.SegmentStarted(0, 1, 1, Drafting("ngram", None, 3))
        for request, accepted in ((1, 0), (2, easy)):
            for _ in range(120 // (accepted + 1)):
                yield ev.Round(0, request, 1, 3, accepted, draft_ids=(7,) * 3, token_id=7)

    assert gate_of(run(3), run(0), LENGTH).result == "regressed"
    assert gate_of(*(map(without_text, run(n)) for n in (3, 0)), LENGTH).result == "undecided"


def failed_launch():
    yield from swept(1, ks=(1,))
    yield ev.LaunchStarted(0, 2, "vllm", "m", "measure", Drafting("eagle3", "d", 3))
    yield ev.LaunchEnded(0, 2, "failed")


@pytest.mark.parametrize(
    ("new", "cause"),
    [
        (swept(1, ks=(2,)), "share no setting"),
        (swept(1, ks=(1, 3), model="other"), "on other"),
        (swept(1, ks=(1, 3), asked="Other"), "No setting has a length"),
        (swept(1, ks=(1, 3), device="MI355X"), "No setting has a speed"),
        (swept(1, ks=(1, 3), slowdown=2, repeats=1), "noise is not known"),
        (failed_launch(), "k=3, T=0.7 ran in the old file, and failed"),
    ],
)
def test_what_cannot_be_decided_is_an_error_and_no_pass(compare, new, cause):
    status, out, errors = compare(swept(0, ks=(1, 3)), new, "--fail-on", "length=20%,speed=20%")
    assert status == 1 and cause in errors and "Undecided" in out


def test_a_regression_exits_3_and_is_named_first(compare):
    status, out, _ = compare(swept(0), swept(1, chance=0.1), "--fail-on", "length=5%")
    assert status == 3 and "Regressed: 3 of 3 checks failed" in out.splitlines()[1]


def test_a_stored_sweep_passes_against_itself(compare):
    limits = ("--fail-on", "Length = 0%", "--fail-on", "speed=2.5%")
    status, out, _ = compare(STORED_SWEEP, STORED_SWEEP, *limits, "--json")
    data = json.loads(out)
    assert (status, data["result"], len(data["checks"])) == (0, "passed", 5)
    assert data["limits"] == {"length": 0, "speed": 0.025}


def bench(path, rates, speeds, **more):
    counts = {"spec_decode_num_drafts": 2000, "spec_decode_per_position_acceptance_rates": rates}
    sent = {"num_prompts": 50, "completed": 50, "duration": 50}
    lines = (json.dumps({"output_throughput": one, **sent, **counts, **more}) for one in speeds)
    path.write_text("\n".join(lines))
    return path


def test_benchmark_results_are_gated_by_their_counts_and_appended_repeats(compare, tmp_path):
    old = bench(tmp_path / "old.json", [0.8, 0.6, 0.39], (200, 203, 198))
    new = bench(tmp_path / "new.json", [0.06, 0.02, 0.0], (90, 91, 92))
    status, out, _ = compare(old, new, "--fail-on", "length=5%,speed=5%")
    assert status == 3 and out.count("FELL") == 2 and "2.79  1.08" in out


def test_at_a_set_arrival_rate_speed_is_that_of_each_answer(compare, tmp_path):
    old, new = (
        bench(tmp_path / f"{ms}.json", [0.8], (200, 200), request_rate=1, mean_tpot_ms=ms)
        for ms in (10, 20)
    )
    assert compare(old, new, "--fail-on", "speed=5%")[0] == 3


def test_a_plain_comparison_marks_a_fall_against_the_same_setting(compare):
    old, new = made_up_run(8, ks=(1, 4)), made_up_run(8, ks=(1, 4), chance=0.1)
    status, out, _ = compare(old, new)
    [line] = [line for line in out.splitlines() if "against B" in line]
    assert status == 0 and line.split()[:4] == ["D", "against", "B", "▼"]


@pytest.mark.parametrize(
    "limits", ["", "length", "length=5", "size=5%", "speed=-1%", "speed=nan%", "speed=1%,speed=2%"]
)
def test_a_malformed_limit_is_refused(compare, limits):
    status, out, errors = compare(STORED_SWEEP, STORED_SWEEP, "--fail-on", limits)
    assert (status, out) == (2, "") and "--fail-on" in errors


@pytest.mark.parametrize(("degrees", "exact"), [(2, 9.925), (4, 4.604), (10, 3.169), (1e6, 2.576)])
def test_five_checks_together_take_the_99_percent_quantile(degrees, exact):
    assert exact * 0.995 < student_t(degrees, 5) < exact * 1.15


@pytest.mark.parametrize("headline", [None, "Best so far: ngram k=1."])
def test_a_sweep_without_a_plan_that_stopped_between_launches_is_undecided(
    compare, tmp_path, headline
):
    """If it was killed it has no conclusion. If it was interrupted, its conclusion says so."""
    whole = CASES.parents[1] / "speed" / "verdicts" / "close.jsonl.gz"
    assert compare(whole, whole, "--fail-on", "length=5%")[0] == 0
    lines = gzip.decompress(whole.read_bytes()).decode().splitlines()
    exits = [at for at, line in enumerate(lines) if json.loads(line).get("event") == "exit"]
    lines = lines[: exits[1] + 1]
    if headline:
        told = {"event": "conclusion", "t": 999, "recommendations": [{"headline": headline}]}
        lines.append(json.dumps(told))
    cut = tmp_path / "cut.jsonl"
    cut.write_text("\n".join(lines) + "\n")
    status, out, _ = compare(whole, cut, "--fail-on", "length=5%")
    assert status == 1 and "unfinished sweep" in out
