"""The reasons why a measurement cannot be recommended, with their words and their remedies."""

from typing import Literal

from specview.sessions.acceptance.artificial import ARTIFICE_REMEDIES, ARTIFICE_WORDS

Unfit = Literal[  # the words below say what each means
    "died",
    "suspended",  # or otherwise disturbed, in every pass
    "cold",
    "paced",  # its throughput shows only the rate of arrivals
    "refused",
    "impossible",  # faster than its counts allow
    "random_prompts",
    "synthetic",  # vLLM made its acceptance up
    "accepted_nothing",
    "missed_slo",
    "behind",
]
# With these reasons the speed can be believed, yet the setting is no choice. With any other, its
# true speed is not known.
RULED_OUT: frozenset[Unfit] = frozenset({"accepted_nothing", "missed_slo", "behind"})
# With these reasons the timing says nothing of the setting, so no speed-up is even shown.
NO_SPEEDUP: frozenset[Unfit] = frozenset({"suspended", "paced", "impossible"})
# Each completes a sentence that begins with the setting's name.
UNFIT_WORDS: dict[Unfit, str] = {
    "died": "failed",
    "suspended": "was suspended or disturbed in every pass",
    "cold": "was timed on a cold server",
    "paced": "kept up with its arrivals, so its throughput shows only their rate",
    "refused": "refused requests that others answered",
    "impossible": "seems faster than its accepted tokens allow, so a timing is wrong",
    "random_prompts": ARTIFICE_WORDS["random_prompts"],
    "synthetic": ARTIFICE_WORDS["synthetic"],
    "accepted_nothing": "accepted no draft token",
    "missed_slo": "misses the SLO",
    "behind": "fell behind its arrivals",
}
# What to do about each reason that leaves the speed unknown.
REMEDIES: dict[Unfit, str] = {
    "died": "Fix the cause, and time it again.",
    "suspended": "Time it again.",
    "cold": "Run the benchmark again on the warm server, or with --num-warmups.",
    "paced": "Pass results with their time per token, or with no set rate.",
    "refused": "Give it a longer context, or leave those prompts out.",
    "impossible": "Time both again, with no proxy between that buffers the stream.",
    "random_prompts": ARTIFICE_REMEDIES["random_prompts"],
    "synthetic": ARTIFICE_REMEDIES["synthetic"],
}
