"""`docker run`, `uv run` and compose files, as people bring them. Nothing is launched here."""

import random
import shlex
import subprocess

import pytest
from huggingface_hub import constants

from specview.engine.vllm.command import deploy_command
from specview.engine.vllm.reading import PastedCommand, changed
from specview.inspector.cli.commands.run import run_plan_from
from specview.inspector.cli.main import main, parse
from specview.inspector.profiles import profiles_path
from specview.sessions.errors import UsageError
from specview.sessions.model.settings import Drafting
from specview.sessions.store.redact import launcher_without_secrets

IMAGE = "vllm/vllm-openai-rocm:v0.35.0"
CONFIG = '{"method": "ngram", "num_speculative_tokens": 3}'
SERVED = f"org/m --speculative-config '{CONFIG}' -tp 2"
OURS = "--rm -v {folder}:{folder}"


@pytest.fixture(autouse=True)
def in_an_empty_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.delenv("DOCKER_HOST", raising=False)


def options_of(line):
    return run_plan_from(parse(["run", *shlex.split(line)]))[0].options


def in_a_shell(script):
    return shlex.quote(script.format(SERVED))


@pytest.mark.parametrize(
    ("pasted", "launcher"),
    [
        (
            f"docker run -itp 8000:8000 --name=v --restart always -v /a:/b {IMAGE} {SERVED}",
            f"docker run -v /a:/b {OURS} --entrypoint '' {IMAGE}",
        ),
        (
            f"sudo -E podman run -d --replace --name v -l a=b own vllm serve {SERVED} --port 1",
            f"sudo -E podman run {OURS} own",
        ),
        (
            f"A=1 docker container run -e A --init --entrypoint vllm own serve {SERVED}",
            f"A=1 docker container run -e A --init {OURS} --entrypoint '' own",
        ),
        (
            f"docker run own python3 -m vllm.entrypoints.openai.api_server --model {SERVED}",
            f"docker run {OURS} own",
        ),
        (
            f"docker run own numactl -N 0 vllm serve {SERVED}",
            f"docker run {OURS} own numactl -N 0",
        ),
        (
            f"docker run --entrypoint bash own -lc {in_a_shell('cd /a; exec vllm serve {} 2>&1')}",
            f"""docker run {OURS} --entrypoint '' own bash -lc 'cd /a; exec "$@"' sh""",
        ),
        (f"uv run --with vllm vllm serve {SERVED}", "uv run --with vllm"),
    ],
)
def test_a_command_is_split_given_back_and_kept_by_a_profile(pasted, launcher):
    for options in options_of(f"--save-profile p -- {pasted}"), options_of("--profile p"):
        assert (options.model, options.vllm_args) == ("org/m", ("-tp", "2"))
        assert options.drafting == Drafting("ngram", None, 3)
        assert options.launcher == launcher
        expected = shlex.split(pasted.replace("-itp", "-it -p"))
        assert shlex.split(deploy_command(options))[-len(expected) :] == expected


def test_a_dry_run_of_a_sweep_shows_their_container(capsys):
    line = "docker run --rm --device /dev/kfd --device /dev/dri --group-add video --ipc=host "
    line += "-p 8000:8000 -v /srv/hub:/root/.cache/huggingface -e VLLM_ROCM_USE_AITER=1 "
    line += f"{IMAGE} org/target-27b --max-model-len 32768 --speculative-config "
    line += """'{"method": "mtp", "num_speculative_tokens": 3}'"""
    words = ["sweep", "--engine", "vllm", "--dry-run", "--prompt", "hi", "--", *shlex.split(line)]
    assert main(words) == 0
    printed = capsys.readouterr().out
    assert "baseline" in printed and IMAGE in printed and "org/target-27b" in printed
    assert OURS in printed


def test_a_variants_variable_replaces_the_containers_own():
    options = options_of(f"-- docker run -e VLLM_A=0 -e VLLM_B=0 {IMAGE} {SERVED}")
    varied = changed(options, {"VLLM_A": "1"}, [])
    assert varied.variables == {"VLLM_A": "1", "VLLM_B": "0"}
    assert deploy_command(varied).startswith(f"docker run -e VLLM_B=0 -e VLLM_A=1 {IMAGE} org/m")


@pytest.mark.parametrize(
    "pasted",
    [
        f"docker run -e HF_TOKEN=hunter22 {IMAGE} {SERVED} --api-key hunter22",
        f"docker run --env=HF_TOKEN=hunter22 -eVLLM_API_KEY=hunter22 {IMAGE} {SERVED}",
        f"HF_TOKEN=hunter22 docker run -e HF_TOKEN {IMAGE} {SERVED}",
        f"docker run own sh -c {in_a_shell('vllm serve {} --api-key hunter22')}",
        f"docker run own sh -c {in_a_shell('export HF_TOKEN=hunter22; vllm serve {}')}",
    ],
)
def test_secrets_come_back_as_variables_and_stay_out_of_profiles(capsys, pasted):
    options = options_of(f"-- {pasted}")
    command = deploy_command(options)
    assert "hunter22" not in command + launcher_without_secrets(options.launcher)
    # A shell function prints what docker would be given.
    script = f'docker() {{ printf "%s\\n" "$@"; }}; {command}'
    secrets = {"HF_TOKEN": "hunter22", "VLLM_API_KEY": "hunter22", "PATH": "/nowhere"}
    given = subprocess.run(["/bin/sh", "-c", script], env=secrets, capture_output=True, text=True)
    assert given.returncode == 0 and given.stdout.startswith("run\n")
    assert given.stdout.count("hunter22") == pasted.partition("docker")[2].count("hunter22")
    status = main(["run", "--dry-run", "--save-profile", "p", "--", *shlex.split(pasted)])
    assert "hunter22" not in "".join(capsys.readouterr())
    if "export" in pasted:
        assert status == 2 and not profiles_path().exists()
    else:
        assert status == 0 and "hunter22" not in profiles_path().read_text()


def test_a_config_file_is_read_through_the_containers_mounts(tmp_path):
    (tmp_path / "serve.yaml").write_text(f"model: org/m\nport: 8000\nspeculative-config: {CONFIG}")
    options = options_of(
        f"-- docker run -v {tmp_path}:/etc/v:ro {IMAGE} --config /etc/v/serve.yaml"
    )
    assert (options.model, options.drafting.k, options.vllm_args) == ("org/m", 3, ())


def test_an_image_alone_takes_the_model_from_elsewhere():
    options = options_of("org/m --method ngram -k 3 -- docker run rocm/vllm")
    assert deploy_command(options).startswith("docker run --entrypoint vllm rocm/vllm serve org/m")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (f"-- docker run --user 54321 {IMAGE} {SERVED}", "--user 54321"),
        (f"-- podman run --userns=auto {IMAGE} {SERVED}", "--userns=auto"),
        (f"-- podman run --pod new:p {IMAGE} {SERVED}", "--pod new:p"),
        (f"-- docker -H ssh://gpu.invalid run {IMAGE} {SERVED}", "another machine"),
        (f"-- docker run --env-file gone {IMAGE} {SERVED}", "gone does not exist"),
        (f"-- docker run --enforce-eager --seed 1 {IMAGE}", "--enforce-eager has no value"),
        (f"-- docker run --rm ' -v' /a:/a {IMAGE}", "last character of its line"),
        ("-- docker run --rm", "ends before"),
        (f"-- docker run --entrypoint /start.sh {IMAGE} {SERVED}", "/start.sh"),
        ("-- docker run -it rocm/vllm bash", "runs `bash`"),
        ("-- docker run own sh -c 'vllm serve $MODEL'", "has a variable"),
        ("-- docker run own sh -c 'vllm serve a & vllm serve b'", "more than once"),
        ("-- docker run --pid host own sh -c 'pkill vllm; vllm serve a'", "your own server"),
        (f"--port 9000 -- docker run {IMAGE} {SERVED}", "--network host"),
        (f"--launcher nice -- docker run {IMAGE} {SERVED}", "Both --launcher"),
        (f"--engine torch -- docker run {IMAGE} {SERVED}", "the engine is torch"),
        ("-- docker compose up", "no compose file"),
    ],
)
def test_what_cannot_work_is_named_before_anything_starts(capsys, line, words):
    assert main(["run", "--dry-run", *shlex.split(line)]) == 2
    assert words in capsys.readouterr().err


@pytest.mark.parametrize("line", ["-- docker compose up -d", "-- compose.yaml", "compose.yaml"])
def test_a_compose_file_is_answered_with_a_command_that_is_taken(tmp_path, capsys, line):
    (tmp_path / ".env").write_text("SERVED_MODEL=org/m\n")
    (tmp_path / "compose.yaml").write_text(
        f"""services:
  chat: {{image: some/ui}}
  llm:
    image: {IMAGE}
    command: >
      ${{SERVED_MODEL}} -tp ${{RANKS:-2}} --port 8000 --api-key hunter22
      --speculative-config '{CONFIG}'
"""
    )
    assert main(["run", "--dry-run", *shlex.split(line)]) == 2
    command = capsys.readouterr().err.splitlines()[-1]
    options = options_of(command.removeprefix("specview run "))
    assert (options.model, options.vllm_args, options.drafting.k) == ("org/m", ("-tp", "2"), 3)
    assert options.launcher.endswith('--no-deps -v {folder}:{folder} --entrypoint "" llm')


def random_text(rng):
    return "v" + "".join(rng.choices("""ab '"$;&|#\\\n=:{}é""", k=rng.randrange(6)))


def random_flag(rng):
    if rng.random() < 0.3:
        return [rng.choice(["-it", "-d", "--rm", "--privileged", "--init=false"])]
    name = rng.choice(["-v", "-p", "-e", "--name", "--device", "--from-a-newer-docker"])
    value = random_text(rng)
    return [f"{name}={value}"] if name.startswith("--") and rng.random() < 0.5 else [name, value]


def test_any_container_command_is_put_together_again_word_for_word():
    rng = random.Random(7)
    for _ in range(500):
        words = [*rng.choice([[], ["sudo"], ["A=1", "sudo", "-E"]]), "docker", "run"]
        for _ in range(rng.randrange(6)):
            words += random_flag(rng)
        arguments = ["--chat-template", random_text(rng)]
        serve = ["vllm", "serve", "org/m", *arguments]
        script = f"echo {shlex.quote(random_text(rng))} && {shlex.join(serve)} | cat"
        words += rng.choice(
            [
                [IMAGE, *serve[2:]],
                [IMAGE, *serve],
                ["--entrypoint", "vllm", IMAGE, *serve[1:]],
                [IMAGE, "bash", "-c", script],
            ]
        )
        command = PastedCommand.parse(words)
        assert (command.model, list(command.arguments.words)) == ("org/m", arguments)
        assert command.wrapper.around(command.model, arguments, {}) == words


def test_any_words_after_docker_run_are_taken_or_refused_in_words():
    rng = random.Random(8)
    pieces = ["-", "--", "-e", "-it", "-x", "-=", "--entrypoint", "", "[1]", "bash", "-c", "'"]
    pieces += ["vllm", "serve", "vllm serve m", "vllm serve '", IMAGE, "--model", "run", "uv"]
    refused = 0
    for _ in range(3000):
        try:
            command = PastedCommand.parse(
                ["docker", "run", *rng.choices(pieces, k=rng.randrange(7))]
            )
        except UsageError:
            refused += 1
        else:
            assert command.wrapper.image
    assert 0 < refused < 3000
