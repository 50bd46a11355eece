"""`--drafter bundled`, as far as it goes with no model."""

import json
import shlex

import pytest

from specview.engine.drafters import bundled
from specview.engine.live.steering import parse_change
from specview.inspector.cli.commands.plan import plan_from
from specview.inspector.cli.main import main, parse
from specview.sessions.store.writer import saved_recordings
from tests.engine.preflight.models import TARGET, folder, hub_cache  # noqa: F401

PAIR = f"{bundled.TARGET} --method eagle3 --drafter bundled"


def test_the_four_are_under_40_mb_together():
    sizes = [path.stat().st_size for path in bundled.HERE.glob("*.xz")]
    assert len(sizes) == 4 and sum(sizes) < 40e6


@pytest.mark.parametrize("engine", ["torch", "vllm"])
def test_alone_it_names_the_target_and_every_method_for_m(engine):
    plan = plan_from(parse(["run", "--engine", engine, "--drafter", "bundled"]))
    assert plan.options.model == bundled.TARGET
    assert list(plan.choices[:4]) == list(bundled.DRAFTINGS.values())
    assert plan.choices[4].method == "ngram"


def test_a_change_of_method_keeps_to_the_bundled_drafters():
    change = parse_change("5:method=mtp").applied_to(bundled.DRAFTINGS["dflash"])
    assert (change.method, change.drafter) == ("mtp", "bundled")


@pytest.mark.parametrize("engine", ["torch", "vllm"])
@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("Qwen/Qwen3-8B --drafter bundled", "cannot draft for Qwen/Qwen3-8B"),
        ("Qwen/Qwen3-8B --method eagle3=bundled", "cannot draft for Qwen/Qwen3-8B"),
        ("--method draft_model --drafter bundled", "no bundled drafter for draft_model"),
    ],
)
def test_another_target_or_method_is_refused_with_the_pair_that_works(capsys, engine, words, cause):
    assert main(["run", *words.split(), "--engine", engine, "--headless", "--prompt", "Hi"]) == 2
    said = " ".join(capsys.readouterr().err.split())
    assert cause in said and PAIR in said and not saved_recordings()


def dry_run(capsys, *words):
    main(["run", "--engine", "vllm", "--dry-run", *words])
    printed = capsys.readouterr()
    return printed.out, " ".join(printed.err.split())


def test_vllm_is_given_the_folder_and_for_mtp_the_relabelled_target(capsys):
    for method, served, model in (
        ("dflash", bundled.TARGET, str(bundled.folder("dflash"))),
        ("mtp", str(bundled.folder("mtp")), None),
    ):
        printed, said = dry_run(capsys, "--method", f"{method}=bundled")
        words = shlex.split(printed.splitlines()[-1])
        config = json.loads(words[words.index("--speculative-config") + 1])
        assert (words[words.index("serve") + 1], config.get("model")) == (served, model)
        assert "bundled" not in said and "would" not in said


def test_behind_a_launcher_the_folder_to_share_is_named(capsys):
    _, said = dry_run(capsys, "--race", "--launcher", "env")
    assert said.count("must see") == 1 and f"see {bundled.folder('eagle3').parent} at" in said


def test_vllm_is_not_started_on_a_target_that_gives_it_no_hidden_states(tmp_path, capsys):
    relabelled = folder(tmp_path / "mimo", bundled.config("mtp"))
    drafter = folder(tmp_path / "eagle3", bundled.config("eagle3"))
    _, said = dry_run(capsys, relabelled, "--method", f"eagle3={drafter}")
    assert "would refuse: eagle3 drafts from the target's hidden states" in said and PAIR in said
