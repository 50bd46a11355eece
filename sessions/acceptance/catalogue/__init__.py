"""The target and drafter pairs of AMD's study, and their sweeps over k: 40 of its 84 panels.

To add a drafter that is known to suit a target, add a row to pairs.csv.
"""

import csv
import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from statistics import fmean
from typing import Any

import msgspec

CREDIT = (
    'From "Exploring Speculative Decoding in vLLM on AMD GPUs" (vLLM blog, 23 August 2026), '
    "measured by its authors on Instinct MI300X and MI355X with vLLM 0.23.1rc1 and ROCm 7.2."
)
_VLLM_NAMES = {
    "Native MTP": "mtp",
    "Gemma 4 MTP": "mtp",
    "EAGLE-3": "eagle3",
    "DFlash": "dflash",
    "DSpark": "dspark",
}
_CACHE_FOLDER = re.compile(r"models--[^/]+?--([^/]+)")
_QUANTISED = re.compile(r"([-_.](fp8|mxfp[48]|nvfp4|awq|gptq|int[48]|w\da\d+|quantized)\b.*)$")


@dataclass(frozen=True)
class SweepRow:
    """One k of one panel. A panel is a target, a method and a workload."""

    target: str
    method: str  # vLLM's name
    workload: str
    k: int
    baseline_tok_s: float
    tok_s: float
    speedup: float
    mean_accepted_length: float
    per_position: tuple[float, ...]


@cache
def amd_sweeps() -> tuple[SweepRow, ...]:
    """Every row of AMD's sweeps. Show CREDIT wherever these figures are shown."""
    rows = _rows("amd_sweeps.csv")
    for row in rows:
        row["method"] = _VLLM_NAMES[row["method"]]
        row["per_position"] = row["per_position"].split()
    return msgspec.convert(rows, tuple[SweepRow, ...], strict=False)


@dataclass(frozen=True)
class DrafterPair:
    """A target, and a drafter that is known to suit it."""

    target: str
    method: str
    drafter: str | None  # None: the target's own layers
    best_k: int | None = None  # AMD's: the k with the highest mean speed-up over their workloads
    speedup: float | None = None  # AMD's: that mean


@cache
def pairs() -> tuple[DrafterPair, ...]:
    rows = (row.values() for row in _rows("pairs.csv"))
    return tuple(
        DrafterPair(target, method, drafter or None, *_amd_best(target, method))
        for target, method, drafter in rows
    )


def pairs_for(model: str) -> list[DrafterPair]:
    """The pairs for a model. A quantised copy gets the drafters, but not the original's figures."""
    matches = []
    for pair in pairs():
        if _name(pair.target) == _name(model):
            matches.append(pair)
        elif same_model(pair.target, model):
            matches.append(DrafterPair(pair.target, pair.method, pair.drafter))
    return matches


@dataclass(frozen=True)
class PublishedLengths:
    """The accepted lengths that AMD measured for one pair at one k."""

    target: str
    drafter: str | None
    k: int
    accepted_length: dict[str, float]  # by workload
    credit: str = CREDIT

    @property
    def sentence(self) -> str:
        lengths = ", ".join(
            f"{value:.2f} on {name}" for name, value in self.accepted_length.items()
        )
        pair = f"{self.target} with {self.drafter or 'its own MTP'}"
        return f"AMD measured {lengths}, for {pair} at k={self.k}."


@lru_cache(maxsize=64)
def published(
    model: str, method: str | None, drafter: str | None, k: int | None
) -> PublishedLengths | None:
    """What AMD measured for this pair at this k, if anything.

    A quantised copy gets the original's figures, to judge its drafter by. Where the drafter is not
    named, as in some logs, the method decides.
    """
    if not k:
        return None
    if method and method.endswith("mtp"):
        method = "mtp"
    for pair in pairs_for(model):
        if drafter and not same_model(drafter, model):
            matches = same_model(drafter, pair.drafter or "")
        else:
            matches = method == pair.method
        if not matches:
            continue
        lengths = {
            row.workload: row.mean_accepted_length
            for row in amd_sweeps()
            if (row.target, row.method, row.k) == (pair.target, pair.method, k)
        }
        if lengths:
            return PublishedLengths(pair.target, pair.drafter, k, lengths)
    return None


def same_model(first: str, second: str) -> bool:
    """Whether two hub ids or folders name the same model, quantised or not."""
    return _QUANTISED.sub("", _name(first)) == _QUANTISED.sub("", _name(second))


def _rows(file: str) -> list[dict[str, Any]]:
    return list(csv.DictReader(Path(__file__).with_name(file).read_text("utf-8").splitlines()))


def _name(model: str) -> str:
    if cached := _CACHE_FOLDER.search(model):
        return cached[1].lower()
    return model.rstrip("/").rpartition("/")[2].lower()


def _amd_best(target: str, method: str) -> tuple[int | None, float | None]:
    by_k = defaultdict(list)
    for row in amd_sweeps():
        if (row.target, row.method) == (target, method):
            by_k[row.k].append(row.speedup)
    if not by_k:
        return None, None
    best = max(by_k, key=lambda k: fmean(by_k[k]))
    return best, fmean(by_k[best])
