"""Which settings to try, and how the recorded engine drafts those that need no model."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from specview.sessions.acceptance.configuration import runs_on_transformers
from specview.sessions.model.race import DrafterRace
from specview.sessions.model.session import Launch, Session
from specview.sessions.model.settings import Drafting
from specview.sessions.whatif.guesses import Guesser
from specview.sessions.whatif.ngram import LONGEST_MATCH, Ngram
from specview.sessions.whatif.suffix import DEPTH, MEMORY_TOKENS, Suffix

USUAL_KS = (1, 3, 5, 8)
_LARGEST_CORPUS = 1 << 28  # tokens; its table would take 5 GB
# Each engine's default for the shortest and the longest match of n-gram.
_VLLM_LENGTHS = (5, 5)
_BUILTIN_LENGTHS = (2, 5)
# The releases of vLLM from which each holds.
_GPU_NGRAM_FROM = (0, 32)
_GPU_SUFFIX_FROM = (0, 34)
_READ_FROM = (0, 34)  # the replays were checked against its source
_NARROWER_BLOCK = (
    "DFlash and DSpark draft a block at once. Below the launched k their rows cut that block "
    "short, and a narrower one may guess a little differently."
)


class RacePlace(NamedTuple):
    """One drafter of a race."""

    race: DrafterRace
    drafter: int  # its index

    def doubt_at(self, k: int) -> str:
        """Why its rounds at that k are not those of a fresh launch, if they are not."""
        drafting = self.race.drafters[self.drafter]
        parallel = drafting.options.get("parallel_drafting")
        if k < self.race.k and (parallel or drafting.method in ("dflash", "dspark")):
            return _NARROWER_BLOCK
        return ""


@dataclass(frozen=True)
class DrafterFamily:
    """One way to draft, at any k."""

    drafting: Drafting
    guesser: Callable[[], Guesser]  # a new one, which remembers nothing
    doubt: str = ""  # why its rounds are not exact, if they are not
    raced: RacePlace | None = None  # its drafts were recorded, at no k above that race's


def ngram_options(shortest: int, longest: int) -> dict[str, Any]:
    return {"prompt_lookup_min": shortest, "prompt_lookup_max": longest}


def match_lengths(drafting: Drafting, launch: Launch | None) -> tuple[int, int]:
    """The shortest and longest n-gram match. As in vLLM, one bound given alone is both."""
    given = [drafting.options.get(key) for key in ngram_options(0, 0)]
    lengths = [n for n in given if type(n) is int and 1 <= n <= LONGEST_MATCH]
    if lengths:
        return min(lengths), max(lengths)
    return _BUILTIN_LENGTHS if runs_on_transformers(launch) else _VLLM_LENGTHS


def ngram_families(
    session: Session, launch: Launch | None, lengths: Sequence[tuple[int, int]] = ()
) -> list[DrafterFamily]:
    """The n-gram drafters to replay, one for each pair of match lengths.

    With no `lengths`, they are those that ran, vLLM's default, and a range that finds more matches.
    """
    drafted = [traffic.setting.drafting for traffic in session.traffic]
    if session.race:
        drafted += session.race.drafters
    ran = [match_lengths(drafting, launch) for drafting in drafted if drafting.method == "ngram"]
    release = _release(launch)
    on_gpu = release >= _GPU_NGRAM_FROM
    doubt = ""
    if _GPU_NGRAM_FROM <= release < _READ_FROM:
        doubt = (
            "N-gram is replayed as vLLM 0.35 drafts it, which 0.32 and 0.33 were not checked for."
        )

    def family(shortest: int, longest: int) -> DrafterFamily:
        drafting = Drafting("ngram", options=ngram_options(shortest, longest))
        padded = on_gpu and not runs_on_transformers(launch)
        return DrafterFamily(drafting, partial(Ngram, shortest, longest, on_gpu, padded), doubt)

    if not lengths:
        lengths = [*ran, _VLLM_LENGTHS, _BUILTIN_LENGTHS]
    return [family(shortest, longest) for shortest, longest in dict.fromkeys(lengths)]


def suffix_family(
    session: Session, launch: Launch | None, depth: int | None = None
) -> DrafterFamily:
    """The suffix drafter to replay, with the options that it last ran with, if it ran."""
    drafted = (traffic.setting.drafting for traffic in reversed(session.traffic))
    ran = next((drafting.options for drafting in drafted if drafting.method == "suffix"), {})
    options = {}
    for key, value in ran.items():
        if key.startswith("suffix_decoding_") and type(value) is int and value >= 0:
            options[key] = value
    if depth:
        options["suffix_decoding_max_tree_depth"] = depth
    depth = min(options.get("suffix_decoding_max_tree_depth") or DEPTH, LONGEST_MATCH)
    memory = min(options.get("suffix_decoding_corpus_tokens", MEMORY_TOKENS), _LARGEST_CORPUS)
    if options.get("suffix_decoding_max_cached_requests") == 0:
        memory = 0
    on_gpu = _release(launch) >= _GPU_SUFFIX_FROM
    doubt = "Before vLLM 0.34, suffix drafts with Arctic's tree, which is only approximated here."
    return DrafterFamily(
        Drafting("suffix", options=options),
        lambda: Suffix(depth, memory, padded=on_gpu),
        "" if on_gpu else doubt,
    )


def reusing_options_of(running: Drafting, wanted: Drafting, launch: Launch | None) -> Drafting:
    """The running setting at the new k, if that is the same: other options mean a restart."""
    same = (running.method, running.drafter) == (wanted.method, wanted.drafter)
    if same and wanted.method == "ngram":
        same = match_lengths(running, launch) == match_lengths(wanted, launch)
    return replace(running, k=wanted.k) if same else wanted


def _release(launch: Launch | None) -> tuple[int, ...]:
    """The launch's release of vLLM. A recent one is assumed where the recording names none."""
    version = launch.ready.versions.get("vllm", "") if launch and launch.ready else ""
    if match := re.match(r"(\d{1,4})\.(\d{1,4})", version):
        release = int(match[1]), int(match[2])
        if release > (0, 1):  # a build from source may call itself 0.1
            return release
    return _READ_FROM
