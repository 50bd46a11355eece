import json
import sys

import pytest

from specview.engine.vllm import installation
from tests.engine.machine.gpus import samples
from tests.engine.machine.gpus.samples import (
    amd_card,
    amd_smi,
    program,
    tools,  # noqa: F401
)
from tests.rig import rig_vllm
from tests.support.cli import specview

ROCM_TORCH = """
from types import SimpleNamespace as Names
print("a library's own chatter", end="")
__version__ = "2.13.0+rocm7.2"
version = Names(hip="7.2.0", cuda=None)
cuda = Names(is_available=lambda: True, device_count=lambda: 1, get_arch_list=lambda: ["gfx950"])
"""


@pytest.fixture
def environment(tmp_path, monkeypatch):
    """Makes a vllm program whose environment has the torch that is given."""

    def make(torch):
        for name in ("vllm", "vllm-0.23.1.dist-info"):
            (tmp_path / name).mkdir()
        (tmp_path / "vllm/__init__.py").write_text("raise SystemExit('must not be imported')")
        (tmp_path / "vllm-0.23.1.dist-info/METADATA").write_text("Name: vllm\nVersion: 0.23.1\n")
        (tmp_path / "torch.py").write_text(torch)
        (tmp_path / "amdsmi.py").write_text(samples.AMDSMI_LIBRARY)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))
        path = program(tmp_path, "serve", "")
        path.write_text(f"#!{sys.executable}\n")
        return str(path)

    return make


def report(*arguments):
    done = specview("doctor", "--json", *arguments)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_with_no_vllm_it_says_so_and_what_still_works():
    found = report("--vllm", "/no/such/vllm")
    assert found["vllm"] is None
    assert "does not exist" in found["problems"][0]["message"]
    assert any("attach" in line for line in found["works"])


def test_it_looks_inside_the_environment_of_the_vllm(environment):
    found = report("--vllm", environment(ROCM_TORCH))
    assert (found["vllm"]["version"], found["vllm"]["hip"]) == ("0.23.1", "7.2.0")
    assert not any(found["vllm"]["seams"].values())
    assert (found["gpus"][0]["gfx"], found["gpus"][0]["free_bytes"]) == ("gfx950", 287 * 2**30)


def test_a_torch_that_cannot_be_imported_is_quoted(environment):
    found = report("--vllm", environment("raise ImportError('libcudart.so.13: not found')"))
    assert found["vllm"]["version"] == "0.23.1"
    assert any("libcudart.so.13" in problem["message"] for problem in found["problems"])


def test_a_torch_that_hangs_is_given_up(environment, monkeypatch):
    monkeypatch.setattr(installation, "TIMEOUT_SECONDS", 0.5)
    vllm = installation.examine(environment("import time; time.sleep(600)"), with_torch=True)
    assert "no answer" in vllm.failure


def test_a_wrapper_is_asked_for_its_version(tmp_path):
    vllm = report("--vllm", program(tmp_path, "vllm", "echo INFO starting; echo 0.31.0"))["vllm"]
    assert (vllm["version"], vllm["torch"], vllm["seams"]) == ("0.31.0", None, None)


@pytest.mark.parametrize("flags", [(), ("--json",)])
def test_neither_secrets_nor_escape_codes_are_shown(tmp_path, monkeypatch, flags):
    amd_smi(tmp_path / "tools", amd_card(0, "[bold]\x1b[2JMI300X"))
    wrapper = program(tmp_path, "vllm", "echo 'bad api_key=sk-private' >&2; exit 1")
    for name in ("VLLM_API_KEY", "HF_TOKEN"):
        monkeypatch.setenv(name, "sk-private")
    monkeypatch.setenv("VLLM_ROCM_USE_AITER", "1")
    shown = specview("doctor", "--vllm", wrapper, *flags).stdout
    assert all(words in shown for words in ("VLLM_ROCM_USE_AITER", "[bold]", "gfx942", "api_key"))
    assert "sk-private" not in shown
    assert "\x1b" not in shown


@pytest.mark.rig
def test_every_seam_is_found_in_real_vllm():
    vllm = report("--vllm", rig_vllm())["vllm"]
    assert vllm["version"].startswith("0.")
    assert (vllm["hip"], vllm["failure"]) == (None, None)
    assert all(has for name, has in vllm["seams"].items() if name != "live_k")
