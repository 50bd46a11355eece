"""Our reading of a command, and what we launch for it, against vLLM's parser and graph planner."""

import contextlib
import itertools
import json
import os
import shlex
import subprocess
from pathlib import Path

import pytest
from huggingface_hub import constants

from specview.engine import vllm_arguments
from specview.engine.drafters.bundled.building import build
from specview.engine.drafters.methods import METHODS, SCHEDULE, refused_keys
from specview.engine.vllm.address import ListenAddress
from specview.engine.vllm.command import serve_arguments, speculative_config
from specview.engine.vllm.installation import Installation
from specview.engine.vllm.plan import plan_launch
from specview.engine.vllm_arguments import flag_named, known_flags
from specview.inspector.cli.commands.plan import plan_from
from specview.inspector.cli.main import parse
from specview.sessions.errors import UsageError
from specview.sessions.model.settings import Drafting
from tests.rig import RIG_ENV, rig_vllm, tiny

pytestmark = pytest.mark.rig

CONFIG = '{"method": "eagle3", "model": "d", "num_speculative_tokens": 3}'
FILES = {
    "plain.yaml": "model: other\nmax_model_len: 4k\nenforce-eager: true\nseed: 1\n"
    "enable-prefix-caching: false\nserved-model-name: [a, b]\nlora-modules: []",
    "text.yaml": f"speculative-config: '{CONFIG}'\ntensor-parallel-size: 4",
    "nested.yaml": f"speculative_config: {CONFIG}\ncompilation-config:\n  mode: 3",
    "keys.yaml": "spec-method: suffix\nspec_tokens: 2",
}
MODELS = ("m {}", "--model m {}", "{} --model=m", "--enforce-eager m {}", "-tp 2 m {}")
DRAFTERS = (
    f"--speculative-config '{CONFIG}'",
    f"--speculative_config='{CONFIG}'",
    f"--specul '{CONFIG}'",
    f"""-sc '{{"method": "ngram", "prompt_lookup_max": 2}}' -sc '{CONFIG}'""",
    f"-sc '{CONFIG}' -sc.method ngram -sc.num-speculative-tokens=2",
    "--spec-method eagle3 --spec-model d --spec-tokens 3",
    "--spec_me=eagle3 --spec-mo d --spec-t=3",
    """--spec-tokens 2 -sc '{"method": "ngram", "prompt-lookup-max": 4}'""",
    "--spec-tokens 2 -sc.method mtp -sc.max_model_len 2k -sc.a.b 1K -sc.c+ x,y -sc.c+=z",
    f"--spec-tokens 2 -sc '{CONFIG}'",
)
OTHERS = (
    "-O3 -tp=2 --api-k a b -qawq",
    "--tensor-parallel 2 --hf-tok t --no-enable-prefix-caching -cc.mode=3 --device-ids 2,3",
    "--disable-chunked-prefill --seed -1 --max_model_len=-1 -O 2",
    "--config plain.yaml",
    "--seed 2 --config plain.yaml --no-enforce-eager --served-model-name c",
)
LINES = [
    *(model.format(drafter) for model, drafter in itertools.product(MODELS, DRAFTERS)),
    *(f"m {other} {drafter}" for other, drafter in itertools.product(OTHERS, DRAFTERS[:6:5])),
    *(f"m --config {name}" for name in FILES if name != "plain.yaml"),
    f"--config plain.yaml -sc '{CONFIG}'",
    f"m --config=keys.yaml -sc '{CONFIG}'",
    "m --config text.yaml -tp 2 -sc.method ngram -sc.num_speculative_tokens 1",
    "m --config text.yaml --spec-tokens 2",
    """m -sc '{"model": "d", "num_speculative_tokens": 3}'""",
    f"m other -sc '{CONFIG}'",
]
BEGINNINGS = sorted({name[:end] for name in known_flags() for end in range(4, len(name) + 1, 2)})
DRAFTING_METHODS = [name for name in METHODS if name != "none"]
LOAD = ("--load-format", "dummy", "--max-num-seqs", "256", "--max-num-batched-tokens", "2048")


def options_for(*words):
    return plan_from(parse(["run", *words])).options


def as_we_read(line):
    """The command that we would deploy, or None where we refuse."""
    with contextlib.suppress(UsageError):
        options = options_for("--", "vllm", "serve", *shlex.split(line))
        return serve_arguments(options, speculative_config(options.drafting))[1:]
    return None


def launched(*words):
    plan = plan_launch(options_for(*words), Installation("vllm", "0.36.0"))
    return plan.command(ListenAddress("api.sock"))[2:]


def launches():
    own = {"method": "eagle3", "model": tiny("eagle3"), "num_speculative_tokens": 3}
    plain = [tiny("qwen3"), *LOAD, "-sc", json.dumps(own)]
    scheduled = json.dumps(own | {SCHEDULE: [[1, 4, 3], [5, 256, 1]]})
    residents = {}
    for first, second in (("eagle3", "dflash"), ("dflash", "eagle3"), ("dspark", "eagle3")):
        build(first, lambda event: None)
        methods = ("--method", first, "--method", second, "--drafter", "bundled", "-k", "3")
        residents[f"{first} first"] = launched("--max-k", "3", *methods, "--", *LOAD)
    return residents | {
        "plain": plain,
        "ours": launched("--", "vllm", "serve", *plain),
        "ours, serving": launched("--port", "8123", "--concurrency", "8", "--", *plain),
        "with room": launched("--max-k", "8", "--", *plain),
        "scheduled": [*plain[:-1], scheduled],
    }


@pytest.fixture(scope="module")
def vllm(tmp_path_factory):
    """One question to vLLM for all the tests, since importing it is what takes the time."""
    python = Path(rig_vllm()).with_name("python")
    folder, commands = tmp_path_factory.mktemp("commands"), launches()
    for name, content in FILES.items():
        (folder / name).write_text(content)
    for model in ("m", "other"):  # vLLM looks for them
        (folder / model).mkdir()
    with contextlib.chdir(folder), pytest.MonkeyPatch.context() as patch:
        patch.setattr(constants, "HF_HUB_OFFLINE", True)
        ours = list(map(as_we_read, LINES))
    readings = [*map(shlex.split, LINES), *(words or ["m"] for words in ours)]
    questions = {"flag_meant": BEGINNINGS, "reading": readings, "graphs": [*commands.values()]}
    questions["refused_keys"] = DRAFTING_METHODS
    (folder / "questions").write_text(json.dumps(questions))
    ask = [python, Path(__file__).with_name("ask_vllm.py"), "questions", "answers"]
    env = os.environ | RIG_ENV | {"HF_HUB_OFFLINE": "1"}
    done = subprocess.run(ask, cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    answers = json.loads((folder / "answers").read_text())
    theirs, of_ours = answers["reading"][: len(LINES)], answers["reading"][len(LINES) :]
    return answers | {
        "theirs": dict(zip(LINES, theirs, strict=True)),
        "ours": {line: a and b for line, a, b in zip(LINES, ours, of_ours, strict=True)},
        "graphs": dict(zip(commands, answers["graphs"], strict=True)),
    }


def test_our_table_of_flags_is_vllms(vllm):
    table = Path(vllm_arguments.__file__).with_name("vllm_flags.csv")
    assert table.read_text() == vllm["flag_table"]


def test_each_method_refuses_the_keys_that_we_leave_out_for_it(vllm):
    for method, theirs in zip(DRAFTING_METHODS, vllm["refused_keys"], strict=True):
        ours = refused_keys(Drafting(method, None, 3, dict.fromkeys(theirs, 1)))
        assert ours == [key for key, refused in theirs.items() if refused], method


def test_an_abbreviation_means_what_it_means_to_vllm(vllm):
    meant = {
        typed: flag for typed, flag in zip(BEGINNINGS, vllm["flag_meant"], strict=True) if flag
    }
    ours = {typed: flag_named(typed).name.replace("--no-", "--") for typed in meant}
    assert ours == meant and len(meant) > 1000


def test_vllm_reads_our_command_as_it_reads_the_users(vllm):
    assert vllm["ours"] == vllm["theirs"]
    refused = [line for line, reading in vllm["theirs"].items() if reading is None]
    assert len(refused) == len(MODELS) + 2
    assert all(reading["drafting"] for reading in vllm["theirs"].values() if reading)


def test_the_users_own_config_captures_the_graphs_of_a_plain_vllm_serve(vllm):
    graphs = vllm["graphs"]
    assert graphs["ours"] == graphs["ours, serving"] == graphs["plain"]
    assert graphs["plain"]["full"] and graphs["with room"]["full"] != graphs["plain"]["full"]


def test_the_targets_graphs_are_the_same_whichever_resident_vllm_plans_for(vllm):
    """vLLM knows only the first resident. Each of the others plans its own graphs."""
    plans = [vllm["graphs"][f"{method} first"] for method in ("eagle3", "dflash", "dspark")]
    assert [plan["method"] for plan in plans] == ["eagle3", "dflash", "dspark"]
    shapes = [(plan["full"], plan["piecewise"]) for plan in plans]
    assert plans[0]["full"] and shapes[0] == shapes[1] == shapes[2]


def test_mamba2_layers_refuse_the_graphs_of_a_schedule_and_none_of_ours(vllm):
    refusing = [name for name, graphs in vllm["graphs"].items() if graphs["refused_by_mamba2"]]
    assert refusing == ["scheduled"]
