"""Events, recordings and everything that is computed from them. Start at model/session.py.

model/ folds events into state, store/ saves and replays them, and inputs/ reads other programs'
files. acceptance/, speed/, findings/, advice/, whatif/ and compare/ judge a session. report/ and
export/ lay the results out, and text/ has what they share for reading and writing text.
"""

from os import PathLike
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from specview.sessions.python_api import Results

__all__ = ["load"]
__version__ = "0.1.0"  # pyproject.toml reads it here; asking the installed metadata is slow


def load(path: str | PathLike[str]) -> "Results":
    """Opens a recording, a vLLM log, a /metrics page or a `vllm bench serve` result."""
    from specview.sessions.python_api import Results  # late: `specview --help` imports this package

    return Results(path)
