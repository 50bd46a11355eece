"""A server that the user started, with the probe on its PYTHONPATH, and specviews on it."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import httpx
import pytest

from specview.engine.vllm.attach.fleet import AttachOptions
from specview.engine.vllm.attach.probed import ProbedSource
from specview.engine.vllm.client.address import server_addresses
from specview.engine.vllm.command import speculative_config
from specview.engine.vllm.probe_folder import prepare
from specview.engine.vllm.running import guard
from tests.engine.vllm.fake.options import ROOT
from tests.engine.vllm.processes import free_port, wait_until
from tests.engine.vllm.truth import totals_on
from tests.rig import RIG
from tests.support.cli import SPECVIEW
from tests.support.driver import Driver


class Served:
    def __init__(self, options, folder, prefix=(), inside=None):
        """`options` give its command. `inside` is the folder's path behind the `prefix`."""
        self.folder = folder if folder.exists() else prepare(str(folder))
        self.log = folder.with_suffix(".log")
        self.url = f"http://127.0.0.1:{free_port()}"
        self.client = httpx.Client(base_url=self.url, timeout=600, trust_env=False)
        path = filter(None, [str(inside or folder), options.env.get("PYTHONPATH")])
        variables = options.env | {"PYTHONPATH": ":".join(path)}
        self._command = [*prefix, "env", *(f"{name}={value}" for name, value in variables.items())]
        self._command += [options.vllm, "serve", options.model, *options.vllm_args]
        self._command += ["--host", "127.0.0.1", "--port", self.url.rpartition(":")[2]]
        if config := speculative_config(options.drafting):
            self._command += ["--speculative-config", json.dumps(config)]

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()
        self.client.close()

    def start(self):
        """Under specview's guard, so that a test run that is killed leaves no server."""
        self._guards_folder = Path(tempfile.mkdtemp())
        guarded = [sys.executable, "-I", "-S", guard.__file__, self._guards_folder, *self._command]
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                guarded, stdin=subprocess.PIPE, stdout=log, stderr=log, start_new_session=True
            )
        try:
            wait_until(self._is_up, timeout=600)
        except BaseException:
            self.kill()
            raise
        return self

    def kill(self):
        with contextlib.suppress(OSError):
            os.killpg(int((self._guards_folder / guard.GROUP_FILE).read_text()), signal.SIGKILL)
        self.process.stdin.close()
        self.process.wait()

    def _is_up(self):
        assert self.process.poll() is None, self.log.read_text()[-3000:]
        with contextlib.suppress(httpx.TransportError):
            return self.client.get("/health").is_success

    def totals(self) -> Counter:
        return totals_on(self.client)

    def attach(self, url=None, read_only=False):
        options = AttachOptions(
            server_addresses([url or self.url]), timeout=60, read_only=read_only
        )
        driver = Driver(
            options, build=lambda _, feed: ProbedSource(options, self.folder, True, feed)
        )
        try:
            driver.source.wait_until_attached()
        except BaseException:
            driver.close()
            raise
        driver.fold()
        return driver

    @contextlib.contextmanager
    def specview(self, recording, *flags):
        """The command, in a process that is killed at the end."""
        words = ["attach", self.url, "--probe", self.folder, "--headless", "--save", recording]
        process = subprocess.Popen([*SPECVIEW, *words, *flags], stdout=subprocess.DEVNULL)
        try:
            wait_until(lambda: process.poll() is not None or _has(recording, b'"event":"ready"'))
            assert process.poll() is None
            yield process
        finally:
            process.kill()
            process.wait()


def _has(recording, words):
    return recording.exists() and words in recording.read_bytes()


def sandbox(*more):
    """Bubblewrap with its own /tmp, variables and process ids, standing in for a container."""
    program = shutil.which("bwrap") or pytest.skip("install the package bubblewrap")
    words = [program, "--bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp"]
    words += ["--unshare-pid", "--clearenv", "--setenv", "HF_HUB_OFFLINE", "1"]
    for name in {"PATH", "HOME", "HF_HOME"} & os.environ.keys():
        words += ["--setenv", name, os.environ[name]]
    for needed in filter(os.path.exists, (ROOT, Path(sys.prefix).resolve(), RIG.parent)):
        words += ["--bind", needed, needed]  # these may lie under /tmp
    return [*map(str, words), *map(str, more)]
