"""Decides what to launch for a setting."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from specview.engine.methods import PINNED_LENGTH, SCHEDULE
from specview.engine.preflight.config import infer, launch_k
from specview.engine.source import EngineOptions
from specview.engine.vllm import command
from specview.engine.vllm.address import ADDRESS_FLAGS, Address
from specview.engine.vllm.installation import Installation
from specview.engine.vllm.probe import messages as probe
from specview.engine.vllm_arguments import Arguments
from specview.sessions.importers.log.failures import NO_PROBE
from specview.sessions.settings import Drafting

PROBE_PACKAGE = "specview_probe"
_SHARED_BATCH = 64  # the batch to keep full graphs for, where other clients decide it


@dataclass(frozen=True)
class Plan:
    options: EngineOptions  # with the setting to start at
    installation: Installation
    max_k: int | None = None  # set where k can change live
    no_probe: str = ""  # why an inspection goes without one

    @property
    def drafting(self) -> Drafting:
        return self.options.drafting

    @property
    def probed(self) -> bool:
        return self.options.kind == "inspect" and not self.no_probe

    def serves(self, drafting: Drafting) -> bool:
        """With no restart."""
        if self.max_k is None or drafting.k is None:
            return drafting == self.drafting
        same_drafter = self.at(drafting.k).drafting == drafting
        return same_drafter and drafting.k <= self.max_k

    def at(self, k: int | None) -> "Plan":
        drafting = msgspec.structs.replace(self.drafting, k=k)
        return replace(self, options=replace(self.options, drafting=drafting))

    def command(self, address: Address) -> list[str]:
        user = self.options.arguments.without(*ADDRESS_FLAGS)
        ours = address.flags
        if self.probed:  # the probe builds on the user's own classes
            user = user.without("--scheduler-cls", "--worker-extension-cls")
            ours += ["--scheduler-cls", f"{PROBE_PACKAGE}.Scheduler"]
            ours += ["--worker-extension-cls", f"{PROBE_PACKAGE}.WorkerExtension"]
        options = replace(self.options, vllm_args=user.words)
        return [self.installation.program, *command.serve_arguments(options, self._config()), *ours]

    def environment(self, folder: Path, probe_socket: Path) -> dict[str, str]:
        """What is added to the user's."""
        user, inherited = self.options.arguments, {**os.environ, **self.options.env}
        defaults = {"PYTHONUNBUFFERED": "1", "VLLM_RPC_BASE_PATH": str(folder)}
        if not _spans_machines(user):  # else the workers listen on every interface
            loopback = "lo0" if os.uname().sysname == "Darwin" else "lo"
            defaults |= {"VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": loopback}
        added = {name: value for name, value in defaults.items() if name not in inherited}
        if self.probed:
            path = filter(None, [str(folder / "probe"), inherited.get("PYTHONPATH")])
            added |= {
                "PYTHONPATH": os.pathsep.join(path),
                probe.SOCKET: str(probe_socket),
                probe.PROBABILITIES: str(int(self.options.probabilities)),
                probe.OWN_SCHEDULER: user.value("--scheduler-cls") or "",
                probe.OWN_EXTENSION: user.value("--worker-extension-cls") or "",
            }
            if self.max_k is not None:
                added[probe.FIRST_K] = str(self.drafting.k)
        return added

    def _config(self) -> dict[str, Any] | None:
        config = command.speculative_config(self.at(self.max_k or self.drafting.k).drafting)
        if config and self.max_k:
            batch = self.options.concurrency
            if Address.chosen_by(self.options).shared:
                batch = max(batch, _SHARED_BATCH)
            config[SCHEDULE] = _schedule(self.max_k, batch)
        if config and self.options.kind == "measure" and self.drafting.method == "suffix":
            config.setdefault("suffix_decoding_max_cached_requests", 0)  # prompts get repeated
        return config


def plan_launch(options: EngineOptions, installation: Installation) -> Plan:
    """May read config files, from the hub too."""
    if options.drafting.method is None or options.drafting.k is None:
        options = replace(options, drafting=infer(options))
    drafting, plan = options.drafting, Plan(options, installation)
    if options.kind != "inspect":
        return plan
    if reason := _against_probe(options):
        return replace(plan, no_probe=reason)
    live = drafting.method != "none" and SCHEDULE not in drafting.options
    if not (live and installation.live_k(drafting.method)):
        return plan
    pinned = drafting.options.get(PINNED_LENGTH)
    if isinstance(pinned, list):
        max_k = min(len(pinned), options.max_k or len(pinned))
    else:
        max_k = launch_k(options) if options.max_k is None else options.max_k
    return replace(plan, max_k=max(max_k, drafting.k or 0) or None)


def _schedule(max_k: int, batch: int) -> list[list[int]]:
    """Names every k, since vLLM captures full graphs only for those that are named."""
    sizes = enumerate(range(max_k + 1), batch + 1)
    return [[1, batch, max_k], *([size, size, k] for size, k in sizes)]


def _against_probe(options: EngineOptions) -> str:
    user, env = options.arguments, {**os.environ, **options.env}
    if env.get(NO_PROBE, "0") not in ("", "0"):
        return f"{NO_PROBE} is set."
    if user.above_one("--data-parallel-size") or env.get("VLLM_DP_SIZE", "1") != "1":
        return "The probe does not follow data parallel replicas."
    if user.above_one("--nnodes"):
        return "The probe does not reach other machines."
    return ""


def _spans_machines(user: Arguments) -> bool:
    return (
        user.above_one("--nnodes")
        or user.has("--data-parallel-address", "--kv-transfer-config")
        or user.value("--distributed-executor-backend") == "ray"
        or user.value("--data-parallel-backend") == "ray"
    )
