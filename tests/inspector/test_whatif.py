import json
import shlex
import subprocess
import sys

import pytest
from msgspec.structs import replace

from specview.inspector.cli.main import main
from specview.sessions.model import events as ev
from specview.sessions.model.settings import NO_DRAFTER, Drafting, Sampling
from tests.sessions.whatif.support import plain_run
from tests.support.made_up import made_up_run, record
from tests.support.mixed_traffic import mixed_run

LOG = "tests/sessions/inputs/cases/real-vllm-0.35.txt"
COPIED = [(range(100), range(20, 61))]  # the answer is a piece of the prompt
COPIED_AT_LENGTH = [(range(200), range(20, 141))]


@pytest.fixture
def whatif(capsys):
    def run(*words, status=0):
        assert main(["whatif", *map(str, words)]) == status
        out, err = capsys.readouterr()
        return (
            json.loads(out) if "--json" in words and not status else " ".join((out + err).split())
        )

    return run


@pytest.fixture
def saved(tmp_path):
    return lambda events: record(tmp_path / "my run.jsonl", events)


def test_a_recording_with_no_drafter_gives_the_figures_of_a_segment(whatif, saved, capsys):
    path = saved(plain_run(COPIED))
    found = whatif(path, "--method", "ngram", "-k", "1,4", "--match-length", "1", "--json")
    assert [(one["k"], one["rounds"], one["exact"]) for one in found["settings"]] == [
        (4, 8, True),
        (1, 20, True),
    ]
    best = found["settings"][0]
    assert best["mean_accepted_length"] == 5 and best["per_position"] == [1] * 4
    assert best["tokens_per_second"] is best["predicted_speedup"] is None
    main(["report", str(path), "--json"])
    assert json.loads(capsys.readouterr().out)["segments"][0].keys() <= best.keys()


def test_it_ends_with_a_sweep_that_plans_those_settings_on_those_requests(whatif, saved, capsys):
    path = saved(plain_run(COPIED_AT_LENGTH))
    command = whatif(path, "--json")["command"]
    assert whatif(path).endswith(command) and "not a speed-up" in whatif(path)
    assert main([*shlex.split(command)[1:], "--engine", "vllm", "--dry-run", "--json"]) == 0
    plan = json.loads(capsys.readouterr().out)
    commands = "\n".join(launch["command"] for launch in plan["launches"])
    assert len(plan["prompts"]) == 1
    assert any("ngram" in line and "prompt_lookup_min" in line for line in commands.splitlines())
    assert not any("suffix" in line and "prompt_lookup" in line for line in commands.splitlines())


def test_the_sweep_for_a_bundled_recording_finds_its_requests(whatif, capsys):
    command = whatif("positions", "--json")["command"]
    assert main([*shlex.split(command)[1:], "--engine", "vllm", "--dry-run", "--json"]) == 0
    assert "Why is the sky blue?" in str(json.loads(capsys.readouterr().out)["prompts"])


def test_the_sweep_keeps_the_recorded_flags_but_no_secret_and_no_trust(whatif, saved, capsys):
    started, *rest = plain_run(COPIED_AT_LENGTH)
    line = "vllm serve made-up/model -tp 8 --api-key hunter22 --trust-remote-code --uds /a.sock"
    found = whatif(saved([replace(started, command=tuple(line.split())), *rest]), "--json")
    assert main([*shlex.split(found["command"])[1:], "--dry-run", "--json"]) == 0
    for launch in json.loads(capsys.readouterr().out)["launches"]:
        assert launch["command"].endswith(" --tensor-parallel-size 8")
    assert "also had --trust-remote-code:" in found["notes"][-1]


def test_where_nothing_repeats_it_says_that_copying_would_not_help(whatif, saved):
    text = whatif(saved(plain_run([(range(50), range(100, 200))])))
    assert "None of these would help" in text and "specview sweep" not in text


def test_a_speed_up_is_predicted_only_for_a_method_whose_rounds_were_timed(whatif, saved):
    events = list(plain_run(COPIED))
    for number, drafting in ((2, NO_DRAFTER), (3, Drafting("ngram", None, 4))):
        events += [ev.LaunchStarted(50, number, "vllm", "made-up/model", "measure", drafting)]
        events += [ev.SegmentStarted(50, number, number, drafting, Sampling(), 1)]
    counts = {"rounds": 50, "drafted": 200, "accepted": 50, "accepted_at": (50, 0, 0, 0)}
    events += [ev.Trial(60, 2, 100, 1.0), ev.Trial(60, 3, 100, 1.0, **counts)]  # a round costs 2
    path = saved(events)
    found = whatif(path, "-k", "4,8", "--match-length", "1", "--json")["settings"]
    predicted = {(one["method"], one["k"]): one["predicted_speedup"] for one in found}
    assert predicted.pop(("ngram", 4)) == pytest.approx(41 / 9 / 2)
    assert set(predicted.values()) == {None} and len(predicted) == 3
    assert "A speed-up is a prediction" in whatif(path)


@pytest.mark.parametrize(
    ("events", "said"),
    [
        (plain_run(COPIED, sampling=Sampling(0.7)), "in expectation"),
        (plain_run([((), [*range(20)] * 3)]), "token ids were not recorded"),
    ],
)
def test_what_is_not_exact_says_why(whatif, saved, events, said):
    found = whatif(saved(events), "--json")
    assert not any(one["exact"] for one in found["settings"]) and said in " ".join(found["notes"])
    assert found["settings"][0]["accepted"] > 0


def test_a_log_and_a_redacted_recording_give_lower_ks_alone(whatif, saved, tmp_path, capsys):
    redacted = tmp_path / "redacted.jsonl"
    main(["export", str(saved(made_up_run(tokens=150, ks=(5,)))), "--redact", "-o", str(redacted)])
    capsys.readouterr()
    for path in (LOG, redacted):
        found = whatif(path, "--json")
        assert {(one["method"], one["exact"]) for one in found["settings"]} == {("eagle3", False)}
        assert {one["k"] for one in found["settings"]} == {1, 2, 3, 4}
        assert all(one["error"] > 0 for one in found["settings"])
        assert "no answer with its token ids" in found["notes"][0]
        if path == LOG:
            assert found["command"] is None and "a choice takes 100" in found["undecided"]
        else:
            assert "--prompts" not in found["command"]
        assert "no answer with its token ids" in whatif(path, "--method", "ngram", status=1)


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("--method ngrams", "Did you mean ngram?"),
        ("--method none", "cannot be replayed"),
        ("--method suffix=x", "takes no drafter"),
        ("-k 0", "out of range"),
        ("--match-length 5-2", "runs backwards"),
        ("--method eagle3 --match-length 3", "is for ngram and suffix"),
    ],
)
def test_wrong_options_are_refused(whatif, words, said):
    assert said in whatif("tour", *words.split(), status=2)


def test_copying_methods_need_no_torch_and_no_hub():
    script = (
        "import sys; from specview.inspector.cli.main import main; main(['whatif', 'positions']);"
        "sys.exit(bool({'torch', 'transformers', 'huggingface_hub', 'httpx'} & {*sys.modules}))"
    )
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


def test_the_traffic_is_split_by_sampling_on_request(whatif, saved):
    path = saved(mixed_run(ks=(4,)))
    assert "by_sampling" not in whatif(path, "--json")
    found = whatif(path, "--by-sampling", "--json")
    greedy, sampled = found["by_sampling"]["greedy"], found["by_sampling"]["T=0.7"]
    assert (found["answers"], greedy["answers"], sampled["answers"]) == (4, 2, 2)
    accepted = [table["recorded"][0]["accepted"] for table in (found, greedy, sampled)]
    assert accepted[0] == accepted[1] + accepted[2]
    assert "T=0.7, 2 answers" in whatif(path, "--by-sampling")
