"""Finds which requests are turns of one conversation.

A request continues an earlier one if it starts with all that the earlier one asked. Sharing only a
system prompt or some examples is not enough.
"""

from collections import OrderedDict
from collections.abc import Hashable, Iterable, Sequence
from itertools import pairwise

from specview.sessions.model.settings import Message

_PROMPTS_REMEMBERED = 20_000


class Conversations:
    """Takes requests in their order, and names each conversation by its first request."""

    def __init__(self) -> None:
        self._by_prompt: OrderedDict[int, int] = OrderedDict()  # by hash; the oldest comes first

    def of_ids(self, request: int, ids: Sequence[int], answer_starts: Sequence[int]) -> int:
        """The last answer's header is left out, since a template may write it otherwise later."""
        parts = (tuple(ids[start:end]) for start, end in pairwise([0, *answer_starts]))
        return self._of_parts(request, parts)

    def of_messages(self, request: int, messages: Sequence[Message]) -> int:
        if messages and messages[-1].role == "assistant":  # the template opened the answer
            messages = messages[:-1]
        return self._of_parts(request, ((message.role, message.content) for message in messages))

    def _of_parts(self, request: int, parts: Iterable[Hashable]) -> int:
        conversation = request
        beginning = None
        for part in parts:
            beginning = hash((beginning, part))
            conversation = self._by_prompt.get(beginning, conversation)
        if beginning is not None:
            self._by_prompt[beginning] = conversation
            if len(self._by_prompt) > _PROMPTS_REMEMBERED:
                self._by_prompt.popitem(last=False)
        return conversation
