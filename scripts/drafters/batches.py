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

from scripts.drafters.answers import SYSTEM_TOKENS, VOCABULARY
from scripts.drafters.networks import Context

SHORTEST_ANSWER = 12  # tokens; a shorter one is not worth training on
ROW_OVERHEAD = 12  # tokens that each row counts for in a batch, besides its answer
LENGTH_JITTER = 8  # tokens; rows are batched by length, give or take this
FIRST_GAP = 3  # the first position that may follow a gap
LONGEST_GAP = 2000


@dataclass(frozen=True)
class Batch:
    context: Context
    top_ids: Tensor  # the target's likeliest next tokens, as [row, position, rank]
    top_logits: Tensor
    starts: Tensor  # where each row's answer begins
    lengths: Tensor  # of each row's prompt and answer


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


def padded(rows: list[AnswerRow], name: str) -> Tensor:
    """The rows' values of that name, as [row, position, ...]."""
    return pad_sequence([row.values(name) for row in rows], batch_first=True)


class Answers:
    """The rows of the files that answers.py wrote."""

    def __init__(self, paths: list[Path]) -> None:
        self.files = [load_file(path) for path in paths]  # mapped, not read
        self.rows: list[AnswerRow] = []
        for file in self.files:
            offset = 0
            starts = file["starts"].tolist()
            lengths = file["lengths"].tolist()
            for start, length in zip(starts, lengths, strict=True):
                if length - start >= SHORTEST_ANSWER:
                    self.rows.append(AnswerRow(file, offset, start, length))
                offset += length

    def batch(self, rows: list[AnswerRow], with_gaps: bool) -> Batch:
        """The rows as a batch. Gaps in the positions prepare a drafter for longer texts."""
        next_ids = padded(rows, "next_ids")
        steps = torch.ones_like(next_ids)  # from each position to the next
        if with_gaps:
            for row_steps in steps[::2]:
                in_system_prompt = random.randint(FIRST_GAP, SYSTEM_TOKENS)
                anywhere = random.randrange(FIRST_GAP, len(row_steps))
                place = random.choice([in_system_prompt, anywhere])
                row_steps[place] += int(LONGEST_GAP * random.random() ** 2)
        return Batch(
            Context(padded(rows, "hidden").float(), next_ids, steps.cumsum(1) - 1),
            padded(rows, "top_ids"),
            padded(rows, "top_logits"),
            starts=torch.tensor([row.start for row in rows]),
            lengths=torch.tensor([row.length for row in rows]),
        )

    def batches(self, tokens: int) -> Iterator[Batch]:
        """Yields batches without end, each with about that many tokens of answers."""
        while True:
            by_length = sorted(
                self.rows, key=lambda row: row.answer_length + LENGTH_JITTER * random.random()
            )
            groups = [[]]
            size = 0
            for row in by_length:
                if size >= tokens:
                    groups.append([])
                    size = 0
                groups[-1].append(row)
                size += row.answer_length + ROW_OVERHEAD
            random.shuffle(groups)
            for group in groups:
                yield self.batch(group, with_gaps=True)

    def frequencies(self) -> Tensor:
        """How often each token is one of the target's first two choices, per position."""
        ids = torch.cat([file["top_ids"][:, :2] for file in self.files])
        ids = ids[ids[:, 0] != ids[:, 1]]  # prompts have no choices stored
        return ids.flatten().bincount(minlength=VOCABULARY) / len(ids)
