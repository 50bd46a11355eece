import os
import signal

import pytest
from hypothesis import HealthCheck, settings

from specview.engine.vllm.command import behaviour_variables
from tests import tiers

settings.register_profile(
    "quick",
    derandomize=True,
    max_examples=60,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@pytest.fixture(autouse=True, scope="session")
def children_hear_signals():
    """Under `nohup` or `&` these are ignored, which a child inherits; a handler it does not."""
    for number in (signal.SIGINT, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.fixture(autouse=True)
def private_folders(tmp_path_factory, monkeypatch):
    """Keeps tests away from the user's recordings and profiles."""
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("SPECVIEW_DATA_DIR", str(home / "data"))
    monkeypatch.setenv("SPECVIEW_CONFIG_DIR", str(home / "config"))


@pytest.fixture(autouse=True)
def no_inherited_size(monkeypatch):
    """readline exports these to pytest's workers, and they would override a terminal's own size."""
    monkeypatch.delenv("COLUMNS", raising=False)
    monkeypatch.delenv("LINES", raising=False)


@pytest.fixture(autouse=True)
def no_inherited_tuning(request, monkeypatch):
    """A printed `vllm serve` command carries these, and merely importing torch sets one."""
    if not request.node.get_closest_marker("engine"):
        for name in behaviour_variables(os.environ):
            monkeypatch.delenv(name)


def pytest_addoption(parser):
    parser.addoption("--tier", choices=tiers.TIERS, help="see tests/tiers.py")


def pytest_ignore_collect(collection_path, config):
    if config.getoption("tier") != "fast":
        return None
    path = collection_path.relative_to(config.rootpath).as_posix()
    return tiers.is_among(path, tiers.NOT_FAST) or None  # False would override pytest's own rules


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    tier = config.getoption("tier")
    selected, deselected = [], []
    for item in items:
        path = item.nodeid.partition("::")[0]
        on_rig = item.get_closest_marker("rig") is not None
        if on_rig:
            item.add_marker(pytest.mark.engine)
        # With several workers, one of them runs every vLLM, and a file's fixtures are built once.
        item.add_marker(pytest.mark.xdist_group("rig" if on_rig else path))
        needs_models = item.get_closest_marker("engine") is not None
        if tier is None or tiers.belongs(tier, path, needs_models):
            selected.append(item)
        else:
            deselected.append(item)
    config.hook.pytest_deselected(items=deselected)
    items[:] = selected


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"Nothing may be skipped in CI: {report.longrepr}"
    return report
