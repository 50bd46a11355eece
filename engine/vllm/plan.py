"""Decides what to launch for a setting."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from specview.engine.drafters.methods import PINNED_LENGTH, SCHEDULE
from specview.engine.live.source import EngineOptions
from specview.engine.preflight.inference import infer, launch_k
from specview.engine.vllm import command
from specview.engine.vllm.address import ADDRESS_FLAGS, ListenAddress
from specview.engine.vllm.installation import Installation
from specview.engine.vllm.probe.messages import PACKAGE, RESIDENTS
from specview.engine.vllm.residents import Residents, residents_for, too_old
from specview.engine.vllm_arguments import VllmArguments
from specview.sessions.inputs.log.failures import NO_PROBE
from specview.sessions.model.settings import Drafting


@dataclass(frozen=True)
class LaunchPlan:
    """One launch of vLLM: its command, its variables, and whether it has the probe."""

    options: EngineOptions  # with the setting to start at
    installation: Installation
    max_k: int | None = None  # the k to launch at, where k can change live
    no_probe: str = ""  # why an inspection goes without one
    residents: Residents | None = None
    no_residents: str = ""  # why those that were asked for cannot be loaded

    @property
    def drafting(self) -> Drafting:
        return self.options.drafting

    @property
    def probed(self) -> bool:
        return self.options.kind == "inspect" and not self.no_probe

    @property
    def has_default_headroom(self) -> bool:
        """Whether vLLM is launched above the wanted k by default, and not because of --max-k."""
        return self.options.max_k is None and 0 < (self.drafting.k or 0) < (self.max_k or 0)

    def command(self, address: ListenAddress) -> list[str]:
        user = self.options.arguments.without(*ADDRESS_FLAGS)
        options = replace(self.options, vllm_args=user.words)
        if self.residents:
            options = replace(options, drafting=self.residents.drafters[0])
        arguments = command.serve_arguments(options, self.config())
        return [self.installation.program, *arguments, *address.flags]

    def environment(self, folder: Path, inherited: Mapping[str, str]) -> dict[str, str]:
        """Returns the variables to add to the user's."""
        user = self.options.arguments
        defaults = {"PYTHONUNBUFFERED": "1", "VLLM_RPC_BASE_PATH": str(folder)}
        if not _spans_machines(user):  # else the workers listen on every interface
            loopback = "lo0" if os.uname().sysname == "Darwin" else "lo"
            defaults |= {"VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": loopback}
        added = {name: value for name, value in defaults.items() if name not in inherited}
        if self.probed:
            path = filter(None, [str(folder / "probe"), inherited.get("PYTHONPATH")])
            added["PYTHONPATH"] = os.pathsep.join(path)
            if "VLLM_PLUGINS" in inherited:  # it then loads only those that are named
                added["VLLM_PLUGINS"] = f"{inherited['VLLM_PLUGINS']},{PACKAGE}"
        if self.residents:
            added[RESIDENTS] = json.dumps(self.residents.configs())
        return added

    def config(self) -> dict[str, Any] | None:
        """Returns the speculative config as it is launched."""
        if self.residents:
            return self.residents.configs()[0]
        launched = msgspec.structs.replace(self.drafting, k=self.max_k or self.drafting.k)
        config = command.speculative_config(launched)
        if config and self.options.kind == "measure" and self.drafting.method == "suffix":
            config.setdefault("suffix_decoding_max_cached_requests", 0)  # prompts get repeated
        return config


def plan_launch(options: EngineOptions, installation: Installation) -> LaunchPlan:
    """Fills in the method and k, for which it may read config files, from the hub too."""
    if options.drafting.method is None or options.drafting.k is None:
        options = replace(options, drafting=infer(options))
    drafting = options.drafting
    plan = LaunchPlan(options, installation)
    if options.kind != "inspect":
        return plan
    if residents := residents_for(options):
        if reason := _why_no_probe(options) or too_old(installation.version):
            return replace(plan, no_residents=reason)
        return replace(plan, max_k=residents.k, residents=residents)
    if reason := _why_no_probe(options):
        return replace(plan, no_probe=reason)
    if drafting.method == "none":
        return plan
    pinned = drafting.options.get(PINNED_LENGTH)
    max_k = launch_k(options) if options.max_k is None else options.max_k
    if SCHEDULE in drafting.options:  # it names ks up to its own
        max_k = 0
    elif isinstance(pinned, list):
        max_k = min(len(pinned), max_k)
    return replace(plan, max_k=max(max_k, drafting.k or 0) or None)


def _why_no_probe(options: EngineOptions) -> str:
    """Returns why this launch must go without the probe, or ""."""
    user = options.arguments
    env = options.variables
    if (os.environ | env).get(NO_PROBE, "0") not in ("", "0"):
        return f"{NO_PROBE} is set."
    if user.above_one("--data-parallel-size") or env.get("VLLM_DP_SIZE", "1") != "1":
        return "The probe does not follow data parallel replicas."
    if user.above_one("--nnodes"):
        return "The probe does not reach other machines."
    return ""


def _spans_machines(user: VllmArguments) -> bool:
    return (
        user.above_one("--nnodes")
        or user.has("--data-parallel-address", "--kv-transfer-config")
        or user.value("--distributed-executor-backend") == "ray"
        or user.value("--data-parallel-backend") == "ray"
    )
