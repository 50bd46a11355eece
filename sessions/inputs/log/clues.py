"""What a start's lines say that may later explain poor acceptance."""

import re

from specview.sessions.acceptance.configuration import DRAFTER_POSITIONS, PREFILL_PEAK
from specview.sessions.inputs.log.speeds import LOG_INTERVAL
from specview.sessions.inputs.log.startup import AttentionBackends

# A phrase that is quick to look for, the detail's name, and a pattern whose group is its value.
_CLUES = (
    ("max_position_embeddings", DRAFTER_POSITIONS, r"draft model \w+ from (\d{1,9}) to"),
    ("Casting torch.", "dtype", r"Casting torch\.\w+ to torch\.(\w{1,20})"),
)
_CONTEXT = re.compile(r"Using max model len (\d{1,9})")
_PROMPT_SPEED = re.compile(r"Avg prompt \w+: (\d{1,9}\.\d)")


class StartClues:
    """Collects the clues in one start's lines, as details of its launch."""

    def __init__(self) -> None:
        self.named: dict[str, str] = {}
        self.backends = AttentionBackends()
        self._target_context = 0
        self._prefill_peak: float | None = None

    @property
    def details(self) -> dict[str, str]:
        details = self.backends.named | self.named
        if self._prefill_peak is not None:
            details[PREFILL_PEAK] = f"{self._prefill_peak:.0f}"
        return details

    def read(self, line: str) -> None:
        if "ackend" in line or "attention" in line:  # "Backend" or "backend"
            self.backends.read(line)
        for phrase, name, pattern in _CLUES:
            if phrase in line and (match := re.search(pattern, line)):
                self.named[name] = match[1]
        if "max model len" in line and (match := _CONTEXT.search(line)):
            # vLLM prints this for the target, and then for the drafter.
            self._target_context = self._target_context or int(match[1])
            if int(match[1]) < self._target_context:
                self.named.setdefault(DRAFTER_POSITIONS, match[1])

    def read_throughput(self, head: str) -> None:
        """Notes the busiest prefill, which is all that a log shows of how long the prompts are."""
        if DRAFTER_POSITIONS in self.named and (match := _PROMPT_SPEED.search(head)):
            self._prefill_peak = max(self._prefill_peak or 0, float(match[1]) * LOG_INTERVAL)
