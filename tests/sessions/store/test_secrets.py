"""A launcher's secrets stay out of sight, and a printed command runs only what it shows."""

import shlex
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from specview.engine.live.source import EngineOptions
from specview.engine.vllm.command import deploy_command
from specview.inspector.cli.main import main
from specview.inspector.profiles import profiles_path
from specview.sessions.model import events as ev
from specview.sessions.store.redact import command_without_secrets, launcher_without_secrets
from specview.sessions.text.shell import shell_command
from tests.support.made_up import record

LAUNCHER = "docker run --rm -e AZURE_STORAGE_KEY=Zm9v/s3same+== -e VLLM_ROCM_USE_AITER=1 image"


@pytest.mark.parametrize(
    "words",
    [
        "-e AZURE_STORAGE_KEY=s3same==",
        "-eAZURE_STORAGE_KEY=s3same",
        "--env=AZURE_STORAGE_KEY=s3same",
        "--env storage_key=s3same",
        '-e "AZURE_STORAGE_KEY=open s3same"',
        "-e 'OTEL_EXPORTER_OTLP_HEADERS=a=b, c=s3same'",
        "-e WANDB_KEY='open s3same'",
        r"-e WANDB_KEY=open\ s3same",
        "-e HF_TOKEN=open,&s3same",
        "-e GITHUB_PAT=s3same -e DB_PASS=s3same -e MYSQL_PWD=s3same -e API_KEY_2=s3same",
        "-e SECRET_KEY_BASE=s3same",
        "--export=ALL,MY_KEY=s3same",
        "--password s3same",
        "--creds-token='open s3same'",
        "sh -c 'MY_KEY=s3same exec run'",
    ],
)
def test_a_launchers_secret_is_hidden_however_it_is_written(words):
    shown = launcher_without_secrets(f"docker run --rm {words} -v /a:/a image")
    assert "s3same" not in shown and "open" not in shown
    assert shown.startswith("docker run --rm ") and shown.endswith(" -v /a:/a image")
    assert launcher_without_secrets(shown) == shown


def test_a_launcher_with_no_secret_is_shown_as_it_was_typed():
    typed = (
        'docker run -e HF_TOKEN -e MY_KEY="$MY_KEY" -e VLLM_FUSION_PASS=1 -e PWD=/a '
        "--entrypoint '' -e EOS_TOKEN=2 -v {folder}:{folder} image"
    )
    assert launcher_without_secrets(typed) == typed


@given(st.text(min_size=1))
def test_a_variables_secret_is_hidden_whatever_it_holds(value):
    word = f"AZURE_STORAGE_KEY=a{value}s3same"
    assert command_without_secrets(["-e", word]) == ("-e", "AZURE_STORAGE_KEY=<hidden>")
    for typed in (shlex.quote(word), f"AZURE_STORAGE_KEY={shlex.quote(f'a{value}s3same')}"):
        assert "s3same" not in launcher_without_secrets(f"docker run -e {typed} image")


@pytest.mark.parametrize("command", ["run", "sweep"])
def test_a_dry_run_prints_no_secret_of_the_launcher(command, tmp_path, capsys):
    main([command, str(tmp_path), "--method", "ngram", "--launcher", LAUNCHER, "--dry-run"])
    printed = "".join(capsys.readouterr())
    assert "s3same" not in printed
    assert command == "sweep" or "KEY=<hidden> -e VLLM_ROCM_USE_AITER=1 image" in printed


def test_a_profile_keeps_no_secret_of_the_launcher(tmp_path):
    main(["run", str(tmp_path), "--launcher", LAUNCHER, "--save-profile", "mine", "--dry-run"])
    assert "s3same" not in profiles_path().read_text()


def test_the_launchers_secret_leaves_the_exports_of_an_older_recording(tmp_path, capsys):
    events = [
        ev.LaunchStarted(0, 1, "vllm", "model", command=(*LAUNCHER.split(), "vllm", "serve")),
        ev.LaunchReady(0, 1, details={"launcher": LAUNCHER}),
        ev.SegmentStarted(0, 1, 1),
        ev.Counts(1, 1, 10, 30, 10),
    ]
    path = record(tmp_path / "run.jsonl", events)
    for name in ("out.jsonl", "out.json", "out.html", "out.md"):
        assert main(["export", str(path), "-o", str(tmp_path / name)]) == 0
        assert "s3same" not in (tmp_path / name).read_text()
    assert main(["report", str(path), "--json"]) == main(["report", str(path)]) == 0
    assert "s3same" not in capsys.readouterr().out


@pytest.mark.parametrize("name", ["PLAIN", "touch made;A", "$(touch made)", "A.B", "-i", "a b"])
def test_a_printed_command_sets_a_variable_of_any_name_and_runs_nothing_else(name, tmp_path):
    show = [sys.executable, "-ISc", "import os, sys; print(os.environ[sys.argv[1]])", name]
    line = shell_command({name: "it's $HOME"}, show)
    assert subprocess.check_output(["sh", "-c", line], cwd=tmp_path, text=True) == "it's $HOME\n"
    assert not (tmp_path / "made").exists()


def test_the_command_to_deploy_quotes_a_variables_name():
    command = deploy_command(EngineOptions("vllm", "model", env={"a;b": "1"}, launcher="env"))
    assert command == "env -- 'a;b'=1 vllm serve model"
