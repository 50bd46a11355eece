"""A dry run: what would be launched, and what pre-flight says from the files on this machine."""

import json
from collections.abc import Iterable
from dataclasses import replace

from msgspec import structs

from specview.engine.backends import BACKENDS
from specview.engine.drafters import bundled
from specview.engine.live.source import EngineOptions
from specview.engine.machine import hub
from specview.engine.preflight.inference import launch_k
from specview.engine.vllm.command import speculative_config
from specview.engine.vllm.residents import residents_for
from specview.inspector.terminal.streams import say
from specview.sessions.errors import Problem
from specview.sessions.store.redact import hide_secrets, launcher_without_secrets
from specview.sessions.text.escapes import printable


def print_launch(options: EngineOptions) -> None:
    backend = BACKENDS[options.engine]
    asked = options
    drafting = options.drafting
    print(printable(hide_secrets(f"{options.model} with {drafting.label}, on {backend.title}.")))
    if backend.serves:
        if residents := residents_for(options):
            first, *others = residents.drafters
            options = replace(options, drafting=first, max_k=residents.k)
            drafting = first
            for other in others:
                config = json.dumps(speculative_config(other))
                print(printable(hide_secrets(f"The probe also loads {config}")))
        with hub.local_only():
            k = max(options.max_k or launch_k(options), drafting.k or 0)
        if drafting.method != "none" and k != drafting.k:
            print(f"It is launched at k={k}, so that k can go up with no restart.")
            options = replace(options, drafting=structs.replace(drafting, k=k))
        if bundled.drafting_like(drafting):
            print("specview writes the bundled drafter's folder the first time that it runs it.")
        if options.launcher:
            print(printable(f"It is started behind: {launcher_without_secrets(options.launcher)}"))
        print(printable(backend.deploy_command(options)))
    if not preflight([asked]):
        say("Pre-flight finds nothing against it.")


def preflight(launches: Iterable[EngineOptions]) -> list[Problem]:
    """Checks the launches offline, prints each distinct problem on stderr, and returns them."""
    problems: dict[Problem, None] = {}  # these two are ordered sets
    not_downloaded: dict[str, None] = {}
    with hub.local_only():
        for options in launches:
            backend = BACKENDS[options.engine]
            problems |= dict.fromkeys(backend.check(options))
            for model in filter(None, (options.model, bundled.unless_bundled(options.drafting))):
                absent = hub.is_hub_id(model) and not hub.local_file(model, "config.json")
                if absent and backend.serves:
                    not_downloaded[model] = None
    for problem in problems:
        verdict = "refuse" if problem.certain else "warn"
        say(hide_secrets(f"Pre-flight would {verdict}: {problem.message} {problem.next_step}"))
    if not_downloaded:
        say(f"Not on this machine, so checked only at a real launch: {', '.join(not_downloaded)}.")
    return list(problems)
