"""What the built-in engine needs, and runs when told nothing. Does not import torch."""

from importlib.util import find_spec

from specview.sessions.errors import SpecviewError

DEFAULT_TARGET = "HuggingFaceTB/SmolLM2-360M-Instruct"
DEFAULT_DRAFTER = "HuggingFaceTB/SmolLM2-135M-Instruct"


def require_torch() -> None:
    missing = [name for name in ("torch", "transformers") if find_spec(name) is None]
    if missing:
        raise SpecviewError(
            f"The built-in engine needs {' and '.join(missing)}, which this Python does not have.",
            "Install with: pip install 'specview[torch]'. "
            "`specview replay` plays a bundled recording without.",
        )
