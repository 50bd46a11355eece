"""Text to tokens and back."""

import json
from dataclasses import dataclass
from typing import Any

import msgspec

from specview.sessions.errors import SpecviewError
from specview.sessions.model.settings import Message, Prompt

_INCOMPLETE = "\ufffd"  # what a tokenizer gives for part of a character
_LONGEST_WAIT = 16  # tokens; then the text really is that broken


@dataclass(frozen=True)
class Place:
    """Where decoding stands. A token's text depends on those just before it."""

    before: tuple[int, ...]
    waiting: tuple[int, ...]  # tokens that end inside a character
    shown: int  # characters of both that have been given out


class Vocabulary:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        added = getattr(tokenizer, "added_tokens_decoder", {})
        self.special = {*tokenizer.all_special_ids, *(i for i in added if added[i].special)}
        self._anchor = self.place_after(tokenizer.encode("a", add_special_tokens=False))
        self._words: dict[int, str] = {}

    def encode(self, prompt: Prompt, raw: bool, thinking: bool | None) -> tuple[list[int], bool]:
        """The prompt's tokens, and whether the chat template left a thinking block open."""
        tokenizer = self._tokenizer
        if prompt.ids:
            if max(prompt.ids) >= len(tokenizer):
                message = "The prompt's token ids are those of another tokenizer."
                raise SpecviewError(message, "Use the model that they were made for.")
            return list(prompt.ids), self._decode(prompt.ids[-6:]).rstrip().endswith("<think>")
        if raw or not tokenizer.chat_template:
            return tokenizer.encode(_encodable(prompt.untemplated)), False
        switch = {} if thinking is None else {"enable_thinking": thinking}
        try:
            text = tokenizer.apply_chat_template(
                [_for_template(message) for message in prompt.messages],
                tools=prompt.body.get("tools"),
                tokenize=False,
                add_generation_prompt=True,
                **prompt.body.get("chat_template_kwargs", {}) | switch,
            )
        except Exception as error:  # a template can raise anything
            raise SpecviewError(
                f"The model's chat template refuses this prompt: {error}",
                "Leave out --system, or skip the template with --raw.",
            ) from error
        opened = text.rstrip().endswith("<think>")
        return tokenizer.encode(_encodable(text), add_special_tokens=False), opened

    def place_after(self, tokens: list[int]) -> Place:
        before = tuple(tokens[-4:])
        return Place(before, (), len(self._decode(before)))

    def spell(self, place: Place, token: int, last: bool = False) -> tuple[str, Place]:
        """The characters that the token completes, and the place after it."""
        if token in self.special:
            return self._decode((token,)), place
        waiting = (*place.waiting, token)
        text = self._decode(place.before + waiting)
        whole = text.rstrip(_INCOMPLETE)
        if whole != text and not last and len(waiting) < _LONGEST_WAIT:
            return whole[place.shown :], Place(place.before, waiting, max(place.shown, len(whole)))
        return text[place.shown :], Place(waiting, (), len(self._decode(waiting)))

    def word(self, token: int) -> str:
        """A token on its own, with its leading space."""
        if token not in self._words:
            self._words[token] = self.spell(self._anchor, token, last=True)[0]
        return self._words[token]

    def _decode(self, tokens: tuple[int, ...]) -> str:
        return str(self._tokenizer.decode(list(tokens), clean_up_tokenization_spaces=False))


def _for_template(message: Message) -> dict[str, Any]:
    """The API gives a call's arguments as JSON text, and templates expect their values."""
    turn: dict[str, Any] = msgspec.to_builtins(message)
    for call in turn.get("tool_calls", ()):
        call["function"]["arguments"] = json.loads(call["function"].get("arguments") or "{}")
    return turn


def _encodable(text: str) -> str:
    """Bytes that were not UTF-8 on a command line arrive as lone surrogates."""
    return text.encode(errors="replace").decode()
