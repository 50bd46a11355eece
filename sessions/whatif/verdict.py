"""A finished what-if: its rows, its headline, and the settings to measure next."""

from dataclasses import dataclass
from typing import Any

from specview.sessions.acceptance.configuration import runs_on_transformers
from specview.sessions.acceptance.figures import Figures
from specview.sessions.speed.sweep_command import sweep_command
from specview.sessions.whatif.answers import (
    RecordedAnswers,
)
from specview.sessions.whatif.rows import WhatIfRow, drafter_of
from specview.sessions.whatif.sample import (
    TextSample,
)

WORTH_MEASURING = 1.05  # tokens a round; below that, no drafter earns its cost
NOT_A_SPEEDUP = "That is not a speed-up, since a round costs more than a decode step."
PLAIN_DECODING = "Plain decoding gives 1.00."
_MOST_OF_THE_GAIN = 0.9
_METHODS_CONFIRMED = 2


@dataclass(frozen=True)
class WhatIf:
    """The table of settings, with its notes and its verdict."""

    rows: list[WhatIfRow]  # the best first, and then those that are not ranked
    recorded: list[Figures]  # what really ran with a drafter
    answers: RecordedAnswers
    notes: list[str]
    sample: TextSample  # the text that the ranked rows are of
    why_undecided: str  # why that is too little to choose by, if it is
    sampling: str | None  # the only one that was looked at, if the traffic was split

    def name(self, shown: WhatIfRow | Figures) -> str:
        """The drafter's display name, without k, and only as long as tells it from the others."""
        figures = shown.figures if isinstance(shown, WhatIfRow) else shown
        words = [figures.method or "the drafter"]
        everything = [*(row.figures for row in self.rows), *self.recorded]
        drafters = {other.drafter or "" for other in everything if other.method == figures.method}
        if figures.drafter and len(drafters) > 1:
            last_parts_differ = len(set(map(_last_part, drafters))) == len(drafters)
            words.append(_last_part(figures.drafter) if last_parts_differ else figures.drafter)
        if isinstance(shown, WhatIfRow):
            words.append(shown.match)
        return " ".join(filter(None, words))

    @property
    def has_speedups(self) -> bool:
        return any(row.speedup for row in self.rows)

    @property
    def headline(self) -> tuple[str, str]:
        """The answer, and what it does not say."""
        if not self.picks:
            return "Undecided: there is too little text to choose a setting.", self.why_undecided
        answer, limit = self._headline_of(self.picks[0])
        unranked = [row for row in self.rows if row.why_unranked]
        rival = max(unranked, key=lambda row: row.per_round, default=None)
        if rival and rival.per_round > self.picks[0].per_round:
            limit += f" The rows of {self.name(rival)} look better, but cannot be ranked."
        return answer, limit

    def _headline_of(self, best: WhatIfRow) -> tuple[str, str]:
        name = f"{self.name(best)} at k={best.drafting.k}"
        among = "these"
        if any(row.why_unranked for row in self.rows):
            among = "the ranked rows"
        scope = f"of {among}"
        if runs_on_transformers(self.answers.launch):  # it has no suffix, which may rank higher
            scope = "on this engine" if among == "these" else f"{scope} on this engine"
        gives = f"{best.per_round:.2f} tokens a round"
        if not best.exact:
            gives = f"about {gives}"
        if best.speedup:
            verdict = "" if best.speedup > 1 else ", so it would not pay"
            predicted = f"Its predicted speed-up is {best.speedup:.2f}×{verdict}."
            return f"The best {scope} is {name}, with {gives}.", predicted
        if best.per_round < WORTH_MEASURING:
            return f"None of {among} would help: {name} gives only {gives}.", PLAIN_DECODING
        return f"The most promising {scope} is {name}, with {gives}.", NOT_A_SPEEDUP

    @property
    def picks(self) -> list[WhatIfRow]:
        """For each of the best methods, its fastest row or the least k with most of its gain."""
        if self.why_undecided:
            return []
        methods: dict[object, list[WhatIfRow]] = {}
        for row in self.rows:
            if not row.why_unranked:
                methods.setdefault(drafter_of(row.drafting), []).append(row)
        picks = [_pick(rows) for rows in methods.values()]
        if runs_on_transformers(self.answers.launch):
            runnable = [row for row in picks if row.drafting.method != "suffix"]
            if runnable:
                picks = runnable
        picks.sort(key=lambda row: (row.speedup or 1) < 1)  # a predicted loss yields to the untimed
        picks = picks[:_METHODS_CONFIRMED]
        return worth_measuring(picks) or picks[:1]

    @property
    def stars(self) -> list[WhatIfRow]:
        """The picks that are worth measuring."""
        return worth_measuring(self.picks)

    def command(self, recording: str | None) -> str | None:
        """The sweep that would confirm the picks. `recording` is a file that has the requests."""
        picks = [row.drafting for row in self.stars if row.drafting.method]
        if not picks:
            return None
        ks = set()
        for pick in picks:
            if pick.k:
                ks |= {pick.k, (pick.k + 1) // 2}
        for row in self.stars:
            if row.source and row.source.setting.k:  # the k that the estimate was made from
                ks.add(row.source.setting.k)
        return sweep_command(self.answers.model, picks, ks, self.answers.launch, recording)

    def as_json(self, recording: str | None) -> dict[str, Any]:
        return {
            "model": self.answers.model or None,
            "answers": len(self.sample.spans),
            "undecided": self.why_undecided or None,
            "settings": [row.as_json() for row in self.rows],
            "recorded": [figures.as_json() for figures in self.recorded],
            "notes": self.notes,
            "command": self.command(recording),
        }


def worth_measuring(rows: list[WhatIfRow]) -> list[WhatIfRow]:
    return [row for row in rows if row.per_round >= WORTH_MEASURING]


def _pick(rows: list[WhatIfRow]) -> WhatIfRow:
    """The fastest of one method's rows, or without speeds the least k with most of the gain."""
    if timed := [row for row in rows if row.speedup]:
        return max(timed, key=lambda row: row.speedup or 0)
    enough = 1 + _MOST_OF_THE_GAIN * (rows[0].per_round - 1)
    good_enough = [row for row in rows if row.per_round >= enough]
    return min(good_enough, key=lambda row: row.drafting.k or 0)


def _last_part(path: str) -> str:
    return path.rstrip("/").rpartition("/")[2]
