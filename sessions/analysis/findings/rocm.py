"""The experiment that comes first on AMD GPUs when a drafter stops being accepted."""

from msgspec.structs import replace

from specview.sessions.segment import Segment
from specview.sessions.session import Launch, Session
from specview.sessions.settings import Drafting

_BACKEND = "TRITON_ATTN"
BACKEND_STEP = (
    "On ROCm, the drafter's attention back end is a known cause, and the drafter does not inherit "
    f'--attention-backend. Put "attention_backend": "{_BACKEND}" in the speculative config.'
)


def backend_experiment(session: Session, segment: Segment) -> Drafting | None:
    """None off ROCm, for a drafter without attention, and where it has been tried."""
    launch, drafting = session.launch_of(segment), segment.drafting
    if not launch or _runs_on_transformers(launch) or not _on_rocm(launch):
        return None
    if drafting.copies or drafting.options.get("attention_backend") == _BACKEND:
        return None
    return replace(drafting, options={**drafting.options, "attention_backend": _BACKEND})


def _runs_on_transformers(launch: Launch) -> bool:
    """As the built-in engine does, which has no attention back ends to choose from."""
    return launch.ready is not None and "transformers" in launch.ready.versions


def _on_rocm(launch: Launch) -> bool:
    if any(name.startswith("VLLM_ROCM_") for name in launch.started.env):
        return True
    ready = launch.ready
    words = (*ready.versions, *ready.versions.values(), *ready.details.values()) if ready else ()
    return any("rocm" in word.lower() for word in words)
