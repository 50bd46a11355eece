"""The recorded answers that a drafter can be replayed over.

Token ids are held as strings, one character each: Python searches and compares those in C.
"""

import struct
from array import array
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from specview.sessions.inputs.prompts.recorded import launch_of, requests_served
from specview.sessions.model.request import Request
from specview.sessions.model.session import Launch, Session
from specview.sessions.text.figures import plural

UNKNOWN_TOKEN = chr(0x10FFFF)  # no vocabulary is that large
NO_ANSWERS = (
    "There is no answer with its token ids here, so no other drafter can be replayed. Logs, "
    "counters and redacted recordings hold none."
)
_NO_IDS = "whose token ids were not recorded"

Progress = Callable[[str, float], None]  # what is being done, and the share of it. It may raise.


def no_progress(what: str, share: float) -> None:
    pass


def as_string(ids: Sequence[int]) -> str:
    return struct.pack(f"<{len(ids)}I", *ids).decode("utf-32-le", "surrogatepass")


def _fits_a_vocabulary(request: Request, answer_ids: list[int]) -> bool:
    limit = ord(UNKNOWN_TOKEN)
    if max(answer_ids) >= limit:
        return False
    # Nearly always no prompt at all has such an id, and then this one need not be read.
    return request.starts.largest_id < limit or max(request.packed_prompt_ids, default=0) < limit


@dataclass(frozen=True, eq=False)
class RecordedAnswer:
    """One recorded answer, with its token ids as a string."""

    request: Request
    tokens: str
    greedy: bool
    has_prompt: bool  # the recording has the prompt's token ids
    sampling: str  # the label of its first segment's sampling
    templated: tuple[int, ...] = ()  # made from its messages, where the recording has no ids

    @property
    def prompt_ids(self) -> "array[int]":
        """The prompt's ids.

        They are read back each time, since thousands would not fit in memory.
        """
        return array("Q", self.templated) or self.request.packed_prompt_ids

    @property
    def ended(self) -> float:
        return self.request.ended.t if self.request.ended else float("inf")

    def with_prompt(self) -> str:
        return as_string(self.prompt_ids) + self.tokens


@dataclass(frozen=True)
class RecordedAnswers:
    """The answers of a session that can be replayed, and why any others cannot."""

    answers: list[RecordedAnswer]  # in the order in which they started
    launch: Launch | None  # whose tokenizer and release they are of
    left_out: Counter[str]  # by cause
    model: str
    sample_note: str = ""

    @property
    def tokens(self) -> int:
        return sum(len(answer.tokens) for answer in self.answers)

    def notes(self) -> Iterator[str]:
        if self.sample_note:
            yield f"{self.sample_note} Other drafters are replayed on those alone."
            if not (self.answers or self.left_out):
                return
        other_causes = self.left_out.keys() - {_NO_IDS}
        if not self.answers and not other_causes:
            yield NO_ANSWERS
            return
        for cause, count in self.left_out.items():
            yield f"Left out {plural(count, 'answer')} {cause}."


def answers_of(
    session: Session, progress: Progress = no_progress, requests: list[Request] | None = None
) -> RecordedAnswers:
    answers = []
    left_out = Counter[str]()
    served = requests_served(session) if requests is None else requests
    requests = [request for request in served if request.tokens > 1 and request.rounds]
    newest = launch_of(session, requests[-1]) if requests else session.launch
    for done, request in enumerate(requests):
        progress("reading the answers", done / len(requests))
        ids = request.token_ids
        launch = launch_of(session, request)
        if len(ids) != request.tokens:
            left_out[_NO_IDS] += 1
        elif not _fits_a_vocabulary(request, ids):
            left_out["with token ids that no vocabulary has"] += 1
        elif launch and newest and launch.started.model != newest.started.model:
            left_out["of another model than the last"] += 1
        else:
            greedy = session.is_greedy(request)
            has_prompt = request.has_prompt_ids
            sampling = session.segments[request.segments[0]].sampling_label
            answers.append(RecordedAnswer(request, as_string(ids), greedy, has_prompt, sampling))
    model = newest.started.model if newest else ""
    return RecordedAnswers(answers, newest, left_out, model, session.requests.sample_note)
