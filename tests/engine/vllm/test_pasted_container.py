"""A pasted `docker run` is launched, by a stand-in `docker` over bubblewrap."""

import json
import shlex
import socket

import pytest

from specview.inspector.cli.main import main
from specview.sessions.inputs import load_file
from specview.sessions.speed.outcome import outcome_of
from specview.sessions.text.shell import shell_command
from tests.engine.vllm.fake.options import fake_options
from tests.engine.vllm.processes import marked
from tests.engine.vllm.served import sandbox
from tests.rig import RIG_ENV, RIG_FLAGS, SMALL, rig_vllm
from tests.support import docker

NGRAM = ["--speculative-config", '{"method": "ngram", "num_speculative_tokens": 2}']
THEIR_OWN = ["-itd", "--name", "vllm", "--restart", "always", "-p", "8000:8000"]
SECRET = "hunter22-hunter22"


@pytest.fixture
def their_port():
    """A port on which the user's own server listens."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield str(server.getsockname()[1])


def env_flags(variables):
    return [word for name, value in variables.items() for word in ("-e", f"{name}={value}")]


def test_a_sweep_runs_a_shell_body_beside_their_container_and_gives_it_back(
    tmp_path, capsys, their_port
):
    fake = fake_options(tmp_path)
    program = docker.install(tmp_path, sandbox(), fake.vllm)
    (tmp_path / "env").write_text(f"VLLM_API_KEY={SECRET}\nVLLM_FROM_FILE=1\n")
    flags = [*THEIR_OWN, "-v", f"{tmp_path}:{tmp_path}", "--env-file", str(tmp_path / "env")]
    flags += [*env_flags(fake.env), "--entrypoint", "bash"]
    serve = shlex.join(["vllm", "serve", fake.model, *NGRAM, "--port", their_port])
    pasted = [program, "run", *flags, docker.IMAGE, "-c", f"export VLLM_SET=2 && {serve} > log"]
    saved = tmp_path / "sweep.jsonl"
    words = ["--prompt", "Go", "--max-tokens", "20", "--repeats", "1", "--launches", "1", "--json"]

    assert main(["sweep", *words, "--save", str(saved), "--", *pasted]) == 0

    assert json.loads(capsys.readouterr().out)["settings"][1]["speedup"]
    session = load_file(saved).session
    baseline, ngram = outcome_of(session).rows
    assert shlex.split(ngram.command) == pasted and "ngram" not in baseline.command
    details = session.launch.ready.details
    assert (details["VLLM_FROM_FILE"], details["VLLM_SET"]) == ("1", "2")
    assert SECRET not in saved.read_text()
    assert [call[0] for call in docker.calls(tmp_path)] == ["run", "run"]
    assert not marked(str(tmp_path))


def test_a_recording_is_swept_in_a_pasted_container_whose_own_flags_win(tmp_path):
    fake = fake_options(tmp_path)
    program = docker.install(tmp_path, sandbox(), fake.vllm)
    container = [program, "run", *THEIR_OWN, "-v", f"{tmp_path}:{tmp_path}", *env_flags(fake.env)]
    old, new = tmp_path / "old.jsonl", tmp_path / "new.jsonl"
    plain = [*shlex.split(shell_command(fake.env, [fake.vllm])), "serve", fake.model, *NGRAM]
    recorded = ["VLLM_ROCM_USE_AITER=1", "VLLM_ROCM_USE_AITER_MHA=1", *plain, "--max-num-seqs", "9"]
    words = ["--prompt", "Go", "--max-tokens", "20", "--repeats", "1", "--launches", "1", "--json"]
    assert main(["sweep", *words, "--save", str(old), "--", *recorded]) == 0

    pasted = [*container, "-e", "VLLM_ROCM_USE_AITER=0", docker.IMAGE]
    assert main(["sweep", str(old), "--launches", "1", "--save", str(new), "--", *pasted]) == 0

    session = load_file(new).session
    variables = session.launch.started.env | session.launch.ready.details
    assert (variables["VLLM_ROCM_USE_AITER"], variables["VLLM_ROCM_USE_AITER_MHA"]) == ("0", "1")
    assert shlex.split(outcome_of(session).rows[1].command) == [
        *(*pasted[:-1], "-e", "VLLM_ROCM_USE_AITER_MHA=1", docker.IMAGE),
        *(fake.model, *NGRAM, "--max-num-seqs", "9"),
    ]


def test_the_next_sweep_and_an_audit_stay_in_the_pasted_container(tmp_path, capsys):
    fake = fake_options(tmp_path)
    program = docker.install(tmp_path, sandbox(), fake.vllm)
    container = [program, "run", *THEIR_OWN, "-v", f"{tmp_path}:{tmp_path}", *env_flags(fake.env)]
    container += ["-e", f"HF_TOKEN={SECRET}", docker.IMAGE, fake.model]
    saved = str(tmp_path / "run.jsonl")
    race = ["--race", "--method", "ngram", "--method", "eagle3=drafter", "--max-tokens", "90"]
    prompts = [f"--prompt={text}" for text in ("Go", "Go on", "And on again", "Once more")]
    words = [*race, "--headless", *prompts, "--save", saved]
    assert main(["run", *words, "--", *container]) == 0

    printed = capsys.readouterr().out
    command = next(line for line in printed.splitlines() if "specview sweep" in line)
    assert SECRET not in printed
    typed = shlex.split(command.replace("${HF_TOKEN:?}", SECRET))
    assert typed[typed.index("--") + 1 :] == container

    main(["audit", saved, "--", *container, *NGRAM])  # the fake is launched, but cannot score
    assert "never taken from a file" not in capsys.readouterr().err
    audit = docker.calls(tmp_path)[1]
    assert docker.IMAGE in audit and "ngram" not in " ".join(audit)


@pytest.mark.rig
def test_a_pasted_line_runs_real_vllm(tmp_path, their_port):
    program = docker.install(tmp_path, sandbox(), rig_vllm())
    variables = RIG_ENV | {"TEST_MARK": tmp_path, "VLLM_API_KEY": SECRET}
    flags = [*THEIR_OWN, "--device", "/dev/kfd", "--ipc=host", *env_flags(variables)]
    pasted = [program, "run", *flags, docker.IMAGE, SMALL, *RIG_FLAGS, *NGRAM, "--port", their_port]
    saved = tmp_path / "run.jsonl"
    words = ["--headless", "--prompt", "Repeat: a b c a b c a b c", "--max-tokens", "12"]

    assert main(["run", *words, "--save", str(saved), "--", *pasted]) == 0

    session = load_file(saved).session
    (segment,) = session.segments.values()
    assert (segment.drafting.method, segment.drafting.k) == ("ngram", 2)
    assert '"event":"round"' in saved.read_text() and SECRET not in saved.read_text()
    assert session.launch.started.env["VLLM_WORKER_MULTIPROC_METHOD"] == "fork"
    assert not marked(str(tmp_path))
