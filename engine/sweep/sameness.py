"""Is this still the engine that a sweep began with? Speeds from two engines do not compare.

Each check gives the changes that it found, as clauses for a message.
"""

from collections.abc import Iterator, Mapping
from importlib import metadata

from specview.engine.sweep.plan import SweepPlan
from specview.engine.sweep.server import identify
from specview.engine.vllm.command import behaviour_variables
from specview.engine.vllm.installation import installation_for
from specview.sessions.model.session import Launch, Session
from specview.sessions.store.redact import hide_secrets
from specview.sessions.text.escapes import one_line

NEXT_STEP = "Speeds from before and after would not compare: start a new sweep in another file."
_BUILTIN_PACKAGES = ("torch", "transformers")
_CLAUSE_LENGTH = 400


def changed_variables(plan: SweepPlan, earlier: Session) -> list[str]:
    """Compares the variables that each variant would get with those that it was timed under."""
    if plan.servers or not plan.backend.serves:
        return []
    changes: list[str] = []
    for variant, launch in _timed_launches(plan, earlier).items():
        options = plan.variants[variant].options
        now = behaviour_variables(options.variables, also=options.env)
        changes += _differences(launch.started.env, now)
    return list(dict.fromkeys(changes))


def changed_installation(plan: SweepPlan, earlier: Session) -> list[str]:
    """Compares the program and its version, as far as they show without a launch."""
    timed = _timed_launches(plan, earlier)
    if plan.servers:
        return _changed_servers(plan, timed)
    if not timed:
        return []
    launch = next(iter(timed.values()))
    before = dict(_versions(launch))
    if plan.backend.serves:
        installation = installation_for(plan.options)
        before["the program"] = launch.started.command[0] if launch.started.command else ""
        program = hide_secrets(installation.program)
        now = {"the program": program, "vllm": installation.version or ""}
    else:
        # The build's tag, as in 2.9.0+rocm7.0, is not always in a package's metadata.
        before = {name: version.partition("+")[0] for name, version in before.items()}
        now = {name: metadata.version(name).partition("+")[0] for name in _BUILTIN_PACKAGES}
    known = [name for name in now if now[name] and before.get(name)]
    before = {name: before[name] for name in known}
    now = {name: now[name] for name in known}
    return list(_differences(before, now))


def _changed_servers(plan: SweepPlan, timed: Mapping[str | None, Launch]) -> list[str]:
    changes = []
    for name, launch in timed.items():
        server = identify(plan.servers[name])
        now = {"model": server.model, "vllm": server.version or ""}
        before = {"model": launch.started.model, "vllm": _versions(launch).get("vllm", "")}
        changes += [f"{name}'s {change}" for change in _differences(before, now)]
    return changes


def changed_since_last_launch(plan: SweepPlan, session: Session, variant: str | None) -> list[str]:
    """Compares the newest launch, which is ready, with the first one of the same variant."""
    first = _timed_launches(plan, session).get(variant)
    newest = session.launch
    if first is None or newest is None:
        return []
    before, now = _versions(first), _versions(newest)
    changes: list[str] = []
    if before and now:
        changes += _differences(before, now)
    old_drafting, new_drafting = first.started.drafting, newest.started.drafting
    if plan.servers and old_drafting != new_drafting:
        changes.append(f"{variant} ran {old_drafting.label} and now runs {new_drafting.label}")
    if plan.options.launcher:
        changes += _differences(_image_variables(first), _image_variables(newest))
    return changes


def _timed_launches(plan: SweepPlan, session: Session) -> dict[str | None, Launch]:
    """Gives the first launch of each variant whose timings the plan would use."""
    launches: dict[str | None, Launch] = {}
    for segment in session.segments.values():
        variant = segment.started.variant
        launch = session.launch_of(segment)
        if not (launch and segment.trials and variant in plan.variants):
            continue
        workload = segment.trials[0].workload
        # A variant whose own text has changed is measured anew, so its old launches do not count.
        # Its workload is the plan's, followed by a part of its own.
        redefined = workload != plan.workloads[variant] and workload.startswith(plan.workload)
        if not redefined:
            launches.setdefault(variant, launch)
    return launches


def _versions(launch: Launch) -> dict[str, str]:
    return launch.ready.versions if launch.ready else {}


def _image_variables(launch: Launch) -> dict[str, str]:
    return behaviour_variables(launch.ready.details) if launch.ready else {}


def _differences(before: Mapping[str, str], now: Mapping[str, str]) -> Iterator[str]:
    for name in sorted({*before, *now}):
        if before.get(name) != now.get(name):
            old = before.get(name, "not set") or "empty"
            new = now.get(name, "not set") or "empty"
            yield one_line(f"{name} was {old} and is now {new}", _CLAUSE_LENGTH)
