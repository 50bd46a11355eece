"""Text to tokens and back."""

import json
from dataclasses import dataclass
from typing import Any

import msgspec

from specview.sessions.errors import SpecviewError
from specview.sessions.model.settings import Message, Prompt

_INCOMPLETE = "\ufffd"  # what a tokenizer gives for part of a character
_LONGEST_WAIT = 16  # tokens to wait for the rest of a character, before showing it as broken
_CONTEXT_TOKENS = 4  # how many earlier tokens are decoded along with a new one
_THINK_TAG_TOKENS = 6  # enough to hold <think> and the white space after it


@dataclass(frozen=True)
class TextState:
    """The state of turning tokens into text. A token's text depends on those just before it."""

    before: tuple[int, ...]
    waiting: tuple[int, ...]  # tokens that end inside a character
    shown: int  # how many characters of both have been returned already


class TextCodec:
    """Tokenizes prompts, and turns generated tokens into text one at a time."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        added = getattr(tokenizer, "added_tokens_decoder", {})
        self.special = set(tokenizer.all_special_ids)
        self.special.update(token_id for token_id, token in added.items() if token.special)
        self._anchor = self.place_after(tokenizer.encode("a", add_special_tokens=False))
        self._words: dict[int, str] = {}

    def encode(self, prompt: Prompt, raw: bool, thinking: bool | None) -> tuple[list[int], bool]:
        """The prompt's tokens, and whether the chat template left a thinking block open."""
        tokenizer = self._tokenizer
        if prompt.ids:
            if max(prompt.ids) >= len(tokenizer):
                message = "The prompt's token ids are those of another tokenizer."
                raise SpecviewError(message, "Use the model that they were made for.")
            ending = self._decode(prompt.ids[-_THINK_TAG_TOKENS:])
            return list(prompt.ids), ending.rstrip().endswith("<think>")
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

    def place_after(self, tokens: list[int]) -> TextState:
        before = tuple(tokens[-_CONTEXT_TOKENS:])
        return TextState(before, (), len(self._decode(before)))

    def spell(self, place: TextState, token: int, last: bool = False) -> tuple[str, TextState]:
        """The characters that the token completes, and the place after it."""
        if token in self.special:
            return self._decode((token,)), place
        waiting = (*place.waiting, token)
        text = self._decode(place.before + waiting)
        whole = text.rstrip(_INCOMPLETE)
        if whole != text and not last and len(waiting) < _LONGEST_WAIT:
            return whole[place.shown :], TextState(
                place.before, waiting, max(place.shown, len(whole))
            )
        return text[place.shown :], TextState(waiting, (), len(self._decode(waiting)))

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
    """Replaces lone surrogates, which a command line gives for bytes that are not UTF-8."""
    return text.encode(errors="replace").decode()
