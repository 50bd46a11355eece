"""Debian's Prometheus, on loopback, scraping only the targets that it is given."""

import json
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager

import httpx
import pytest


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def prometheus(folder, *targets, interval="200ms"):
    """Yields its URL once it has scraped every target."""
    program = shutil.which("prometheus") or pytest.skip("install the package prometheus")
    job = {"job_name": "vllm", "static_configs": [{"targets": list(targets)}]}
    every = {"scrape_interval": interval, "scrape_timeout": interval}
    (folder / "prometheus.yml").write_text(json.dumps({"global": every, "scrape_configs": [job]}))
    address = f"127.0.0.1:{free_port()}"
    flags = {
        "config.file": folder / "prometheus.yml",
        "storage.tsdb.path": folder / "tsdb",
        "web.listen-address": address,
    }
    with (folder / "prometheus.log").open("w") as log:
        command = [program, *(f"--{name}={value}" for name, value in flags.items())]
        process = subprocess.Popen(command, stdout=log, stderr=log)
    try:
        deadline = time.monotonic() + 120
        while _targets_up(address) < len(targets):
            alive = process.poll() is None and time.monotonic() < deadline
            assert alive, (folder / "prometheus.log").read_text()
            time.sleep(0.1)
        yield f"http://{address}"
    finally:
        process.kill()
        process.wait()


def _targets_up(address):
    try:
        url = f"http://{address}/api/v1/query?query=up==1"
        reply = httpx.get(url, trust_env=False, verify=False)
    except httpx.TransportError:
        return 0
    return len(reply.json()["data"]["result"]) if reply.is_success else 0
