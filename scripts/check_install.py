"""Installs specview as a user would, outside the checkout, and uses it there.

python -m scripts.check_install wheel    the wheel, by pip: what CI runs
python -m scripts.check_install all      also a git URL, by pip and by uv, and the torch extra
python -m scripts.check_install lowest   the quick tests, on the lowest declared versions
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from pathlib import Path

from tests.support.terminal import Terminal

ROOT = Path(__file__).parents[1]
FOLDERS = ("engine", "inspector", "sessions")
TORCH = os.environ.get("TORCH", "torch==2.13.0")


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    if done.returncode:
        sys.exit(f"{command} failed:\n{done.stdout[-6000:]}{done.stderr[-3000:]}")
    return done.stdout


def build_wheel(folder):
    """Builds from a copy of the tracked files, so that nothing stale or untracked gets in."""
    tracked = run("git", "ls-files", *FOLDERS, cwd=ROOT).splitlines()
    for name in (*tracked, "pyproject.toml", "README.md", "LICENSE"):
        (folder / "source" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / "source" / name)
    run(sys.executable, "-m", "build", "--outdir", folder, folder / "source")
    (wheel,) = folder.glob("*.whl")
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    if difference := packed ^ {f"specview/{name}" for name in tracked}:
        sys.exit(f"The wheel and the source differ in: {sorted(difference)}")
    return wheel


def make_environment(folder, *requirements):
    """Installs the requirements in a new virtual environment, and returns its bin folder."""
    run(sys.executable, "-m", "venv", folder)
    run(folder / "bin" / "pip", "install", "--quiet", *requirements)
    return folder / "bin"


def use_base_install(program, how):
    run(program, "--version")
    assert '"segments"' in run(program, "report", "tour", "--json")
    assert "<html" in run(program, "export", "tour", "--format", "html", "-o", "-")
    screens = [(["replay", "tour"], "Open token"), (["learn"], "Help"), ([], "torch")]
    for arguments, sign in screens:
        with Terminal(*arguments, program=[program]) as terminal:
            terminal.wait_for(sign)
            terminal.type("\x03")
            assert terminal.wait_for_exit() == 0, terminal.text[-3000:]
    print(f"{how}: report, export, replay, learn and the start screen work")


def check_wheel(folder, everything):
    wheel = build_wheel(folder)
    base = make_environment(folder / "base", wheel)
    assert not re.search(r"^(torch|vllm)\b", run(base / "pip", "list"), re.MULTILINE)
    use_base_install(base / "specview", "the wheel, by pip")
    if not everything:
        return
    url = f"git+{ROOT.as_uri()}"
    tools = make_environment(folder / "git", url, "uv")
    use_base_install(tools / "specview", "a git URL, by pip")
    for number, source in enumerate((wheel, url)):
        place = {"UV_TOOL_DIR": f"{folder}/uv{number}", "UV_TOOL_BIN_DIR": f"{folder}/bin{number}"}
        run(tools / "uv", "tool", "install", "-p", sys.executable, source, env=os.environ | place)
        use_base_install(folder / f"bin{number}" / "specview", f"{source}, by uv")
    run(base / "pip", "install", "--quiet", TORCH, f"{wheel}[torch]")
    answer = run(base / "specview", "run", "--prompt", "Count to five.", "--max-tokens", 16)
    assert "draft_model" in answer, answer
    print("the wheel with [torch], by pip: a live run works")


def check_lowest(folder):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    declared = [*project["dependencies"], *extras["torch"], *extras["parquet"]]
    lowest = []
    for requirement in declared:
        if requirement.startswith("torch>"):
            lowest.append(TORCH)
        else:
            lowest.append(requirement.split(",")[0].replace(">=", "=="))
    tools = make_environment(folder / "lowest", build_wheel(folder), *lowest, *extras["dev"])
    print(run(tools / "pytest", "-q", "-m", "not engine", cwd=ROOT).splitlines()[-1])


if __name__ == "__main__":
    if sys.argv[1:] not in (["wheel"], ["all"], ["lowest"]):
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as name:
        os.chdir(name)
        os.environ["SPECVIEW_DATA_DIR"] = os.environ["SPECVIEW_CONFIG_DIR"] = name
        if sys.argv[1] == "lowest":
            check_lowest(Path(name))
        else:
            check_wheel(Path(name), everything=sys.argv[1] == "all")
