"""What an audit found."""

from dataclasses import dataclass, field
from typing import Any, Literal

from specview.sessions.audit.evidence import Onset
from specview.sessions.model.events import AuditVerdict
from specview.sessions.model.tokens import Fate

AuditTest = Literal["impossible_token", "unlikely_token", "likelihood", "drafts_kept"]


@dataclass(frozen=True)
class SuspectToken:
    """A token that the target would not have written, in its text."""

    request: int
    index: int  # in the answer, from 0
    t: float
    fate: Fate
    before: str
    text: str
    wanted: str  # the target's favourite
    margin: float


@dataclass(frozen=True)
class AuditFault:
    """A failed test. Only `token` quotes an answer."""

    test: AuditTest
    message: str
    lies_in: str
    # Whether tokens that no draft touched fail too. None where there are too few of them to tell.
    plain_tokens_share_it: bool | None
    onset: Onset
    goes_with: list[str]
    token: SuspectToken | None

    def as_json(self) -> dict[str, Any]:
        token = self.token
        return {
            "test": self.test,
            "message": self.message,
            "request": token.request if token else None,
            "index": token.index if token else None,
            "lies_in": self.lies_in,
            "plain_tokens_share_it": self.plain_tokens_share_it,
            "since": self.onset.t,
            "goes_with": self.goes_with,
        }


@dataclass(frozen=True)
class AuditResult:
    verdict: AuditVerdict
    reason: str  # it quotes no answer
    tokens: int  # that were tested
    near_tie: float
    next_step: str = ""  # where it is undecided
    faults: list[AuditFault] = field(default_factory=list)
    could_have_seen: list[str] = field(default_factory=list)
    suspect: SuspectToken | None = None  # it proves no fault, and yet rules out "sound"
    left_out: dict[str, int] = field(default_factory=dict)  # tokens that cannot be tested, by why
    only_allowed: int = 0  # sampled tokens that were only tested for being allowed
    not_scored: int = 0  # past the limit, or after the verdict was sure

    def as_json(self) -> dict[str, Any]:
        return {
            "verdict": self.verdict,
            "reason": self.reason,
            "tokens": self.tokens,
            "faults": [fault.as_json() for fault in self.faults],
            "could_have_seen": self.could_have_seen,
            "near_tie": self.near_tie,
            "left_out": self.left_out,
            "not_scored": self.not_scored,
        }
