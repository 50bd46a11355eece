import shlex
import threading

import pytest

from specview.engine.backends import BACKENDS
from specview.engine.builtin.defaults import DEFAULT_DRAFTER, DEFAULT_TARGET
from specview.engine.machine import hub
from specview.inspector.cli.main import parse
from specview.inspector.profiles import profiles_path, save_profile
from specview.inspector.screens.app import SpecviewApp
from specview.inspector.screens.start import screen
from specview.sessions.errors import SpecviewError
from specview.sessions.model.events import LaunchStarted
from specview.sessions.store.writer import Recorder, recordings_folder
from tests.engine.machine.gpus.samples import (
    R9700,
    amd_card,
    amd_smi,
    tools,  # noqa: F401
)
from tests.engine.preflight.models import TARGET, cache_model, hub_cache  # noqa: F401
from tests.inspector.test_picker import shown, until
from tests.support.cli import specview

NO_TORCH = SpecviewError("It needs torch.", "Install the extra.")


@pytest.fixture
def default_pair(tmp_path):
    for model in (DEFAULT_TARGET, DEFAULT_DRAFTER):
        cache_model(tmp_path / "hub", model, TARGET)


@pytest.fixture
def opened(monkeypatch):
    def open_(vllm=None, no_torch=None):
        no_vllm = None if vllm else SpecviewError("It needs vLLM.")
        monkeypatch.setattr(BACKENDS["vllm"], "missing", lambda: no_vllm)
        monkeypatch.setattr(BACKENDS["vllm"], "version", lambda: "")
        monkeypatch.setattr(BACKENDS["torch"], "missing", lambda: no_torch)
        return SpecviewApp(screen.StartScreen()).run_test(size=(80, 24))

    return open_


async def command_after(pilot, *keys):
    await pilot.press(*keys)
    await until(pilot, lambda: pilot.app.return_value)
    args = parse(pilot.app.return_value)
    args.argv = pilot.app.return_value
    return args


async def sees(pilot, words):
    await until(pilot, lambda: words in " ".join(shown(pilot.app).split()))


@pytest.mark.parametrize(("vllm", "engine"), [(None, "torch"), ("/opt/vllm", "vllm")])
async def test_enter_at_once_runs_the_default_pair_on_an_example(
    opened, default_pair, vllm, engine
):
    async with opened(vllm) as pilot:
        await sees(pilot, f"$ specview run {DEFAULT_TARGET} --engine {engine}")
        args = await command_after(pilot, "enter")
    assert (args.command, args.engine, args.drafter) == ("run", engine, DEFAULT_DRAFTER)
    assert "def " in args.argv[-1]


async def test_an_enter_that_comes_before_the_model_is_found_is_kept(opened, monkeypatch):
    found = threading.Event()
    monkeypatch.setattr(hub, "can_be_had", lambda _: found.wait())
    async with opened() as pilot:
        await pilot.press("enter")
        await sees(pilot, "Looking for the model")
        found.set()
        await until(pilot, lambda: pilot.app.return_value)
    assert pilot.app.return_value[0] == "run"


async def test_model_drafter_engine_and_prompt_are_picked_by_keys(opened, default_pair, tmp_path):
    cache_model(tmp_path / "hub", "acme/zebra", TARGET)
    async with opened("/opt/vllm") as pilot:
        await pilot.press("m")
        await sees(pilot, "acme/zebra")
        await pilot.press("z", "enter", "e")
        await sees(pilot, "ngram k=4")
        await pilot.press("d", "2", "enter")
        await sees(pilot, "--method ngram -k 2")
        args = await command_after(pilot, "down", "down", "enter")
    assert args.argv[:8] == shlex.split("run acme/zebra --engine torch --method ngram -k 2")
    assert "JSON" in args.argv[-1]


async def test_the_gpus_that_it_finds_are_named(opened, default_pair, tmp_path):
    amd_smi(tmp_path / "tools", amd_card(0, **R9700), amd_card(1, **R9700))
    async with opened("/opt/vllm") as pilot:
        await sees(pilot, "2 × AMD Radeon AI PRO R9700")
        assert (await command_after(pilot, "l")).command == "learn"


@pytest.mark.parametrize(
    ("no_torch", "words"), [(NO_TORCH, "Install the extra."), (None, "not on this machine")]
)
async def test_without_the_extra_or_a_network_enter_plays_a_recording(opened, no_torch, words):
    async with opened(no_torch=no_torch) as pilot:
        await sees(pilot, words)
        assert (await command_after(pilot, "enter")).argv == ["replay", "tour"]


async def test_a_race_is_offered_on_the_built_in_engine(opened, default_pair):
    async with opened() as pilot:
        await sees(pilot, "Rank five drafters")
        args = await command_after(pilot, "right", "down", "enter")
    assert args.race and args.engine == "torch"


async def test_the_four_methods_are_offered_on_the_built_in_engine(opened, default_pair):
    async with opened("/opt/vllm") as pilot:
        await sees(pilot, "Four live drafters")
        args = await command_after(pilot, "right", "down", "down", "enter")
    assert (args.model, args.engine, args.drafter) == (DEFAULT_DRAFTER, "torch", "bundled")


async def test_profiles_and_sound_recordings_are_offered(opened, default_pair):
    save_profile("big", ["Qwen/Qwen3-8B"])
    recorder = Recorder.create(None)
    recorder.write([LaunchStarted(0, 1, "vllm", "a/[red]m")])
    recorder.close()
    (recordings_folder() / "damaged.jsonl").write_text("no recording")
    async with opened() as pilot:
        await pilot.press("right", "down", "down", "down")
        await sees(pilot, "$ specview run --profile big")
        assert "[red]m" in shown(pilot.app)
        assert (await command_after(pilot, "down", "enter")).argv == ["replay", str(recorder.path)]


async def test_a_damaged_profiles_file_is_reported_and_stops_nothing(opened, default_pair):
    profiles_path().parent.mkdir()
    profiles_path().write_text("[profiles")
    async with opened() as pilot:
        await sees(pilot, "not TOML")
        assert (await command_after(pilot, "enter")).command == "run"


def test_with_no_terminal_it_prints_commands_that_parse():
    done = specview()
    commands = [shlex.split(line) for line in done.stdout.splitlines() if line[:8] == "specview"]
    assert (done.returncode, done.stdout[:6]) == (0, "Found:")
    parsed = {parse(words[1:]).command for words in commands if "--help" not in words}
    assert parsed >= {"doctor", "replay", "learn"}
