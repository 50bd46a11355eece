"""The bytes of every token, so that text needs no tokenizer and no call to the server."""

import hashlib
import re
import sys
from array import array
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from itertools import pairwise

import msgspec
from msgspec import Struct

from specview.engine.machine.hub import local_file
from specview.sessions.model.settings import Message

_BYTE_PIECE = re.compile(r"(?:<0x[0-9A-F]{2}>)+")
_MAX_TOKEN_ID = 1 << 22
_TURN_BYTES_KEPT = 8 << 20
_ROLE = re.compile(r"\s*(system|developer|user|assistant|model|tool)(?:\n|$)")
# A turn opens with a token and its role's name, or with a token that is named for the role.
_TURN_HEADER = re.compile(
    r"<[|｜](?:im_)?(user|assistant|observation|system)[|｜]>"
    r"|<[^>]+>(system|developer|user|assistant|model|tool|ipython|functions)(?:\n|<|\.| to=|$)",
    re.I,
)
_HEADER_TOKENS = 6
_THINK_TAG_TOKENS = 6  # the most that the tag and the blank lines after it take

# Byte-level BPE spells each byte as one visible character.
_VISIBLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_INVISIBLE = [byte for byte in range(256) if byte not in _VISIBLE]
_BYTE_OF = dict(enumerate(_INVISIBLE, start=0x100))  # from a stand-in's code point to its byte


class Vocabulary:
    """A tokenizer's pieces, by token id. It is false when it is empty."""

    def __init__(
        self, pieces: Sequence[str] = (), added: Iterable[int] = (), special: Iterable[int] = ()
    ) -> None:
        self.special = frozenset(special)
        self._pieces = pieces
        self._literal = self.special | frozenset(added)  # their pieces are plain text
        # Byte-level BPE writes a leading space as Ġ, and SentencePiece as ▁.
        starts = [piece[:1] for piece in pieces]
        self._byte_level = starts.count("Ġ") > max(starts.count("▁"), starts.count(" "))
        self.whole_texts: dict[int, str] = {}  # of the tokens seen that are valid UTF-8 alone
        self._turns: OrderedDict[bytes, str] = OrderedDict()  # by digest; the last used comes last
        self._turn_bytes = 0

    def __bool__(self) -> bool:
        return bool(self._pieces)

    def bytes_of(self, token: int) -> bytes:
        if not self._pieces:
            return f"[{token}]".encode()
        if not 0 <= token < len(self._pieces):  # a model can have more logits than tokens
            return b""
        piece = self._pieces[token]
        if token in self._literal:
            return piece.encode()
        if self._byte_level:
            try:
                return piece.translate(_BYTE_OF).encode("latin-1")
            except UnicodeEncodeError:
                return piece.encode()
        if _BYTE_PIECE.fullmatch(piece):
            return bytes.fromhex(piece.replace("<0x", "").replace(">", ""))
        return piece.replace("▁", " ").encode()

    def text_of(self, token: int) -> str:
        """The token's text on its own. Part of a character becomes a replacement character."""
        text = self.whole_texts.get(token)
        if text is None:
            data = self.bytes_of(token)
            try:
                text = self.whole_texts[token] = data.decode()
            except UnicodeDecodeError:
                text = data.decode(errors="replace")
        return text

    def decode(self, tokens: Iterable[int]) -> str:
        return b"".join(map(self.bytes_of, tokens)).decode(errors="replace")

    def opens_thinking(self, prompt: Sequence[int]) -> bool:
        """Whether the chat template ends the prompt with an open <think> tag."""
        return self.decode(prompt[-_THINK_TAG_TOKENS:]).rstrip().endswith("<think>")

    def messages_of(self, tokens: Sequence[int]) -> tuple[Message, ...]:
        """Undoes the common chat templates: a special token, a role's name, then its words."""
        special_positions = [at for at, token in enumerate(tokens) if token in self.special]
        messages = []
        role = "user"
        for before, end in pairwise([-1, *special_positions, len(tokens)]):
            text = self._text_of_turn(tokens[before + 1 : end])
            header = _ROLE.match(text)
            if header and before >= 0:
                role = header[1].replace("model", "assistant")
                text = text[header.end() :]
            if text.strip():
                messages.append(Message(role, text.strip()))
        return tuple(messages)

    def answer_starts(self, tokens: Sequence[int]) -> list[int]:
        """Where each answer in a prompt starts, the one asked for too, if the template is known."""
        starts = []
        in_answer = False  # some templates give one answer several headers
        added_positions = [at for at, token in enumerate(tokens) if token in self._literal]
        for at in added_positions:
            if header := _TURN_HEADER.match(self.decode(tokens[at : at + _HEADER_TOKENS])):
                is_answer = (header[1] or header[2]).lower() in ("assistant", "model")
                if is_answer and not in_answer:
                    starts.append(at)
                in_answer = is_answer
        return starts

    def _text_of_turn(self, tokens: Sequence[int]) -> str:
        """An agent sends its earlier turns again, so recent ones are kept, up to a total size."""
        digest = hashlib.blake2b(array("Q", tokens), digest_size=16).digest()
        if digest in self._turns:
            self._turns.move_to_end(digest)
            return self._turns[digest]
        text = self._turns[digest] = self.decode(tokens)
        self._turn_bytes += _size_of_entry(text)
        while self._turn_bytes > _TURN_BYTES_KEPT:
            _, oldest = self._turns.popitem(last=False)
            self._turn_bytes -= _size_of_entry(oldest)
        return text


def _size_of_entry(text: str) -> int:
    return sys.getsizeof(text) + 150  # for its digest, and its place in the dict


class _AddedToken(Struct):
    id: int
    content: str
    special: bool = False


class _TokenizerModel(Struct):
    vocab: dict[str, int] | list[tuple[str, float]]


class _TokenizerFile(Struct):
    model: _TokenizerModel
    added_tokens: list[_AddedToken] = []


def read_vocabulary(tokenizer: str, revision: str | None = None) -> Vocabulary:
    """Reads the tokenizer.json that vLLM has loaded. The result is empty if there is none."""
    path = local_file(tokenizer, "tokenizer.json", revision)
    if path is None:
        return Vocabulary()
    try:
        file = msgspec.json.decode(path.read_bytes(), type=_TokenizerFile)
    except (OSError, ValueError, RecursionError, msgspec.DecodeError):
        return Vocabulary()
    vocab = file.model.vocab
    added = file.added_tokens
    if isinstance(vocab, dict):
        by_id = {token: piece for piece, token in vocab.items()}
    else:
        by_id = {token: piece for token, (piece, _) in enumerate(vocab)}
    by_id |= {token.id: token.content for token in added}
    size = min(max(by_id, default=-1) + 1, _MAX_TOKEN_ID)
    return Vocabulary(
        [by_id.get(token, "") for token in range(size)],
        [token.id for token in added],
        [token.id for token in added if token.special],
    )
