"""The target's stored answers, served as batches of rows of about one length."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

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


class Answers:
    def __init__(self, paths: list[Path]) -> None:
        self.files = [load_file(path) for path in paths]  # mapped, not read
        self.rows = [
            (file, end - length, start, length)
            for file in self.files
            for end, start, length in zip(
                file["lengths"].cumsum(0).tolist(),
                file["starts"].tolist(),
                file["lengths"].tolist(),
                strict=True,
            )
            if length - start >= SHORTEST
        ]

    def batch(self, rows: list[tuple[dict[str, Tensor], int, int, int]], gaps: bool) -> Batch:
        hidden, next_ids, top_ids, top_logits = (
            pad_sequence([file[name][first : first + n] for file, first, _, n in rows], True)
            for name in ("hidden", "next_ids", "top_ids", "top_logits")
        )
        starts, lengths = torch.tensor([row[2:] for row in rows]).T
        steps = torch.ones_like(next_ids)
        if gaps:  # Jumps in the positions prepare a drafter for texts longer than these.
            for row in steps[::2]:
                place = random.choice([random.randint(3, SYSTEM), random.randrange(3, len(row))])
                row[place] += int(LONGEST_GAP * random.random() ** 2)
        context = Context(hidden.float(), next_ids, steps.cumsum(1) - 1)
        return Batch(context, top_ids, top_logits, starts, lengths)

    def batches(self, tokens: int) -> Iterator[Batch]:
        """Without end; each has about that many tokens of answers."""
        while True:
            groups, size = [[]], 0
            for row in sorted(self.rows, key=lambda row: row[3] - row[2] + 8 * random.random()):
                if size >= tokens:
                    groups, size = [*groups, []], 0
                groups[-1].append(row)
                size += row[3] - row[2] + SHORTEST
            random.shuffle(groups)
            yield from (self.batch(group, gaps=True) for group in groups)

    def frequencies(self) -> Tensor:
        """How often each token is one of the target's first two choices, for each position."""
        ids = torch.cat([file["top_ids"][:, :2] for file in self.files])
        ids = ids[ids[:, 0] != ids[:, 1]]  # prompts have no choices stored
        return ids.flatten().bincount(minlength=49152) / len(ids)
