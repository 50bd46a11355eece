"""The target's stored answers, served as batches of rows of about one length."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from scripts.drafters.answers import SYSTEM
from scripts.drafters.networks import Context

SHORTEST = 12  # tokens of an answer worth training on
LONGEST_GAP = 2000


@dataclass(frozen=True)
class Batch:
    context: Context
    top_ids: Tensor
    top_logits: Tensor
    starts: Tensor
    lengths: Tensor


class AnswerRow(NamedTuple):
    """Where one prompt and its answer lie in a file."""

    file: dict[str, Tensor]
    offset: int  # of its first position in the file
    start: int  # the prompt's length
    length: int  # of the prompt and the answer

    @property
    def answer_length(self) -> int:
        return self.length - self.start

    def values(self, name: str) -> Tensor:
        return self.file[name][self.offset : self.offset + self.length]


class Answers:
    def __init__(self, paths: list[Path]) -> None:
        self.files = [load_file(path) for path in paths]  # mapped, not read
        self.rows: list[AnswerRow] = []
        for file in self.files:
            offset = 0
            for start, length in zip(
                file["starts"].tolist(), file["lengths"].tolist(), strict=True
            ):
                if length - start >= SHORTEST:
                    self.rows.append(AnswerRow(file, offset, start, length))
                offset += length

    def batch(self, rows: list[AnswerRow], gaps: bool) -> Batch:
        hidden, next_ids, top_ids, top_logits = (
            pad_sequence([row.values(name) for row in rows], batch_first=True)
            for name in ("hidden", "next_ids", "top_ids", "top_logits")
        )
        starts = torch.tensor([row.start for row in rows])
        lengths = torch.tensor([row.length for row in rows])
        steps = torch.ones_like(next_ids)
        if gaps:  # Jumps in the positions prepare a drafter for texts longer than these.
            for row in steps[::2]:
                place = random.choice([random.randint(3, SYSTEM), random.randrange(3, len(row))])
                row[place] += int(LONGEST_GAP * random.random() ** 2)
        context = Context(hidden.float(), next_ids, steps.cumsum(1) - 1)
        return Batch(context, top_ids, top_logits, starts, lengths)

    def batches(self, tokens: int) -> Iterator[Batch]:
        """Yields batches without end, each with about that many tokens of answers."""
        while True:
            groups = [[]]
            size = 0
            for row in sorted(self.rows, key=lambda row: row.answer_length + 8 * random.random()):
                if size >= tokens:
                    groups.append([])
                    size = 0
                groups[-1].append(row)
                size += row.answer_length + SHORTEST
            random.shuffle(groups)
            yield from (self.batch(group, gaps=True) for group in groups)

    def frequencies(self) -> Tensor:
        """How often each token is one of the target's first two choices, for each position."""
        ids = torch.cat([file["top_ids"][:, :2] for file in self.files])
        ids = ids[ids[:, 0] != ids[:, 1]]  # prompts have no choices stored
        return ids.flatten().bincount(minlength=49152) / len(ids)
