"""`sweep --url`, and the options of a grid."""

import html
import json
import shlex
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from specview.inspector import values
from specview.inspector.cli.main import main
from specview.inspector.profiles import profiles_path
from specview.sessions.inputs import load_file
from specview.sessions.model import events as ev
from specview.sessions.model.settings import Prompt
from tests.engine.sweep.stand_in import REFUSED_WORD, seen_by, stand_in
from tests.engine.vllm.processes import free_port
from tests.inspector.test_sweep_command import dry_run, on_the_fake
from tests.support.cli import specview
from tests.support.made_up import record

PROMPTS = [f"--prompt=question {number}" for number in range(4)]


@pytest.fixture
def model(tmp_path):
    """A folder, so that nothing asks the hub."""
    return str(tmp_path)


def sweep(capsys, *arguments, status=0):
    assert main(["sweep", "--max-tokens", "7", *map(str, arguments)]) == status
    printed = capsys.readouterr()
    return json.loads(printed.out) if "--json" in arguments else printed.out, printed.err


def test_running_servers_take_turns_on_the_same_prompts(capsys, tmp_path):
    with stand_in(first_token=0.03) as plain, stand_in(k=2) as drafting:
        urls = ("--url", f"plain={plain}", "--url", f"drafting={drafting}/v1")
        asked = (*urls, *PROMPTS, "--concurrency", 2, "--save", tmp_path / "s.jsonl", "--json")
        result, _ = sweep(capsys, *asked)
        seen = [seen_by(url)["requests"][2:] for url in (plain, drafting)]  # after the warm-up
        assert sweep(capsys, *asked, "--resume")[0] == result
        assert len(seen_by(plain)["requests"]) == 14
    turns = sorted((when, side) for side in (0, 1) for when, _ in seen[side])
    assert [side for _, side in turns[::4]] == [0, 1, 1, 0, 0, 1]
    assert sorted(body["prompt"] for _, body in seen[0]) == sorted(b["prompt"] for _, b in seen[1])
    salts = [body["cache_salt"] for _, body in seen[0]]
    assert [salts.count(salt) for salt in dict.fromkeys(salts)] == [4, 4, 4]
    first, second = result["settings"]
    assert (first["variant"], first["method"], first["speedup"]) == ("plain", "none", None)
    assert (second["k"], second["mean_accepted_length"], second["answered"]) == (2, 3, 12)
    assert second["speedup"] == second["tokens_per_second"] / first["tokens_per_second"]
    assert [(one["kv_cache_tokens"], one["preemptions"]) for one in (first, second)] == [
        (9000, 0),
        (7000, 12),
    ]
    assert first["latency"]["ttft"]["p50"] >= 0.03 and first["latency"]["ttft"]["too_few"] == [
        "p99"
    ]
    assert result["model"] == "made-up/model" and result["winners"][0]["command"] is None
    assert main(["report", str(tmp_path / "s.jsonl"), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["speedups"][0]["speedup"] == second["speedup"]


def test_an_open_loop_does_not_wait_and_says_when_the_server_fell_behind(capsys):
    prompts = [f"--prompt=question {number}" for number in range(18)]
    with stand_in(first_token=0.15, slots=1) as url:
        arguments = ("--url", url, *prompts, "--request-rate", 100, "--repeats", 1)
        out, _ = sweep(capsys, *arguments, "--slo", "ttft.p90=1s")
    assert "The server fell behind" in out and "No setting meets the SLO at 100 requests/s" in out


def test_recorded_requests_arrive_no_sooner_than_they_did(capsys, tmp_path):
    events = [ev.LaunchStarted(0, 1, "vllm", "made-up/model"), ev.SegmentStarted(0, 1, 1)]
    for number, t in enumerate((100, 100.2, 100.7), 1):
        started = ev.RequestStarted(t, number, Prompt(), 1, True, False, (number,), 3 + number)
        events += [started, ev.Round(t, number, 1), ev.RequestEnded(t, number)]
    path = record(tmp_path / "traffic.jsonl", events)
    with stand_in() as url:
        arguments = ["sweep", "--url", url, "--prompts", str(path), "--request-rate", "recorded"]
        assert main([*arguments, "--repeats", "1", "--json"]) == 0
        bodies = [body for _, body in seen_by(url)["requests"][-3:]]
    assert sorted((*one["prompt"], one["max_tokens"]) for one in bodies) == [(1, 4), (2, 5), (3, 6)]
    result = json.loads(capsys.readouterr().out)
    [trial] = load_file(Path(result["recording"])).session.current_segment.trials
    assert [one.arrived for one in trial.waits.answers] == pytest.approx([0, 0.2, 0.7], abs=1e-4)
    assert all(one.first_token >= 0.01 for one in trial.waits.answers)
    assert result["settings"][0]["request_rate"] == "recorded"


def test_a_refused_request_is_counted_and_named_and_the_sweep_goes_on(capsys):
    with stand_in(k=1) as one, stand_in(k=2, others=50) as other:
        urls = ("--url", f"a={one}", "--url", f"b={other}")
        out, err = sweep(capsys, *urls, f"--prompt={REFUSED_WORD}", *PROMPTS, "--repeats", 2)
    out = " ".join(out.split())
    assert "4 of 20 requests were refused, and are in no figure: prompt 1, for every setting" in out
    assert "That word is [bold]not allowed." in out and err.count("answered 400") == 2
    assert "a drafts at k=1 itself" in out and "tokens for other clients" in err


def test_a_server_that_dies_is_named_and_the_others_go_on(capsys):
    with stand_in() as one, stand_in(dies_after=3) as dying, stand_in(k=1) as other:
        urls = (f"--url={name}={url}" for name, url in zip("abc", (one, dying, other), strict=True))
        result, _ = sweep(capsys, *urls, *PROMPTS, "--repeats", 2, "--json")
    a, b, c = result["settings"]
    assert (a["repeats"], c["repeats"]) == (2, 2) and "stopped answering" in b["failure"]["message"]


def test_a_setting_that_falls_behind_loses_to_a_slower_one_that_keeps_up(capsys):
    prompts = [f"--prompt=question {number}" for number in range(18)]
    with stand_in(gap=0.2) as roomy, stand_in(first_token=0.25, k=5, slots=1) as cramped:
        urls = ("--url", f"roomy={roomy}", "--url", f"cramped={cramped}")
        out, _ = sweep(capsys, *urls, *prompts, "--request-rate", 10, "--repeats", 1)
    assert "Winner at 10 requests/s: roomy." in out and ", but fell behind its" in " ".join(
        out.split()
    )


def test_a_server_that_is_down_is_named_before_anything_is_recorded(capsys, tmp_path):
    url, path = f"a=127.0.0.1:{free_port()}", tmp_path / "s.jsonl"
    _, err = sweep(capsys, "--url", url, "--save", path, status=1)
    assert "cannot be reached: connection refused" in err and not path.exists()


@pytest.mark.parametrize("buffered", [0, 8])
def test_a_proxy_that_buffers_gives_no_speed_up_that_the_counts_rule_out(capsys, buffered):
    """Of the 16 chunks at k=3, a proxy that holds back 8 hides half of the time."""
    with (
        stand_in(gap=0.02, buffered=buffered) as plain,
        stand_in(gap=0.02, k=3, buffered=buffered) as drafting,
    ):
        urls = ("--url", f"plain={plain}", "--url", f"drafting={drafting}")
        asked = (*urls, PROMPTS[0], "--max-tokens", 61, "--json")
        result, err = sweep(capsys, *asked, status=1 if buffered else 0)
    [decision], row = result["decisions"], result["settings"][1]
    if buffered:
        assert (decision["verdict"], decision["speedup"], row["speedup"]) == (
            "undecided",
            None,
            None,
        )
        assert "buffers the stream" in decision["lacks"] and "buffers the stream" in err
    else:
        assert decision["verdict"] == "speculate" and row["speedup"] == pytest.approx(4, rel=0.15)
    assert main(["report", result["recording"], "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["decisions"] == result["decisions"]


def test_a_server_that_sends_no_token_ids_is_told_so(capsys):
    with stand_in(token_ids=False) as url:
        _, err = sweep(capsys, "--url", url, *PROMPTS, status=1)
    assert "sent text but no token ids" in err and "no reason" not in err


def test_a_key_works_with_a_line_end_and_one_that_cannot_be_sent_is_named(capsys, monkeypatch):
    with stand_in(key="hunter22") as url:
        monkeypatch.setenv("VLLM_API_KEY", "hunter22\r")
        result, _ = sweep(capsys, "--url", url, *PROMPTS, "--repeats", 1, "--json")
        monkeypatch.setenv("VLLM_API_KEY", "hunter\n22")
        _, err = sweep(capsys, "--url", url, *PROMPTS, status=2)
    assert result["settings"][0]["answered"] == 4
    assert "VLLM_API_KEY holds characters" in err and "hunter" not in err


def test_a_grid_on_vllm_gives_one_screen_and_a_page_that_opens_with_it(tmp_path):
    variants = ("--variant", "few=--max-num-seqs 2 SOME_KNOB=1", "--save", tmp_path / "s.jsonl")
    arguments, env = on_the_fake(tmp_path, *variants, "--request-rate", "20,40", "--repeats", "2")
    arguments += ["--launches", "1"]
    done = specview(*arguments, "--max-tokens", "12", env=env)
    assert done.returncode == 0 and "launch 4 of 4" in done.stderr, done.stderr
    parts = [" answers, ", "vllm serve", "eagle3 k=3 (few)  ", "Latency"]
    parts.append("Throughput against latency")
    places = [done.stdout.index(part) for part in parts]
    assert places == sorted(places)
    launches = [one.started for one in load_file(tmp_path / "s.jsonl").session.launches.values()]
    assert [("SOME_KNOB" in one.env, "--max-num-seqs" in one.command) for one in launches] == [
        *[(False, False)] * 2,
        *[(True, True)] * 2,
    ]
    command = next(line.strip() for line in done.stdout.splitlines() if "vllm serve" in line)
    lines = (tmp_path / "s.jsonl").read_text().splitlines(keepends=True)
    (tmp_path / "cut.jsonl").write_text("".join(x for x in lines if '"conclusion"' not in x))
    for name, expected in (("s", command), ("cut", f"vllm serve {arguments[1]}")):
        assert (
            main(["export", str(tmp_path / f"{name}.jsonl"), "-o", str(tmp_path / f"{name}.html")])
            == 0
        )
        page = html.unescape((tmp_path / f"{name}.html").read_text())
        opening = page.partition("<main>")[2].partition("<h2>Findings")[0]
        assert expected in opening and "--uds" not in opening and "<h2>Latency" in page


def test_a_dry_run_counts_the_launches_of_a_grid(capsys, model):
    grid = [model, "--method", "ngram", "-k", "1,3", "--concurrency", "1", "--context", "1k,8K"]
    grid += ["--request-rate", "4,0.5", "--variant", "plain=", "--variant", "b=VLLM_X=1 --flag y"]
    plan = dry_run(capsys, *grid)
    assert (len(plan["launches"]), len(plan["settings"])) == (6, 36)
    assert plan["launches"][-1]["loads"][3] == {
        "concurrency": None,
        "request_rate": 0.5,
        "context": 8192,
    }
    assert main(["sweep", *grid, "--dry-run"]) == 0
    assert "6 launches: 36 settings, 108 timed passes." in capsys.readouterr().out


@pytest.mark.parametrize(
    "change",
    [
        "prompt_lookup_max=2 VLLM_X=1 --max-num-seqs 8",
        "prompt_lookup_max=2 --of-a-fork x VLLM_X=1 --max-num-seqs 8",
        """VLLM_X=1 --max_num_seqs=8 --speculative-config '{"prompt_lookup_max": 2}'""",
        "--speculative-config.prompt_lookup_max 2 --max-num-seqs 8 VLLM_X=1",
    ],
)
def test_a_variant_changes_variables_flags_and_speculative_keys(capsys, model, change):
    arguments = (model, "--method", "ngram", "-k", "3", "--variant", f"v={change}")
    launches = dry_run(capsys, *arguments, "--", "--max-num-seqs", "4")["launches"]
    assert [one["variant"] for one in launches] == [None, None, "v", "v"]
    _, given_words, baseline, drafted = (shlex.split(one["command"]) for one in launches)
    assert (
        baseline.index("VLLM_X=1") < baseline.index("vllm")
        and "VLLM_X=1" not in given_words
        and given_words[-1] == "4"
    )
    assert baseline[-1].endswith("8") and "4" not in baseline
    assert not any("speculative" in word for word in baseline)
    config = json.loads(drafted[drafted.index("--speculative-config") + 1])
    assert config == {"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_max": 2}


@pytest.mark.parametrize("change", ["--api-key hunter22", "HF_TOKEN=hunter22", "MY_KEY=hunter22"])
def test_a_variants_secret_is_neither_printed_nor_saved(capsys, model, change):
    variants = ("--variant", f"a={change}", "--variant", "b=VLLM_X=1", "--save-profile", "p")
    plan = dry_run(capsys, model, "--method", "ngram", *variants)
    saved = profiles_path().read_text()
    assert "hunter22" not in json.dumps(plan) + saved and "b=VLLM_X=1" in saved


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--request-rate 0", "'0' is not a number from 0.001"),
        ("--request-rate 1,,2", "'' is not a number"),
        ("--request-rate nan", "'nan' is not a number"),
        ("--request-rate inf", "use --concurrency"),
        ("--request-rate recorded", "needs arrival times"),
        ("--context 8x", "such as 8k"),
        ("--context 2000k", "from 16 to 1,100,000"),
        ("--slo ttft.p99=500", "with ms or s as its unit"),
        ("--slo ttft=1s", "such as ttft.p99=500ms"),
        ("--slo speed.p50=1s", "not one of ttft, tpot, gap, end_to_end"),
        ("--slo ttft.p0=1s", "above 0"),
        ("--variant aiter", "needs a short name first"),
        ("--variant VLLM_ROCM_USE_AITER=1", "'1' is neither NAME=VALUE nor a flag"),
        ('--variant "a=--flag \'x"', "cannot be split"),
        ("--variant a=A=1 --variant a=A=2", "has the name a twice"),
        ("--variant 'a=--model other'", "leave the model out"),
        ("--variant 'a={broken'", "not a JSON object"),
        ("--variant a=method=eagle3", "needs a drafter"),
        ("--variant 'a=--flag' --engine torch", "takes no flags"),
        ("--url a=ftp://127.0.0.1", "only http and https"),
        ("--url a=", "needs one URL"),
        ("--url a=127.0.0.1:99999", "port is not valid"),
        ("--url a=127.0.0.1:8 --url a=127.0.0.1:9", "has the name a twice"),
        ("--url a=127.0.0.1:8 -k 3 -- --enforce-eager", "-k and what follows -- cannot apply"),
    ],
)
def test_a_malformed_grid_is_refused_before_anything_starts(capsys, model, arguments, cause):
    method = [] if "--url" in arguments else ["--method", "ngram", "--dry-run"]
    assert main(["sweep", model, *method, *shlex.split(arguments)]) == 2
    assert cause in capsys.readouterr().err


@given(st.lists(st.sampled_from([*"01.,=ke- ", "ttft.p", "ms", "recorded", "9" * 400, "٣"])))
def test_any_text_is_a_value_or_a_plain_refusal(pieces):
    for parse in (values.request_rates, values.contexts, values.slo):
        with suppress(values.argparse.ArgumentTypeError):
            assert json.dumps(parse("".join(pieces)), allow_nan=False) != "[]"


def test_answers_that_arrive_in_one_piece_are_not_said_to_be_one_token_long(capsys):
    with stand_in(buffered=100) as plain, stand_in(buffered=100, k=2) as drafting:
        out, err = sweep(capsys, "--url", plain, "--url", drafting, PROMPTS[0], status=1)
    assert "arrived in one piece" in out + err and "its first token" not in out + err
