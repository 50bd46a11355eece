"""What the live screen says of its engine: in the title bar, and where an answer will be."""

from specview.engine.conductor import Conductor
from specview.sessions.model.events import Capabilities


def answer_placeholder(conductor: Conductor, capabilities: Capabilities | None) -> str:
    """Returns what the token view says until there is an answer."""
    if conductor.source.read_only:
        return "Other clients' answers show here, if the probe is in use."
    plan = conductor.plan
    shows_drafts = capabilities.draft_text if capabilities else plan.options is not None
    if not shows_drafts:
        return "Prompts typed below are coloured from the stream alone."
    promise = "Every draft token will show here, accepted or rejected."
    if plan.prompts:
        return f"The answer starts once the engine is ready. {promise}"
    return f"Type a prompt below. {promise}"


def engine_state(conductor: Conductor, measuring: bool) -> tuple[str, str]:
    """Returns the engine's state for the title bar, and its colour."""
    session = conductor.session
    launch = session.launch
    if measuring:
        return "◐ measuring", "yellow"
    if launch is None or session.loading_since is not None:
        return "◐ starting", "yellow"
    if launch.ended and not conductor.plan.options:
        return "✗ not attached: r tries again", "red"
    if launch.ended:
        return "✗ engine down: r restarts it", "red"
    if session.paused:
        return "❚❚ paused: space goes on, . steps", "yellow"
    if conductor.feed.recording_failed:
        return "✗ not recording", "red"
    if conductor.records_clients_text:
        return "● recording clients' text", "red"
    if not conductor.plan.options:
        return "● watching", "green"
    if session.requests.running:
        return "● generating", "green"
    return "● ready", "green"
