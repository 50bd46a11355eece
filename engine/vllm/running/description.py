"""What the recording says of a launch."""

from specview.engine.vllm.environment import behaviour_variables
from specview.engine.vllm.plan import Plan
from specview.engine.vllm.probe.messages import WorkerReady
from specview.engine.vllm.server.server import VllmServer
from specview.sessions.events import Capabilities, LaunchReady, LaunchStarted
from specview.sessions.redact import command_without_secrets, drafting_without_secrets


def launch_started(t: float, number: int, plan: Plan, server: VllmServer) -> LaunchStarted:
    options = plan.options
    return LaunchStarted(
        t,
        number,
        "vllm",
        server.log.scrubbed(options.model),
        options.kind,
        drafting_without_secrets(options.drafting),
        command_without_secrets(server.command),
        behaviour_variables(server.user_env, also=options.env),
    )


def launch_ready(
    t: float, number: int, plan: Plan, server: VllmServer, worker: WorkerReady | None, context: int
) -> LaunchReady:
    details = dict(worker.details) if worker else {}
    if "attention" not in details:
        details |= server.log.backends
    if server.shared:
        details["serving"] = server.address.label
    version = {"vllm": plan.installation.version} if plan.installation.version else {}
    return LaunchReady(
        t,
        number,
        Capabilities(
            draft_text=worker is not None,
            probabilities=worker is not None and worker.probabilities,
            timing=True,
            live_k=plan.max_k is not None,
        ),
        plan.drafting.k if plan.max_k is None else plan.max_k,
        context,
        version | (worker.versions if worker else {}),
        tuple(worker.devices if worker else ()),
        details,
    )
