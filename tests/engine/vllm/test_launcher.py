"""The fake behind a command prefix. Bubblewrap stands in for a container."""

import json
import shlex
import socket
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace

from specview.engine.vllm.address import ListenAddress
from specview.engine.vllm.running import launched
from specview.inspector.cli.main import main
from specview.sessions.inputs import load_file
from specview.sessions.model.settings import Drafting
from tests.engine.vllm.fake.model import is_recited
from tests.engine.vllm.fake.options import DRAFTING, fake_options
from tests.engine.vllm.processes import (
    free_port,
    has_recorded,
    marked,
    start_host,
    wait_until,
)
from tests.engine.vllm.served import sandbox
from tests.engine.vllm.truth import after_rounds, assert_counts_equal_vllms, assert_nothing_amiss

SHARED = ("--bind", "{folder}", "{folder}")
# As with Docker, what runs is out of the reach of any signal to the launcher.
BY_A_DAEMON = "setsid --fork --wait"


def container(tmp_path, *more):
    return shlex.join(sandbox("--bind", tmp_path, tmp_path, *more))


def error_of(driver):
    driver.wait_for(lambda: driver.session.launch and driver.session.launch.ended)
    driver.close()
    assert len(driver.session.launches) == 1  # less room above k would not help
    (error,) = [notice for notice in driver.session.notices if notice.level == "error"]
    return f"{error.message} {error.next_step}"


def test_k_and_then_the_method_change_in_mid_answer(fake, tmp_path):
    own = ("--setenv", "VLLM_PLUGINS", "theirs", "--setenv", "PYTHONPATH", "/theirs")
    driver = fake(launcher=container(tmp_path, *SHARED, *own))
    changes = {
        2: lambda: driver.source.configure(replace(DRAFTING, k=1)),
        20: lambda: driver.source.configure(Drafting("ngram", None, 2)),
    }
    with after_rounds(driver, changes):
        number = driver.submit("Go", 90_000)
        driver.wait_for(lambda: len(driver.session.segments) == 3 and driver.session.launch.ready)
    driver.source.cancel()
    assert is_recited(driver.finish(number))
    assert [each.drafting.k for each in driver.session.segments.values()] == [3, 1, 2]
    assert_counts_equal_vllms(driver)
    assert_nothing_amiss(driver)
    paths = [process.environ().get("PYTHONPATH", "") for process in marked(str(tmp_path))]
    assert any(path.endswith("/probe:/theirs") for path in paths)


def test_the_variables_that_are_recorded_are_those_in_there(fake, tmp_path, monkeypatch):
    monkeypatch.setenv("VLLM_OF_THE_HOST", "1")
    image = ("--setenv", "RADIANCE_MODE", "2", "--setenv", "HF_TOKEN", "hf_" + "s" * 30)
    driver = fake(launcher=container(tmp_path, *SHARED, *image), env={"VLLM_TYPED": "3"})
    driver.wait_until_ready()
    launch_ = driver.session.launch
    recorded = launch_.started.env | launch_.ready.details
    assert (recorded["RADIANCE_MODE"], recorded["VLLM_TYPED"]) == ("2", "3")
    assert "VLLM_OF_THE_HOST" not in recorded and "bwrap" in recorded["launcher"]
    assert "s" * 30 not in str(driver.events)
    api = Path(launch_.started.command[-1])  # the container's root user may own it
    wait_until(lambda: api.stat().st_mode & 0o777 == 0o666)
    assert api.parent.stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize("contained", [False, True])
def test_killing_specview_leaves_no_process_and_no_folder(tmp_path, contained):
    prefix = f"{BY_A_DAEMON} {container(tmp_path, *SHARED)}" if contained else "nice"
    host, recording = start_host(fake_options(tmp_path, "stubborn", launcher=prefix), tmp_path)
    try:
        wait_until(lambda: has_recorded(recording, "round"))
    finally:
        host.kill()
        host.wait()
    wait_until(lambda: not marked(str(tmp_path)))
    assert not Path(load_file(recording).session.launch.started.command[-1]).parent.exists()


def test_a_launcher_that_dies_takes_vllm_with_it_before_the_launch_counts_as_ended(fake, tmp_path):
    driver = fake("stubborn", launcher=BY_A_DAEMON)
    driver.wait_until_ready()
    (prefix,) = [each for each in marked(str(tmp_path)) if each.name() == "setsid"]
    prefix.kill()
    driver.wait_for(lambda: driver.session.launch.ended)
    assert driver.session.launch.ended.reason == "died"
    assert "sleep" not in [each.name() for each in marked(str(tmp_path))]  # the engine core
    wait_until(lambda: not marked(str(tmp_path)))


def test_a_sweep_measures_behind_it_with_no_vllm_here(tmp_path, capsys):
    options = fake_options(tmp_path, step_seconds=0.02)
    prefix = f"PATH={shlex.quote(str(tmp_path))}:$PATH"
    words = ["sweep", options.model, "--launcher", prefix, "--method", "ngram", "-k", "2"]
    words += ["--prompt", "Go", "--max-tokens", "20", "--repeats", "1", "--launches", "1", "--json"]
    words += ["--save", str(tmp_path / "sweep.jsonl"), "--"]
    assert main([*words, *(f"{name}={value}" for name, value in options.env.items())]) == 0
    settings = json.loads(capsys.readouterr().out)["settings"]
    assert [each["method"] for each in settings] == ["none", "ngram"] and settings[1]["speedup"]
    assert not marked(str(tmp_path))


@pytest.mark.parametrize(
    ("prefix", "said"),
    [
        ("{container}", "folder cannot be seen"),
        ("{python} -c 'import argparse; argparse.ArgumentParser().parse_args()'", "entry point"),
        ("no-such-docker run", "ended with status 127"),
        ("true", "no -d"),
        ("rm {{folder}}/guard.sock &&", "leads nowhere"),
        ("rm {tmp}/vllm &&", "--vllm PATH"),
    ],
)
def test_a_launcher_that_cannot_work_is_named_with_its_cause(fake, tmp_path, prefix, said):
    inside = container(tmp_path) if "container" in prefix else ""
    prefix = prefix.format(container=inside, python=sys.executable, tmp=tmp_path)
    assert said in error_of(fake(launcher=prefix, max_k=None))


@pytest.mark.parametrize("port", [False, True])
def test_a_vllm_that_serves_out_of_reach_is_named_and_does_not_hang(
    fake, tmp_path, monkeypatch, port
):
    monkeypatch.setattr(launched, "UNREACHABLE_TICKS", 2)
    if port:
        changes = {"launcher": container(tmp_path, *SHARED, "--unshare-net"), "port": free_port()}
    else:
        script = tmp_path / "in-a-container"
        inside = container(tmp_path, "--setenv", "TEST_MARK", tmp_path)
        own_folder = '--tmpfs "${VLLM_RPC_BASE_PATH:-/tmp/none}"'
        script.write_text(f'#!/bin/sh\nexec {inside} {own_folder} {tmp_path}/vllm "$@"\n')
        script.chmod(0o755)
        changes = {"vllm": str(script)}
    said = error_of(fake(max_k=None, **changes))
    assert ("--network host" if port else "exists only where vLLM runs") in said


def test_a_socket_of_another_user_is_named_as_such(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with socket.create_server("s", family=socket.AF_UNIX):
        monkeypatch.setattr("os.access", lambda *_: False)  # as for anybody but root
        assert "belongs to another user" in ListenAddress("s").why_unreachable().message


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--launcher", "docker run 'image"], "no closing quotation"),
        (["--launcher", " "], "empty"),
        (["--launcher", "docker run image vllm serve m"], "put that after --"),
        (["--launcher", "nice", "--engine", "torch"], "the engine is torch"),
    ],
)
def test_bad_input_is_refused_in_words(capsys, words, said):
    assert main(["run", "m", *words, "--dry-run"]) == 2
    assert said in capsys.readouterr().err
