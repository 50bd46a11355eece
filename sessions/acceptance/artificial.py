"""Acceptance that says nothing of real traffic: from random prompts, or made up by vLLM.

Measurements, health, findings and advice all ask here, so that none gives a verdict on it.
"""

from collections.abc import Iterable, Sequence
from typing import Literal

from specview.sessions.model.bench_stats import has_random_prompts
from specview.sessions.model.events import Trial
from specview.sessions.model.segment import Segment
from specview.sessions.model.settings import Drafting
from specview.sessions.model.tally import Tally

Artifice = Literal["random_prompts", "synthetic"]

# Each follows the name of a setting.
ARTIFICE_WORDS: dict[Artifice, str] = {
    "random_prompts": "ran on random prompts",
    "synthetic": "ran with synthetic acceptance",
}
ARTIFICE_REMEDIES: dict[Artifice, str] = {
    "random_prompts": (
        "Random tokens say nothing of real text: run it with "
        "--dataset-name custom, sharegpt or spec_bench."
    ),
    "synthetic": (
        "vLLM makes that up, so it says nothing of the drafter: take "
        "rejection_sample_method out of the speculative config."
    ),
}
WERE_THEY_RANDOM = (
    "Were the prompts random tokens? The result does not name its data set, and that is the "
    "default of `vllm bench serve`. If so, these figures say nothing of real text: run it with "
    "--dataset-name, and save that with --metadata dataset_name=NAME."
)
_POOR_FIRST_POSITION = 0.5


def artifice_in(drafting: Drafting, trials: Iterable[Trial] = ()) -> Artifice | None:
    """Why the acceptance of this drafting in these trials means nothing, or None if it counts."""
    if drafting.method == "none":
        return None
    if drafting.options.get("rejection_sample_method") == "synthetic":
        return "synthetic"
    if any(trial.served and has_random_prompts(trial.served) for trial in trials):
        return "random_prompts"
    return None


def artifice_of(segment: Segment) -> Artifice | None:
    return artifice_in(segment.drafting, segment.trials)


def may_be_random(trials: Sequence[Trial]) -> bool:
    """Whether benchmark results name no data set, and accept as poorly as random prompts do."""
    if not all(trial.served and not trial.served.dataset for trial in trials):
        return False
    tally = Tally.total(map(Tally.of_counts, trials))
    first = tally.accepted_at[0] if tally.accepted_at else tally.accepted
    return first < _POOR_FIRST_POSITION * tally.rounds
