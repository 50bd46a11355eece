"""Events, recordings and everything that is computed from them."""

from os import PathLike
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from specview.sessions.python_api import Results

__all__ = ["load"]


def load(path: str | PathLike[str]) -> "Results":
    """Opens a recording, a vLLM log, a /metrics page or a `vllm bench serve` result."""
    from specview.sessions.python_api import Results  # late: `specview --help` imports this package

    return Results(path)
